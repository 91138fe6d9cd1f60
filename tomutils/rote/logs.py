"""A log from any domain: its observations are JSON objects, and its actions are those seen."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.rote import trajectories
from tomutils.rote.trajectories import FIELDS, MOST_STEPS, Step
from tomutils.storage.fields import is_missing, number_in, plain, shown, unclear_numbers
from tomutils.storage.sheets import Record
from tomutils.storage.userfiles import key, named, refuse, unique
from tomutils.storage.usertables import (
    MISSING,
    Table,
    check_spelling,
    refuse_failed_formula,
    two_spellings,
)

MOST_ACTIONS, MOST_CHARACTERS = 100, 10_000  # the second is for one observation, as JSON
_GRID = {key(name) for name in FIELDS if name != "time"}
_CODE = re.compile(r"0\d+")
_STEP_FIELDS = ("observation", "action", "episode")


def read_steps(path: str | os.PathLike) -> list[Step]:
    """The steps of the one episode in a file, from the Construction grid or from elsewhere."""
    table = Table(path)
    records = list(islice(table.records(["action"]), MOST_STEPS + 1))
    if not (records and is_log(dict(records[0][1]))):
        return trajectories.steps_of_one_episode(trajectories.read_trajectories(path))
    return checked_log(_json_records(records) if table.is_json else _table_records(records))


def _json_records(records: list[Record]) -> Iterable[tuple[str, dict]]:
    """The records of a JSON file, in its own types. Only a whole observation is read from text."""
    for where, pairs in records:
        yield where, {n: _cell_value(c) if key(n) == "observation" else c for n, c in pairs}


def _table_records(records: list[Record]) -> Iterable[tuple[str, dict]]:
    """The typed records of a CSV file or workbook. A column with a code such as 007 stays text."""
    columns = defaultdict[str, list[tuple[str, str, str]]](list)
    for where, pairs in records:
        for name, cell in pairs:
            refuse_failed_formula(text := unicodedata.normalize("NFC", cell.strip()), name, where)
            if key(name) and text not in MISSING:
                columns[name].append((where, name, text))
    codes = {n for n, cells in columns.items() if any(_CODE.fullmatch(c[2]) for c in cells)}
    refuse(problem for n in columns if n not in codes for problem in _unclear_cells(columns[n]))
    for where, pairs in records:
        typed = ((name, _cell_value(cell, name in codes)) for name, cell in pairs if key(name))
        yield where, unique(typed, where)


def _unclear_cells(column: list[tuple[str, str, str]]) -> Iterator[str]:
    """A message for each cell that would probably be read otherwise than it was meant."""
    yield from (unclear := list(unclear_numbers(column)))
    texts = [cell for cell in column if isinstance(_cell_value(cell[2]), str)]
    if not unclear and any(number_in(text) is not None for _, _, text in column):
        for where, name, text in texts:
            if re.fullmatch(r"\W*\d[\d\W]*", text):  # such as (3.5) or 5%
                yield f"{where}: {name} {text!r} stands among numbers. Write it as in -3.5."
    if len({text.casefold() for _, _, text in texts}) <= len(texts) / 2:  # labels, and not prose
        yield from two_spellings(texts)


def _cell_value(cell: Any, is_code: bool = False) -> Any:
    """The number, truth value or list that a cell spells, None if missing, or else its text."""
    if not isinstance(cell, str):
        return cell
    if (text := unicodedata.normalize("NFC", cell.strip())) in MISSING:
        return None
    if not is_code and (number := number_in(text)) is not None:
        return number
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return trajectories.literal(text) if re.fullmatch(r"(?s)[\[{].*[]}]", text) else text


def is_log(step: object) -> bool:
    """Whether a step is from a log: it has an action and observed fields, none of the grid's."""
    if not isinstance(step, Mapping):
        return False
    fields = {key(name): value for name, value in step.items()}
    if not isinstance(seen := _cell_value(fields.get("observation", fields)), Mapping):
        return False
    names = {key(name).removeprefix("observation") for name in [*fields, *seen]}
    return "action" in fields and len(fields) > 1 and not names & _GRID


def checked_log(records: Iterable[tuple[str, object]]) -> list[Step]:
    """A log's checked steps. Without an "observation", the fields beside the action are used."""
    records, steps = list(records), list[Step]()
    _check_one_episode([(at, list(row.items())) for at, row in records if isinstance(row, Mapping)])
    for where, record in records:
        fields = named(record.items(), _STEP_FIELDS, where) if isinstance(record, Mapping) else {}
        if not isinstance(record, Mapping) or is_missing(action := plain(fields.get("action"))):
            raise TomutilsError(f'{where} needs an "action".')
        if not isinstance(action, str | int | float):
            raise TomutilsError(f"{where}: an action is text or a number, not {shown(action)}.")
        if len(steps) == MOST_STEPS:
            raise TomutilsError(f"{where}: a log has at most {MOST_STEPS:,} steps.")
        other_fields = (
            (str(name).strip().removeprefix("observation."), value)
            for name, value in record.items()
            if key(name) not in (*_STEP_FIELDS, "")  # pandas' index has no name
        )
        beside = unique(other_fields, where)
        observation = checked_object(fields.get("observation", beside), where)
        steps.append({"observation": observation, "action": _int_if_whole(action)})
    return steps


def _check_one_episode(records: list[Record]) -> None:
    """Refuse records in which `episode`, or a field like participant.code, changes."""
    check_spelling(records, ["episode"])
    first: dict[str, str] = {}
    for where, pairs in records:
        for name, value in pairs:
            if is_missing(value) or not (key(name) == "episode" or _names_a_player(name)):
                continue
            if first.setdefault(key(name), text := str(_int_if_whole(value))) != text:
                raise TomutilsError(
                    f"{where} begins a second episode, as {name!r} changes. "
                    "Give one episode at a time."
                )


def _names_a_player(column: object) -> bool:
    return bool(re.fullmatch(r"participant(id|code|label)?|subjectid", key(column)))


def actions_seen(steps: list[Step]) -> tuple:
    actions = tuple(dict.fromkeys(step["action"] for step in steps))
    if not 2 <= len(actions) <= MOST_ACTIONS:
        remedy = "Group them" if actions[1:] else "List those that were possible in `actions`"
        raise TomutilsError(
            f"A log needs 2 to {MOST_ACTIONS} different actions, and has {len(actions)}. {remedy}."
        )
    return actions


def checked_object(observation: object, where: str) -> dict[str, Any]:
    """An observation as a dictionary in JSON's own types, with None for NaN."""
    try:
        text = json.dumps(
            observation, default=lambda part: None if is_missing(part) else part.tolist()
        )
        parsed = json.loads(
            text, parse_constant=lambda _: None, parse_float=lambda n: _int_if_whole(float(n))
        )
    except (TypeError, ValueError, AttributeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise TomutilsError(
            f"{where}: an observation must be an object that JSON can hold, not "
            f"{shown(observation)}."
        )
    if len(text) > MOST_CHARACTERS:
        raise TomutilsError(f"{where}: the observation is over {MOST_CHARACTERS:,} characters.")
    return parsed


def _int_if_whole(value: Any) -> Any:
    """A whole float as an int, since pandas turns a column with a gap into floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
