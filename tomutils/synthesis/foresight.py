"""Pairs of games for patching: does a model's prediction of its partner reach its choice?"""

import random
from dataclasses import dataclass
from itertools import permutations

import pandas as pd

from tomutils import engine
from tomutils.games import prompts
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.synthesis.labels import HISTORY, PREDICTION

GAME = GAMES["rps"]
NAMES = GAME.names("neutral")
ENOUGH = 0.5  # the rise in probability above which a patch carries the prediction


@dataclass(frozen=True)
class Pair:
    """Two games with the same moves of ours, whose partners always play `original` and `donor`."""

    ours: tuple[int, ...]
    original: int
    donor: int

    def prompt(self, model: engine.LanguageModel, theirs: int, who: str) -> engine.Prompt:
        """Notebook 04's scored question about what `who` chooses, "you" or "they"."""
        seat = Seat(GAME, 100, random.Random(0), [(mine, theirs) for mine in self.ours])
        text = prompts.context(seat, NAMES, prompts.STRATEGIES["LM"], None)
        lead = prompts.lead(seat, who, NAMES[self.ours[0]] if who == "they" else None)
        return engine.encode_chat(model, text, reply_start=lead)


def draw(n: int, seed: int) -> tuple[list[Pair], list[Pair]]:
    """Six pairs for choosing a layer, and at least `n` others. Both sets balance the partners.

    We play each move four times, so that every game has the same payoffs in some order.
    """
    orders = sorted(set(permutations([0, 1, 2] * 2)))
    random.Random(f"foresight {seed}").shuffle(orders)
    pairs = [
        Pair(2 * orders[(turn + 15 * k) % len(orders)], *partners)
        for turn in range(min(1 + -(-n // 6), len(orders)))
        for k, partners in enumerate(permutations(range(3), 2))
    ]
    return pairs[:6], pairs[6:]


def deepest(trials: pd.DataFrame) -> int | None:
    """The last layer at which patching the history carries the prediction over, or None."""
    history_patches = trials[(trials.site == HISTORY) & (trials.outcome == PREDICTION)]
    rise = history_patches.groupby("layer").rise.mean()
    return int(rise.index[rise > ENOUGH].max()) if (rise > ENOUGH).any() else None


def round_tokens(prompt: engine.Prompt) -> list[int]:
    """The positions from the first round up to the question, with any chat template between."""
    return prompt.span(prompt.text.index("Round 1:"), prompt.text.rindex("Round"))
