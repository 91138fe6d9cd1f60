"""Pairs of games for patching: does a model's prediction of its partner reach its choice?"""

import random
from dataclasses import dataclass
from itertools import permutations

import pandas as pd

from tomutils import engine
from tomutils.synthesis.histories import History
from tomutils.synthesis.labels import HISTORY, PREDICTION

ENOUGH = 0.5  # the rise in probability above which a patch carries the prediction


@dataclass(frozen=True)
class Pair:
    """Our moves, and the one that the partner repeats in the `original` and the `donor`."""

    ours: tuple[int, ...]
    original: int
    donor: int

    def games(self) -> tuple[History, History, History]:
        """The original, the donor, and a control in which *we* repeat the donor's move."""
        original, donor = ((move,) * len(self.ours) for move in (self.original, self.donor))
        return History(self.ours, original), History(self.ours, donor), History(donor, original)


def draw(n: int, seed: int) -> tuple[list[Pair], list[Pair]]:
    """Six pairs for choosing a layer, and at least `n` others. Both sets balance the partners.

    We play each move four times, shuffled, so that every game has the same payoffs in some order.
    """
    rng = random.Random(f"foresight {seed}")
    pairs = [
        Pair((*rng.sample([0, 1, 2] * 4, 12), rng.randrange(3)), *partners)
        for _ in range(1 + -(-n // 6))
        for partners in permutations(range(3), 2)
    ]
    return pairs[:6], pairs[6:]


def deepest(trials: pd.DataFrame) -> int | None:
    """The last layer at which patching the history carries the prediction over, or None."""
    history_patches = trials[(trials.site == HISTORY) & (trials.outcome == PREDICTION)]
    rise = history_patches.groupby("layer").rise.mean()
    return int(rise.index[rise > ENOUGH].max()) if (rise > ENOUGH).any() else None


def round_tokens(prompt: engine.Prompt) -> list[int]:
    """The positions from the first round up to the coming one."""
    return prompt.span(prompt.text.index("Round 1:"), prompt.text.rindex("Round"))
