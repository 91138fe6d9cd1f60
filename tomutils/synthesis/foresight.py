"""Whether what a model knows of its partner's next move reaches its prediction, and its choice."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils import engine
from tomutils.games import prompts
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.synthesis.labels import BEST, COPY, HISTORY, LAST, PREDICTION

__all__ = ["BEST", "COPY", "HISTORY", "LAST", "PREDICTION", "deepest", "draw", "shifts"]

GAME = GAMES["rps"]
NAMES = GAME.names("neutral")
N_LAYERS, ENOUGH = 6, 0.5


@dataclass(frozen=True)
class Pair:
    """Two games with the same moves of ours, against partners who each repeat another move."""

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
    """Six pairs to choose a layer, and at least `n` others. Each set has all partners equally.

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


def shifts(model: engine.LanguageModel, pairs: Sequence[Pair]) -> pd.DataFrame:
    """How far a patch raises the probability of each outcome, among the three moves.

    A pair is left out if its two games differ in their number of tokens.
    """
    spaced = np.linspace(model.n_layers // 4, model.n_layers - 1, N_LAYERS)
    layers = np.unique(spaced.round().astype(int)).tolist()
    places = [(site, layer) for site in (HISTORY, LAST) for layer in layers]
    runs, asked = [], []
    for number, pair in enumerate(pairs):
        for who in ("they", "you"):
            own, donor = (pair.prompt(model, move, who) for move in (pair.original, pair.donor))
            if len(own.ids) == len(donor.ids):
                at = {HISTORY: _rounds(own), LAST: [own.last]}
                patches = [engine.Patch(layer, at[site], donor, at[site]) for site, layer in places]
                runs += [engine.Run(own), *(engine.Run(own, [patch]) for patch in patches)]
                asked.append((number, who))
    found = engine.score(model, runs, NAMES, label="Patching the partner's move") if runs else []
    logp = np.reshape([list(own.logp.values()) for own in found], (-1, len(places) + 1, 3))

    rows = []
    for (number, who), (plain, *patched) in zip(asked, softmax(logp, axis=-1), strict=True):
        move = pairs[number].donor
        best = int(GAME.mine[:, move].argmax())
        outcomes = {PREDICTION: move} if who == "they" else {BEST: best, COPY: move}
        rows += [
            (number, *place, outcome, plain[k], shares[k] - plain[k])
            for place, shares in zip(places, patched, strict=True)
            for outcome, k in outcomes.items()
        ]
    columns = ["pair", "site", "layer", "outcome", "unpatched", "rise"]
    return pd.DataFrame(rows, columns=columns)


def deepest(trials: pd.DataFrame) -> int | None:
    """The last layer at which the rounds played still carry the prediction, if they ever do."""
    own = trials[(trials.site == HISTORY) & (trials.outcome == PREDICTION)]
    rise = own.groupby("layer").rise.mean()
    return int(rise.index[rise > ENOUGH].max()) if (rise > ENOUGH).any() else None


def _rounds(prompt: engine.Prompt) -> list[int]:
    """From the first round up to the question, with whatever the chat template puts between."""
    return prompt.span(prompt.text.index("Round 1:"), prompt.text.rindex("Round"))
