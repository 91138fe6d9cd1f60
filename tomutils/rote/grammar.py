"""A compact language of finite-state programs, and its prior.

    right turning back until wall; down turning back until 1 step; repeat

Each state has a move, perhaps a way of turning at walls, and a condition that ends it.
"""

import math
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from tomutils.errors import TomutilsError
from tomutils.rote.world import COLOURS

Choice = TypeVar("Choice")

# Each table gives the chances of its choices, so a program's prior is a product of entries.
WALKS = ("right", "left", "down", "up")
CORNERS = ("top left", "top right", "bottom right", "bottom left")
CELLS = tuple(f"go cell {x} {y}" for x in range(1, 6) for y in range(1, 6))
MOVES = {
    **dict.fromkeys(WALKS, 0.11),
    **dict.fromkeys(["stay", "interact"], 0.07),
    **{f"go {name}": 0.035 for name in CORNERS},
    **{f"go block {i}": 0.02 for i in range(7)},
    **{f"go nearest {colour}": 0.01 for colour in (*COLOURS, "any")},
    "go start": 0.03,
    **dict.fromkeys(CELLS, 0.002),
}
TURNS = {"": 0.6, "back": 0.2, "right": 0.1, "left": 0.1}
COUNTS = {"1 step": 0.4, "2 steps": 0.25, "3 steps": 0.15, "4 steps": 0.1, "5 steps": 0.1}
ENDINGS = {
    "walk": {
        **{"wall": 0.5, "blocked": 0.05, "beside wall": 0.03, "on block": 0.02},
        **{"start column": 0.05, "start row": 0.05},
        **{count: 0.3 * chance for count, chance in COUNTS.items()},
    },
    "stay": COUNTS,
    "interact": {"1 step": 0.6, "carrying": 0.2, "not carrying": 0.2},
    "go": {"there": 0.8, "beside it": 0.1, "beside wall": 0.1},
}
ROUTES = {
    f"{style}{avoiding}": 0.25 * chance
    for style in ("vertical", "horizontal", "leftmost", "zigzag")
    for avoiding, chance in (("", 0.6), (" around blocks", 0.4))
}
LENGTHS = {1: 0.3, 2: 0.25, 3: 0.18, 4: 0.14, 5: 0.08, 6: 0.05}
ENDLESS = 0.3  # the chance that the last state never ends
WHOLE_LOOP = 0.75  # the chance that a program repeats from its first state, given a choice


class State(NamedTuple):
    move: str
    turn: str = ""
    until: str = ""  # empty for a state that never ends

    @property
    def kind(self) -> str:
        return "walk" if self.move in WALKS else self.move.split()[0]

    @property
    def log_prior(self) -> float:
        """The state's log prior. A cell beyond the usual room is as likely as any other cell."""
        move = MOVES.get(self.move, MOVES[CELLS[0]])
        turn = TURNS[self.turn] if self.kind == "walk" else 1
        return math.log(move * turn * ENDINGS[self.kind].get(self.until, 1))

    def __str__(self) -> str:
        turn, until = f" turning {self.turn}", f" until {self.until}"
        return self.move + turn * bool(self.turn) + until * bool(self.until)


@dataclass(frozen=True)
class Plan:
    """A sentence of the language. After its last state it goes back to state `loop`."""

    states: tuple[State, ...]
    loop: int = 0
    route: str = ""  # empty unless some state goes to a target

    @cached_property
    def log_prior(self) -> float:
        n = len(self.states)
        ending = (1 - ENDLESS) * loops(n)[self.loop] if self.states[-1].until else ENDLESS
        shape = LENGTHS[n] * ending * ROUTES.get(self.route, 1)
        return math.log(shape) + sum(state.log_prior for state in self.states)

    def __str__(self) -> str:
        repeat = f"repeat from {self.loop}" if self.loop else "repeat"
        clauses = [*map(str, self.states), *[repeat] * bool(self.states[-1].until)]
        return "; ".join(clauses + [f"route {self.route}"] * bool(self.route))


def loops(n: int) -> dict[int, float]:
    """The chance of looping back to each state, in a plan of `n` states."""
    if n == 1:
        return {0: 1}
    return {0: WHOLE_LOOP} | dict.fromkeys(range(1, n), (1 - WHOLE_LOOP) / (n - 1))


def draw_plan(rng: random.Random) -> Plan:
    """A plan sampled from the prior."""
    n, endless = _pick(rng, LENGTHS), rng.random() < ENDLESS
    states = tuple(_draw_state(rng, ends=i < n - 1 or not endless) for i in range(n))
    return _routed(Plan(states, 0 if endless else _pick(rng, loops(n))), rng)


def vary(plan: Plan, rng: random.Random) -> Plan:
    """`plan` with one part drawn again from the prior. Its length stays."""
    i, part = rng.randrange(len(plan.states)), rng.choice(["state", "turn", "until", "rest"])
    state = plan.states[i]
    if part == "state":
        state = _draw_state(rng, ends=bool(state.until))
    elif part == "turn" and state.kind == "walk":
        state = state._replace(turn=_pick(rng, TURNS))
    elif part == "until" and state.until:
        state = state._replace(until=_pick(rng, ENDINGS[state.kind]))
    elif part == "rest":
        loop = _pick(rng, loops(len(plan.states))) if plan.states[-1].until else 0
        plan = replace(plan, loop=loop, route="")
    return _routed(replace(plan, states=(*plan.states[:i], state, *plan.states[i + 1 :])), rng)


def _pick(rng: random.Random, table: Mapping[Choice, float]) -> Choice:
    return rng.choices(list(table), list(table.values()))[0]


def _draw_state(rng: random.Random, ends: bool) -> State:
    state = State(_pick(rng, MOVES))
    turn = _pick(rng, TURNS) if state.kind == "walk" else ""
    return State(state.move, turn, _pick(rng, ENDINGS[state.kind]) if ends else "")


def _routed(plan: Plan, rng: random.Random) -> Plan:
    goes = any(state.kind == "go" for state in plan.states)
    return replace(plan, route=(plan.route or _pick(rng, ROUTES)) if goes else "")


def parse(text: str) -> Plan:
    """The plan that `str` wrote. A missing route is vertical, and a needless one is dropped."""
    clauses = [" ".join(clause.split()) for clause in text.split(";")]
    route = clauses.pop().removeprefix("route ") if clauses[-1].startswith("route ") else "vertical"
    repeat = re.fullmatch(r"repeat(?: from (\d))?", clauses[-1]) if clauses else None
    states = tuple(map(_parse_state, clauses[:-1] if repeat else clauses))
    loop = int(repeat[1] or 0) if repeat else 0
    ends = [bool(state.until) for state in states]
    if len(states) not in LENGTHS or ends != [True] * (len(ends) - 1) + [bool(repeat)]:
        raise TomutilsError(
            f"{text!r} needs 1 to {max(LENGTHS)} states, each with an `until`, and then `repeat`. "
            "Or leave out the last `until` and the `repeat`."
        )
    if loop >= len(states) or route not in ROUTES:
        raise TomutilsError(f"{text!r} names a state or a route that does not exist.")
    return Plan(states, loop, route if any(state.kind == "go" for state in states) else "")


def _parse_state(clause: str) -> State:
    rest, _, until = clause.partition(" until ")
    move, _, turn = rest.partition(" turning ")
    state = State(move, turn, until)
    if not (
        (move in MOVES or re.fullmatch(r"go cell \d\d? \d\d?", move))
        and turn in (TURNS if state.kind == "walk" else [""])
        and until in ["", *ENDINGS[state.kind]]
    ):
        raise TomutilsError(f"{clause!r} is no state of the grammar. See docs/rote.md.")
    return state


def lark() -> str:
    """The grammar in Lark notation, with which llguidance keeps a model's tokens inside it."""

    def one_of(choices: Iterable[str]) -> str:
        return "(" + " | ".join(f'"{choice}"' for choice in choices if choice) + ")"

    moves = {kind: one_of(m for m in MOVES if State(m).kind == kind) for kind in ENDINGS}
    moves["walk"] += f' (" turning " {one_of(TURNS)})?'
    ending = " | ".join(f'{moves[kind]} " until " {one_of(ENDINGS[kind])}' for kind in ENDINGS)
    bodies = []
    for n in LENGTHS:
        repeat = one_of(["repeat", *(f"repeat from {i}" for i in range(1, n))])
        bodies += ["ENDING " * n + repeat, "ENDING " * (n - 1) + "ENDLESS"]
    return (
        f'start: PLAN\nPLAN: " "? ({" | ".join(bodies)}) ("; route " {one_of(ROUTES)})? "."\n'
        f'ENDING: ({ending}) "; "\nENDLESS: {" | ".join(moves.values())}\n'
    )
