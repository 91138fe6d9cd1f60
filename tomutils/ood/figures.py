"""The figures of notebooks 02 and 02a."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tomutils.ood.labels import (
    AT_ANSWER,
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    CONFIDENCE,
    HEADLINE,
    KEYS,
    MEAN,
    PROBE,
    RAW,
    SCALED,
    SIMULATION,
    TOKEN_LOSS,
    VALUE_PROBE,
)
from tomutils.ood.task import ID
from tomutils.report import plots
from tomutils.report.saved import Drawing, Saved

LOOKS = {
    SIMULATION: (plots.PALETTE[0], "o"),
    CONFIDENCE: (plots.PALETTE[1], "s"),
    PROBE: (plots.PALETTE[2], "^"),
    VALUE_PROBE: (plots.PALETTE[3], "D"),
    AT_ANSWER: (plots.GREY, "x"),
}
GAIN_LOOKS = {
    SIMULATION: LOOKS[SIMULATION],
    TOKEN_LOSS: (plots.VERMILION, "s"),
    CAUSAL_PROBE: (plots.GREEN, "^"),
}


def setting_panels(
    title: str, table: pd.DataFrame, size: tuple[float, float] = (3.7, 2.6)
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure with a panel for each test set, and the (axes, rows) of those that have numbers.

    The other panels say why they are empty.
    """
    groups = list(table.groupby(["task", "setting", "subject"], sort=False))
    names = [f"{task}: {setting}\n{subject}" for (task, setting, subject), _ in groups]
    figure, axes = plots.panels(title, names, size, columns=3)
    filled = []
    for ax, (_, rows) in zip(axes, groups, strict=True):
        if rows.n.any():
            filled.append((ax, rows))
        else:
            plots.explain_empty(ax, rows.problem.iloc[0])
    return figure, filled


def search_figure(tried: pd.DataFrame) -> Figure:
    """The validation IIA of each site in `tables.search`, by layer."""
    title = "Where does a swap move the variable?"
    if tried.empty:
        return plots.empty(title, "No subject can do its task. Try a larger model.")
    groups = list(tried.groupby(["task", "subject"], sort=False))
    figure, axes = plots.panels(title, ["\n".join(key) for key, _ in groups], (3.7, 2.8), columns=3)
    for ax, (_, rows) in zip(axes, groups, strict=True):
        at_first_dimension = rows.dimension == rows.dimension.iloc[0]
        for token, colour, marker in (("focus", plots.SKY, "^"), ("last", plots.BLUE, "o")):
            if not (line := rows[at_first_dimension & (rows.token == token)]).empty:
                plots.curve(ax, line, "layer", "iia", f"{token} token", color=colour, marker=marker)
        others = rows[~at_first_dimension]
        plots.points(ax, others, "layer", "iia", "other dimensions", color=plots.ORANGE, marker="D")
        for k, row in enumerate(others.itertuples()):  # on alternate sides, as they may tie
            step, side = (-0.6, "right") if k % 2 else (0.6, "left")
            ax.text(row.layer + step, row.iia, str(row.dimension), ha=side, va="center", fontsize=8)
        ax.set(xlabel="Layer", ylabel="IIA on validation")
        ax.locator_params(axis="x", integer=True)
    plots.shared_legend(figure, columns=3)
    return figure


def gains(title: str, table: pd.DataFrame) -> Figure:
    """Each method's gain in AUC on each shift, in a panel for each rival, from `gains.table`."""
    if (table := table.dropna(subset="gain")).empty:
        return plots.empty(title, "No shift has enough right and wrong answers. Use a larger size.")
    is_mean = table.setting == MEAN
    table = table.assign(label=(table.task + ": " + table.setting).mask(is_mean, MEAN))
    labels, methods = table.label.unique().tolist(), table.method.unique().tolist()
    groups = dict(list(table.groupby("against", sort=False)))
    size = 4.9, 1.0 + len(labels) * (0.16 + 0.1 * len(methods))
    figure, axes = plots.panels(title, [f"against {rival}" for rival in groups], size)
    for ax, rows in zip(axes, groups.values(), strict=True):
        for k, method in enumerate(methods):
            (colour, marker), own = GAIN_LOOKS[method], rows[rows.method == method]
            shift = 0.24 * (k - (len(methods) - 1) / 2)
            plots.rows_of_points(
                ax, own, labels, "gain", method, shift, color=colour, marker=marker
            )
            if "published" in own and own.published.notna().any():
                y, name = own.label.map(labels.index) + shift, "the paper's (Llama-3-8B)"
                ax.plot(own.published, y, marker, color=colour, mfc="white", label=name)
        ax.axvline(0, color=plots.GREY, linestyle=":")
        if is_mean.any():
            ax.axhspan(len(labels) - 1.5, len(labels) - 0.5, color=plots.GREY, alpha=0.12, lw=0)
        ax.set_xlabel("Gain in AUC")
        ax.tick_params(labelleft=ax is axes[0])
    subjects = table[~is_mean].groupby("subject", sort=False).task.unique().map(", ".join)
    legend = "; ".join(f"{subject} on {tasks}" for subject, tasks in subjects.items())
    plots.shared_legend(figure, title=textwrap.fill(legend, 90))
    return figure


def _saved_gains(saved: Saved, method: str, rivals: list[str]) -> Figure:
    """Redraw a figure of gains. If the saved table has only AUCs, the gains get no intervals."""
    table = saved.table
    if "gain" not in table:
        table = table[table.setting != ID].rename(columns={"features": "method"})
        keys = ["task", "setting", "subject"]
        theirs = table.loc[table.method.isin(rivals), [*keys, "method", "auc"]]
        theirs = theirs.rename(columns={"method": "against", "auc": "theirs"})
        table = table.loc[table.method == method, [*keys, "method", "auc"]].merge(theirs)
        table = table.assign(**dict.fromkeys(["gain", "low", "high"], table.auc - table.theirs))
    return gains(saved.title, table)


def calibration(table: pd.DataFrame) -> Figure:
    """Reliability diagrams for each method and scaling, from `calibration.with_points`."""
    grid = [(scaling, method) for scaling in (RAW, SCALED) for method in HEADLINE]
    title = "Is a score of 0.8 right 80% of the time?"
    if not table.n.any():
        return plots.empty(title, "No task has enough errors on validation. Use a larger size.")
    errors, points = table[table.share.isna()], table[table.share.notna()]
    figure, axes = plots.panels(title, [f"{m}\n{s}" for s, m in grid], (3.0, 3.1), columns=4)
    for ax, (scaling, method) in zip(axes, grid, strict=True):
        ax.plot([0, 1], [0, 1], ":", color=plots.GREY, label="calibrated")
        for line, (prompts, colour) in enumerate([(ID, plots.BLUE), ("shifted", plots.VERMILION)]):
            key = [method, scaling, prompts]
            for row in errors[(errors[KEYS] == key).all(axis=1)].itertuples():
                curve_points = points[(points[KEYS] == key).all(axis=1)]
                plots.curve(ax, curve_points, "p", "share", prompts, color=colour, marker="o")
                text = f"Brier {row.brier:.2f}, ECE {row.ece:.2f}"
                ax.text(0, 1.19 - 0.11 * line, text, color=colour, size=11)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.3), yticks=(0, 0.5, 1))
        ax.set(xlabel="Score", ylabel="Share correct")
    pooled = errors.pooled.iloc[0]
    plots.shared_legend(figure, columns=3, title=textwrap.fill(f"Pooled over {pooled}", 150))
    return figure


def _saved_calibration(saved: Saved) -> Figure:
    """Redraw the calibration figure. If the saved table has no points, the items give them."""
    from tomutils.ood.calibration import with_points  # scikit-learn is slow to import

    return calibration(
        saved.table if "share" in saved.table else with_points(saved.table, saved.items)
    )


def selective_risk(found: pd.DataFrame) -> Figure:
    """The error rate against the share of answers kept, from `tables.risk`."""
    figure, panels = setting_panels("Errors among the answers kept", found)
    for ax, rows in panels:
        for method, (colour, marker) in LOOKS.items():
            if not (line := rows[rows.method == method]).empty:
                plots.curve(ax, line, "coverage", "risk", method, color=colour, marker=marker)
        natural_risk = rows[rows.coverage == 1].risk.iloc[0]
        ax.axhline(natural_risk, color=plots.GREY, linestyle=":", label="keeping answers at random")
        ax.set(xlabel="Share of answers kept", ylabel="Error rate")
        ax.set_ylim(-0.02, min(1.02, 1.1 * rows.high.max()))
    plots.shared_legend(figure, columns=3)
    return figure


def iia_vs_auc(found: pd.DataFrame) -> Figure:
    """Simulation's AUC against the IIA of each site, from `controls.sites`."""
    title = "A better site, a better predictor?"
    figure, panels = setting_panels(title, found, size=(4.8, 3.8))
    for ax, rows in panels:
        for token, colour, marker in (("focus", plots.SKY, "^"), ("last", plots.BLUE, "o")):
            style = {"color": colour, "marker": marker, "ms": 6}
            plots.points(ax, rows[rows.token == token], "iia", "auc", f"{token} token", **style)
        ax.axhline(0.5, color=plots.GREY, linestyle=":", label="chance")
        ax.set(xlabel="IIA on validation", ylabel="AUC of simulation", xlim=(-0.03, 1.03))
        ax.set_ylim(min(0.3, rows.low.min()), 1.06)
    plots.shared_legend(figure, columns=3)
    return figure


_PANELS = ("task", "subject")

# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    "fig_calibration": Drawing(_saved_calibration, beside=True),
    "fig_iia_vs_auc": Drawing(lambda s: iia_vs_auc(s.table), _PANELS),
    "fig_location_auc": Drawing(
        lambda s: _saved_gains(s, CAUSAL_PROBE, [BACKGROUND_PROBE]), beside=True
    ),
    "fig_main": Drawing(lambda s: _saved_gains(s, SIMULATION, [CONFIDENCE, PROBE]), beside=True),
    "fig_fresh_shifts": Drawing(lambda s: gains(s.title, s.table), beside=True),
    "fig_selective_risk": Drawing(lambda s: selective_risk(s.table), _PANELS),
}
