"""The choices of a question in a user's file, and the one that its answer names."""

import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.storage.userfiles import key, named, unique
from tomutils.storage.usertables import MISSING, check_spelling, list_in, text_of

_COLUMNS = ("choices", "options", "wrong_answer")
_OPTION_COLUMN = re.compile(r"(?:option|choice)([a-r]|\d{1,2})")  # not the s of "choices"
_LETTERED = re.compile(r"(?s)\(?([A-Za-z])[.):]\s+(\S.*)")
_LETTER = re.compile(r"\(?([A-Za-z])[.):]?")


def choices_of(pairs: list[tuple[Any, Any]], answer: str, where: str) -> tuple[list[str], str]:
    """A record's choices, and the text of the one that `answer` names."""
    cells = named(pairs, _COLUMNS, where)
    columns = _option_columns(pairs, where)
    ways = [columns, *(_in_cell(cells.get(name), name, where) for name in ("choices", "options"))]
    given, *others = [way for way in ways if any(way)] or [[]]
    if any(other != given for other in others):
        raise TomutilsError(f"{where} has two different sets of choices. Keep one.")
    choices = _without_letters(given)
    answer = _chosen(answer, choices, bool(columns) or choices != given, where)
    wrong = _as_list(cells.get("wrong_answer"), "wrong_answer", where)
    if any(wrong):
        choices += [answer, *wrong]
    if not any(choices):
        check_spelling([(where, pairs)], _COLUMNS)
    return list(dict.fromkeys(filter(None, choices))), answer


def is_letter(answer: str) -> bool:
    return bool(_LETTER.fullmatch(answer))


def _option_columns(pairs: list[tuple[Any, Any]], where: str) -> list[str]:
    """The cells of columns such as option_a or option_1, in order. An empty one keeps its place."""
    found = ((_OPTION_COLUMN.fullmatch(key(name)), name, cell) for name, cell in pairs)
    texts = unique(((own[1], _text(cell, name, where)) for own, name, cell in found if own), where)
    if all(map(str.isdecimal, texts)):
        return [texts[label] for label in sorted(texts, key=int)]
    return [texts.get(letter, "") for letter in ascii_lowercase if letter <= max(texts)]


def _text(cell: Any, name: str, where: str) -> str:
    return "" if (text := text_of(cell, name, where)) in MISSING else " ".join(text.split())


def _as_list(cell: Any, name: str, where: str) -> list[str]:
    if (parts := list_in(cell)) is None:
        return [_text(cell, name, where)]
    return [" ".join(text_of(part, name, where).split()) for part in parts]


def _in_cell(cell: Any, name: str, where: str) -> list[str]:
    """A list, `tin | box`, `A. tin, B. box`, or one choice a line."""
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
        if (found := _LETTERED.fullmatch(choice)) and found[1].lower() == letter:
            bare.append(found[2])
        elif not choice:
            bare.append("")
    return bare if len(bare) == len(choices) else list(choices)


def _chosen(answer: str, choices: Sequence[str], has_letters: bool, where: str) -> str:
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
