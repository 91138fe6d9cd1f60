"""Figures at the width of a page's column, and tables for LaTeX."""

import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from pylatexenc.latexencode import unicode_to_latex

from tomutils.report import plots
from tomutils.storage.cells import NUMERIC

COLUMN, PAGE_WIDTH, PAGE_HEIGHT = 3.25, 6.75, 9.0  # inches, as in ICML's two-column style
SCALE, SMALLEST = 0.76, 5.5  # text shrinks by the first, to no fewer points than the second
NARROWEST, LOWEST = 0.6, 0.8  # the shares to which a panel's width and scaled height may shrink
# Text stays text, in TrueType fonts. Without a date, the same figure gives the same file.
_EDITABLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "tomutils"}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def file_of(figure: Figure, suffix: str) -> bytes:
    """The figure as the bytes of a file in the format `suffix`, such as "pdf"."""
    data = io.BytesIO()
    with mpl.rc_context(_EDITABLE):
        figure.savefig(data, format=suffix, dpi=300, metadata=_UNDATED.get(suffix))
    return data.getvalue()


def fit(figure: Figure, width: float) -> None:
    """Lay a figure out anew at `width` inches, with smaller text and as many columns as fit."""
    panels = [ax for ax in figure.axes if ax.get_subplotspec() and ax.get_label() != "<colorbar>"]
    rows, columns = panels[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    row_height = SCALE * figure.get_figheight() / rows
    fitting = max(1, int(columns * width / (NARROWEST * figure.get_figwidth())))
    if fitting < columns:
        rows, columns = -(-len(panels) // fitting), fitting
        row_height = min(row_height, 5.5)
        grid = figure.add_gridspec(rows, columns)
        for number, ax in enumerate(panels):
            ax.set_subplotspec(grid[number])
            if number % columns == 0:
                ax.tick_params(labelleft=True)
    for text in figure.findobj(Text):
        text.set_fontsize(max(SMALLEST, SCALE * float(text.get_fontsize())))
    for line in figure.findobj(Line2D):
        line.set(markersize=SCALE * line.get_markersize(), linewidth=SCALE * line.get_linewidth())
    lines_before = _n_lines(figure)
    for ax in panels:
        _fit_panel(ax, width / columns, row_height)
    for text in figure.texts:
        if text.get_text():
            text.set_fontsize(8)
        _wrap(text, width / 1.15)  # a title is bold, and so wider
    for legend in list(figure.legends):
        _fit_legend(figure, legend, width)
    height = rows * row_height + 0.12 * max(0, _n_lines(figure) - lines_before)
    figure.set_size_inches(
        width, min(height, PAGE_HEIGHT) if LOWEST * height <= PAGE_HEIGHT else height
    )


def _n_lines(figure: Figure) -> int:
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    return sum(text.get_text().count("\n") + 1 for text in texts)


def _letters(text: Text, inches: float) -> int:
    """How many letters of `text` fit in `inches`. DejaVu Sans is about 0.56 of its size wide."""
    return max(8, int(inches * 72 / (0.56 * float(text.get_fontsize()))))


def _wrap(text: Text, inches: float) -> None:
    lines = text.get_text().split("\n")
    text.set_text("\n".join(textwrap.fill(line, _letters(text, inches)) for line in lines))


def _fit_panel(ax: Axes, width: float, height: float) -> None:
    for text in (ax.title, ax.xaxis.label):
        _wrap(text, 0.75 * width)
    if not ax.axison and len(ax.texts) == 1 and ax.texts[0].get_in_layout():
        _wrap(ax.texts[0], 0.6 * width)  # an empty panel's note
    _wrap(ax.yaxis.label, 0.7 * height)
    if len(labels := ax.get_yticklabels()) > 0:
        texts, letters = [label.get_text() for label in labels], _letters(labels[0], 0.42 * width)
        if max(map(len, texts)) > letters:
            lines = [textwrap.fill(" ".join(text.split()), letters) for text in texts]
            ax.set_yticks(ax.get_yticks(), lines)
    if len(labels := ax.get_xticklabels()) > 1 and not labels[0].get_rotation():
        longest = max(len(line) for label in labels for line in label.get_text().split("\n"))
        if longest * len(labels) > _letters(labels[0], 0.6 * width):
            ax.tick_params("x", labelrotation=90)


def _fit_legend(figure: Figure, legend: Legend, width: float) -> None:
    texts, title = legend.get_texts(), legend.get_title().get_text()
    letters = _letters(texts[0], width - 0.5)
    labels = [textwrap.fill(" ".join(text.get_text().split()), letters) for text in texts]
    figure.legend(
        filter(None, legend.legend_handles),
        labels,
        loc=plots.LEGEND_PLACE,
        ncols=max(1, (letters + 8) // (max(map(len, labels)) + 8)),
        title=textwrap.fill(" ".join(title.split()), letters) or None,
        fontsize=texts[0].get_fontsize(),
        title_fontsize=texts[0].get_fontsize(),
    )
    legend.remove()


def booktabs(cells: Sequence[Sequence[str]]) -> str:
    """A LaTeX tabular of a header and its rows. A column of numbers is aligned to the right."""
    header, *rows = cells
    aligned = "".join(
        "r" if all(map(NUMERIC.match, column)) else "l" for _, *column in zip(*cells, strict=True)
    )
    table = pd.DataFrame(rows, columns=list(map(_escaped, header))).map(_escaped)
    return table.style.hide().to_latex(column_format=aligned, hrules=True)


def _escaped(text: str) -> str:
    tex = unicode_to_latex(re.sub(r"(?<![\w-])-(?=\d)", "−", text), unknown_char_warning=False)
    tex = re.sub(r"(?<=[-`',!?])(?=[-`',])", "{}", tex)  # TeX would join them into one sign
    tex = tex.replace("|", r"\textbar{}")
    return "{}" * tex.startswith(("[", "*")) + tex  # after \\, these would begin an option
