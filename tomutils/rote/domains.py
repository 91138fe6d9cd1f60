"""What a language model is told about a world, and what its scripts may call there."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

from tomutils.rote.trajectories import Step
from tomutils.rote.world import ACTIONS, COLOURS, INTERACT, MOVES, NAMES, Observation, World

MOST_RUNS, MOST_CHARACTERS, LAST_ACTIONS = 12, 4000, 6
MOST_FIELDS, ROW_PRICE = 20, 2
_COLOUR = {rgb: name for name, rgb in COLOURS.items()}


def grid_account(steps: Sequence[Step]) -> str:
    """The steps in words: the first runs of equal actions, each with its simplest reason to end."""
    runs = [list(group) for _, group in groupby(steps, lambda step: step["action"])]
    lines = []
    for run, following in zip(runs[:MOST_RUNS], [*runs[1:], []], strict=False):
        action, before = run[0]["action"], World.seen_in(run[-1]["observation"])
        end, extent = before.after(action), f"{len(run)} step{'s' * (len(run) > 1)}"
        if action == INTERACT:
            lines += [_describe_interaction(World.seen_in(step["observation"])) for step in run]
            continue
        pauses = bool(following) and following[0]["action"] not in MOVES
        under = [i for i, at in enumerate(end.blocks) if at == end.agent and i != end.carried]
        if end.agent == before.agent or not (following or end.wall_ahead(action)):
            extent = extent if following else "..."
        elif end.wall_ahead(action):
            extent = "until blocked" + (f", to block {under[0]}" if under and pauses else "")
        elif under or pauses:
            extent += f", to block {under[0]}" if under else f", to {end.agent}"
        lines.append(f"{NAMES[action]} {extent}")
    return "; ".join(lines)


def _describe_interaction(world: World) -> str:
    if (block := max(world.carried, world.after(INTERACT).carried)) < 0:
        return "interact"
    return f"interact, {'dropping' if world.carried >= 0 else 'lifting'} block {block}"


def grid_moment(observation: Observation, before: Observation | None) -> str:
    """One step as text. The layout is given only at first, as blocks move only with the agent."""
    world, layout = World.seen_in(observation), ""
    if before is None or world.time != before["time"] + 1:
        blocks = zip(world.colours, world.blocks, strict=True)
        listed = " ".join(f"{_COLOUR.get(c, c)} {x},{y}" for c, (x, y) in blocks)
        layout = f"It starts{' again' * bool(before)} in a room with the blocks {listed}.\n"
    load = " loaded" * (world.carried >= 0)
    walls = " ".join(NAMES[move] for move in MOVES if world.wall_ahead(move))
    return f"{layout}{world.agent[0]},{world.agent[1]}{load}{f' wall {walls}' * bool(walls)} ->"


def grid_situation(observation: Observation) -> str:
    """What the agent can tell from where it stands, as text: the walls beside it, and any load."""
    world = World.seen_in(observation)
    walls = " ".join(NAMES[move] for move in MOVES if world.wall_ahead(move))
    return f"blocked {walls or 'none'}{', loaded' * (world.carried >= 0)} ->"


def log_moment(observation: Observation, before: Observation | None = None) -> str:
    """One observation of a log, as a line of its fields' names and values."""
    fields = ", ".join(f"{name}={_literal(value)}" for name, value in observation.items())
    return f"{fields[:MOST_CHARACTERS]} ->"


def telling_fields(steps: Sequence[Step]) -> Sequence[str]:
    """The one or two fields that best predict the action, or none unless observations recur."""
    if 2 * len({log_moment(step["observation"]) for step in steps}) >= len(steps):
        return ()
    names = list(steps[0]["observation"])[:MOST_FIELDS]
    choices = [fields for n in (1, 2) for fields in combinations(names, n)]
    return max(choices, key=lambda fields: _table_score(_tallies(steps, fields)), default=())


def log_account(steps: Sequence[Step]) -> str:
    """A log as text: the usual action at each value of `telling_fields`, or the latest steps."""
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
    action_counts = defaultdict[str, Counter](Counter)
    for step in steps:
        moment = log_moment({name: step["observation"].get(name) for name in fields})
        action_counts[moment][step["action"]] += 1
    return action_counts


def _table_score(table: dict[str, Counter]) -> int:
    """The number of steps that each row's commonest action gets right, less a price per row."""
    return sum(max(counts.values()) - ROW_PRICE for counts in table.values())


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


Example = tuple[str, str]  # an account, and a script that explains it


def _logged(*steps: tuple[dict, str]) -> str:
    return log_account([{"observation": seen, "action": action} for seen, action in steps])


_SKIES = {"rain": "read", "snow": "ski", "sun": "swim"}
_LIGHTS = {("red", 0): "wait", ("red", 1): "honk", ("green", 0): "go", ("green", 1): "wait"}
_LOG_EXAMPLES = (
    (
        _logged(
            *(({"fuel": fuel}, "fill" if fuel < 3 else "drive") for fuel in (7, 4, 2, 9, 5, 1))
        ),
        'while True:\n    act("fill" if obs["fuel"] < 3 else "drive")',
    ),
    (
        _logged(*[({"sky": sky}, act) for sky, act in [*[*_SKIES.items()] * 3, ("sun", "read")]]),
        f'usual = {json.dumps(_SKIES)}\nwhile True:\n    act(usual[obs["sky"]])',
    ),
    (
        _logged(*[({"light": a, "cars": b}, act) for (a, b), act in [*_LIGHTS.items()] * 4]),
        'usual = {"green": {0: "go", 1: "wait"}, "red": {0: "wait", 1: "honk"}}\n'
        'while True:\n    act(usual[obs["light"]][obs["cars"]])',
    ),
)


@dataclass(frozen=True)
class Setting:
    """How a world is put into words for a language model, and what its scripts may call."""

    rules: str
    fields: str  # what a script can see and call
    names: dict[Any, Any]  # what each action is called
    describe: Callable[[Observation, Observation | None], str]  # given the observation before
    summarise: Callable[[Sequence[Step]], str] | None = None  # if None, `history` is used
    heeded: Callable[[Sequence[Step]], Sequence[str]] | None = None  # the fields of a summary
    situate: Callable[[Observation], str] | None = None  # for inverse planning, if not `describe`
    rated: str = ""  # examples for inverse planning: minds, and the actions that follow from them
    examples: Sequence[Example] = _LOG_EXAMPLES
    helpers: str = ""  # Python that runs before each script
    unpacked: tuple[str, ...] = ()  # as in `Script`, where the history shows such entries bare

    def history(self, steps: Sequence[Step]) -> str:
        """The steps as text, each observation followed by its action."""
        before = [None, *(step["observation"] for step in steps)]
        return "\n".join(
            f"{self.describe(step['observation'], last)} {self.names[step['action']]}"
            for step, last in zip(steps, before, strict=False)
        )

    def account(self, steps: Sequence[Step]) -> str:
        """What a model is told of the steps: their summary if there is one, or else the history."""
        return (self.summarise or self.history)(steps)


_GRID_HELPERS = """
_WAYS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}

def here():
    _wait()
    return tuple(obs["agent_locations"][0])

def block(number):
    return tuple(obs["block_locations"][number])

def _beside(cell, way):
    return [cell[0] + _WAYS[way][0], cell[1] + _WAYS[way][1]]

def blocked(way):
    return _beside(here(), way) in obs["wall_locations"]

def until_blocked(way, most=1000):
    while most > 0 and not blocked(way):
        act(way)
        most -= 1

def go_to(*cell):
    goal = tuple(cell[0]) if len(cell) == 1 else cell
    while here() != goal:
        loaded = obs["agent_inventory"][0] >= 0
        solid = obs["wall_locations"] + (obs["block_locations"] if loaded else [])
        first, queue = {here(): None}, [here()]
        while queue and goal not in first:
            at = queue.pop(0)
            for way in _WAYS:
                onto = _beside(at, way)
                if onto not in solid and tuple(onto) not in first:
                    first[tuple(onto)] = first[at] or way
                    queue.append(tuple(onto))
        if goal not in first:
            return
        act(first[goal])
"""


# Routines that no experiment tests, each with an account such as `grid_account` gives.
_GRID_EXAMPLES = (
    (
        "up until blocked; down 2 steps; up until blocked; down 2 steps; up until blocked; "
        "down ...",
        'while True:\n    until_blocked("up")\n    act("down", 2)',
    ),
    (
        "left 2 steps; up 1 step, to block 3; stay 1 step; down 1 step; right until blocked, to "
        "block 5; stay 1 step; left 3 steps; up 1 step, to block 3; stay 1 step; down ...",
        'while True:\n    go_to(block(3))\n    act("stay")\n    go_to(block(5))\n    act("stay")',
    ),
    (
        "down 1 step; left until blocked; up until blocked; right 3 steps; down until blocked; "
        "left until blocked; up until blocked; right 3 steps; down until blocked; left ...",
        'act("down")\nwhile True:\n    until_blocked("left")\n    until_blocked("up")\n'
        '    act("right", 3)\n    until_blocked("down")',
    ),
    (
        "right 1 step, to block 4; interact, lifting block 4; interact, dropping block 4; "
        "down until blocked; stay ...",
        'go_to(block(4))\nact("interact", 2)\nuntil_blocked("down")\nwhile True:\n    act("stay")',
    ),
)
GRID = Setting(
    rules="An agent moves on a grid of cells (x, y), where x grows to the right and y downwards. "
    "Its actions are stay, right, left, down, up and interact, which lifts or drops a block. "
    "Walls stop it.",
    fields="""A script can call:
act(action, steps=1): takes that action
until_blocked(direction): moves that way up to a wall
blocked(direction): whether a wall is next to the agent that way
go_to(cell): takes a shortest way there
here(), block(number): the cell of the agent, or of a block""",
    names=dict(zip(ACTIONS, NAMES, strict=True)),
    describe=grid_moment,
    summarise=grid_account,
    situate=grid_situation,
    rated="""The agent wants to bob under the top wall. It believes that it must go up until \
blocked, wait, and go down twice.
last up, blocked left -> up
last up, blocked up -> stay
last stay, blocked up -> down
last down, blocked none -> down

The agent wants to leave its load at the far right. It believes that it must go right until \
blocked, drop the load, and go back left.
last right, blocked none, loaded -> right
last right, blocked right down, loaded -> interact
last interact, blocked right -> left
last left, blocked up -> left""",
    examples=_GRID_EXAMPLES,
    helpers=_GRID_HELPERS,
)


def log_setting(actions: Sequence, about: str = "") -> Setting:
    """The `Setting` for a log of JSON objects. `about` may say what the agent is doing."""
    listed = ", ".join(map(repr, actions))
    return Setting(
        rules=f"{about} At each step the agent takes one of the actions {listed}.".strip(),
        fields="A script reads the present observation from the dict obs, and calls act(action).",
        names={action: action for action in actions},
        describe=log_moment,
        summarise=log_account,
        heeded=telling_fields,
    )
