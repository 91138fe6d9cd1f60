"""A trajectory in words. The model that writes programs and the baselines get the same account."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, groupby
from typing import Any

from tomutils.rote.trajectories import Step
from tomutils.rote.world import COLOURS, INTERACT, MOVES, NAMES, Observation, World

MOST_RUNS, MOST_CHARACTERS, LAST_ACTIONS = 12, 4000, 6
MOST_FIELDS, ROW_PRICE = 20, 2
_COLOUR = {rgb: name for name, rgb in COLOURS.items()}


def grid_account(steps: Sequence[Step]) -> str:
    """The first runs of equal actions, each with the simplest reason for its end."""
    runs = [list(group) for _, group in groupby(steps, lambda step: step["action"])]
    lines = []
    for run, following in zip(runs[:MOST_RUNS], [*runs[1:], []], strict=False):
        action, before = run[0]["action"], World.seen_in(run[-1]["observation"])
        end, how = before.after(action), f"{len(run)} step{'s' * (len(run) > 1)}"
        if action == INTERACT:
            lines += [_handling(World.seen_in(step["observation"])) for step in run]
            continue
        pauses = bool(following) and following[0]["action"] not in MOVES
        under = [i for i, at in enumerate(end.blocks) if at == end.agent and i != end.carried]
        if end.agent == before.agent or not (following or end.wall_ahead(action)):
            how = how if following else "..."
        elif end.wall_ahead(action):
            how = "until blocked" + (f", to block {under[0]}" if under and pauses else "")
        elif under or pauses:
            how += f", to block {under[0]}" if under else f", to {end.agent}"
        lines.append(f"{NAMES[action]} {how}")
    return "; ".join(lines)


def _handling(world: World) -> str:
    if (block := max(world.carried, world.after(INTERACT).carried)) < 0:
        return "interact"
    return f"interact, {'dropping' if world.carried >= 0 else 'lifting'} block {block}"


def grid_moment(observation: Observation, before: Observation | None) -> str:
    """The layout is given once. After that, blocks move only with the agent."""
    world, layout = World.seen_in(observation), ""
    if before is None or world.time != before["time"] + 1:
        blocks = zip(world.colours, world.blocks, strict=True)
        listed = " ".join(f"{_COLOUR.get(c, c)} {x},{y}" for c, (x, y) in blocks)
        layout = f"It starts{' again' * bool(before)} in a room with the blocks {listed}.\n"
    load = " loaded" * (world.carried >= 0)
    walls = " ".join(NAMES[move] for move in MOVES if world.wall_ahead(move))
    return f"{layout}{world.agent[0]},{world.agent[1]}{load}{f' wall {walls}' * bool(walls)} ->"


def grid_situation(observation: Observation) -> str:
    """What the agent can tell from where it stands."""
    world = World.seen_in(observation)
    walls = " ".join(NAMES[move] for move in MOVES if world.wall_ahead(move))
    return f"blocked {walls or 'none'}{', loaded' * (world.carried >= 0)} ->"


def log_moment(observation: Observation, before: Observation | None = None) -> str:
    fields = ", ".join(f"{name}={_literal(value)}" for name, value in observation.items())
    return f"{fields[:MOST_CHARACTERS]} ->"


def telling_fields(steps: Sequence[Step]) -> Sequence[str]:
    """The one or two that tell most about the action, if observations keep recurring."""
    if 2 * len({log_moment(step["observation"]) for step in steps}) >= len(steps):
        return ()
    names = list(steps[0]["observation"])[:MOST_FIELDS]
    choices = [fields for n in (1, 2) for fields in combinations(names, n)]
    return max(choices, key=lambda fields: _worth(_tallies(steps, fields)), default=())


def log_account(steps: Sequence[Step]) -> str:
    """The usual action at each value of the `telling_fields`, or else the latest steps."""
    if fields := telling_fields(steps):
        rows = [
            f"{moment} {action} ({times} of {counts.total()})"
            for moment, counts in sorted(_tallies(steps, fields).items())
            for action, times in counts.most_common(1)
        ]
        if sum(map(len, rows)) <= MOST_CHARACTERS:
            last = " ".join(str(step["action"]) for step in steps[-LAST_ACTIONS:])
            return "\n".join([f"Its last actions: {last}", "Its usual action:", *rows])
    lines: list[str] = []
    for step in reversed(steps):
        line = f"{log_moment(step['observation'])} {step['action']}"
        if lines and sum(map(len, lines)) + len(line) > MOST_CHARACTERS:
            break
        lines.insert(0, line)
    return "\n".join(["Step by step:", *lines])


def _tallies(steps: Sequence[Step], fields: Sequence[str]) -> dict[str, Counter]:
    taken = defaultdict[str, Counter](Counter)
    for step in steps:
        moment = log_moment({name: step["observation"].get(name) for name in fields})
        taken[moment][step["action"]] += 1
    return taken


def _worth(table: dict[str, Counter]) -> int:
    """The steps that it gets right, less a price for each row."""
    return sum(max(counts.values()) - ROW_PRICE for counts in table.values())


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
