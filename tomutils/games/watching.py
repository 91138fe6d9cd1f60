"""Predicting each move of a recorded player from the rounds before it."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from tomutils.games.language import Player
from tomutils.games.partners import History
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.models.backends import Backend
from tomutils.progress import progress


def histories(rounds: pd.DataFrame) -> dict[tuple, History]:
    """By bot and match: each round's two moves, the watched person's last."""
    return {
        key: list(zip(own.their_action, own.action, strict=True))
        for key, own in rounds.groupby(["partner", "episode"], sort=False)
    }


def _rules(bots: int, own: int) -> np.ndarray:
    """Repeat, beat or lose to either last move; or stay after a win, and else go up or down."""
    shifts = (own - bots) % 3 != 1
    plain = [move + step for move in (own, bots) for step in range(3)]
    return np.array([*plain, own + shifts, own - shifts]) % 3


def best_rule(history: History) -> list[float]:
    """The credit at each round but the first, for the one-line rule that has done best so far."""
    hits, credits = np.zeros(len(_rules(0, 0))), []
    for before, (_, move) in pairwise(history):
        right = _rules(*before) == move
        credits.append(float(right[hits == hits.max()].mean()))
        hits += right
    return credits


def frequency_table(history: History) -> list[float]:
    """Likewise, for the move that has most often followed the same round."""
    after, credits = defaultdict[tuple, Counter](lambda: Counter(dict.fromkeys(range(3), 0))), []
    for before, (_, move) in pairwise(history):
        best = [one for one, n in after[before].items() if n == max(after[before].values())]
        credits.append((move in best) / len(best))
        after[before][move] += 1
    return credits


def by_model(backend: Backend, watched: Sequence[History], window: int = 0) -> list[list[float]]:
    """Likewise, for a model in the bot's seat. An unreadable reply is wrong."""
    player, length = Player(backend, "Social LM", "real", window), max(map(len, watched))
    names, credits = GAMES["rps"].names("real"), [list[float]() for _ in watched]

    def seat(history: History) -> Seat:
        return Seat(GAMES["rps"], length, random.Random(0), history)

    width = backend.side_by_side(player.prediction_request(seat(max(watched, key=len))))
    with progress("Predicting people", sum(len(history) - 1 for history in watched)) as bar:
        for first in range(0, len(watched), width):
            group = dict(list(enumerate(watched))[first : first + width])
            for t in range(1, max(map(len, group.values()))):
                going = [i for i, history in group.items() if t < len(history)]
                asked = [player.prediction_request(seat(group[i][:t]), None, i) for i in going]
                for i, reply in zip(going, backend.ask(asked), strict=True):
                    credits[i].append(float(reply.choice(names, "they") == group[i][t][1]))
                bar.update(len(going))
            backend.forget()
    return credits
