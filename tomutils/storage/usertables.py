"""A user's table as typed rows, whether it is CSV, JSON or a workbook. See docs/own-data.md."""

import ast
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice, product
from typing import Annotated, Any

from pydantic import BeforeValidator

from tomutils.errors import TomutilsError
from tomutils.storage import sheets
from tomutils.storage.fields import Model, is_missing, shown, validated
from tomutils.storage.sheets import Record
from tomutils.storage.userfiles import (
    decoded,
    is_json,
    json_records,
    key,
    named,
    read_bytes,
    refuse,
)

# What R, pandas, SQL and spreadsheets write for no value. Case counts, since Nan is a name.
MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
OptionalCell = Annotated[str, BeforeValidator(lambda text: "" if text in MISSING else text)]
_FAILED_FORMULA = re.compile(r"#(REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!|SPILL!)")
_QUOTED = r"'(?:[^'\\]|\\.)*'" + r'|"(?:[^"\\]|\\.)*"'
# Without one of these columns a result is less detailed, but never wrong.
_DETAILS = ("type", "question_type", "question_order", "prediction")


class Table:
    """A user's file of records. `text` is empty for a workbook."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path, self._data = path, read_bytes(path)
        self._is_workbook = self._data.startswith(sheets.WORKBOOK_SIGNS)
        self.text = "" if self._is_workbook else decoded(self._data, path)
        self.is_json = is_json(self.text)

    def records(self, required: Sequence[str]) -> Iterator[Record]:
        if self._is_workbook:
            yield from sheets.workbook_records(self._data, self.path, required)
        elif not self.is_json:
            yield from sheets.csv_records(self.text, self.path, required)
        else:
            for where, record in json_records(self.text, self.path, required):
                if not isinstance(record, dict):
                    raise TomutilsError(f"{where} must be an object with named fields.")
                yield where, list(record.items())

    def n_columns_of(self, names: Sequence[str]) -> int:
        """The largest number of `names` in any one row that could be the header."""
        rows: Iterable[list[str]]
        if self._is_workbook:
            rows = sheets.workbook_top_rows(self._data, self.path).values()
        elif self.is_json:
            first = islice(self.records(names), sheets.MOST_TITLE_ROWS)
            rows = ([name for name, _ in pairs] for _, pairs in first)
        else:
            rows = sheets.csv_top_rows(self.text).values()
        wanted = set(map(key, names))
        return max((len(wanted.intersection(map(key, row))) for row in rows), default=0)


def read_records(path: str | os.PathLike, required: Sequence[str]) -> Iterator[Record]:
    return Table(path).records(required)


def read_rows(path: str | os.PathLike, model: type[Model], most: int) -> list[tuple[str, Model]]:
    """Each row's place, and its cells as a `model`. A field without a default needs a value."""
    return checked_rows(read_records(path, required_of(model)), path, model, most)


def required_of(model: type[Model]) -> list[str]:
    return [name for name, field in model.model_fields.items() if field.is_required()]


def checked_rows(
    found: Iterable[Record], path: object, model: type[Model], most: int
) -> list[tuple[str, Model]]:
    """Like `read_rows`, for records that have already been read."""
    known, required = list(model.model_fields), required_of(model)
    records = list(islice(found, most + 1))
    if not records:
        raise TomutilsError(f"{path} has no rows below its header.")
    if len(records) > most:
        raise TomutilsError(f"{path} has more than {most:,} rows. Split it.")
    check_spelling(records, known)
    columns = {key(name) for _, pairs in records for name, _ in pairs}
    if absent := [name for name in required if key(name) not in columns]:
        raise TomutilsError(
            f"{path} has no column {', '.join(absent)}. It needs: {', '.join(required)}."
        )
    rows = []

    def problems() -> Iterator[str]:
        for where, pairs in records:
            try:
                known_cells = named(pairs, known, where).items()
                cells = {
                    name: text for name, cell in known_cells if (text := text_of(cell, name, where))
                }
                if empty := [name for name in required if name not in cells]:
                    raise TomutilsError(f"{where}: {', '.join(empty)} must have a value.")
                rows.append((where, validated(model, cells, where)))
            except TomutilsError as error:
                yield str(error)

    refuse(problems())
    return rows


def text_of(cell: Any, name: str, where: str) -> str:
    """A cell that must hold one value, as text."""
    if isinstance(cell, list) and len(cell) == 1:  # as R's jsonlite writes a single value
        (cell,) = cell
    if is_missing(cell) or cell in ([], {}):
        return ""
    if isinstance(cell, list | dict):
        raise TomutilsError(f"{where}: {name} must be one value, not {shown(cell)}.")
    text = unicodedata.normalize("NFC", str(cell).replace("\u200b", "")).strip()
    refuse_failed_formula(text, name, where)
    return text


def list_in(cell: Any) -> list | None:
    """The list in a cell, or None. Text may be JSON's, Python's, or NumPy's (with no commas)."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    if not (text := cell.strip()).startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if re.fullmatch(rf"\[(\s*(?:{_QUOTED}),?)+\s*\]", text):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(part) for part in re.findall(_QUOTED, text)]
    return None


def refuse_failed_formula(text: str, name: str, where: str) -> None:
    if _FAILED_FORMULA.fullmatch(text):
        raise TomutilsError(f"{where}: {name} is {text}, a spreadsheet's error. Mend its formula.")


def two_spellings(cells: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    """A message for each label that differs from an earlier one of its column only in case, width
    or a last full stop. A cell is given as (place, column, text)."""
    first: dict[tuple[str, str], str] = {}
    for where, name, text in cells:
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if len(folded) > 1 and (other := first.setdefault((name, folded), text)) != text:
            yield (
                f"{where}: in the column {name!r}, {other!r} and {text!r} may be one label or two. "
                "Spell them alike, or less so."
            )


def check_spelling(records: Sequence[Record], known: Sequence[str]) -> None:
    """Where a known column is absent, refuse any other that may be meant for it."""
    headers: dict[tuple, str] = {}
    for where, pairs in records:
        headers.setdefault(tuple(name for name, _ in pairs), where)
    for header, where in headers.items():
        unknown_columns = [name for name in header if key(name) not in map(key, known)]
        absent = [name for name in known if key(name) not in map(key, header)]
        for column, name in product(unknown_columns, absent):
            if _may_mean(str(column), name):
                raise TomutilsError(
                    f"{where}: the column {column!r} is not known. If it means {name!r}, spell it "
                    "so. If not, give it a name less like that."
                )


@lru_cache(maxsize=1024)
def _may_mean(column: str, name: str) -> bool:
    return _is_slip(column, name) or (name not in _DETAILS and _holds_name(column, name))


def _holds_name(column: str, name: str) -> bool:
    """Whether `name` starts at a word of `column`: "round" in round_number, not in background."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", column[:100])
    return any(key("".join(words[n:])).startswith(key(name)) for n in range(len(words)))


def _is_slip(column: str, name: str) -> bool:
    """Whether `column` is the plural of `name`, or a slip of the finger away."""
    name_key, column_key = key(name), key(column)[:100]
    if name_key in column_key or re.findall(r"\d", name_key) != re.findall(r"\d", column_key):
        return column_key == f"{name_key}s"
    unlike = 1 - SequenceMatcher(None, name_key, column_key).ratio()
    return round(unlike * len(name_key + column_key)) <= 2
