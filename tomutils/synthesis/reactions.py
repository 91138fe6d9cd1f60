"""A game's partner as a program for ROTE: a table from the last round to the next move."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tomutils.games.partners import History, Partner
from tomutils.games.rollout import Seat
from tomutils.rote.trajectories import Step

Round = tuple[int, int]  # (our action, the partner's)
WATCHED = ((), (0,), (1,), (0, 1))  # the parts of the last round that a program may look at


@dataclass(frozen=True)
class Reaction:
    """`table` has a reply for each value of the `watched` parts, in counting order."""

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
        """Each choice is uniform. A program that watches nothing opens as it goes on."""
        choices = len(self.table) + bool(self.watched)
        return -math.log(len(WATCHED)) - choices * math.log(len(self.names))

    @property
    def source(self) -> str:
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
        """The same rule, about to play `coming`. Its state is its next action."""
        return Partner(self.source, coming, int, lambda state, ours: self.reply((ours, state)))


def _cell(last: Round, watched: tuple[int, ...], names: Sequence[str]) -> int:
    return sum(last[part] * len(names) ** k for k, part in enumerate(reversed(watched)))


def last_round(history: History) -> Round | None:
    return history[-1] if history else None


def steps_of(seat: Seat) -> list[Step]:
    """The game so far, as the partner's trajectory."""
    return [
        {"observation": {"last": last}, "action": seat.game.actions[theirs]}
        for last, (_, theirs) in zip([None, *seat.history], seat.history, strict=False)
    ]


def propose(names: Sequence[str], steps: Sequence[Step], n: int, seed: int) -> list[Reaction]:
    """Tables that give the commonest reply where one was seen, and anything elsewhere.

    Each kind of table gets an equal share of `n`, which is a random sample if there are more.
    """
    rng, share, found = random.Random(seed), max(1, n // len(WATCHED)), list[Reaction]()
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
        found += [
            Reaction(tuple(names), watched, t, replies[0] if watched else t[0]) for t in tables
        ]
    return found
