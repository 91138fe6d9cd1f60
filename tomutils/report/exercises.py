"""Marking the notebooks' exercises. data/exercises.toml has the answers and the hints."""

import re
import tomllib
from numbers import Real
from typing import Any

import numpy as np

from tomutils.errors import unknown
from tomutils.report.display import say
from tomutils.storage.fields import plain
from tomutils.storage.files import DATA

RIGHT, WRONG = "is right.", "is not right yet."


def check(exercise: str, answer: Any) -> None:
    """Say whether `answer` is right, with a hint if it is not. `...` is no answer yet."""
    known = tomllib.loads((DATA / "exercises.toml").read_text(encoding="utf-8"))
    if exercise not in known:
        raise unknown("exercise", exercise, known)
    if answer is not ...:
        fault, hint = _fault(known[exercise], answer), known[exercise]["hint"]
        say(f"Exercise {exercise} {RIGHT if fault is None else f'{WRONG} {fault}{hint}'}")


def _fault(exercise: dict, answer: Any) -> str | None:
    """What is wrong with `answer`: None if it is right, and blank if the hint says enough."""
    within = exercise.get("within", 1e-6)
    if "cases" not in exercise:
        return None if _agree(answer, exercise["answer"], within) else ""
    if not callable(answer):
        return "Give the function itself, without calling it. "
    for *arguments, expected in exercise["cases"]:
        if not _agree(result := answer(*map(np.array, arguments)), expected, within):
            shown = ", ".join(map(str, arguments))
            return f"For {shown} it gives {result}, and should give {expected}. "
    return None


def _agree(answer: Any, expected: Any, within: float) -> bool:
    answer = plain(answer)
    if isinstance(expected, list):
        answer = (
            re.split(r",\s*|\s+and\s+|\s+", answer.strip()) if isinstance(answer, str) else answer
        )
        is_alike = isinstance(answer, list | tuple) and len(answer) == len(expected)
        return is_alike and all(
            _agree(*pair, within) for pair in zip(answer, expected, strict=True)
        )
    if isinstance(expected, str):
        return str(answer).strip(" .()").casefold() == expected.casefold()
    return isinstance(answer, Real) and abs(answer - expected) <= within
