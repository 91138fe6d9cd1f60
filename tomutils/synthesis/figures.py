"""The figures of notebook 06."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.synthesis.card import NO_MODEL
from tomutils.synthesis.pointers import CONTROL, FAULTS, METHODS

_LOOKS = {
    "simulation": (plots.BLUE, "o"),
    "confidence": (plots.ORANGE, "s"),
    "wrong pointer": (plots.VERMILION, "^"),
    "wrong payload": (plots.GREEN, "v"),
    "no clear pointer": (plots.PURPLE, "D"),
    CONTROL: (plots.GREY, "x"),
}


def pointer_errors(table: pd.DataFrame) -> Figure:
    """A column for each subject: who predicts its errors, and what went wrong in them."""
    title, known = "Does the answer pointer predict errors?", table.dropna(subset="value")
    if known.empty:
        return plots.empty(title, "No subject has an answer pointer to read.")
    subjects = list(known.subject.unique())
    figure, axes = plots.panels(title, [*subjects, *[""] * len(subjects)], (5, 3.1), len(subjects))
    for subject, top, bottom in zip(subjects, axes, axes[len(subjects) :], strict=False):
        own = table[table.subject == subject]
        overall = plots.first_run(own).query("measure == 'accuracy'").set_index("shift")
        _by_shift(top, own, METHODS, {s: f"{r.value:.0%} right" for s, r in overall.iterrows()})
        top.axhline(0.5, color=plots.GREY, ls=":", label="chance")
        top.set_ylabel("AUC (95% interval)")
        for x, shift in enumerate(overall.index):
            if own[(own["shift"] == shift) & (own.measure == METHODS[0])].value.isna().all():
                top.text(x, 0.25, "too few of\none class", ha="center", color=plots.GREY, size=8)
        errors = {s: f"{r.n * (1 - r.value):.0f} errors in {r.n}" for s, r in overall.iterrows()}
        _by_shift(bottom, own, [*FAULTS, CONTROL], errors)
        bottom.set_ylabel("share of errors (95% interval)")
    plots.shared_legend(figure, columns=3)
    return figure


def _by_shift(ax: Axes, table: pd.DataFrame, measures: Sequence[str], notes: dict) -> None:
    for k, measure in enumerate(measures):
        own = table[(table.measure == measure) & table["shift"].isin(notes)]
        at = own["shift"].map(list(notes).index) + 0.16 * (k - (len(measures) - 1) / 2)
        colour, marker = _LOOKS[measure]
        plots.points(ax, own.assign(x=at), "x", "value", measure, color=colour, marker=marker)
    ax.set_xticks(range(len(notes)), [f"{shift}\n{note}" for shift, note in notes.items()], size=8)
    ax.set(xlim=(-0.5, len(notes) - 0.5), ylim=(-0.03, 1.03))


def report_card(table: pd.DataFrame, model: str) -> Figure:
    """A panel for each lens, with the model in blue and what needs no model in grey."""
    plots.use_style()
    lenses = dict(list(table.groupby("lens", sort=False)))
    figure = Figure((7.5, 0.27 * len(table) + 0.55 * len(lenses) + 1.1), layout="constrained")
    figure.suptitle(f"Report card: {model}")
    heights = list(map(len, lenses.values()))
    axes = figure.subplots(len(lenses), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for ax, (lens, own) in zip(axes, lenses.items(), strict=True):
        at, free = range(len(own)), own.measure.str.contains(NO_MODEL, regex=False)
        ax.barh(at, own.value, 0.62, color=np.where(free, "#CCCCCC", plots.SKY))
        ax.hlines(at, own.low, own.high, color="black", lw=1)
        for y, (value, n) in enumerate(zip(own.value, own.n, strict=True)):
            shown = "not measurable" if pd.isna(value) else f"{value:.2f}, n = {n}"
            ax.text(1.02, y, shown, transform=ax.get_yaxis_transform(), va="center", size=8)
        for chance in own.chance.dropna().unique():
            ax.axvline(chance, color=plots.GREY, ls=":", label="chance")
        ax.set_title(str(lens), loc="left", weight="bold", size=9)
        ax.set_yticks(at, [textwrap.fill(name, 44) for name in own.measure])
        ax.set(xlim=(0, 1), ylim=(len(own) - 0.5, -0.5))
    axes[-1].set_xlabel("higher is better (95% interval)")
    plots.shared_legend(figure)
    return figure
