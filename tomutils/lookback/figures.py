"""The figures of notebooks 01 to 01c."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import MaxNLocator

from tomutils.lookback.curves import CONTROL, FULL, MIN_PAIRS, SUBSPACE, THRESHOLD
from tomutils.report import plots
from tomutils.report.findings import claims
from tomutils.report.saved import Drawing, Saved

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
    compared: bool = False,
) -> Figure:
    """Curves over layers, in a panel for each subject.

    `table` is made by `sweeps.tables`. Its measure is a column of `MEASURES`. With `compared`,
    each series is an experiment, with its own number of pairs.
    """
    measure = next((name for name in MEASURES if name in table), "iia")
    table = table.rename(columns={measure: "iia"})
    peak = None if measure == "effect" else peak
    figure, panels = subject_panels(title, table, counts_each=compared)
    places = {FULL: -2, SUBSPACE: -1, CONTROL: 1}  # so that these look the same in every figure
    names = sorted(table.series.dropna().unique(), key=lambda name: places.get(name, 0))
    for ax, rows in panels:
        for name, curve in rows.groupby("series", sort=False):
            _draw_series(ax, curve, str(name), names.index(name))
        depth = rows.n_layers.iloc[0]
        if shaded:
            edges = [share * depth - 0.5 for share in shaded]
            label = "paper's window (Llama-3-70B), by depth"
            ax.axvspan(*edges, color=plots.GREY, alpha=0.13, lw=0, zorder=0, label=label)
        if peak:
            at, label = (peak[0] * depth - 0.5, peak[1]), "paper's peak"
            ax.plot(*at, "D", ms=6, zorder=5, color=plots.GREY, mfc="white", label=label)
        if measure == "iia":
            ax.axhline(THRESHOLD, color=plots.GREY, lw=0.8, ls=":", label=f"window, {THRESHOLD}")
        ax.set(xlim=(-0.5, depth - 0.5), xlabel=xlabel, ylabel=MEASURES[measure])
        if measure == "effect":
            ax.autoscale(axis="y")
        else:
            _label_ranks(ax, plots.first_run(rows))
            ax.set(ylim=(-0.03, 1.19), yticks=[0, 0.25, 0.5, 0.75, 1])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    plots.shared_legend(figure, columns=3 if compared else 2)
    return figure


def map_figure(title: str, table: pd.DataFrame) -> Figure:
    """A token-by-layer heatmap of IIA for each subject."""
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
    """A figure with a panel for each subject that has results, and each panel's axes and rows.

    A subject with too few pairs is left out beside one with enough. If no subject has results,
    each gets a panel that says why.
    """
    keys = [name for name in ("subject", "experiment") if name in table]
    groups = [rows for _, rows in table.groupby(keys, sort=False)]
    for fewest in (1, MIN_PAIRS):
        groups = [rows for rows in groups if rows.n.max() >= fewest] or groups
    headings = [_heading(plots.first_run(rows), counts_each) for rows in groups]
    figure, axes = plots.panels(title, headings, size)
    filled = []
    for ax, rows in zip(axes, groups, strict=True):
        if rows.n.any():
            filled.append((ax, _on_one_depth(rows[rows.n > 0], rows.n_layers.iloc[0])))
        else:
            reason = _first_text(rows, "problem") or "no pair was kept"
            plots.explain_empty(ax, f"Nothing to patch: {reason}. Try a larger model.")
    return figure, filled


def _on_one_depth(rows: pd.DataFrame, depth: int) -> pd.DataFrame:
    """The rows with layers rescaled to `depth`, as an overlaid model may have another depth."""
    return rows.assign(layer=(rows.layer + 0.5) * depth / rows.n_layers - 0.5, n_layers=depth)


def _heading(rows: pd.DataFrame, counts_each: bool) -> str:
    counts = rows.groupby("series", sort=False).n.max() if counts_each else rows.n.iloc[:1]
    at_best = f", {rows.n.max()} at the best layer" * bool(rows.n.max() > counts.max())
    pair_counts = ", ".join(map(str, counts if counts.nunique() > 1 else counts.iloc[:1]))
    details = "; ".join(
        filter(None, [f"n = {pair_counts} pairs{at_best}", _first_text(rows, "remarks")])
    )
    lines = str(rows.subject.iloc[0]), details
    return "\n".join(textwrap.fill(line, HEADING_CHARACTERS) for line in lines)


def _first_text(rows: pd.DataFrame, column: str) -> str:
    """The first row's text in `column`, or "".

    Stored tables may lack the column, or have the experiment's name in place of remarks.
    """
    if column == "remarks" and column not in rows:
        column = "experiment"
    return text if isinstance(text := rows.iloc[0].get(column), str) else ""


def _draw_series(ax: Axes, curve: pd.DataFrame, name: str, index: int) -> None:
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


Point = tuple[float, float]


def lookback_diagram() -> Figure:
    figure, (ax,) = plots.panels("A lookback", [""], size=(8.0, 3.7))
    ax.set(xlim=(-0.7, 10.3), ylim=(-0.9, 5.1))
    ax.set_axis_off()
    for x, token, role in (
        (1.1, "Amy", "source token"),
        (4.8, "tea", "recalled token"),
        (8.9, "Answer:", "lookback token"),
    ):
        ax.plot([x, x], [0.15, 4.9], color="#dddddd", lw=9, zorder=0)
        ax.text(x, -0.2, token, ha="center", va="center", family="monospace", fontsize=11)
        ax.text(x, -0.65, role, ha="center", va="center", color=plots.GREY)
    _arrow(ax, (-0.4, 0.2), (-0.4, 4.8), plots.GREY)
    ax.text(-0.6, 2.5, "layers", rotation=90, ha="center", va="center", color=plots.GREY)

    _box(ax, (1.1, 0.9), "source\n“first”", plots.SKY)
    _box(ax, (4.05, 2.7), "payload\nto recall", plots.ORANGE)
    _box(ax, (5.55, 2.7), "address\n“first”", plots.SKY)
    _box(ax, (8.9, 2.7), "pointer\n“first”", plots.SKY)
    _box(ax, (8.9, 4.4), "payload\nretrieved", plots.ORANGE)
    _arrow(ax, (1.85, 1.0), (5.5, 2.25), plots.BLUE, 0.15)
    _arrow(ax, (1.85, 0.75), (8.8, 2.25), plots.BLUE, 0.15)
    _arrow(ax, (8.15, 2.7), (6.3, 2.7), "black")
    _arrow(ax, (4.05, 3.15), (8.15, 4.45), plots.VERMILION, -0.2)
    ax.text(2.9, 1.55, "1. copy, twice", ha="center", color=plots.BLUE)
    ax.text(7.25, 2.9, "2. attend to\nthe match", ha="center", va="bottom")
    ax.text(6.3, 4.6, "3. bring forward", ha="center", color=plots.VERMILION)
    return figure


def _box(ax: Axes, centre: Point, text: str, colour: str) -> None:
    corner = centre[0] - 0.66, centre[1] - 0.36
    ax.add_patch(FancyBboxPatch(corner, 1.32, 0.72, "round,pad=0.06", fc=colour, lw=0))
    ax.text(*centre, text, ha="center", va="center", fontsize=9)


def _arrow(ax: Axes, start: Point, end: Point, colour: str, bend: float = 0) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "connectionstyle": f"arc3,rad={bend}", "lw": 1.4}
    ax.annotate("", end, start, arrowprops=style)


PAPER = "Llama-3-70B-Instruct (the paper)"


def alignment_figure(title: str, table: pd.DataFrame) -> Figure:
    """A head-by-layer heatmap of alignment for each subject that has a subspace."""
    groups = {
        name: part for name, part in table.groupby("subject", sort=False) if part["rank"].any()
    }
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


def fresh_figure(title: str, table: pd.DataFrame) -> Figure:
    """A row for each patch and case, with its IIA and that of any control donor."""
    labels = table.patch + ", layer " + table.layer.astype(str) + ": " + table.case
    order = table.assign(label=labels).groupby("patch", sort=False).label.unique().explode()
    figure, (ax,) = plots.panels(title, [table.subject.iloc[0]], (8.6, 1.2 + 0.36 * len(order)))
    for series, rows in table.assign(label=labels).groupby("series", sort=False):
        if series == CONTROL:
            plots.rows_of_points(ax, rows, order, "iia", CONTROL, color="black", marker="x")
        else:
            plots.rows_of_points(ax, rows, order, "iia", "patch", color=plots.BLUE)
    counts = "–".join(map(str, sorted({table.n.min(), table.n.max()})))
    ax.set(xlim=(-0.03, 1.03), xlabel=f"Share of {counts} fresh pairs that give the counted answer")
    plots.shared_legend(figure)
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


def timeline_figure(windows: pd.DataFrame) -> Figure:
    """Each experiment's windows as bars over relative depth."""
    labels = windows.get("label", windows.experiment.str.replace("_", " "))
    names = dict(zip(windows.experiment, labels, strict=True))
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


def _redraw_curves(saved: Saved) -> Figure:
    shaded, peak = paper_window(saved.stem.name), paper_peak(saved.stem.name)
    return curves_figure(saved.title, saved.table, shaded, saved.xlabel or "Layer", peak)


_TABLES = ["behaviour", "own_accuracy"]
_FRESH = [
    "fresh_pointer", "fresh_payload", "fresh_visibility", "binding_by_place", "binding_routes",
    "false_belief",
]  # fmt: skip
_SUBJECT = ("subject",)
_MAP = Drawing(lambda s: map_figure(s.title, s.table), beside=True)
_HEADS = Drawing(lambda s: alignment_figure(s.title, s.table), beside=True)
_COMPARISON = Drawing(lambda s: curves_figure(s.title, s.table, compared=True), _SUBJECT)

# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    **dict.fromkeys(claims("lookback").index.drop(_TABLES), Drawing(_redraw_curves, _SUBJECT)),
    **dict.fromkeys(["mediation_character", "mediation_object", "mediation_state"], _MAP),
    **dict.fromkeys(["head_alignment_query", "head_alignment_value"], _HEADS),
    **dict.fromkeys(["other_models", "three_characters"], _COMPARISON),
    **dict.fromkeys(_FRESH, Drawing(lambda s: fresh_figure(s.title, s.table), beside=True)),
    "own_map": Drawing(lambda s: plots.effect_map(s.table, s.title), beside=True),
    "heads": Drawing(lambda s: heads_figure(s.table), beside=True),
    "subspace_transfer": Drawing(lambda s: transfer_figure(s.table), beside=True),
    "timeline": Drawing(lambda s: timeline_figure(s.table), beside=True),
    "emergence": Drawing(lambda s: emergence_figure(s.table, s.model)),
}
