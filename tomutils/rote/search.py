"""The model-free proposer: a beam search that explains a trajectory from left to right.

A partial plan accounts for the steps up to some time. It is extended by each state that fits what
comes next, and completed by looping back to each of its states.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from tomutils.rote import grammar, parts
from tomutils.rote.grammar import Plan, State
from tomutils.rote.machines import Machine, Moment, extended, first_heading, has_ended, steered
from tomutils.rote.trajectories import Step

BEAM, BRANCHES = 24, 60  # partial plans kept at each time, and states tried after each
# To keep long trajectories quick: the last step at which a state may begin, and the last one read.
LATEST, MOST_READ = 40, 100
HIT, MISS = math.log(0.95 * 6), math.log(0.01 * 6)  # a step's evidence against random play


class _Partial(NamedTuple):
    score: float
    states: tuple[State, ...]
    route: str


def search(steps: Sequence[Step], n: int, seed: int = 0) -> list[Machine]:
    """The `n` most probable programs found. The search is deterministic."""
    fits, end = _Fits(steps[:MOST_READ]), min(len(steps), MOST_READ)
    beams: dict[int, list[_Partial]] = {0: [_Partial(0.0, (), "")]}
    scores: dict[Plan, float] = {}
    while beams:
        time = min(beams)
        for partial in heapq.nlargest(BEAM * (4 if time == end else 1), beams.pop(time)):
            for plan in _completions(partial):
                scores[plan] = plan.log_prior + fits.whole(plan)
            if time < min(end, LATEST) and len(partial.states) < max(grammar.LENGTHS):
                for gain, until, state, route in fits.branches(time, partial.route):
                    longer = _Partial(partial.score + gain, (*partial.states, state), route)
                    beams.setdefault(until, []).append(longer)
    for plan in heapq.nlargest(n, scores, key=scores.__getitem__):
        # The true first state may have ended before the first step.
        for rotated in _rotations(plan):
            scores[rotated] = rotated.log_prior + fits.whole(rotated)
    return [Machine(plan) for plan in heapq.nlargest(n, scores, key=scores.__getitem__)]


def _completions(partial: _Partial) -> Iterator[Plan]:
    if partial.states:
        for loop in range(len(partial.states) if partial.states[-1].until else 1):
            yield Plan(partial.states, loop, partial.route)


def _rotations(plan: Plan) -> Iterator[Plan]:
    if plan.states[-1].until and not plan.loop:
        for i in range(1, len(plan.states)):
            yield Plan(plan.states[i:] + plan.states[:i], 0, plan.route)


class _Fits:
    """How well states and plans fit stretches of one trajectory."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.seen, self.actions = [s["observation"] for s in steps], [s["action"] for s in steps]
        self.trails = list(accumulate(self.seen, extended, initial=list[tuple]()))[1:]
        self.stretch, self.branches = cache(self._stretch), cache(self._branches)
        self.step, self.ended = cache(self._step), cache(self._ended)
        visited = {f"go cell {x} {y}" for x, y in (trail[-1] for trail in self.trails[:LATEST])}
        moves = [move for move in grammar.MOVES if move not in grammar.CELLS] + sorted(visited)
        self.states = [
            State(move, turn, until)
            for move in moves
            for turn in (grammar.TURNS if move in grammar.WALKS else [""])
            for until in ["", *grammar.ENDINGS[State(move).kind]]
        ]

    def whole(self, plan: Plan) -> float:
        """A plan's log evidence against random play, over the whole trajectory."""
        headings, total = list(map(first_heading, plan.states)), 0.0
        time = i = idle = 0
        while time < len(self.actions):
            state = plan.states[i]
            route = plan.route if state.move.startswith("go") else ""
            until, gain, headings[i] = self.stretch(state, route, headings[i], time)
            idle = idle + 1 if until == time else 0
            if idle > len(plan.states):  # every state ends at once; inference scores this exactly
                until, gain, idle = time + 1, MISS, 0
            time, total = until, total + gain
            i = i + 1 if i + 1 < len(plan.states) else plan.loop
        return total

    def _branches(self, time: int, route: str) -> list[tuple[float, int, State, str]]:
        """The best next states, each with its gain, the time at which it ends, and the route."""
        options = []
        for state in self.states:
            goes, prior = state.kind == "go", state.log_prior
            for way in ([route] if route else grammar.ROUTES) if goes else [""]:
                until, gain, _ = self.stretch(state, way, first_heading(state), time)
                if until > time:
                    cost = math.log(grammar.ROUTES[way]) if goes and not route else 0
                    options.append((gain + prior + cost, until, state, way or route))
        return heapq.nlargest(BRANCHES, options)

    def _stretch(
        self, state: State, route: str, heading: int, start: int
    ) -> tuple[int, float, int]:
        """For a state entered at `start`: when it ends, its evidence, and its heading then."""
        gain, counts = 0.0, state.until in grammar.COUNTS
        for time in range(start, len(self.actions)):
            if state.until and self.ended(state, heading, (time - start) * counts, time):
                turns = state.until == "wall"
                return time, gain, steered(state, self.seen[time], heading) if turns else heading
            if state.turn:
                heading = steered(state, self.seen[time], heading)
            action = self.step(state.move, route, time) if route else heading
            gain += HIT if action == self.actions[time] else MISS
        return len(self.actions), gain, heading

    def _ended(self, state: State, heading: int, steps: int, time: int) -> bool:
        moment = Moment(self.seen[time], self.trails[time], heading, steps, state.move)
        return has_ended(state, moment)

    def _step(self, move: str, route: str, time: int) -> int:
        obs, trail = self.seen[time], self.trails[time]
        return parts.towards(obs, Moment(obs, trail, 0, 0, move).target, route, trail)
