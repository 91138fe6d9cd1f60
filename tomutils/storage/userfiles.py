"""The files that users bring, as text and as JSON records. See docs/own-data.md."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tomutils.errors import TomutilsError

MOST_BYTES, MOST_REPORTED = 20_000_000, 10
_VALUE = re.compile(r"[^\s,\[\]]")  # skips what lies between, so a list reads like its lines


@lru_cache(maxsize=1024)
def key(name: object) -> str:
    """A name without its case, spacing and punctuation: "Character 1" is "character1"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def read_bytes(path: str | os.PathLike) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise TomutilsError(f"Give the path of a file, not a {type(path).__name__}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise TomutilsError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise TomutilsError(f"{path} is over {MOST_BYTES:,} bytes. Split it.")
    return data


def decoded(data: bytes, name: object = "The file") -> str:
    """A file's bytes as text, with plain line ends and without a pasted code fence."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise TomutilsError(
            f"{name} is not UTF-8 text. Save it as UTF-8: in Excel, as 'CSV UTF-8' or as .xlsx."
        ) from None
    if "\0" in text:
        raise TomutilsError(f"{name} is not plain text: it holds NUL bytes. Save it as UTF-8 text.")
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))
    return re.sub(r"(?m)^```\w*$", "", text) if text.startswith("```") else text


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*\[\s*\]\s*$|\s*(//.*\n\s*)*(\[\s*)*\{\s*([\"'}]|\w+\s*:)", text))


def json_records(text: str, name: object, fields: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each record of JSON Lines, of one list, or of one table as pandas writes it, with its place.

    A record is known by having one of `fields`.
    """
    values = _json_values(text, name)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict):
        records = _unfolded(first[0][1], set(map(key, fields)), name)
        return ((f"{name}, record {n}", record) for n, record in enumerate(records, 1))
    return chain(first, values)


def _json_values(text: str, name: object) -> Iterator[tuple[str, Any]]:
    position, counted, line = 0, 0, 1
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: unique(pairs, where))
    while start := _VALUE.search(text, position):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        where = f"{name}, line {line}"
        try:
            value, position = decoder.raw_decode(text, start.start())
        except TomutilsError:
            raise
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too deep or too long")
            raise TomutilsError(f"{where}, is not JSON ({reason}).") from None
        yield where, value


def _unfolded(document: dict, fields: set[str], name: object) -> Iterable:
    """The records in one object: by column, by index, under a single name, or itself alone."""
    parts = list(document.values())
    if fields & set(map(key, document)):
        if not all(isinstance(part, dict | list) for part in parts):
            return [document]
        columns = {
            n: cells if isinstance(cells, dict) else dict(enumerate(cells))
            for n, cells in document.items()
        }
        if len({frozenset(column) for column in columns.values()}) > 1:
            raise TomutilsError(f"The columns of {name} do not have the same rows.")
        rows = next(iter(columns.values()))
        return ({n: column[row] for n, column in columns.items()} for row in rows)
    if isinstance(document.get("columns"), list) and isinstance(data := document.get("data"), list):
        header = list(map(str, document["columns"]))
        fitting = (isinstance(row, list) and len(row) == len(header) for row in data)
        if all(fitting):
            return (unique(zip(header, row, strict=True), name) for row in data)
    lists = [
        part for part in parts if part and isinstance(part, list) and isinstance(part[0], dict)
    ]
    if len(lists) == 1:
        return lists[0]
    return parts if parts and all(isinstance(part, dict) for part in parts) else [document]


def unique(pairs: Iterable[tuple[str, Any]], where: object) -> dict[str, Any]:
    """The pairs as a dict. A name may occur twice only with one value."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values and str(values[name]) != str(value):
            raise TomutilsError(f"{where} has two different values for {name!r}. Keep one.")
        values[name] = value
    return values


def named(pairs: Iterable[tuple[Any, Any]], names: Iterable[str], where: str) -> dict[str, Any]:
    """The values of `names`, however their case, spacing and punctuation were typed."""
    known = {key(name): name for name in names}
    return unique(((known[key(n)], value) for n, value in pairs if key(n) in known), where)


def fields_of(record: object, names: Iterable[str], where: str) -> dict[str, Any]:
    """The `named` values of a JSON record, which must be an object."""
    if not isinstance(record, Mapping):
        raise TomutilsError(f"{where} must be an object with named fields.")
    return named(record.items(), names, where)


def refuse(problems: Iterable[str]) -> None:
    """Raise one error for a file's first few problems, if it has any."""
    if messages := list(islice(problems, MOST_REPORTED + 1)):
        more = ["There are more."] * (len(messages) > MOST_REPORTED)
        raise TomutilsError("\n".join(messages[:MOST_REPORTED] + more))
