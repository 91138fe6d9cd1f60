"""Reading and checking trajectories of the Construction grid."""

import ast
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypedDict

from pydantic import BaseModel, BeforeValidator

from tomutils.errors import TomutilsError
from tomutils.rote.world import ACTIONS, NAMES, Observation, World
from tomutils.storage.fields import if_missing, is_missing, plain, shown, validated, wanted
from tomutils.storage.userfiles import fields_of, key, named
from tomutils.storage.usertables import MISSING, check_spelling, read_records

FORMAT = 1  # of recorded play
MOST_STEPS, WIDEST = 1000, 32

_PLAIN = BeforeValidator(plain)
_Whole = Annotated[int, _PLAIN]
_Cells = Annotated[
    list[Annotated[tuple[_Whole, _Whole], _PLAIN]], _PLAIN, wanted("a list of lists of 2 integers")
]
_Colours = Annotated[
    list[Annotated[tuple[_Whole, _Whole, _Whole], _PLAIN]],
    _PLAIN,
    wanted("a list of lists of 3 integers"),
]


class Seen(BaseModel):
    wall_locations: _Cells
    agent_locations: _Cells
    block_locations: _Cells
    block_colors: _Colours
    agent_inventory: Annotated[list[_Whole], _PLAIN, wanted("a list of whole numbers")]
    time: Annotated[_Whole, if_missing(0), wanted("a whole number")] = 0


FIELDS = tuple(Seen.model_fields)
_BESIDE = ("observation", "action", "format", "task", "episode", *FIELDS)
_COUNTS = {str(count): count for count in range(MOST_STEPS + 1)}


class Step(TypedDict):
    observation: Observation
    action: Any  # an index of `world.NAMES`, or in a household the name of a tool


class Trajectory(NamedTuple):
    where: str  # the place of its first step
    task: str
    steps: list[Step]


def read_trajectories(path: str | os.PathLike) -> list[Trajectory]:
    records = list(islice(read_records(path, ["action"]), MOST_STEPS + 1))
    if not records:
        raise TomutilsError(f"{path} holds no steps.")
    if len(records) > MOST_STEPS:
        raise TomutilsError(f"{path} has over {MOST_STEPS:,} steps. Keep one episode in a file.")
    check_spelling(records, ["episode"])
    return _trajectories((where, _unpacked(pairs, where)) for where, pairs in records)


def _unpacked(pairs: list[tuple[str, Any]], where: str) -> dict[str, Any]:
    """A record's fields by name, with lists read from text.

    A table's cell holds a list as text, and pandas may name its column "observation.time".
    """
    unprefixed = ((key(name).removeprefix("observation") or name, cell) for name, cell in pairs)
    record = named(unprefixed, _BESIDE, where)
    written = ["observation"] if "observation" in record else FIELDS
    for name, cell in record.items():
        if isinstance(cell, str) and cell.strip() in MISSING and name != "task":
            record[name] = None
        elif isinstance(cell, str) and name in ("format", *written):
            record[name] = literal(cell.strip())
            if record[name] == cell.strip():
                raise TomutilsError(f"{where}: cannot read {name} from {shown(cell)}.")
    return record


def literal(text: str) -> Any:
    """The value of text in JSON or in Python's notation, as pandas writes it, or else the text."""
    try:
        return json.loads(text) if '"' in text else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def checked_steps(steps: Iterable[object], actions: Sequence = ACTIONS) -> list[Step]:
    """One episode's checked steps. With other `actions`, observations are passed on as they are."""
    if isinstance(steps, str | os.PathLike | Mapping) or not isinstance(steps, Iterable):
        raise TomutilsError("Give a list of steps. To read them from a file, call read_steps.")
    records: list[tuple[str, Any]] = [(f"Step {n}", step) for n, step in enumerate(steps, 1)]
    if not records or (actions == ACTIONS and len(records) > MOST_STEPS):
        raise TomutilsError(f"Give 1 to {MOST_STEPS:,} steps, not {len(records):,}.")
    if actions == ACTIONS:
        step_fields = [
            (at, list(step.items())) for at, step in records if isinstance(step, Mapping)
        ]
        check_spelling(step_fields, ["episode"])
        return steps_of_one_episode(_trajectories(records))
    for where, step in records:
        if not isinstance(step, Mapping) or not {"observation", "action"} <= step.keys():
            raise TomutilsError(f'{where} needs an "observation" and an "action".')
    check_actions(plain_steps := [step for _, step in records], actions)
    return plain_steps


def check_actions(steps: Sequence[Step], actions: Sequence) -> None:
    for number, step in enumerate(steps, 1):
        if (action := step["action"]) not in actions:
            raise TomutilsError(
                f"Step {number} has the action {shown(action)}, which is not among {actions}."
            )


def steps_of_one_episode(trajectories: list[Trajectory]) -> list[Step]:
    if len(trajectories) > 1:
        raise TomutilsError(
            f"{trajectories[1].where} begins a second episode, as its time starts again or its "
            "episode changes. Give one episode at a time."
        )
    return trajectories[0].steps


def _trajectories(records: Iterable[tuple[str, object]]) -> list[Trajectory]:
    """Records split into trajectories where `episode` changes or `time` falls back to its start."""
    trajectories, times, episode = list[Trajectory](), list[int](), None
    for where, record in records:
        fields = fields_of(record, _BESIDE, where)
        step, last_episode = _checked_step(fields, where), episode
        episode = episode if is_missing(fields.get("episode")) else str(fields["episode"])
        timed = not is_missing(_observed(fields, where).get("time"))
        # A `time` beside the observation may be a clock's, so only a count of steps is heeded.
        now: Any = step["observation"]["time"] if timed else _COUNTS.get(str(fields.get("time")))
        fell = now is not None and bool(times) and now < times[-1]
        restarted = fell and now <= max(times[0] * timed, 1)
        if not trajectories or restarted or last_episode not in (None, episode):
            trajectories.append(Trajectory(where, str(fields.get("task", "unnamed")), []))
            times = []
        elif fell and timed:
            raise TomutilsError(
                f"{where}: time goes back from {times[-1]} to {now}. Put the steps in order."
            )
        trajectories[-1].steps.append(step)
        times += [now] * (now is not None)
    return trajectories


def _observed(fields: dict[str, Any], where: str) -> dict[str, Any]:
    """The observation's fields, which may instead stand beside the action."""
    return fields_of(fields.get("observation", fields), FIELDS, f"{where}: the observation")


def _checked_step(fields: dict[str, Any], where: str) -> Step:
    if "action" not in fields or not fields.keys() & {"observation", "wall_locations"}:
        raise TomutilsError(f'{where} needs an "observation" and an "action".')
    if fields.get("format", FORMAT) != FORMAT:
        raise TomutilsError(
            f"{where} has format {fields['format']!r}. Upgrade tomutils to read it."
        )
    observation = checked_observation(_observed(fields, where), where)
    return {"observation": observation, "action": checked_action(fields["action"], where)}


def checked_action(action: object, where: str) -> int:
    """The index of a grid action, given by its name or its number."""
    word = str(plain(action)).strip().lower()
    try:
        return NAMES.index(word) if word in NAMES else ACTIONS.index(float(word))
    except ValueError:
        has = "no action" if action is None else f"the action {shown(action)}"
        raise TomutilsError(
            f"{where} has {has}. Give 0 to 5, or one of: {', '.join(NAMES)}."
        ) from None


def checked_observation(observation: object, where: str) -> Observation:
    """The observation in plain lists and ints. Arrays are accepted, and `time` may be missing."""
    raw_fields = fields_of(observation, FIELDS, f"{where}: the observation")
    fields = dict(validated(Seen, raw_fields, where))
    if problem := _why_impossible(fields):
        raise TomutilsError(f"{where}: {problem}.")
    return World.seen_in(fields).observation()


def _why_impossible(fields: Observation) -> str:
    walls, agents, blocks = (fields[f"{name}_locations"] for name in ("wall", "agent", "block"))
    if len(agents) != 1 or len(fields["agent_inventory"]) != 1:
        return "there must be exactly one agent, with one inventory"
    if len(blocks) != len(fields["block_colors"]):
        return f"there are {len(blocks)} blocks but {len(fields['block_colors'])} colours"
    if not -1 <= fields["agent_inventory"][0] < len(blocks):
        return "the inventory must be -1 or the index of a block"
    if not all(0 <= number < WIDEST for cell in walls + agents + blocks for number in cell):
        return f"coordinates must be from 0 to {WIDEST - 1}"
    solid = set(map(tuple, walls))
    right, bottom = (max((cell[i] for cell in walls), default=0) for i in (0, 1))
    border = {(x, y) for x in range(right + 1) for y in (0, bottom)}
    if not solid >= border | {(x, y) for x in (0, right) for y in range(bottom + 1)}:
        return "the walls must include a whole border, with a corner at (0, 0)"
    for x, y in agents + blocks:
        if (x, y) in solid or x > right or y > bottom:
            return f"the agent or block at ({x}, {y}) is in a wall or outside the room"
    return ""
