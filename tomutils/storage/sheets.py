"""The rows below the header of a CSV file or a workbook, counted as a spreadsheet counts them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import chain, islice, repeat
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.storage.cells import restored
from tomutils.storage.userfiles import key

MOST_TITLE_ROWS, MOST_UNPACKED_BYTES = 50, 200_000_000
SEPARATORS = ",;\t|"
WORKBOOK_SIGNS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
Record = tuple[str, list[tuple[Any, Any]]]  # such as "stories.csv, row 3", and (column, cell) pairs


def csv_top_rows(text: str) -> dict[tuple[int, int, str], list[str]]:
    """The rows that could be the header, by the lines that they span and their separator."""
    lines = io.StringIO(text[:100_000]).readlines()
    rows = {}
    for start in range(min(len(lines), MOST_TITLE_ROWS)):
        for separator in SEPARATORS:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            cells = next(reader)
            rows[start, start + reader.line_num, separator] = cells
    return rows


def csv_records(text: str, path: object, required: Sequence[str]) -> Iterator[Record]:
    if not text.strip():
        raise TomutilsError(f"{path} is empty, so it has no column {', '.join(required)}.")
    top_rows = csv_top_rows(text)
    start, end, separator = _headers(top_rows, path, required)[0]
    header, lines = top_rows[start, end, separator], text.split("\n", end)
    header_number, body = start + 1, "".join(lines[end:])
    mark = re.escape(separator)
    if re.fullmatch(rf'"[^"]*"({mark}"[^"]*")*', lines[start]):
        # R's write.csv quotes all text, so a bare NA is a missing value in any column.
        body = re.sub(rf'("[^"]*")|(?<![^{mark}\n])NA(?![^{mark}\n])', r"\1", body)
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)

    def rows() -> Iterator[tuple[str, list[str]]]:
        row_number = header_number
        try:
            for row_number, cells in enumerate(reader, header_number + 1):
                is_too_long = any(map(str.strip, cells[len(header) :]))
                if is_too_long and not _is_header(cells, header, required):
                    raise TomutilsError(
                        f"{path}, row {row_number} has {len(cells)} cells, but the header has "
                        f"{len(header)}. Put quotation marks around text that holds {separator!r}."
                    )
                yield f"{path}, row {row_number}", cells
        except csv.Error as error:
            raise TomutilsError(
                f"{path}, row {row_number + 1}: {error}. Check its quotation marks."
            ) from None

    return _records(header, rows(), required)


def workbook_top_rows(data: bytes, path: object) -> dict[tuple[str, int], list[str]]:
    """The rows that could be the header, by their sheet and number."""
    with _workbook(data, path) as book:
        return _top_rows(book)


def workbook_records(data: bytes, path: object, required: Sequence[str]) -> Iterator[Record]:
    """The records of the one visible sheet that has the `required` columns."""
    with _workbook(data, path) as book:
        top_rows = _top_rows(book)
        (title, header_number), *others = _headers(top_rows, path, required)
        if other := next((name for name, _ in others if name != title), None):
            raise TomutilsError(
                f"{path} has such a table in sheets {title!r} and {other!r}. "
                "Join them in one sheet, or hide all but one."
            )
        below = islice(enumerate(_cells(book[title]), 1), header_number, None)
        rows = (
            (f"{path}, sheet {title!r}, row {row_number}", cells) for row_number, cells in below
        )
        yield from _records(top_rows[title, header_number], rows, required)


@contextmanager
def _workbook(data: bytes, path: object) -> Iterator[Any]:
    """Yield the opened workbook, and report damage to it as a TomutilsError.

    Sheets are parsed as they are read, so damage may show at any time in the block.
    """
    import openpyxl  # imported here, because it is slow to import

    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
            raise TomutilsError(f"{path} unpacks to over {MOST_UNPACKED_BYTES:,} bytes. Split it.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        yield book
    except TomutilsError:
        raise
    except Exception:  # a damaged file raises whatever its zip or XML parser does
        raise TomutilsError(
            f"{path} is not an .xlsx workbook that can be opened. It may be .xls, .ods, an "
            "archive, damaged or locked with a password. Save it as .xlsx or CSV."
        ) from None


def _top_rows(book: Any) -> dict[tuple[str, int], list[str]]:
    return {
        (sheet.title, number): cells
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        for number, cells in enumerate(islice(_cells(sheet), MOST_TITLE_ROWS), 1)
    }


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong size
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else str(cell) for cell in row]


def _headers(top_rows: Mapping[Any, list[str]], path: object, required: Sequence[str]) -> list:
    """The places of the rows that name every required column."""
    if places := [place for place, cells in top_rows.items() if not _absent(cells, required)]:
        return places
    nearest = min(top_rows.values(), key=lambda cells: len(_absent(cells, required)), default=[])
    absent = _absent(nearest, required)
    unknown_columns = {key(cell): cell for cell in nearest if key(cell) not in map(key, required)}
    similar = get_close_matches(key(absent[0]), unknown_columns, n=1, cutoff=0.75)
    hint = f" Is {unknown_columns[similar[0]]!r} misspelt?" if similar else ""
    raise TomutilsError(
        f"{path} has no column {', '.join(absent)}.{hint} "
        f"One header, on one sheet, must name: {', '.join(required)}."
    )


def _absent(cells: list[str], required: Sequence[str]) -> list[str]:
    names = set(map(key, cells))
    return [name for name in required if key(name) not in names]


def _is_header(cells: list[str], header: list[str], required: Sequence[str]) -> bool:
    """Whether a row names columns. One name is no sign of that, as a cell may hold any word."""
    names = set(map(key, header)) - {""}
    n_shared = len(names.intersection(map(key, cells)))
    may_misspell = len(required) > 3
    return n_shared >= min(2, len(names)) and len(_absent(cells, required)) <= may_misspell


def _records(
    header: list[str], rows: Iterable[tuple[str, list[str]]], required: Sequence[str]
) -> Iterator[Record]:
    for where, cells in rows:
        pairs = list(zip(header, chain(cells, repeat("")), strict=False))
        if not any(map(str.strip, cells)):
            continue
        if not _is_header(cells, header, required):
            yield where, [(name, restored(cell)) for name, cell in pairs]
        elif any(key(name) != key(cell) for name, cell in pairs) or any(cells[len(header) :]):
            raise TomutilsError(
                f"{where} is a second header, and differs from the first. Give the joined files "
                "the same columns in the same order."
            )
