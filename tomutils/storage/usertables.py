"""A user's table as typed rows, whether it is CSV, JSON or a workbook. See docs/own-data.md."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, product
from typing import Annotated, Any

from pydantic import BeforeValidator

from tomutils.errors import TomutilsError
from tomutils.storage.fields import Model, is_missing, shown, validated
from tomutils.storage.sheets import WORKBOOK_SIGNS, Record, csv_records, workbook_records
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


def read_records(path: str | os.PathLike, required: Sequence[str]) -> Iterator[Record]:
    data = read_bytes(path)
    if data.startswith(WORKBOOK_SIGNS):
        yield from workbook_records(data, path, required)
    elif not is_json(text := decoded(data, path)):
        yield from csv_records(text, path, required)
    else:
        for where, record in json_records(text, path, required):
            if not isinstance(record, dict):
                raise TomutilsError(f"{where} must be an object with named fields.")
            yield where, list(record.items())


def read_rows(path: str | os.PathLike, model: type[Model], most: int) -> list[tuple[str, Model]]:
    """Each row's place, and its cells as a `model`. A field without a default needs a value."""
    return checked_rows(read_records(path, _required(model)), path, model, most)


def _required(model: type[Model]) -> list[str]:
    return [name for name, field in model.model_fields.items() if field.is_required()]


def checked_rows(
    found: Iterable[Record], path: object, model: type[Model], most: int
) -> list[tuple[str, Model]]:
    """`read_rows`, for records that have been read."""
    known, required = list(model.model_fields), _required(model)
    records = list(islice(found, most + 1))
    if not records:
        raise TomutilsError(f"{path} has no rows below its header.")
    if len(records) > most:
        raise TomutilsError(f"{path} has more than {most:,} rows. Split it.")
    check_spelling(records, known)
    rows = []

    def problems() -> Iterator[str]:
        for where, pairs in records:
            try:
                ours = named(pairs, known, where).items()
                cells = {name: text for name, cell in ours if (text := _text(cell, name, where))}
                if empty := [name for name in required if name not in cells]:
                    raise TomutilsError(f"{where}: {', '.join(empty)} must have a value.")
                rows.append((where, validated(model, cells, where)))
            except TomutilsError as error:
                yield str(error)

    refuse(problems())
    return rows


def _text(cell: Any, name: str, where: str) -> str:
    if isinstance(cell, list) and len(cell) == 1:  # as R's jsonlite writes a single value
        (cell,) = cell
    if is_missing(cell) or cell in ([], {}):
        return ""
    if isinstance(cell, list | dict):
        raise TomutilsError(f"{where}: {name} must be one value, not {shown(cell)}.")
    text = unicodedata.normalize("NFC", str(cell).replace("\u200b", "")).strip()
    refuse_failed_formula(text, name, where)
    return text


def refuse_failed_formula(text: str, name: str, where: str) -> None:
    if _FAILED_FORMULA.fullmatch(text):
        raise TomutilsError(f"{where}: {name} is {text}, a spreadsheet's error. Mend its formula.")


def check_spelling(records: Sequence[Record], known: Sequence[str]) -> None:
    """Where a known column is absent, refuse one that is a slip away, and warn of a similar one."""
    headers, warned = dict[tuple, str](), set[str]()
    for where, pairs in records:
        headers.setdefault(tuple(name for name, _ in pairs), where)
    for header, where in headers.items():
        strange = [name for name in header if key(name) not in map(key, known)]
        absent = [name for name in known if key(name) not in map(key, header)]
        for given, name in product(strange, absent):
            ours, theirs = key(name), key(given)[:100]
            if re.findall(r"\d", ours) != re.findall(r"\d", theirs):
                continue
            alike = SequenceMatcher(None, ours, theirs).ratio()
            slips = round((1 - alike) * len(ours + theirs))  # a changed letter counts twice
            if slips <= 2 and ours not in theirs:
                raise TomutilsError(
                    f"{where}: the column {given!r} is not known. If it means {name!r}, spell it "
                    "so. If not, give it a name less like that."
                )
            if (alike >= 0.8 or theirs.startswith(ours)) and given not in warned:
                warned.add(given)
                message = f"{where}: the column {given!r} is ignored. Did you mean {name!r}?"
                warnings.warn(message, stacklevel=4)
