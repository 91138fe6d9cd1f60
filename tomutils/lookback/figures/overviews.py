"""Figures that look across heads, checkpoints or experiments."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from tomutils.lookback.curves import MIN_PAIRS
from tomutils.lookback.figures.layers import IIA, MARKERS
from tomutils.report import plots

PAPER = "Llama-3-70B-Instruct (the paper)"


def alignment_figure(title: str, table: pd.DataFrame) -> Figure:
    groups = {name: own for name, own in table.groupby("subject", sort=False) if own["rank"].any()}
    if not groups:
        return plots.empty(title, "No subspace was found for any subject.")
    figure, axes = plots.panels(title, list(map(str, groups)), size=(4.8, 4.4))
    for ax, rows in zip(axes, groups.values(), strict=True):
        rows = rows.astype({"head": int, "layer": int})
        plots.heatmap(ax, rows.pivot(index="head", columns="layer", values="alignment"), "Norm")
        ax.set(xlabel="Layer of the head", ylabel="Query head")
    return figure


def heads_figure(table: pd.DataFrame) -> Figure:
    """For each subject, every head's effect, and the accuracy without the best or random heads."""
    groups = dict(list(table.groupby("subject", sort=False)))
    steps = "one head patched from the donor", "several heads ablated, on other pairs"
    names = [f"{subject}\n{step}" for subject in groups for step in steps]
    figure, axes = plots.panels("The heads that fetch the answer", names, size=(4.8, 3.4))
    for left, right, rows in zip(axes[::2], axes[1::2], groups.values(), strict=True):
        effects = rows.dropna(subset="effect").astype({"head": int, "layer": int})
        grid = effects.pivot(index="head", columns="layer", values="effect")
        plots.heatmap(left, grid, "Gain in log-odds of the donor's drink")
        left.set(xlabel="Layer", ylabel="Query head")
        ablated = rows.dropna(subset="ablated").astype({"ablated": int})
        for k, (series, line) in enumerate(ablated.groupby("series", sort=False)):
            style = {"color": plots.PALETTE[k], "marker": MARKERS[k]}
            plots.curve(right, line, "ablated", "accuracy", str(series), **style)
        right.set_xscale("log", base=2)
        counts = sorted(set(ablated.ablated))
        right.set_xticks(counts, list(map(str, counts)))
        right.set(xlabel="Heads ablated at the last token", ylabel="Accuracy")
    plots.shared_legend(figure)
    return figure


def transfer_figure(table: pd.DataFrame) -> Figure:
    """For each kind of story, the IIA of each patch."""
    first, kinds = table.iloc[0], table.stories.unique().tolist()
    heading = f"{first.subject}, layer {first.layer}"
    figure, (ax,) = plots.panels("Does a subspace carry over?", [heading], size=(5.6, 3.6))
    for k, (series, rows) in enumerate(table.groupby("series", sort=False)):
        rows = rows.assign(x=rows.stories.map(kinds.index) + 0.22 * (k - 1))
        plots.points(ax, rows, "x", "iia", str(series), color=plots.PALETTE[k], marker=MARKERS[k])
        for row in rows.dropna(subset="rank").to_dict("records"):
            ax.text(row["x"], 1.05, f"rank {row['rank']:.0f}", ha="center", fontsize=8.5)
    counts = table.groupby("stories").n.first()
    ax.set_xticks(range(len(kinds)), [f"{kind}\nn = {counts[kind]} pairs" for kind in kinds])
    ax.set(xlim=(-0.5, len(kinds) - 0.5), ylim=(-0.03, 1.14), xlabel="Tested on", ylabel=IIA)
    plots.shared_legend(figure, columns=3)
    return figure


def emergence_figure(table: pd.DataFrame, subject: str) -> Figure:
    """One panel a measure and one line a seed. Points with too few pairs are left out."""
    measures = table.measure.unique().tolist()
    title = f"Accuracy and signatures during tuning\n{subject}"
    figure, axes = plots.panels(title, measures, size=(3.1, 2.5), columns=3)
    for ax, measure in zip(axes, measures, strict=True):
        rows = table[(table.measure == measure) & (table.n >= MIN_PAIRS)]
        for k, (seed, line) in enumerate(rows.groupby("seed")):
            style = {"color": plots.PALETTE[k % 6], "marker": MARKERS[k % 6]}
            plots.curve(ax, line, "step", "value", f"seed {seed}", **style)
        ylabel = "Accuracy" if measure.startswith("accuracy") else "Peak IIA"
        ax.set(xlabel="Tuning step", ylabel=ylabel, xlim=(0, table.step.max() * 1.05))
        ax.set_ylim(-0.03, 1.03)
    plots.shared_legend(figure, columns=4)
    return figure


def timeline_figure(windows: pd.DataFrame, names: Mapping[str, str]) -> Figure:
    title = "Where each variable can be patched (IIA of at least 0.75)"
    figure, (ax,) = plots.panels(title, [""], size=(8.6, 0.52 * len(names) + 0.9))
    subjects = list(dict.fromkeys([PAPER, *windows.subject]))
    colours, height = [plots.GREY, *plots.PALETTE], 0.8 / len(subjects)
    for row in windows.to_dict("records"):
        k = subjects.index(row["subject"])
        y = list(names).index(row["experiment"]) - 0.4 + (k + 0.5) * height
        colour = colours[k % len(colours)]
        if row["status"] == "window":
            width = row["end"] - row["start"]
            ax.barh(y, width, 0.9 * height, row["start"], color=colour, lw=0, label=row["subject"])
        else:
            ax.text(0.005, y, row["status"], va="center", fontsize=7.5, color=colour)
    for k in range(1, len(names)):
        ax.axhline(k - 0.5, color="#dddddd", lw=0.6)
    ax.set_yticks(range(len(names)), names.values())
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="Relative depth (layer / layers)")
    plots.shared_legend(figure)
    return figure
