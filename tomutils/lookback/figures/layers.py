"""Layer curves and maps, one panel a subject."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tomutils.lookback.curves import CONTROL, SUBSPACE, THRESHOLD
from tomutils.report import plots
from tomutils.report.findings import claims

PAPER_LAYERS = 80  # of Llama-3-70B-Instruct
IIA = "Interchange intervention accuracy"
MEASURES = {"iia": IIA, "accuracy": "Accuracy", "effect": "Effect of the patch"}
MARKERS = "osD^vP"
HEADING_CHARACTERS = 56  # on one line above a panel


def paper_window(slug: str) -> tuple[float, float] | None:
    """The paper's window as fractions of its depth. Layer L of N spans L/N to (L + 1)/N."""
    first, last = claims("lookback").reindex([slug]).loc[slug, ["first_layer", "last_layer"]]
    return None if pd.isna(first) else (first / PAPER_LAYERS, (last + 1) / PAPER_LAYERS)


def paper_peak(slug: str) -> tuple[float, float] | None:
    """The relative depth and the IIA of the paper's best layer."""
    layer, iia = claims("lookback").reindex([slug]).loc[slug, ["peak_layer", "peak_iia"]]
    return None if pd.isna(layer) else ((layer + 0.5) / PAPER_LAYERS, iia)


def curves_figure(
    title: str,
    table: pd.DataFrame,
    shaded: tuple[float, float] | None = None,
    xlabel: str = "Layer patched",
    peak: tuple[float, float] | None = None,
) -> Figure:
    """`table` is made by `sweeps.tables`. Its measure is a column of `MEASURES`."""
    measure = next((name for name in MEASURES if name in table), "iia")
    table, ylabel = table.rename(columns={measure: "iia"}), MEASURES[measure]
    peak = None if measure == "effect" else peak
    figure, panels = subject_panels(title, table)
    names = sorted(table.series.dropna().unique(), key=lambda name: name == CONTROL)
    for ax, rows in panels:
        for name, curve in rows.groupby("series", sort=False):
            _line(ax, curve, str(name), names.index(name))
        if measure != "effect":
            _label_ranks(ax, plots.first_run(rows))
        depth = rows.n_layers.iloc[0]
        if shaded:
            edges = [share * depth - 0.5 for share in shaded]
            label = "paper's window (Llama-3-70B) at the same relative depth"
            ax.axvspan(*edges, color=plots.GREY, alpha=0.13, lw=0, zorder=0, label=label)
        if peak:
            at, label = (peak[0] * depth - 0.5, peak[1]), "paper's peak"
            ax.plot(*at, "D", ms=6, zorder=5, color=plots.GREY, mfc="white", label=label)
        _finish(ax, depth, xlabel, ylabel)
    plots.shared_legend(figure)
    return figure


def comparison_figure(title: str, table: pd.DataFrame) -> Figure:
    """Several experiments' full-residual curves in each subject's panel."""
    figure, panels = subject_panels(title, table, counts_each=True)
    names = list(table.series.unique())
    for ax, rows in panels:
        for name, curve in rows.groupby("series", sort=False):
            _line(ax, curve, str(name), names.index(name))
        _finish(ax, rows.n_layers.iloc[0], "Layer patched", IIA)
    plots.shared_legend(figure, columns=3)
    return figure


def map_figure(title: str, table: pd.DataFrame) -> Figure:
    figure, panels = subject_panels(title, table, size=(4.8, 7.4))
    for ax, rows in panels:
        grid = rows.astype({"layer": int}).pivot_table("iia", "token", "layer", sort=False)
        plots.heatmap(ax, grid, "IIA", vmax=1)
        ax.set(xlabel="Layer patched", ylabel="Token patched (C character, O container, S drink)")
    return figure


def subject_panels(
    title: str,
    table: pd.DataFrame,
    size: tuple[float, float] = (4.8, 3.6),
    counts_each: bool = False,
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A panel for each subject that has numbers. If none has, each says why not."""
    keys = [name for name in ("subject", "experiment") if name in table]
    groups = [rows for _, rows in table.groupby(keys, sort=False)]
    groups = [rows for rows in groups if rows.n.any()] or groups
    headings = [_heading(plots.first_run(rows), counts_each) for rows in groups]
    figure, axes = plots.panels(title, headings, size)
    filled = []
    for ax, rows in zip(axes, groups, strict=True):
        if rows.n.any():
            filled.append((ax, _on_one_depth(rows[rows.n > 0], rows.n_layers.iloc[0])))
        else:
            reason = _text(rows, "problem") or "no pair was kept"
            plots.explain_empty(ax, f"Nothing to patch: {reason}. Try a larger model.")
    return figure, filled


def _on_one_depth(rows: pd.DataFrame, depth: int) -> pd.DataFrame:
    """An overlaid model may have other layers. They are drawn at the same relative depth."""
    return rows.assign(layer=(rows.layer + 0.5) * depth / rows.n_layers - 0.5, n_layers=depth)


def _heading(rows: pd.DataFrame, counts_each: bool) -> str:
    counts = rows.groupby("series", sort=False).n.max() if counts_each else rows.n.iloc[:1]
    more = f", {rows.n.max()} at the best layer" * bool(rows.n.max() > counts.max())
    each = ", ".join(map(str, counts if counts.nunique() > 1 else counts.iloc[:1]))
    details = "; ".join(filter(None, [f"n = {each} pairs{more}", _text(rows, "remarks")]))
    return f"{rows.subject.iloc[0]}\n{textwrap.fill(details, HEADING_CHARACTERS)}"


def _text(rows: pd.DataFrame, column: str) -> str:
    """Stored tables may lack the column, or have only the name of the experiment."""
    if column == "remarks" and column not in rows:
        column = "experiment"
    return text if isinstance(text := rows.iloc[0].get(column), str) else ""


def _line(ax: Axes, curve: pd.DataFrame, name: str, index: int) -> None:
    style = {"color": plots.PALETTE[index % 6], "marker": MARKERS[index % 6]}
    style["linestyle"] = "--" if index % 2 else "-"
    label = "subspace (numbers: its rank)" if name == SUBSPACE else name
    if name == CONTROL:
        plots.points(ax, curve, "layer", "iia", name, color="black", marker="x")
    else:
        plots.curve(ax, curve.sort_values("layer"), "layer", "iia", label, **style)


def _label_ranks(ax: Axes, rows: pd.DataFrame) -> None:
    for row in rows[(rows.series == SUBSPACE) & (rows.iia >= 0.25)].to_dict("records"):
        rank = f"{row['rank']:.0f}"
        ax.text(row["layer"], 1.04, rank, ha="center", va="bottom", fontsize=8.5, rotation=90)


def _finish(ax: Axes, n_layers: int, xlabel: str, ylabel: str) -> None:
    if ylabel == IIA:
        ax.axhline(THRESHOLD, color=plots.GREY, lw=0.8, ls=":", label=f"threshold, {THRESHOLD}")
    ax.set(xlim=(-0.5, n_layers - 0.5), xlabel=xlabel, ylabel=ylabel)
    if ylabel == MEASURES["effect"]:
        ax.autoscale(axis="y")
    else:
        ax.set(ylim=(-0.03, 1.14), yticks=[0, 0.25, 0.5, 0.75, 1])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
