"""The figures of notebook 06."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tomutils.report import plots
from tomutils.report.saved import Drawing
from tomutils.synthesis.copying_figures import copying, induction_heads, planted_moves
from tomutils.synthesis.labels import (
    BEST,
    CONTROL,
    COPY,
    FAULTS,
    HISTORY,
    LAST,
    METHODS,
    NO_MODEL,
    OWN_MOVE,
    PREDICTION,
)

_LOOKS = {
    "simulation": (plots.BLUE, "o"),
    "confidence": (plots.ORANGE, "s"),
    "wrong pointer": (plots.VERMILION, "^"),
    "wrong payload": (plots.GREEN, "v"),
    "no clear pointer": (plots.PURPLE, "D"),
    CONTROL: (plots.GREY, "x"),
    PREDICTION: (plots.BLUE, "o"),
    BEST: (plots.GREEN, "^"),
    COPY: (plots.GREY, "x"),
    OWN_MOVE: (plots.ORANGE, "s"),
}


def pointer_errors(table: pd.DataFrame) -> Figure:
    """A column for each subject: how well each score predicts its errors, and their faults."""
    title, known = "Does the answer pointer predict errors?", table.dropna(subset="value")
    if known.empty:
        return plots.empty(title, "No subject has an answer pointer to read.")
    subjects = list(known.subject.unique())
    figure, axes = plots.panels(title, [*subjects, *[""] * len(subjects)], (5, 3.1), len(subjects))
    for subject, top, bottom in zip(subjects, axes, axes[len(subjects) :], strict=False):
        rows = table[table.subject == subject]
        overall = plots.first_run(rows).query("measure == 'accuracy'").set_index("shift")
        _by_shift(top, rows, METHODS, {s: f"{r.value:.0%} right" for s, r in overall.iterrows()})
        top.axhline(0.5, color=plots.GREY, ls=":", label="chance")
        top.set_ylabel("AUC (95% interval)")
        for x, shift in enumerate(overall.index):
            if rows[(rows["shift"] == shift) & (rows.measure == METHODS[0])].value.isna().all():
                top.text(x, 0.25, "too few of\none class", ha="center", color=plots.GREY, size=8)
        errors = {s: f"{r.n * (1 - r.value):.0f} of {r.n} wrong" for s, r in overall.iterrows()}
        _by_shift(bottom, rows, [*FAULTS, CONTROL], errors)
        bottom.set_ylabel("share (95% interval)")
    plots.shared_legend(figure, columns=3)
    return figure


def _by_shift(ax: Axes, table: pd.DataFrame, measures: Sequence[str], notes: dict) -> None:
    for k, measure in enumerate(measures):
        rows = table[(table.measure == measure) & table["shift"].isin(notes)]
        at = rows["shift"].map(list(notes).index) + 0.16 * (k - (len(measures) - 1) / 2)
        colour, marker = _LOOKS[measure]
        plots.points(ax, rows.assign(x=at), "x", "value", measure, color=colour, marker=marker)
    ax.set_xticks(range(len(notes)), [f"{shift}\n{note}" for shift, note in notes.items()], size=8)
    ax.set(xlim=(-0.5, len(notes) - 0.5), ylim=(-0.03, 1.03))


def prediction_used(table: pd.DataFrame) -> Figure:
    """A panel for each patched site, with each outcome's rise in probability by layer."""
    title = "Another partner is patched in. Does the choice follow the prediction?"
    if table.empty:
        return plots.empty(title, "No pair of games has equally many tokens.")
    figure, axes = plots.panels(title, [f"Patching {site}" for site in (HISTORY, LAST)])
    for ax, site in zip(axes, (HISTORY, LAST), strict=True):
        for outcome in table.outcome.unique():
            colour, marker = _LOOKS[outcome]
            rows = table[(table.site == site) & (table.outcome == outcome)]
            plots.band(ax, rows, "layer", "rise", outcome, color=colour, marker=marker)
        ax.axhline(0, color=plots.GREY, ls=":")
        ax.set(xticks=table.layer.unique(), xlabel="layer")
        ax.set(ylabel="rise in probability (95% interval)")
        ax.set_ylim(min(-0.2, table.low.min() - 0.03), 1.03)
    plots.shared_legend(figure, columns=2, title="The model")
    return figure


def report_card(table: pd.DataFrame, model: str) -> Figure:
    """A panel for each lens, with the model in blue and what needs no model in grey."""
    plots.use_style()
    lenses = dict(list(table.groupby("lens", sort=False)))
    figure = Figure((7.5, 0.27 * len(table) + 0.55 * len(lenses) + 1.1), layout="constrained")
    figure.suptitle(f"Report card: {model}")
    heights = list(map(len, lenses.values()))
    axes = figure.subplots(len(lenses), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for ax, (lens, rows) in zip(axes, lenses.items(), strict=True):
        at, is_model_free = range(len(rows)), rows.measure.str.contains(NO_MODEL, regex=False)
        ax.barh(at, rows.value, 0.62, color=np.where(is_model_free, "#CCCCCC", plots.SKY))
        ax.hlines(at, rows.low, rows.high, color="black", lw=1)
        for y, (value, n) in enumerate(zip(rows.value, rows.n, strict=True)):
            shown = "not measurable" if pd.isna(value) else f"{value:.2f}, n = {n}"
            ax.text(1.02, y, shown, transform=ax.get_yaxis_transform(), va="center", size=8)
        for chance in rows.chance.dropna().unique():
            ax.axvline(chance, color=plots.GREY, ls=":", label="chance")
        ax.set_title(str(lens), loc="left", weight="bold", size=9)
        ax.set_yticks(at, [textwrap.fill(name, 44) for name in rows.measure])
        ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    axes[-1].set_xlabel("higher is better (95% interval)")
    plots.shared_legend(figure)
    return figure


# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    "fig_copying": Drawing(lambda s: copying(s.table, s.pictured), bars="model", wide=True),
    "fig_induction_heads": Drawing(lambda s: induction_heads(s.table), ("model",), wide=True),
    "fig_planted_moves": Drawing(
        lambda s: planted_moves(s.table, s.pictured), ("model",), wide=True
    ),
    "fig_pointer_predicts_errors": Drawing(lambda s: pointer_errors(s.table), ("subject",)),
    "fig_prediction_used": Drawing(lambda s: prediction_used(s.table), ("site", "outcome")),
    "fig_report_card": Drawing(lambda s: report_card(s.table, s.model), bars="measure", wide=True),
}
