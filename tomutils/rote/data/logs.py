"""A log from any domain: its observations are JSON objects, and its actions are those seen."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.rote.data import trajectories
from tomutils.rote.data.trajectories import FIELDS, MOST_STEPS, Step
from tomutils.storage.fields import is_missing, plain, shown
from tomutils.storage.userfiles import key, named
from tomutils.storage.usertables import MISSING, check_spelling, read_records, refuse_failed_formula

MOST_ACTIONS, MOST_CHARACTERS = 100, 10_000  # the second is for one observation, as JSON
_GRID = {key(name) for name in FIELDS if name != "time"}
_OURS = ("observation", "action", "episode")


def read_steps(path: str | os.PathLike) -> list[Step]:
    """The steps of the one episode in a file, from the Construction grid or from elsewhere."""
    records = list(islice(read_records(path, ["action"]), MOST_STEPS + 1))
    if not (records and is_log(dict(records[0][1]))):
        return trajectories.read_steps(path)
    check_spelling(records, ["episode"])
    for where, pairs in records:
        for name, cell in pairs:
            refuse_failed_formula(str(cell).strip(), name, where)
    return checked_log((where, {n: _cell(c) for n, c in pairs}) for where, pairs in records)


def _cell(cell: Any) -> Any:
    """A table holds numbers, truth values and lists as text."""
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()) in MISSING:
        return None
    try:
        if text.isdecimal() and not text.isascii():
            return int(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        is_value = re.fullmatch(r"(?s)[\[{].*[]}]|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", text)
        return trajectories.literal(text) if is_value else text
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def is_log(step: object) -> bool:
    """Whether a step observes something, and none of it is the grid's."""
    if not isinstance(step, Mapping):
        return False
    given = {key(name): value for name, value in step.items()}
    if not isinstance(seen := _cell(given.get("observation", given)), Mapping):
        return False
    names = {key(name).removeprefix("observation") for name in [*given, *seen]}
    return "action" in given and len(given) > 1 and not names & _GRID


def checked_log(records: Iterable[tuple[str, object]]) -> list[Step]:
    """Without an "observation", it is whatever stands beside the action."""
    steps, episodes = list[Step](), set[str]()
    for where, record in records:
        given = named(record.items(), _OURS, where) if isinstance(record, Mapping) else {}
        if not isinstance(record, Mapping) or is_missing(action := plain(given.get("action"))):
            raise TomutilsError(f'{where} needs an "action".')
        if not isinstance(action, str | int | float):
            raise TomutilsError(f"{where}: an action is text or a number, not {shown(action)}.")
        episodes |= set() if is_missing(given.get("episode")) else {str(given["episode"])}
        if len(episodes) > 1:
            raise TomutilsError(f"{where} begins a second episode. Give one episode at a time.")
        if len(steps) == MOST_STEPS:
            raise TomutilsError(f"{where}: a log has at most {MOST_STEPS:,} steps.")
        beside = {
            str(name).strip().removeprefix("observation."): value
            for name, value in record.items()
            if key(name) not in (*_OURS, "")  # pandas' index has no name
        }
        seen = checked_object(given.get("observation", beside), where)
        steps.append({"observation": seen, "action": _whole(action)})
    return steps


def actions_seen(steps: list[Step]) -> tuple:
    actions = tuple(dict.fromkeys(step["action"] for step in steps))
    if not 2 <= len(actions) <= MOST_ACTIONS:
        remedy = "Group them" if actions[1:] else "List those that were possible in `actions`"
        raise TomutilsError(
            f"A log needs 2 to {MOST_ACTIONS} different actions, and has {len(actions)}. {remedy}."
        )
    return actions


def checked_object(observation: object, where: str) -> dict[str, Any]:
    """In JSON's own types, with None for NaN."""
    try:
        text = json.dumps(
            observation, default=lambda part: None if is_missing(part) else part.tolist()
        )
        found = json.loads(
            text, parse_constant=lambda _: None, parse_float=lambda n: _whole(float(n))
        )
    except (TypeError, ValueError, AttributeError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise TomutilsError(
            f"{where}: an observation must be an object that JSON can hold, not "
            f"{shown(observation)}."
        )
    if len(text) > MOST_CHARACTERS:
        raise TomutilsError(f"{where}: the observation is over {MOST_CHARACTERS:,} characters.")
    return found


def _whole(value: Any) -> Any:
    """pandas turns a column with a gap into floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
