"""What a plan of the grammar does, and the same as readable Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tomutils.rote import parts
from tomutils.rote.grammar import CORNERS, COUNTS, Plan, State
from tomutils.rote.world import NAMES, Observation


class Moment(NamedTuple):
    """All that a state's condition can read."""

    obs: Observation
    trail: list  # the first, the previous and the present position
    heading: int
    steps: int  # spent in this state
    move: str

    @property
    def target(self) -> tuple:
        return _target(self.move)[1](self)


Reading = tuple[str, Callable[[Moment], object]]  # a condition, as Python source and as a function

CONDITIONS: dict[str, Reading] = {
    "wall": ("wall_ahead(obs, {heading})", lambda m: parts.wall_ahead(m.obs, m.heading)),
    "blocked": ("blocked(obs, {heading})", lambda m: parts.blocked(m.obs, m.heading)),
    "beside wall": ("beside_wall(obs)", lambda m: parts.beside_wall(m.obs)),
    "on block": ("on_block(obs)", lambda m: parts.on_block(m.obs)),
    "carrying": ("carrying(obs)", lambda m: parts.carrying(m.obs)),
    "not carrying": ("not carrying(obs)", lambda m: not parts.carrying(m.obs)),
    "start column": ("position(obs)[0] == self.trail[0][0]", lambda m: _is_level_with_start(m, 0)),
    "start row": ("position(obs)[1] == self.trail[0][1]", lambda m: _is_level_with_start(m, 1)),
    "there": ("position(obs) == {target}", lambda m: m.trail[-1] == m.target),
    "beside it": ("steps_to(obs, {target}) <= 1", lambda m: parts.steps_to(m.obs, m.target) <= 1),
}


def _is_level_with_start(moment: Moment, axis: int) -> bool:
    return moment.trail[-1][axis] == moment.trail[0][axis]


def _condition(until: str) -> Reading:
    if until in COUNTS:
        return f"self.steps >= {until[0]}", lambda m: m.steps >= int(until[0])
    return CONDITIONS[until]


def _target(move: str) -> tuple[str, Callable[[Moment], tuple]]:
    name = move.removeprefix("go ")
    kind, *rest = name.split()
    if name in CORNERS:
        return f'corner(obs, "{name}")', lambda m: parts.corner(m.obs, name)
    if kind == "block":
        return f"block(obs, {rest[0]})", lambda m: parts.block(m.obs, int(rest[0]))
    if kind == "nearest":
        return f'nearest(obs, "{rest[0]}")', lambda m: parts.nearest(m.obs, rest[0])
    if kind == "cell":
        return f"({', '.join(rest)})", lambda m: tuple(map(int, rest))
    return "self.trail[0]", lambda m: m.trail[0]


def first_heading(state: State) -> int:
    """The heading with which a state begins. For one that stays or interacts, its action."""
    return 0 if state.kind == "go" else NAMES.index(state.move)


def has_ended(state: State, moment: Moment) -> bool:
    return bool(state.until and _condition(state.until)[1](moment))


def steered(state: State, obs: Observation, heading: int) -> int:
    """The heading after any turn that the state makes at a wall."""
    at_wall = state.turn and parts.wall_ahead(obs, heading)
    return parts.turned(heading, state.turn) if at_wall else heading


def extended(trail: list, obs: Observation) -> list:
    """The trail with `obs` added, cut to the first, the previous and the present position."""
    return [*trail[:1], *trail[1:][-1:], parts.position(obs)]


@dataclass(frozen=True)
class Machine:
    """A `Program` that follows a plan. Being data, not code, it runs outside the sandbox."""

    plan: Plan

    @property
    def log_prior(self) -> float:
        return self.plan.log_prior

    def run(self, observations: Sequence[Observation], memory: tuple | None = None) -> tuple:
        states, actions = self.plan.states, []
        i, steps, saved_headings, trail = memory or (0, 0, tuple(map(first_heading, states)), [])
        headings = list(saved_headings)
        for obs in observations:
            trail = extended(trail, obs)
            for _ in states:
                if not has_ended(states[i], Moment(obs, trail, headings[i], steps, states[i].move)):
                    break
                if states[i].until == "wall":
                    headings[i] = steered(states[i], obs, headings[i])
                i, steps = i + 1 if i + 1 < len(states) else self.plan.loop, 0
            steps += 1
            action = headings[i] = steered(states[i], obs, headings[i])
            if states[i].kind == "go":
                target = Moment(obs, trail, 0, steps, states[i].move).target
                action = parts.towards(obs, target, self.plan.route, trail)
            actions.append(action)
        return actions, (i, steps, tuple(headings), trail)

    @cached_property
    def source(self) -> str:
        """The plan as a Python class that acts alike, given the functions of `parts`."""
        states = self.plan.states
        alone = len(states) == 1  # then its ending leads nowhere, and only a turn at a wall is left
        endings = [line for i in range(len(states)) if not alone for line in self._ending(i)]
        act = [f"for _ in range({len(states)}):", *_indented(endings)] if endings else []
        act += ["self.steps += 1"] * any("self.steps >=" in line for line in endings)
        if alone and states[0].turn and states[0].until == "wall":
            act = self._move(0)[:-1]
        for i in range(len(states) - 1):
            act += [f"if self.state == {i}:", *_indented(self._move(i))]
        act += self._move(len(states) - 1)

        start = ["self.state = self.steps = 0"] if endings else []
        if turning := [
            f"{i}: {state.move.upper()}" for i, state in enumerate(states) if state.turn
        ]:
            start.append(f"self.heading = {{{', '.join(turning)}}}")
        if any("self.trail" in line for line in act):
            start, act = [*start, "self.trail = []"], ["self.trail.append(position(obs))", *act]
        body = [
            *["def __init__(self, num_agents, num_blocks):", *_indented(start or ["pass"]), ""],
            *["def act(self, obs):", *_indented(act)],
        ]
        return "\n".join([f"# {self.plan}", "class FSMAgent:", *_indented(body)])

    def __str__(self) -> str:
        return self.source

    def _names(self, i: int) -> dict[str, str]:
        state = self.plan.states[i]
        heading = f"self.heading[{i}]" if state.turn else state.move.upper()
        return {"heading": heading, "target": _target(state.move)[0] if state.kind == "go" else ""}

    def _turn(self, i: int) -> str:
        return f'self.heading[{i}] = turned(self.heading[{i}], "{self.plan.states[i].turn}")'

    def _ending(self, i: int) -> list[str]:
        state = self.plan.states[i]
        if not state.until:
            return []
        test = _condition(state.until)[0].format(**self._names(i))
        following = i + 1 if i + 1 < len(self.plan.states) else self.plan.loop
        effects = [self._turn(i)] if state.turn and state.until == "wall" else []
        effects.append(f"self.state, self.steps = {following}, 0")
        return [f"{'elif' if i else 'if'} self.state == {i} and {test}:", *_indented(effects)]

    def _move(self, i: int) -> list[str]:
        state, names = self.plan.states[i], self._names(i)
        if state.kind == "go":
            return [f'return towards(obs, {names["target"]}, "{self.plan.route}", self.trail)']
        turn = [f"if wall_ahead(obs, {names['heading']}):", *_indented([self._turn(i)])]
        return [*(turn if state.turn else []), f"return {names['heading']}"]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
