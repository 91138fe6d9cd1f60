"""An exhibit read back from a run's folder, and how a paper says that it is drawn."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tomutils.errors import TomutilsError
from tomutils.storage.cells import markdown_cells, restored

Folder = str | os.PathLike


def stem_of(exhibit: str, run: Folder) -> Path:
    """The path of an exhibit's files in `run`, without a suffix."""
    return Path(run, *exhibit.split(".")).expanduser()


def is_table(exhibit: str, run: Folder) -> bool:
    return stem_of(exhibit, run).with_suffix(".md").exists()


@dataclass(frozen=True)
class Saved:
    """An exhibit read from a run: its files' path without a suffix, its record and its table."""

    stem: Path
    record: dict
    table: pd.DataFrame

    @classmethod
    def read(cls, run: Folder, record: dict) -> "Saved":
        stem = stem_of(record["scorecard"]["id"], run)
        return cls(stem, record, _table(stem.with_suffix(".csv")))

    @property
    def title(self) -> str:
        """The figure's title, or the exhibit's id if the record lacks one."""
        return self.record.get("figure", {}).get("title") or self.record["scorecard"]["id"]

    @property
    def xlabel(self) -> str:
        return self.record.get("figure", {}).get("xlabel", "")

    @property
    def model(self) -> str:
        return self.record["scorecard"]["model"]

    @property
    def items(self) -> pd.DataFrame:
        return _table(self.stem.with_suffix(".items.csv"))

    @property
    def pictured(self) -> pd.DataFrame:
        """What an illustration shows: the record's `pictured`, or else the exhibit's items."""
        return pd.DataFrame(self.record["pictured"]) if "pictured" in self.record else self.items

    @property
    def shown(self) -> list[list[str]]:
        """A table's header and rows, as its notebook shows them."""
        path = self.stem.with_suffix(".md")
        try:
            cells = markdown_cells(path.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            cells = []
        if len(set(map(len, cells))) != 1 or not cells[0]:
            raise TomutilsError(f"{path} is missing or damaged. Run its notebook again.")
        return cells


@dataclass(frozen=True)
class Drawing:
    """How to draw a saved exhibit, alone or with other runs.

    `draw` gets the other runs' rows too, marked by `plots.OVERLAID`, except as the fields say.
    """

    draw: Callable[[Saved], Figure]
    # The panels' columns. The last names a model: the second run's models share the first's panels.
    panels: tuple[str, ...] = ()
    bars: str = ""  # the second run's values of this column get bars or rows of their own
    beside: bool = False  # a heat map or a picture is drawn once for each run
    wide: bool = False  # the figure is illegible in one of a page's two columns


def _table(path: Path) -> pd.DataFrame:
    try:
        read = partial(pd.read_csv, path, keep_default_na=False, na_values=[""])
        table = read()
        floats = table.select_dtypes("float").columns  # pandas 2 rounds their last digit
        table[floats] = read(dtype=object)[floats].astype(float)
    except FileNotFoundError:
        raise TomutilsError(f"{path} is missing. Run its notebook again.") from None
    except (OSError, ValueError) as error:
        raise TomutilsError(f"Cannot read {path} ({error}). Run its notebook again.") from None
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    table[text] = table[text].map(lambda cell: restored(cell) if isinstance(cell, str) else cell)
    return table.rename(columns=restored)
