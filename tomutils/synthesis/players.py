"""Players that hold a model of their partner, and plan against it."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

from tomutils.games.language import Player
from tomutils.games.optimum import Optimum, solve
from tomutils.games.partners import Partner
from tomutils.games.rollout import Move, Seat
from tomutils.games.rules import Game
from tomutils.rote import infer
from tomutils.rote.trajectories import Step

Round = tuple[int, int]  # (our action, the partner's)
WATCHED = ((), (0,), (1,), (0, 1))  # the parts of the last round that a program may look at


@dataclass(frozen=True)
class Reaction:
    """A program for the partner, which looks up its move from the last round.

    `table` has a reply for each value of the `watched` parts, in counting order.
    """

    names: tuple[str, ...]
    watched: tuple[int, ...]
    table: tuple[int, ...]
    opening: int

    def reply(self, last: Round | None) -> int:
        return self.opening if last is None else self.table[_cell(last, self.watched, self.names)]

    def run(self, observations: Sequence[Any], memory: Any = None) -> tuple[list, Any]:
        return [self.names[self.reply(seen["last"])] for seen in observations], None

    @property
    def log_prior(self) -> float:
        """The log probability of this program, if each choice in it is made uniformly.

        A program that watches nothing has no separate choice of opening.
        """
        choices = len(self.table) + bool(self.watched)
        return -math.log(len(WATCHED)) - choices * math.log(len(self.names))

    @property
    def source(self) -> str:
        """The program's rule in words."""
        if not self.watched:
            return f"always {self.names[self.opening]}"
        whose = [("our", "its own")[part] for part in self.watched]
        cases = (
            " and ".join(map(" ".join, zip(whose, seen, strict=True)))
            for seen in product(self.names, repeat=len(whose))
        )
        rules = (f"{self.names[r]} after {c}" for c, r in zip(cases, self.table, strict=True))
        return "; ".join([f"{self.names[self.opening]} first", *rules])

    def partner(self, coming: int) -> Partner:
        """This program as a `Partner` about to play `coming`. Its state is its next action."""
        return Partner(self.source, coming, int, lambda state, ours: self.reply((ours, state)))


def _cell(last: Round, watched: tuple[int, ...], names: Sequence[str]) -> int:
    """The index in a `Reaction`'s table for the `watched` parts of the last round."""
    return sum(last[part] * len(names) ** k for k, part in enumerate(reversed(watched)))


def steps_of(seat: Seat) -> list[Step]:
    """The game so far, as the partner's trajectory."""
    return [
        {"observation": {"last": last}, "action": seat.game.actions[theirs]}
        for last, (_, theirs) in zip([None, *seat.history], seat.history, strict=False)
    ]


def propose(names: Sequence[str], steps: Sequence[Step], n: int, seed: int) -> list[Reaction]:
    """Programs whose tables give the commonest reply where one was seen, and anything elsewhere.

    Each kind of table gets an equal share of `n`, and is sampled at random if it has more tables.
    """
    rng, share, programs = random.Random(seed), max(1, n // len(WATCHED)), list[Reaction]()
    replies = [names.index(step["action"]) for step in steps]
    for watched in WATCHED:
        seen = defaultdict[int, Counter](Counter)
        for step, reply in zip(steps, replies, strict=True):
            if (last := step["observation"]["last"]) or not watched:
                seen[_cell(last, watched, names)][reply] += 1
        options = [
            [seen[cell].most_common(1)[0][0]] if cell in seen else range(len(names))
            for cell in range(len(names) ** len(watched))
        ]
        if math.prod(map(len, options)) <= share:
            tables = list(product(*options))
        else:
            tables = sorted({tuple(map(rng.choice, options)) for _ in range(share)})
        programs += [
            Reaction(tuple(names), watched, t, replies[0] if watched else t[0]) for t in tables
        ]
    return programs


PLAUSIBLE = 0.01  # the least posterior weight of a program that is worth testing
PROGRAMS, EPSILON = 120, 0.001  # the partners never slip


@lru_cache(maxsize=4096)
def solved(game: Game, rounds: int, program: Reaction, coming: int) -> Optimum:
    """The best play against a program that is about to play `coming`."""
    return solve(game, program.partner(coming), rounds)


def plausible_programs(seat: Seat) -> list[Reaction]:
    """The partner's programs that are plausible under ROTE's posterior, the likeliest first."""
    names = seat.game.actions
    ensemble = infer(
        steps_of(seat), partial(propose, names), actions=names, n=PROGRAMS, top_k=PROGRAMS,
        epsilon=EPSILON, rejuvenate=False, seed=seat.rng.getrandbits(31),
    )  # fmt: skip
    count = max(1, int((ensemble.weights >= PLAUSIBLE).sum()))
    return [program for program in ensemble.programs[:count] if isinstance(program, Reaction)]


@dataclass(frozen=True)
class PredictingPlanner(Player):
    """A player whose model only predicts, and whose `plan` chooses the action.

    The model predicts the partner's coming move, and its reply to each of ours.
    """

    strategy: str = "Social LM"  # whose history lines name the partner first
    plan: Callable[..., int] = field(kw_only=True)  # notebook 06's `most_promising`

    def __call__(self, seats: Sequence[Seat]) -> Iterator[list[Move]]:
        self.speaker.forget()
        while True:
            coming = self._predict(list(enumerate(seats)))
            imagined = [
                (i, replace(seat, history=[*seat.history, (ours, theirs)]))
                for i, (seat, theirs) in enumerate(zip(seats, coming, strict=True))
                if theirs is not None
                for ours in range(seat.game.n)
            ]
            replies, moves = iter(self._predict(imagined)), []
            for seat, theirs in zip(seats, coming, strict=True):
                answers = [next(replies) for _ in seat.game.actions if theirs is not None]
                table = tuple(answer for answer in answers if answer is not None)
                if theirs is None or len(table) < seat.game.n:
                    moves.append(Move(None, theirs, unread="(an unreadable prediction)"))
                else:
                    program = Reaction(tuple(seat.game.actions), (0,), table, theirs)
                    moves.append(Move(self.plan(seat, [program], [theirs]), theirs))
            yield moves

    def _predict(self, seats: Sequence[tuple[int, Seat]]) -> list[int | None]:
        replies = self.speaker.ask([self.prediction_request(seat, None, i) for i, seat in seats])
        return list(map(self._read_prediction, (seat for _, seat in seats), replies))
