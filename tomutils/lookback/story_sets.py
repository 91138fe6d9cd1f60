"""Reading free-text stories: a table, and the layouts of ToMi, Hi-ToM, ToMBench and BigToM."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from string import ascii_lowercase
from typing import Any

from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.lookback.text_stories import TextStory
from tomutils.storage.sheets import MOST_TITLE_ROWS, SEPARATORS, Record
from tomutils.storage.userfiles import key, named, refuse, unique
from tomutils.storage.usertables import (
    MISSING,
    OptionalCell,
    Table,
    check_spelling,
    checked_rows,
    list_in,
    text_of,
)

_COLUMNS = ("choices", "options", "wrong_answer")
_OPTION_COLUMN = re.compile(r"(?:option|choice)([a-r]|\d{1,2})")  # not the s of "choices"
_LETTERED = re.compile(r"(?s)\(?([A-Za-z])[.):]\s+(\S.*)")
_LETTER = re.compile(r"\(?([A-Za-z])[.):]?")


def choices_of(pairs: list[tuple[Any, Any]], answer: str, where: str) -> tuple[list[str], str]:
    """A record's choices, and the text of the one that `answer` names."""
    cells = named(pairs, _COLUMNS, where)
    columns = _option_columns(pairs, where)
    sources = [
        columns,
        *(_choices_in_cell(cells.get(name), name, where) for name in ("choices", "options")),
    ]
    listed, *others = [source for source in sources if any(source)] or [[]]
    if any(other != listed for other in others):
        raise TomutilsError(f"{where} has two different sets of choices. Keep one.")
    choices = _without_letters(listed)
    answer = _named_choice(answer, choices, bool(columns) or choices != listed, where)
    wrong = _as_list(cells.get("wrong_answer"), "wrong_answer", where)
    if any(wrong):
        choices += [answer, *wrong]
    if not any(choices):
        check_spelling([(where, pairs)], _COLUMNS)
    return list(dict.fromkeys(filter(None, choices))), answer


def _option_columns(pairs: list[tuple[Any, Any]], where: str) -> list[str]:
    """The cells of columns such as option_a or option_1, in order. An empty one keeps its place."""
    matches = ((_OPTION_COLUMN.fullmatch(key(name)), name, cell) for name, cell in pairs)
    texts = unique(
        ((match[1], _text(cell, name, where)) for match, name, cell in matches if match), where
    )
    if all(map(str.isdecimal, texts)):
        return [texts[label] for label in sorted(texts, key=int)]
    return [texts.get(letter, "") for letter in ascii_lowercase if letter <= max(texts)]


def _text(cell: Any, name: str, where: str) -> str:
    return "" if (text := text_of(cell, name, where)) in MISSING else " ".join(text.split())


def _as_list(cell: Any, name: str, where: str) -> list[str]:
    if (parts := list_in(cell)) is None:
        return [_text(cell, name, where)]
    return [" ".join(text_of(part, name, where).split()) for part in parts]


def _choices_in_cell(cell: Any, name: str, where: str) -> list[str]:
    """The choices in a cell: a list, `tin | box`, `A. tin, B. box`, or one choice a line."""
    if list_in(cell) is not None:
        return _as_list(cell, name, where)
    if (text := text_of(cell, name, where)) in MISSING:
        return []
    parts = re.split(r"[|\n]", text)
    if len(parts) == 1 and _LETTERED.fullmatch(text):
        for letter in ascii_lowercase[1:]:
            *split, last = re.split(rf"(?i)[,;]\s*(?=\(?{letter}[.):]\s)", parts[-1], maxsplit=1)
            if not split:
                break
            parts[-1:] = [*split, last]
    return [" ".join(part.split()) for part in parts if part.strip()]


def _without_letters(choices: Sequence[str]) -> list[str]:
    """The choices without "A. ", "(b) " and the like, if each has the letter of its place."""
    bare = []
    for letter, choice in zip(ascii_lowercase, choices, strict=False):
        if (match := _LETTERED.fullmatch(choice)) and match[1].lower() == letter:
            bare.append(match[2])
        elif not choice:
            bare.append("")
    return bare if len(bare) == len(choices) else list(choices)


def _named_choice(answer: str, choices: Sequence[str], has_letters: bool, where: str) -> str:
    """The choice that `answer` names by its text, its letter or both, or else `answer` itself."""
    by_letter = dict(zip(ascii_lowercase, choices, strict=False))
    alike = [choice for choice in choices if choice.casefold() == answer.casefold()]
    by_text = answer if answer in alike else next(iter(alike), "")
    lettered = ""
    if letter := _LETTER.fullmatch(answer):
        lettered = by_letter.get(letter[1].lower(), "")
    elif (both := _LETTERED.fullmatch(answer)) and by_letter.get(both[1].lower()) == both[2]:
        lettered = both[2]
    if has_letters and by_text and lettered not in ("", by_text):
        raise TomutilsError(
            f"{where}: the answer {answer!r} is one choice's text, and the letter of {lettered!r}. "
            f"Give both letter and text, as in 'A. {choices[0]}'."
        )
    return by_text or lettered or answer


REQUIRED = ("story", "question", "answer")
_TOMBENCH_ANSWER = key("答案\nANSWER")
_SPAN_COLUMN = re.compile(r"(?i)\s*span[\W_]+(\w.*?)\s*")
_NUMBERED = re.compile(r"(\d{1,6})[^\S\t\n]+(\S.*)")
_JOINED_NAME = re.compile(r"(?<!\S)[A-Za-z]+(_[a-z]{2,})+\b")
_BIGTOM_COLUMNS, _BIGTOM_SENTENCES = 19, 5


class Row(BaseModel):
    """The columns that hold one value. Choices and spans are read separately."""

    story: str
    question: str
    answer: str
    type: OptionalCell = ""
    question_order: OptionalCell = ""
    counterfactual: OptionalCell = ""
    counterfactual_question: OptionalCell = ""
    counterfactual_answer: OptionalCell = ""


def text_stories(found: Iterable[Record], path: object, most: int) -> list[TextStory]:
    """A `TextStory` for each record in `found`. Bad records are refused together."""
    records = [
        (where, list(_in_our_columns(cells, where))) for where, cells in islice(found, most + 1)
    ]
    rows, stories = checked_rows(records, path, Row, most), []

    def problems() -> Iterator[str]:
        for (where, row), (_, pairs) in zip(rows, records, strict=True):
            try:
                stories.append(_story(row, pairs, where))
            except TomutilsError as error:
                yield str(error)

    refuse(problems())
    return stories


def headless_records(table: Table) -> list[Record]:
    """The records of a file in BigToM's or ToMi's layout, which have no header, or else []."""
    if table.is_json:
        return []
    for mark in SEPARATORS:
        rows = csv.reader(io.StringIO(table.text[:100_000]), delimiter=mark, skipinitialspace=True)
        for n_titles, cells in enumerate(islice(rows, MOST_TITLE_ROWS)):
            if _bigtom_rows(cells):
                return list(_bigtom_records(table.text, n_titles, mark, table.path))
            if any(map(str.strip, cells[1:])):  # a title has one cell
                break
    first, second, *_ = [*map(_NUMBERED.match, _lines(table.text)[:2]), None, None]
    is_tomi = first and first[1] == "1" and (second or "\t" in table.text)
    return list(_tomi_records(table.text, table.path)) if is_tomi else []


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _tomi_records(text: str, path: object) -> Iterator[Record]:
    """The records of a file in ToMi's layout.

    Lines are numbered from 1 in each story. A question's line has its answer after a tab.
    """
    story, unasked, last = list[str](), 0, 0
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        match = _NUMBERED.fullmatch(line.strip())
        if not match or 1 < int(match[1]) <= last:
            raise TomutilsError(f"{path}, line {number}, must begin with its number in the story.")
        if (last := int(match[1])) == 1:
            if unasked:
                break
            story = []
        content = re.sub(r"(?<=[.!])\s*\t[\d ]+$", "", match[2])  # ToM-bAbI lists who observes
        sentence, *rest = (_unjoined(cell) for cell in content.split("\t"))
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


def _bigtom_records(text: str, n_titles: int, mark: str, path: object) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=True)
    try:
        rows = list(reader)
    except csv.Error as error:
        raise TomutilsError(f"{path}: {error}. Check its quotation marks.") from None
    for number, cells in enumerate(rows[n_titles:], n_titles + 1):
        where = f"{path}, row {number}"
        if not (questions := _bigtom_rows(cells)) and any(map(str.strip, cells)):
            raise TomutilsError(
                f"{where}, is not BigToM's, as the first is. Give a story, a question that ends "
                f"in '?', its answer and wrong ones, or {_BIGTOM_COLUMNS} columns whose story has "
                f"{_BIGTOM_SENTENCES} sentences."
            )
        for row in questions:
            _check_no_key(row["choices"], where)
            yield where, list(row.items())


def _bigtom_rows(cells: list[str]) -> list[dict[str, Any]]:
    """The questions in a row: one in a condition's file, two in bigtom.csv, and otherwise none."""
    cells, names = [cell.strip() for cell in cells], (*REQUIRED, "choices")
    if len(cells) >= 4 and all(cells[:4]) and cells[1].endswith("?"):
        return [dict(zip(names, (*cells[:3], list(filter(None, cells[2:]))), strict=True))]
    is_template = len(cells) >= _BIGTOM_COLUMNS - 2 and cells[5].endswith("?")
    if not (is_template and (situation := bigtom_situation(cells[0]))):
        return []
    seen, unseen = (f"{situation} {percept}" for percept in cells[1:3])
    return [
        dict(zip(names, (story, cells[5], right, [right, wrong]), strict=True))
        | {"type": kind, "counterfactual": other, "counterfactual_answer": wrong}
        for story, other, right, wrong, kind in (
            (seen, unseen, cells[8], cells[11], "true belief"),
            (unseen, seen, cells[11], cells[8], "false belief"),
        )
    ]


def bigtom_situation(story: str) -> str:
    """A story of bigtom.csv without its fourth sentence, which states the first belief, or ""."""
    sentences = re.split(r"(?<=\.)\s+", story.strip())
    return " ".join(sentences[:3] + sentences[4:]) if len(sentences) == _BIGTOM_SENTENCES else ""


def _check_no_key(choices: list[str], where: str) -> None:
    """Refuse a cell that may say which choice is right, as BigToM's first always is."""
    for number, cell in enumerate(choices):
        is_label = number >= 2 and len(cell) == 1 and max(map(len, choices)) > 2
        if is_label or cell in choices[:number]:
            raise TomutilsError(
                f"{where}: {cell!r} may be a choice, or say which is right. Add a header, such "
                "as story, question, option_a, option_b, answer."
            )


def _in_our_columns(pairs: list[tuple[Any, Any]], where: str) -> Iterator[tuple[Any, Any]]:
    """A record's (column, cell) pairs, with ToMBench's answer column renamed and lists read.

    A story may be a list of sentences, and an answer a list of one text.
    """
    for column, cell in pairs:
        name = "answer" if key(column) == _TOMBENCH_ANSWER else column
        parts = list_in(cell) if key(name) in ("story", "counterfactual", "answer") else None
        if not (parts and all(isinstance(part, str) for part in parts)):
            yield name, cell
        elif key(name) == "answer":
            yield name, parts
        else:
            yield name, "\n".join(text_of(part, name, where) for part in parts)


def _story(row: Row, pairs: list[tuple[Any, Any]], where: str) -> TextStory:
    is_hi_tom = any(key(name) == key("question_order") for name, _ in pairs)

    def tidy(text: str) -> str:
        return " ".join((_unjoined(text) if is_hi_tom else text).split())

    choices, answer = choices_of(pairs, " ".join(row.answer.split()), where)
    unread = [name for name, _ in pairs if key(name) not in ["", *map(key, Row.model_fields)]]
    if not choices and _LETTER.fullmatch(answer) and unread:
        raise TomutilsError(
            f"{where}: the answer {answer!r} is a letter, but there are no choices. Give them in "
            "a column 'choices', or in 'option_a', 'option_b' and so on."
        )
    spans: dict[str, Any] = {}
    for name, text in _span_cells(pairs, where).items():
        sides = tuple(map(tidy, re.split("->|→", text)))
        spans[name] = sides if sides[1:] else sides[0]
    order = row.question_order and f"order {row.question_order.removesuffix('.0')}"
    try:
        return TextStory(
            tidy(_unnumbered(row.story)),
            tidy(row.question),
            tidy(answer),
            tuple(map(tidy, choices)),
            type=row.type or order,
            counterfactual=tidy(_unnumbered(row.counterfactual)),
            counterfactual_question=tidy(row.counterfactual_question),
            counterfactual_answer=tidy(row.counterfactual_answer),
            spans=spans,
        )
    except TomutilsError as error:
        raise TomutilsError(f"{where}: {error}") from None


def _span_cells(pairs: list[tuple[Any, Any]], where: str) -> dict[str, str]:
    matches = ((_SPAN_COLUMN.fullmatch(str(column)), column, cell) for column, cell in pairs)
    texts = (
        (match[1].casefold(), text_of(cell, name, where)) for match, name, cell in matches if match
    )
    return unique(((name, text) for name, text in texts if text not in MISSING), where)


def _unnumbered(story: str) -> str:
    """The story without the numbers of its lines, if two or more count up from 1."""
    lines, due = [], 1
    for line in _lines(story):
        if (match := _NUMBERED.fullmatch(line)) and int(match[1]) == due:
            line, due = match[2], due + 1
        lines.append(line)
    return " ".join(lines) if due > 2 else story


def _unjoined(text: str) -> str:
    """The text with joined names split: ToMi and Hi-ToM write green_box for "green box"."""
    return _JOINED_NAME.sub(lambda match: match[0].replace("_", " "), text)
