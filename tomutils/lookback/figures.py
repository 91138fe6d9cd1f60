"""Layer curves, one panel a subject."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tomutils import plots
from tomutils.exhibits import claims
from tomutils.lookback.sweeps import FULL, SUBSPACE, Sweep
from tomutils.lookback.verdicts import THRESHOLD

PAPER_LAYERS = 80  # of Llama-3-70B-Instruct
IIA = "Interchange intervention accuracy"
MARKERS = "osD^vP"


def paper_window(slug: str) -> tuple[float, float] | None:
    """The paper's window as fractions of its depth. Layer L of N spans L/N to (L + 1)/N."""
    first, last = claims("lookback").loc[slug, ["first_layer", "last_layer"]]
    return None if pd.isna(first) else (first / PAPER_LAYERS, (last + 1) / PAPER_LAYERS)


def curves_figure(
    title: str,
    sweeps: Sequence[Sweep],
    shaded: tuple[float, float] | None = None,
    xlabel: str = "Layer patched",
    ylabel: str = IIA,
) -> Figure:
    figure, axes = plots.panels(title, [_heading(sweep) for sweep in sweeps])
    names = list(dict.fromkeys(name for sweep in sweeps for name in sweep.trials.series.unique()))
    for ax, sweep in zip(axes, sweeps, strict=True):
        if not sweep.n:
            plots.explain_empty(ax, f"Nothing to patch: {sweep.selection}. Try a larger model.")
            continue
        for name in sweep.trials.series.unique():
            _line(ax, sweep.curve(name), name, names.index(name))
        _label_ranks(ax, sweep)
        if shaded:
            edges = [depth * sweep.n_layers - 0.5 for depth in shaded]
            label = "paper's window (Llama-3-70B) at the same relative depth"
            ax.axvspan(*edges, color=plots.GREY, alpha=0.13, lw=0, zorder=0, label=label)
        _finish(ax, sweep.n_layers, xlabel, ylabel)
    plots.shared_legend(figure)
    return figure


def comparison_figure(title: str, experiments: Mapping[str, Sequence[Sweep]]) -> Figure:
    """Several experiments' full-residual curves in each subject's panel."""
    by_subject = list(zip(*experiments.values(), strict=True))
    headings = [
        f"{own[0].subject}\nn = {', '.join(str(s.n) for s in own)} pairs" for own in by_subject
    ]
    figure, axes = plots.panels(title, headings)
    for ax, own in zip(axes, by_subject, strict=True):
        if not any(sweep.n for sweep in own):
            plots.explain_empty(ax, f"Nothing to patch: {own[0].selection}. Try a larger model.")
            continue
        for index, (name, sweep) in enumerate(zip(experiments, own, strict=True)):
            if sweep.n:
                _line(ax, sweep.curve(FULL), name, index)
        _finish(ax, own[0].n_layers, "Layer patched", IIA)
    plots.shared_legend(figure, columns=3)
    return figure


def _heading(sweep: Sweep) -> str:
    details = filter(None, [f"n = {sweep.n} pairs", sweep.tag, sweep.caveat])
    return f"{sweep.subject}\n{'; '.join(details)}"


def _line(ax: Axes, curve: pd.DataFrame, name: str, index: int) -> None:
    style = {"color": plots.PALETTE[index % 6], "marker": MARKERS[index % 6]}
    style["linestyle"] = "--" if index % 2 else "-"
    label = "subspace (numbers: its rank)" if name == SUBSPACE else name
    plots.curve(ax, curve.sort_values("layer"), "layer", "iia", label, **style)


def _label_ranks(ax: Axes, sweep: Sweep) -> None:
    for layer, iia in sweep.curve(SUBSPACE)[["layer", "iia"]].itertuples(index=False):
        if iia >= 0.25:
            rank = str(sweep.ranks[SUBSPACE, layer])
            ax.text(layer, 1.04, rank, ha="center", va="bottom", fontsize=6.5, rotation=90)


def _finish(ax: Axes, n_layers: int, xlabel: str, ylabel: str) -> None:
    if ylabel == IIA:
        ax.axhline(THRESHOLD, color=plots.GREY, lw=0.8, ls=":", label=f"threshold, {THRESHOLD}")
    ax.set(xlim=(-0.5, n_layers - 0.5), ylim=(-0.03, 1.14), xlabel=xlabel, ylabel=ylabel)
    ax.set_yticks([0, 0.25, 0.5, 0.75, 1])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
