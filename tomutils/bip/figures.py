"""The figures of notebooks 03 to 03c."""

import textwrap
from itertools import cycle, pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from tomutils.bip.parser import parse
from tomutils.household.apartment import Question
from tomutils.household.words import ORDINALS
from tomutils.report import plots
from tomutils.report.saved import Drawing, Saved

_MARKERS = "os^Dv"
FEWEST_STORIES = 4  # a step is drawn only if this many stories reach it


def posterior(table: pd.DataFrame, question: Question, goal: str) -> Figure:
    """A figure of the search on a floor plan, and the posteriors of goals and beliefs by step."""
    names = [
        "The search (a schematic plan)",
        "P(goal)",
        f"P(suspects it), if the goal is the {goal}",
    ]
    plots.use_style()
    figure = Figure((9, 8.4), layout="constrained")
    figure.suptitle("Inverse planning, step by step (rational searcher)")
    places = figure.add_gridspec(2, 2, height_ratios=[5, 4])
    axes = [
        figure.add_subplot(place, title=name)
        for place, name in zip((places[0, :], places[1, 0], places[1, 1]), names, strict=True)
    ]
    floor_plan(axes[0], question)
    for ax, (_, rows) in zip(axes[1:], table.groupby("about", sort=False), strict=True):
        grid = rows.pivot(index="hypothesis", columns="step", values="posterior")
        plots.heatmap(ax, grid.loc[rows.hypothesis.unique()], "probability")
        ax.set(xlabel="steps seen", ylabel="")
    return figure


def floor_plan(ax: Axes, question: Question) -> None:
    """Draw rooms in a grid, their containers with the items inside, and the numbered walks."""
    apartment, spots = question.apartment, {}
    other_rooms = [room for room in apartment.rooms if room != "kitchen"]
    frames = {
        room: (i / len(other_rooms), 0.68, 1 / len(other_rooms), 0.32)
        for i, room in enumerate(other_rooms)
    }
    for room, (x, y, width, height) in (frames | {"kitchen": (0, 0, 1, 0.68)}).items():
        ax.add_patch(Rectangle((x, y), width, height, fill=False, color=plots.GREY, clip_on=False))
        ax.text(x + 0.01, y + height - 0.01, room, va="top", weight="bold", size=10)
        spots[room] = x + width - 0.05, y + height - 0.04
        places = [p for p in apartment.places if p.room == room and (p.is_container or p.items)]
        columns = 4 if room == "kitchen" else 1
        rows = -(-len(places) // columns)
        for i, place in enumerate(places):
            left = x + 0.03 + width * (i % columns) / columns
            top = y + height - 0.09 - (height - 0.09) * (i // columns) / rows
            spots[place.name] = left, top
            ax.plot(left, top, "s" if place.is_container else "_", color=plots.GREY, ms=6)
            words = place.name.replace(f"{room} ", "").split()
            name = (
                f"cabinet {ORDINALS.index(words[0]) + 1}"
                if words[0] in ORDINALS
                else " ".join(words)
            )
            items = textwrap.fill(", ".join(sorted(place.items)), 26 if columns > 1 else 34)
            ax.text(left + 0.018, top, name, va="center", size=9)
            ax.text(left + 0.018, top - 0.02, items, va="top", size=8.5, color=plots.GREY)
    path = [spots[n] for n in (question.start, *(v.target for v in question.visits)) if n in spots]
    arrow = {
        "connectionstyle": "arc3,rad=0.25",
        "arrowstyle": "->",
        "color": plots.ORANGE,
        "shrinkA": 7,
        "shrinkB": 7,
        "alpha": 0.7,
    }
    for start, end in pairwise(path):
        ax.annotate("", end, start, arrowprops=arrow, zorder=1)
    for number, spot in enumerate(path):
        disc = {"boxstyle": "circle,pad=0.2", "color": plots.ORANGE}
        ax.text(*spot, str(number), ha="center", va="center", size=9, bbox=disc)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_axis_off()


def by_length(table: pd.DataFrame) -> Figure:
    """A figure of each policy's accuracy against the number of walks in the story."""
    figure, (ax,) = plots.panels("Accuracy against plan length", ["Generated goal questions"])
    groups = table.groupby("policy", sort=False)
    for i, ((label, curve), marker) in enumerate(zip(groups, cycle(_MARKERS))):
        curve = curve.assign(at=curve.steps * 1.06 ** (i - (len(groups) - 1) / 2))  # side by side
        plots.points(ax, curve, "at", "accuracy", str(label), marker=marker, color=f"C{i}")
        for run, overlaid in plots.runs(curve):
            line = plots.look(overlaid).get("linestyle", "-")
            ax.plot(run["at"], run.accuracy, ls=line, c=f"C{i}", lw=0.7, alpha=0.6)
    ax.axhline(0.5, color=plots.GREY, ls=":", label="chance, and the wording shortcut")
    ax.set_xscale("log", base=2)
    ax.set_xticks(table.steps.unique(), table.steps.unique())
    ax.set(xlabel="walks in the story", ylabel="accuracy (95% interval)", ylim=(-0.03, 1.03))
    figure.set_figheight(4.8)
    plots.shared_legend(figure)
    return figure


def by_set(table: pd.DataFrame, title: str) -> Figure:
    """A figure of each policy's accuracy on each set of questions, a point per tuning run."""
    sets, names = table.groupby("set", sort=False), list(table.policy.unique())
    figure, axes = plots.panels(title, [f"{rows.n.max()} questions: {name}" for name, rows in sets])
    for ax, (_, rows) in zip(axes, sets, strict=True):
        for run, of_run in rows.assign(label=rows.policy).groupby("run"):
            shift = 0.2 * (run - (1 + rows.run.max()) / 2) if run else 0
            for points, overlaid in plots.runs(of_run):
                style: dict = {"color": plots.BLUE, "ms": 4} | plots.look(overlaid)
                style["linestyle"] = ""
                at = shift + 0.1 * overlaid
                plots.rows_of_points(ax, points, names, "accuracy", "", at, **style)
        ax.axvline(0.5, color=plots.GREY, ls=":", label="chance")
        ax.set_yticks(range(len(names)), names if ax is axes[0] else [""] * len(names), size=8)
        ax.set(xlabel="accuracy (95% interval)", ylim=(len(names) - 0.5, -0.5))
        ax.set_xlim(min(0.4, table.low.min()) - 0.02, 1.02)
    plots.shared_legend(figure)
    return figure


def shift(table: pd.DataFrame, title: str) -> Figure:
    """A figure of how far guidance moves the large model's log-probabilities at each step."""
    table = table[table.n >= min(FEWEST_STORIES, table.n.max())]
    figure, (ax,) = plots.panels("How far guidance moves the large model", [title])
    plots.band(ax, table, "step", "change", "mean over questions and five themes", marker="o")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step of the story", ylabel="mean |change| in log-probability", ylim=(0, None))
    plots.shared_legend(figure)
    return figure


def concepts(table: pd.DataFrame) -> Figure:
    """A figure of each model's share of probability for rooms, furniture and items."""
    names = {False: "While the goal is unseen", True: "Once the goal has been seen"}
    figure, axes = plots.panels("What comes after 'walk to the'", list(names.values()))
    kinds, models = list(table.concept.unique()), table.model.unique()
    width = 0.81 / len(models)
    for ax, seen in zip(axes, names, strict=True):
        if (rows := table[table.goal_seen == seen]).empty:
            plots.explain_empty(ax, "No such step was drawn. Raise probe_steps.")
            continue
        for i, model in enumerate(models):
            shares = rows[rows.model == model]
            at = np.array(list(map(kinds.index, shares.concept))) + (i + 0.5) * width - 0.405
            ax.bar(at, shares.share, 0.93 * width, label=model, color=plots.PALETTE[i % 6])
            ax.vlines(at, shares.low, shares.high, color="black", lw=1)
        ax.set_xticks(range(len(kinds)), kinds)
        ax.set(ylim=(0, 1.03), ylabel=f"share of probability (n = {rows.n.iloc[0]} steps)")
    plots.shared_legend(figure, 3)
    return figure


def theorem(table: pd.DataFrame, title: str) -> Figure:
    """A figure of the theorem's conclusion (a KL) and its assumption (a cosine) over tuning."""
    units = {"divergence": "KL from the directly tuned model (nats)", "cosine": "cosine"}
    figure, axes = plots.panels(title, ["The conclusion", "The assumption"])
    colours = iter(plots.PALETTE)
    for ax, (kind, unit) in zip(axes, units.items(), strict=True):
        for label, curve in table[table.kind == kind].groupby("measure", sort=False):
            plots.band(ax, curve, "steps", "value", str(label), marker="o", color=next(colours))
        ax.set_xscale("log")
        ax.set_xticks(table.steps.unique(), table.steps.unique())
        ax.minorticks_off()
        ax.set(xlabel="tuning steps, of both models", ylabel=unit)
    axes[0].set_ylim(bottom=0)
    axes[1].axhline(1, color=plots.GREY, ls="--", label="what the theorem assumes")
    axes[1].axhline(0, color=plots.GREY, ls=":", label="unrelated directions")
    figure.set_figheight(4.6)
    plots.shared_legend(figure)
    return figure


def _saved_posterior(saved: Saved) -> Figure:
    (story,) = saved.pictured.itertuples()
    return posterior(saved.table, parse(story.question), story.goal)


# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    "fig_posterior": Drawing(_saved_posterior, beside=True, wide=True),
    "fig_steps": Drawing(lambda s: by_length(s.table)),
    "fig_knowledge": Drawing(  # a run of 5447c40 has a panel for each form of the prompt
        lambda s: by_set(s.table.rename(columns={"form": "set"}), s.title), wide=True
    ),
    "fig_shift": Drawing(lambda s: shift(s.table, s.model)),
    "fig_concepts": Drawing(lambda s: concepts(s.table), bars="model"),
    "fig_theorem": Drawing(lambda s: theorem(s.table, s.title)),
}
