"""Reading free-text stories: a table, and the layouts of ToMi, Hi-ToM and BigToM."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.lookback.data.text_stories import TextStory
from tomutils.storage.sheets import MOST_TITLE_ROWS, SEPARATORS, WORKBOOK_SIGNS, Record
from tomutils.storage.userfiles import decoded, is_json, key, read_bytes, refuse
from tomutils.storage.usertables import MISSING, OptionalCell, checked_rows, read_records

REQUIRED = ("story", "question", "answer")
_NUMBERED = re.compile(r"(\d+)[^\S\t\n]+(\S.*)")
_BIGTOM_COLUMNS = 19


class Row(BaseModel):
    story: str
    question: str
    answer: str
    choices: OptionalCell = ""
    wrong_answer: OptionalCell = ""
    type: OptionalCell = ""
    question_order: OptionalCell = ""
    counterfactual: OptionalCell = ""
    counterfactual_question: OptionalCell = ""
    counterfactual_answer: OptionalCell = ""


def read_text_stories(path: str | os.PathLike, most: int) -> list[TextStory] | None:
    """None if the file is in none of these layouts."""
    if (records := _records(path)) is None:
        return None
    rows = checked_rows(((where, _joined(own)) for where, own in records), path, Row, most)
    stories = []

    def problems() -> Iterator[str]:
        for (where, row), (_, pairs) in zip(rows, records, strict=True):
            try:
                stories.append(_story(row, _spans(pairs)))
            except TomutilsError as error:
                yield f"{where}: {error}"

    refuse(problems())
    return stories


def _records(path: str | os.PathLike) -> list[Record] | None:
    data = read_bytes(path)
    text = "" if data.startswith(WORKBOOK_SIGNS) else decoded(data, path)
    if (first := _NUMBERED.match(text.strip())) and first[1] == "1":
        return list(_tomi(text, path))
    if _has(path, "character_1"):
        return None
    if _has(path, "story") or _has(path, "question"):
        return list(read_records(path, REQUIRED))
    for number, line in enumerate([] if is_json(text) else text.split("\n")[:MOST_TITLE_ROWS]):
        for mark in SEPARATORS:
            if _bigtom_rows(next(csv.reader([line[:10_000]], delimiter=mark), [])):
                return list(_bigtom(text.split("\n", number)[-1], number + 1, mark, path))
    return None


def _has(path: str | os.PathLike, column: str) -> bool:
    try:
        records = list(islice(read_records(path, [column]), 10))
    except TomutilsError:
        return False
    return not records or any(key(name) == key(column) for _, own in records for name, _ in own)


def _tomi(text: str, path: object) -> Iterator[Record]:
    """Numbered lines, from 1 in each story. A question's line has its answer after a tab."""
    story, unasked = list[str](), 0
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if not (found := _NUMBERED.fullmatch(line.strip())):
            raise TomutilsError(f"{path}, line {number}, must begin with its number in the story.")
        if found[1] == "1":
            if unasked:
                break
            story = []
        sentence, *rest = found[2].split("\t")
        if rest:
            where, cells = f"{path}, line {number}", (" ".join(story), sentence, rest[0])
            yield where, list(zip(REQUIRED, cells, strict=True))
        else:
            story.append(sentence)
        unasked = 0 if rest else number
    if unasked:
        raise TomutilsError(
            f"{path}, line {unasked}: a story must end with a question, a tab and the answer."
        )


def _bigtom(text: str, start: int, mark: str, path: object) -> Iterator[Record]:
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=mark))
    except csv.Error as error:
        raise TomutilsError(f"{path}: {error}. Check its quotation marks.") from None
    for number, cells in enumerate(rows, start):
        if not (found := _bigtom_rows(cells)) and any(map(str.strip, cells)):
            raise TomutilsError(
                f"{path}, row {number}, is not BigToM's, as the first is. Give a story, a question "
                f"that ends in '?', its answer and a wrong one, or {_BIGTOM_COLUMNS} columns."
            )
        yield from ((f"{path}, row {number}", list(row.items())) for row in found)


def _bigtom_rows(cells: list[str]) -> list[dict[str, str]]:
    """One for a row of a condition, two for a template of bigtom.csv, and otherwise none."""
    cells, names = [cell.strip() for cell in cells], (*REQUIRED, "wrong_answer")
    if len(cells) >= 4 and all(cells[:4]) and cells[1].endswith("?"):
        return [dict(zip(names, cells, strict=False))]
    if len(cells) < _BIGTOM_COLUMNS - 2 or len(told := _sentences(cells[0])) < 5:
        return []
    situation = " ".join(told[:3] + told[4:])  # the fourth states the first belief
    seen, unseen = (f"{situation} {percept}" for percept in cells[1:3])
    return [
        dict(zip(names, (story, cells[5], right, wrong), strict=True))
        | {"type": kind, "counterfactual": other, "counterfactual_answer": wrong}
        for story, other, right, wrong, kind in (
            (seen, unseen, cells[8], cells[11], "true belief"),
            (unseen, seen, cells[11], cells[8], "false belief"),
        )
    ]


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.)\s+", text.strip())


def _joined(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """JSON may hold the choices or the sentences as a list."""
    marks = {"choices": "|", "story": "\n", "counterfactual": "\n"}
    return [
        (name, marks[key(name)].join(map(str, cell)))
        if key(name) in marks and isinstance(cell, list)
        else (name, cell)
        for name, cell in pairs
    ]


def _spans(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    spans = {}
    for column, cell in pairs:
        named = re.fullmatch(r"(?i)\s*span[\W_]+(\w.*?)\s*", str(column))
        if named and cell is not None and (text := str(cell).strip()) not in MISSING:
            sides = tuple(_plain(side) for side in re.split("->|→", text))
            spans[named[1].casefold()] = sides if sides[1:] else sides[0]
    return spans


def _story(row: Row, spans: dict[str, Any]) -> TextStory:
    lettered = re.split(r"(?:^|[,;\n]\s*)([A-Z])\.\s+", row.choices)
    by_letter = dict(zip(lettered[1::2], lettered[2::2], strict=True)) if not lettered[0] else {}
    choices = [*by_letter.values()] or re.split(r"[|\n]", row.choices)
    if row.wrong_answer:
        choices = [*choices, row.answer, row.wrong_answer]
    choices = list(dict.fromkeys(filter(None, map(_plain, choices))))
    given = row.answer if row.answer in choices else by_letter.get(row.answer, row.answer)
    answer = {choice.casefold(): choice for choice in choices}.get(_plain(given).casefold())
    order = row.question_order and f"order {row.question_order.removesuffix('.0')}"
    return TextStory(
        _told(row.story),
        _plain(row.question),
        answer or _plain(given),
        tuple(choices),
        type=row.type or order,
        counterfactual=_told(row.counterfactual),
        counterfactual_question=_plain(row.counterfactual_question),
        counterfactual_answer=_plain(row.counterfactual_answer),
        spans=spans,
    )


def _told(story: str) -> str:
    """Without the numbers of its lines, if they count from 1."""
    lines = [line.strip() for line in story.splitlines() if line.strip()]
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    if [found[1] for found in numbered if found][:2] == ["1", "2"]:
        lines = [found[2] if found else line for found, line in zip(numbered, lines, strict=True)]
    return _plain(" ".join(lines))


def _plain(text: str) -> str:
    """These sets write green_box for "green box"."""
    return " ".join(re.sub(r"(?<=[a-z])_(?=[a-z])", " ", text).split())
