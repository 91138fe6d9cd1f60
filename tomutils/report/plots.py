"""The figure style, and the lines, points and heat maps that the papers' figures share."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.transforms import ScaledTranslation
from PIL import Image

from tomutils.storage.files import DATA

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY = PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9",
)  # fmt: skip
GREY = "#666666"
EXACT_COLOURS = 64  # of the 256 in a saved figure
LEGEND_PLACE: Final = "outside lower center"
OVERLAID = "overlaid"  # a column that numbers the runs, from 0
_HALF = {"markerfacecoloralt": "white"}
# How each further run is drawn.
LOOKS: dict[str, dict[str, Any]] = {
    "Dotted lines and hollow marks": {"linestyle": ":", "markerfacecolor": "white"},
    "Dash-dot, filled left": {"linestyle": "-.", "fillstyle": "left", **_HALF},
    "Long dashes, filled right": {"linestyle": (0, (8, 2)), "fillstyle": "right", **_HALF},
    "Dash-dot-dot, filled above": {
        "linestyle": (0, (5, 1, 1, 1, 1, 1)),
        "fillstyle": "top",
        **_HALF,
    },
    "Sparse dots, filled below": {"linestyle": (0, (1, 4)), "fillstyle": "bottom", **_HALF},
}


def look(run: int) -> dict[str, Any]:
    """The line and marker style of the overlaid run with this number. Run 0 has the default."""
    return [{}, *LOOKS.values()][run]


def use_style() -> None:
    style.use([DATA / "figures.mplstyle", {"axes.prop_cycle": cycler(color=PALETTE)}])


def draw_grid(grid: pd.DataFrame, ax: Axes, **options: Any) -> None:
    """Draw `grid` with seaborn's `heatmap`, which takes `options`."""
    import seaborn  # it takes half a second, and most figures need none of it

    seaborn.heatmap(grid, ax=ax, **options)


def panels(
    title: str, names: Sequence[str], size: tuple[float, float] = (4.8, 3.6), columns: int = 2
) -> tuple[Figure, list[Axes]]:
    """A figure with one titled panel for each of `names`."""
    use_style()
    columns = min(columns, len(names))
    rows = -(-len(names) // columns)
    figure = Figure((max(size[0] * columns, 7.0), size[1] * rows + 0.5), layout="constrained")
    figure.suptitle(title)
    axes = [figure.add_subplot(rows, columns, i + 1, title=name) for i, name in enumerate(names)]
    return figure, axes


def runs(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, int]]:
    """The rows of the first run, and of any that are overlaid, each with its number."""
    if OVERLAID not in table:
        yield table, 0
        return
    for overlaid, rows in table.groupby(OVERLAID):
        yield rows, int(overlaid)


def first_run(table: pd.DataFrame) -> pd.DataFrame:
    return next(runs(table), (table, 0))[0]


def band(ax: Axes, table: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """A line with its interval, from a table made by `stats.means`."""
    for rows, overlaid in runs(table):
        (line,) = ax.plot(rows[x], rows[y], label=label, **style | look(overlaid))
        style["color"] = colour = line.get_color()
        ax.fill_between(
            rows[x], rows.low, rows.high, color=colour, alpha=0.08 if overlaid else 0.16, lw=0
        )
        if len(rows) == 1:  # a band needs two points
            ax.vlines(rows[x], rows.low, rows.high, color=colour, alpha=0.4)


def curve(ax: Axes, table: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """A `band` of shares, from a table made by `stats.proportions`."""
    band(ax, table, x, y, label, **style)
    ax.set_ylim(-0.03, 1.03)


def points(ax: Axes, table: pd.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """Separate points, each with its interval."""
    for rows, overlaid in runs(table) if len(table) else ():
        nudge = ScaledTranslation(0.05 * overlaid, 0, ax.figure.dpi_scale_trans)  # in inches
        beside: dict[str, Any] = {"transform": ax.transData + nudge} if overlaid else {}
        ax.vlines(
            rows[x], rows.low, rows.high, color=style.get("color"), alpha=0.5, zorder=3, **beside
        )
        marks: dict[str, Any] = style | look(overlaid) | beside | {"linestyle": ""}
        ax.plot(rows[x], rows[y], label=label, zorder=4, **marks)


def rows_of_points(
    ax: Axes,
    table: pd.DataFrame,
    labels: Iterable[str],
    x: str,
    name: str,
    shift: float = 0.0,
    **style: Any,
) -> None:
    """Points with their intervals, each in the row of `labels` that its `label` names."""
    places = {label: place for place, label in enumerate(labels)}
    y = table.label.map(places) + shift
    ax.hlines(y, table.low, table.high, color=style.get("color"), alpha=0.5)
    marks: dict[str, Any] = {"marker": "o", "linestyle": ""} | style
    ax.plot(table[x], y, label=name, **marks)
    ax.set_yticks(range(len(places)), places)
    ax.set_ylim(len(places) - 0.5, -0.5)


def strips(ax: Axes, games: Iterable[str], colours: dict[str, str]) -> None:
    """A row of coloured squares for each game, whose digits number the labels in `colours`."""
    grid = [list(map(int, game)) for game in games]
    palette, rounds = ListedColormap(list(colours.values())), len(grid[0])
    extent = 0.5, rounds + 0.5, len(grid) + 0.5, 0.5
    ax.imshow(grid, palette, vmin=-0.5, vmax=len(colours) - 0.5, aspect="auto", extent=extent)
    ax.hlines([row + 0.5 for row in range(1, len(grid))], *extent[:2], color="white", lw=1.2)
    for label, colour in colours.items():
        ax.plot([], [], "s", color=colour, label=label)
    ax.grid(False)
    ax.set(yticks=[], xlabel="round")


def empty(title: str, reason: str) -> Figure:
    """A figure that only gives the `reason` why it has no data."""
    figure, (ax,) = panels(title, [""])
    explain_empty(ax, reason)
    return figure


def explain_empty(ax: Axes, reason: str) -> None:
    """Say why a panel has no data, where a flat line would look like a result."""
    ax.set_axis_off()
    text = textwrap.fill(reason, 46)
    ax.text(0.5, 0.5, text, ha="center", va="center", color=GREY, transform=ax.transAxes)


def shared_legend(figure: Figure, columns: int = 2, title: str | None = None) -> None:
    """One legend under all panels, with each label once."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    if entries:
        figure.legend(entries.values(), entries, loc=LEGEND_PLACE, ncols=columns, title=title)


def heatmap(ax: Axes, grid: pd.DataFrame, scale: str, vmax: float | None = None) -> None:
    """Draw `grid` as a heat map from zero upwards, with every row labelled while the labels fit."""
    bar = {"label": scale, "shrink": 0.6}
    rows = True if len(grid) <= 60 else "auto"
    draw_grid(grid, ax, vmin=0, vmax=vmax, cmap="Blues", cbar_kws=bar, yticklabels=rows)
    ax.tick_params(labelsize=7.5, labelrotation=0, length=2)


def effect_map(table: pd.DataFrame, title: str) -> Figure:
    """A heat map of mean effects: tokens by layers, or heads by layers for each span."""
    if "solved" in table:
        solved = table.groupby("pair").solved.first()
        title, table = f"{title}\n{solved.sum()} of {len(solved)} pairs solved", table[table.solved]
    if table.empty:
        return empty(title, "In no pair does the model favour each text's own answer.")
    cell = [name for name in ("tokens", "layer", "head") if name in table]
    table = table.groupby(cell, sort=False, as_index=False)[["effect"]].mean()
    by_head, reach = "head" in table, table.effect.abs().max() or 1
    parts = dict(list(table.groupby("tokens", sort=False))) if by_head else {"": table}
    rows = table["head" if by_head else "tokens"].nunique()
    figure, axes = panels(title, list(map(str, parts)), (7.0, 1.2 + 0.22 * rows), columns=1)
    for ax, part in zip(axes, parts.values(), strict=True):
        grid = part.pivot_table("effect", "head" if by_head else "tokens", "layer", sort=False)
        bar = {"label": "0 = as unpatched\n1 = as the donor"}
        ticks = {"xticklabels": 1 + len(grid.columns) // 20, "yticklabels": True}
        draw_grid(grid, ax, vmin=-reach, vmax=reach, cmap="RdBu", cbar_kws=bar, **ticks)
        ax.set(xlabel="Layer", ylabel="Head" if by_head else "Tokens patched")
        ax.tick_params(labelsize=7.5, labelrotation=0, length=2)
    return figure


def png_of(figure: Figure) -> bytes:
    """The figure in 256 colours, which takes a third of the room in notebooks and index.html."""
    raw, png = io.BytesIO(), io.BytesIO()
    figure.savefig(raw, format="tiff", dpi=130)
    _in_256_colours(Image.open(raw).convert("RGB")).save(png, "png", dpi=(130, 130))
    return png.getvalue()


def _in_256_colours(image: Image.Image) -> Image.Image:
    """Filled areas keep their colours, as a quantiser merges pale ones, such as two intervals'."""
    shifts = np.array([16, 8, 0], np.int32)
    pixels = np.asarray(image, np.int32) @ (1 << shifts)
    grid = pixels[::2, ::2]
    is_filled = (grid[1:, 1:] == grid[:-1, 1:]) & (grid[1:, 1:] == grid[1:, :-1])
    exact = np.sort(pd.Series(grid[1:, 1:][is_filled]).value_counts().index[:EXACT_COLOURS])
    place = np.searchsorted(exact, pixels).clip(max=len(exact) - 1)
    # Pillow's other methods lose faint cells of a heat map, or a thin line's colour.
    rest = image.quantize(256 - len(exact), Image.Quantize.MAXCOVERAGE)
    indices = np.where(exact[place] == pixels, place, np.asarray(rest) + len(exact))
    result = Image.fromarray(indices.astype(np.uint8))
    result.putpalette([*(exact[:, None] >> shifts & 255).flat, *(rest.getpalette() or [])][:768])
    return result
