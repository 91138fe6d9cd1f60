"""Write a run's figures and tables as files for a manuscript."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from tomutils.errors import TomutilsError, unknown
from tomutils.models.names import short
from tomutils.redraw import DRAWINGS, exhibits_of, figure_ids, redraw, subjects_of
from tomutils.report import manuscript
from tomutils.report.plots import png_of
from tomutils.report.saved import Folder, Saved, is_table
from tomutils.storage.files import write_together

TEX = "tex"
FORMATS = ("png", "pdf", "svg", TEX)


def write(
    run: Folder,
    names: Sequence[str],
    over: Folder | None,
    out: Path,
    formats: str,
    width: float | None,
    title: bool,
    model: str | None,
) -> None:
    """Write the exhibits `names` of `run` into `out`, in the comma-separated `formats`.

    Without `names`, every exhibit that suits one of the formats is written.
    """
    suffixes = list(dict.fromkeys(part.strip().lower() for part in formats.split(",")))
    for suffix in suffixes:
        if suffix not in FORMATS:
            raise unknown("format", suffix, FORMATS)
    if over and TEX in suffixes:
        raise TomutilsError("--over is for figures. `tomutils compare` joins runs' tables.")
    if model and TEX in suffixes:
        raise TomutilsError("--model is for figures, not for tex.")
    records = exhibits_of(run)
    tables = {name for name in records if is_table(name, run)}
    image_formats = [suffix for suffix in suffixes if suffix != TEX]
    if not names:
        figures = (
            set(figure_ids(run)).intersection(figure_ids(over or run)) if image_formats else set()
        )
        if model:
            saved = {name: Saved.read(run, records[name]) for name in figures}
            figures = {name for name in figures if short(model) in subjects_of(saved[name])}
            if not figures:
                raise TomutilsError(f"No figure of {run} has the subject {short(model)}.")
        names = [
            name for name in records if name in figures or (name in tables and TEX in suffixes)
        ]
    if not names:
        raise TomutilsError("The runs have no figure in common." if over else "Nothing to draw.")

    def files(name: str) -> dict[str, bytes]:
        if name in tables and TEX in suffixes:
            return {TEX: manuscript.booktabs(Saved.read(run, records[name]).shown).encode()}
        if name in tables or (name in records and not image_formats):
            kind = "a table. Add tex" if name in tables else "a figure. Add pdf, svg or png"
            raise TomutilsError(f"{name} is {kind} to --format.")
        draw = partial(redraw, name, run, over, title=title, model=model)
        if width is None and image_formats in ([], ["png"]):
            return {"png": png_of(draw())}
        figure = _for_print(name, draw, width)
        return {suffix: manuscript.file_of(figure, suffix) for suffix in image_formats}

    problems = []
    for name in names:
        try:
            contents = files(name)
        except TomutilsError as error:
            problems.append(str(error))
        else:
            write_together(
                {out / f"{name}.{extension}": data for extension, data in contents.items()}, "--out"
            )
    kind = "exhibits" if TEX in suffixes else "figures"
    print(f"Drew {len(names) - len(problems)} of {len(names)} {kind} in {out}.")
    if problems:
        raise TomutilsError("\n".join(dict.fromkeys(problems)))


def _for_print(name: str, draw: Callable[..., Figure], width: float | None) -> Figure:
    """The figure at `width`; by default a column wide, or a page wide if it does not fit."""
    figure = draw(width=manuscript.COLUMN if width is None else width)
    if width is None and (DRAWINGS[name].wide or figure.get_figheight() > manuscript.PAGE_HEIGHT):
        print(f"{name} does not fit a column, and is {manuscript.PAGE_WIDTH} inches wide.")
        figure = draw(width=manuscript.PAGE_WIDTH)
    if figure.get_figheight() > manuscript.PAGE_HEIGHT:
        print(f"{name} is {figure.get_figheight():.0f} inches tall. Try a larger --width.")
    return figure
