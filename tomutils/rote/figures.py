"""The figures of notebooks 05 and 05a."""

import json
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tomutils.report import plots
from tomutils.report.saved import Drawing, Saved
from tomutils.rote.render import picture
from tomutils.rote.tables import NO_PROGRAM
from tomutils.rote.trajectories import Step, checked_steps
from tomutils.rote.world import NAMES, SIZE

CHANCE = 1 / len(NAMES)
_MULTI = "multi-step accuracy"
_MARKERS, _COLOURS = "os^DvPX*<", (*plots.PALETTE, plots.GREY, "black", "saddlebrown")


def bars(
    table: pd.DataFrame,
    title: str,
    by: str | None = None,
    of: str = "accuracy",
    chance: float | None = CHANCE,
    label: str = "accuracy",
) -> Figure:
    """A bar for each method, in a panel for each value of column `by`. ROTE's are blue."""
    methods = list(table.method.unique())
    groups = dict(list(table.groupby(by, sort=False))) if by else {"": table}
    size = (7.5 if len(groups) == 1 else 2.9 + 3.4 / len(groups), 0.4 * len(methods) + 0.9)
    figure, axes = plots.panels(title, list(map(str, groups)), size, columns=3)
    for ax, rows in zip(axes, groups.values(), strict=True):
        at, is_rote = rows.method.map(methods.index), rows.method.str.startswith("ROTE")
        ax.barh(at, rows[of], 0.62, color=np.where(is_rote, plots.SKY, "#CCCCCC"))
        ax.hlines(at, rows.low, rows.high, color="black", lw=1)
        for y, value, n in zip(at, rows[of], rows.n, strict=True):
            annotation = f"{value:.{2 if value < 10 else 0}f}, n = {n}"
            annotation = NO_PROGRAM if pd.isna(value) else annotation
            ax.text(1.02, y, annotation, transform=ax.get_yaxis_transform(), va="center", size=8)
        if "paper" in rows and rows.paper.notna().any():
            ax.plot(
                rows.paper, at, "D", color=plots.VERMILION, label="the paper, with larger models"
            )
        ax.set_yticks(range(len(methods)), [textwrap.fill(name, 38) for name in methods])
        ax.tick_params(labelleft=ax is axes[0])
        ax.set(xlim=(0, 1 if of == "accuracy" else None), ylim=(len(methods) - 0.5, -0.5))
        unit = table.unit.iloc[0] if "unit" in table else "episode"
        ax.set_xlabel(f"{label}\n(95% interval over {unit}s)")
        if chance:
            ax.axvline(chance, color=plots.GREY, ls=":", label="chance")
    plots.shared_legend(figure)
    return figure


def per_task(table: pd.DataFrame, title: str = "Multi-step accuracy by agent") -> Figure:
    """A heatmap of accuracy, by method and agent."""
    grid = table.pivot(index="method", columns="task", values="accuracy")
    grid = grid.loc[table.method.unique(), table.task.unique()]
    counts = table.groupby("method").n.min()
    grid.index = [f"{textwrap.fill(name, 34)} (n = {counts[name]})" for name in grid.index]
    subtitle = "n is the least number of episodes in a cell. A blank means that no program ran."
    figure, (ax,) = plots.panels(title, [subtitle], (3.5 + 0.65 * grid.shape[1], 4.8))
    plots.draw_grid(grid, ax, vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f", cbar=False)
    labels = [textwrap.fill(task, 9) for task in grid.columns]
    ax.set_xticks(np.arange(len(labels)) + 0.5, labels, rotation=0)
    ax.set_xlabel("")
    return figure


def _lines(ax: Axes, table: pd.DataFrame, by: str, x: str, y: str) -> None:
    styles = zip(cycle(_MARKERS), cycle(_COLOURS))
    for (name, rows), (marker, colour) in zip(table.groupby(by, sort=False), styles, strict=False):
        every = 1 + len(rows) // 12
        plots.band(ax, rows, x, y, str(name), marker=marker, color=colour, markevery=every)


def rollout(table: pd.DataFrame) -> Figure:
    """Each method's accuracy and distance from the agent, by steps played on alone."""
    measures = {"accuracy": "Right actions so far", "distance": "Cells away from the agent"}
    figure, axes = plots.panels("Playing on alone", list(measures.values()), (4.8, 4.4))
    for ax, measure in zip(axes, measures, strict=True):
        _lines(ax, table[table.measure == measure], "method", "step", "value")
        ax.set(xlabel="steps ahead", ylabel=f"{measure} (95% interval)")
        ax.set_ylim(0, 1.02 if measure == "accuracy" else min(ax.get_ylim()[1], 2 * (SIZE - 3)))
    plots.shared_legend(figure)
    return figure


def times(table: pd.DataFrame) -> Figure:
    """Each method's seconds for one episode, by the number of predictions made."""
    figure, (ax,) = plots.panels("Time to predict one episode", [""], (7.6, 4.8))
    spread = f"seconds in all ({'95% interval' if 'interval' in table else 'mean and range'})"
    _lines(ax, table[table.predictions > 0], "method", "predictions", "seconds")
    if "breaks_even_at" in table:
        _extend_to_breaking_even(ax, plots.first_run(table).dropna(subset="breaks_even_at"))
    ax.set(xlabel="predictions made", ylabel=spread, yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.tick_params(which="minor", labelleft=False)
    plots.shared_legend(figure)
    return figure


def _extend_to_breaking_even(ax: Axes, table: pd.DataFrame) -> None:
    """Continue each method's time at its mean rate, up to the point at which the two meet."""
    for _, rows in table.groupby("method"):
        seconds, at = rows.set_index("predictions").seconds, rows.breaks_even_at.iloc[0]
        last = seconds.index.max()
        later = np.linspace(last, max(at, last))
        extended = seconds[last] + (later - last) * (seconds[last] - seconds[1]) / (last - 1)
        ax.plot(later, extended, ":", color="black", lw=1, label="extended at the same rate")
        ax.axvline(at, color=plots.GREY, lw=1, label=f"Python breaks even, at {at:.0f}")


def hypotheses(table: pd.DataFrame) -> Figure:
    """Each proposer's accuracy by programs drawn, when the best ten are kept."""
    return curves(table[table.k.astype(str) == "10"], "More programs, from three proposers")


def curves(table: pd.DataFrame, title: str, of: str = "accuracy") -> Figure:
    """A line for each method, over the number of programs drawn."""
    figure, (ax,) = plots.panels(title, [""], (8.2, 4.6))
    _lines(ax, table, "method", "programs", of)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="programs drawn", ylabel=f"{_MULTI if of == 'accuracy' else of} (95% interval)")
    ax.set_ylim(0, 1.02 if of == "accuracy" else None)
    if of == "accuracy":
        ax.axhline(CHANCE, color=plots.GREY, ls=":", label="chance")
    plots.shared_legend(figure)
    return figure


def paths(watched: pd.DataFrame) -> Figure:
    """Each task's room with the agent's path. `watched` is a table from `tables.watched`."""
    groups = dict(list(watched.groupby("task", sort=False)))
    title = "The scripted agents: each path ends at the ring"
    figure, axes = plots.panels(title, list(map(str, groups)), (2.0, 2.1), columns=5)
    for ax, rows in zip(axes, groups.values(), strict=True):
        ax.imshow(picture(checked_steps(map(json.loads, rows.step)), cell=48))
        ax.set(xticks=[], yticks=[], frame_on=False)
    return figure


def posterior(table: pd.DataFrame, steps: Sequence[Step], task: str) -> Figure:
    """The agent's path, beside the programs' posterior after each of its steps."""
    names = [f"The agent: {task}", "The search's best program at each time, weighed at all times"]
    figure, (left, ax) = plots.panels("The posterior over programs", names, (5.2, 4.8))
    left.imshow(picture(steps, cell=60))
    left.set_axis_off()
    shares = table.pivot(index="steps", columns="program", values="posterior")
    shares = shares[table.program.unique()]
    labels = [textwrap.fill(name, 130) for name in shares]
    from seaborn import color_palette  # slow to import, and most figures need none of it

    colours = color_palette("colorblind" if len(labels) <= 10 else "husl", len(labels))
    ax.stackplot(shares.index, shares.T, labels=labels, colors=colours, step="mid", lw=0.4)
    ax.set_xticks(shares.index, ["none", *(NAMES[step["action"]] for step in steps)], rotation=90)
    ax.set(xlabel="latest action seen", ylabel="posterior", ylim=(0, 1), xlim=(0, len(steps)))
    plots.shared_legend(figure, 1)
    return figure


def _bars(**options: Any) -> Drawing:
    def draw(saved: Saved) -> Figure:
        chance = {"chance": saved.table.chance.iloc[0]} if "chance" in saved.table else {}
        return bars(saved.table, saved.title, **options | chance)

    return Drawing(draw, bars="method")


def _curves(fallback: Drawing, of: str = "accuracy") -> Drawing:
    """A drawing by `curves`, or by `fallback` if the saved table has no count of programs."""

    def draw(saved: Saved) -> Figure:
        is_curve = "programs" in saved.table
        return curves(saved.table, saved.title, of) if is_curve else fallback.draw(saved)

    return Drawing(draw, bars="method")


def _saved_posterior(saved: Saved) -> Figure:
    pictured = saved.pictured
    return posterior(saved.table, checked_steps(map(json.loads, pictured.step)), pictured.task[0])


# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    "fig_scripted_accuracy": _bars(by="protocol"),
    "fig_human_accuracy": _bars(by="protocol"),
    "fig_own_trajectories": _bars(by="protocol"),
    "fig_generalisation": _bars(),
    "fig_partnr_accuracy": _bars(),
    "fig_partnr_clusters": _bars(by="task"),
    "fig_ablation_structure": _curves(_bars(label=_MULTI)),
    "fig_ablation_summary": _curves(_bars(label=_MULTI)),
    "fig_ablation_rejuvenation": _curves(_bars(by="rejuvenation", label=_MULTI)),
    "fig_program_length": _curves(
        _bars(of="characters", chance=None, label="characters"), "characters"
    ),
    "fig_per_task": Drawing(lambda s: per_task(s.table), bars="method", wide=True),
    "fig_human_per_task": Drawing(lambda s: per_task(s.table, s.title), bars="method", wide=True),
    "fig_people_games": _bars(by="task"),
    "fig_scripts": Drawing(lambda s: paths(s.pictured), beside=True, wide=True),
    "fig_rollout": Drawing(lambda s: rollout(s.table)),
    "fig_prediction_time": Drawing(lambda s: times(s.table)),
    "fig_hypotheses_topk": Drawing(lambda s: hypotheses(s.table), bars="method"),
    "fig_posterior": Drawing(_saved_posterior, beside=True),
}
