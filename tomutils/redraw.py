"""Draw a run's figures again from its saved numbers, perhaps with other runs overlaid."""

import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Annotation

from tomutils.errors import TomutilsError, unknown
from tomutils.models.names import short
from tomutils.report import manuscript, plots
from tomutils.report.plots import png_of
from tomutils.report.saved import Drawing, Folder, Saved, is_table
from tomutils.settings.papers import PAPERS
from tomutils.storage.runs import records

NARROWEST, WIDEST = 2.5, 20  # inches
DRAWINGS: dict[str, Drawing] = {
    f"{paper}.{slug}": drawing
    for paper in PAPERS
    for slug, drawing in import_module(f"tomutils.{paper}.figures").DRAWINGS.items()
}


def figure_ids(run: Folder) -> list[str]:
    """The figures that a run has numbers for, such as "lookback.answer_pointer"."""
    return list(_figure_records(run))


def redraw(
    exhibit: str,
    run: Folder,
    over: Folder | Sequence[Folder] | None = None,
    *,
    width: float | None = None,
    title: bool = True,
    model: str | None = None,
) -> Figure:
    """The figure of `run`, with those of the runs `over` on top of it. No model is loaded.

    With a `width` in inches, it is laid out for print. With a `model`, the other subjects of `run`
    are left out.
    """
    first, drawing = _saved(exhibit, run), DRAWINGS[exhibit]
    if model:
        first = _only_model(first, model)
    if width is not None and not NARROWEST <= width <= WIDEST:
        raise TomutilsError(f"The width must be {NARROWEST} to {WIDEST} inches, not {width}.")
    draw = partial(_draw, drawing, width=width, title=title)
    if not (others := [over] if isinstance(over, Folder) else list(over or ())):
        return draw(first)
    (name, *names), later = names_of(run, *others), [_saved(exhibit, other) for other in others]
    if drawing.beside:
        return _side_by_side(list(map(draw, (first, *later))), [name, *names], width is not None)

    tables, notes, all_swaps = [first.table], [], dict[str, str]()
    for saved, run_name, look in zip(later, names, plots.LOOKS, strict=False):
        table, note = saved.table, f"{look}: run “{run_name}”."
        if drawing.bars:
            table = table.assign(**{drawing.bars: table[drawing.bars] + f" [{run_name}]"})
            note = f"Names that end in [{run_name}] are of that run."
        elif drawing.panels:
            table, swaps = _in_same_panels(first.table, table, list(drawing.panels))
            all_swaps |= swaps
        tables.append(table)
        notes.append(note)
    notes.append(f"Others: “{name}”.")
    notes += [f"{new} is drawn in the panel of {old}." for new, old in all_swaps.items()]
    parts = [table.assign(**{plots.OVERLAID: number}) for number, table in enumerate(tables)]
    figure = draw(replace(first, table=pd.concat(parts, ignore_index=True)))
    _add_note(figure, " ".join(notes))
    return figure


def exhibits_of(run: Folder) -> dict[str, dict]:
    """The record of each exhibit that has numbers, by its id."""
    rows = [(record["scorecard"], record) for record in records(Path(run).expanduser())]
    if not rows:
        raise TomutilsError(
            f"{run} holds no exhibits. Give the folder of a run, such as runs/quick."
        )
    return {row["id"]: record for row, record in rows if row["verdict"] != "not run"}


def _figure_records(run: Folder) -> dict[str, dict]:
    return {name: record for name, record in exhibits_of(run).items() if is_figure(name, run)}


def is_figure(exhibit: str, run: Folder) -> bool:
    """Whether `run` holds the exhibit as a figure. One with nothing to show is saved as a table."""
    return exhibit in DRAWINGS and not is_table(exhibit, run)


def subjects_of(saved: Saved) -> list[str]:
    """The names of the models that an exhibit's table has rows for."""
    labels = saved.table.get("subject", pd.Series()).dropna()
    return list(dict.fromkeys(labels.map(_model_in)))


def _model_in(label: object) -> str:
    """The model's name in a subject's label, without how it is prompted or tuned."""
    return re.split(", | tuned on ", str(label))[0]


def _only_model(saved: Saved, model: str) -> Saved:
    if short(model) not in (known := subjects_of(saved)):
        exhibit = saved.record["scorecard"]["id"]
        if not known:
            raise TomutilsError(f"{exhibit} is not drawn subject by subject. Leave out the model.")
        raise unknown(f"subject of {exhibit}:", short(model), known)
    is_model = saved.table.subject.map(_model_in) == short(model)
    return replace(saved, table=saved.table[is_model].reset_index(drop=True))


def _saved(exhibit: str, run: Folder) -> Saved:
    if exhibit not in (figures := _figure_records(run)):
        raise unknown(f"figure of {run}:", exhibit, figures)
    return Saved.read(run, figures[exhibit])


def _draw(drawing: Drawing, saved: Saved, width: float | None, title: bool) -> Figure:
    try:
        figure = drawing.draw(saved)
    except (KeyError, AttributeError, ValueError, TypeError) as error:
        raise TomutilsError(
            f"{saved.stem}.csv does not hold this figure's columns ({error}). "
            "Run its notebook again."
        ) from error
    if "figure" in saved.record or not title:
        figure.suptitle(saved.title * title)
    if width is not None:
        manuscript.fit(figure, width)
    return figure


def names_of(*runs: Folder) -> list[str]:
    """A name for each run: the shortest ending of its path that tells the runs apart."""
    if len(runs) > 1 + len(plots.LOOKS):
        raise TomutilsError(f"At most {1 + len(plots.LOOKS)} runs can be told apart in a figure.")
    parts = [Path(run).expanduser().resolve().parts for run in runs]
    for depth in range(1, max(map(len, parts))):
        if len(set(names := ["/".join(path[-depth:]) for path in parts])) == len(runs):
            return names
    first, second, *_ = (
        run for run, path in zip(runs, parts, strict=True) if parts.count(path) > 1
    )
    raise TomutilsError(f"{first} and {second} are the same run.")


def _in_same_panels(
    first: pd.DataFrame, second: pd.DataFrame, keys: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """`second` with its models renamed to share `first`'s panels, and the renamings.

    Models that only the second run has take, in order, the names that only the first has.
    """
    *within, column = keys
    second, swaps = second.copy(), dict[str, str]()
    for key, rows in second.groupby(within) if within else [((), second)]:
        first_rows = first[(first[within] == list(key)).all(axis=1)] if within else first
        old, new = list(first_rows[column].unique()), list(rows[column].unique())
        pairs = zip(
            [n for n in new if n not in old], [o for o in old if o not in new], strict=False
        )
        swaps |= (renamed := dict(pairs))
        second.loc[rows.index, column] = rows[column].replace(renamed)
    return second, swaps


def _add_note(figure: Figure, note: str) -> None:
    """Add `note` to the figure, in a strip between the title and the panels."""
    size = 8 if figure.get_figwidth() >= 7 else 6
    note = textwrap.fill(note, int(120 / size * figure.get_figwidth()))
    lines = note.count("\n") + 1
    figure.set_figheight(figure.get_figheight() + size / 40 * lines)
    (title,) = figure.texts
    title.set_text(title.get_text() + "\n" * lines)
    place: dict = {"xycoords": title, "ha": "center", "va": "bottom", "in_layout": False}
    figure.add_artist(Annotation(note, (0.5, 0), size=size, **place))


def _side_by_side(figures: list[Figure], names: list[str], stacked: bool) -> Figure:
    sizes = [figure.get_size_inches() for figure in figures]
    wide = stacked or sizes[0][0] > 1.3 * sizes[0][1]
    width, height = max(size[0] for size in sizes), max(size[1] for size in sizes) + 0.4
    rows, columns = (len(figures), 1) if wide else (1, len(figures))
    combined = Figure((columns * width, rows * height), layout="constrained")
    for ax, figure, name in zip(combined.subplots(rows, columns), figures, names, strict=True):
        ax.imshow(
            imread(io.BytesIO(manuscript.file_of(figure, "png") if stacked else png_of(figure)))
        )
        ax.set_title(name, size=8 if stacked else 12)
        ax.set_axis_off()
    return combined
