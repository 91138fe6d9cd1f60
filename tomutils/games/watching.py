"""Predicting each move of a recorded player from the rounds before it."""

import random
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from tomutils.games.language import Player
from tomutils.games.logs import habit_hits
from tomutils.games.partners import History
from tomutils.games.rollout import Seat, groups
from tomutils.games.rules import GAMES
from tomutils.models.backends import Backend
from tomutils.progress import progress


def histories(rounds: pd.DataFrame) -> dict[tuple, History]:
    """Each match's rounds as (the bot's move, the person's), keyed by (bot, episode)."""
    return {
        key: list(zip(match.their_action, match.action, strict=True))
        for key, match in rounds.groupby(["partner", "episode"], sort=False)
    }


def _rule_predictions(bot_move: int, person_move: int) -> np.ndarray:
    """The person's next move by each of eight one-line rules, given the last round.

    They repeat, beat or lose to either last move; or stay after a win, and else go up or down.
    """
    shifts = (person_move - bot_move) % 3 != 1
    plain = [move + step for move in (person_move, bot_move) for step in range(3)]
    return np.array([*plain, person_move + shifts, person_move - shifts]) % 3


def best_rule(history: History) -> list[float]:
    """The accuracy in each round but the first of the one-line rule that has done best so far.

    Tied rules share the credit.
    """
    hits, credits = np.zeros(len(_rule_predictions(0, 0))), []
    for before, (_, move) in pairwise(history):
        right = _rule_predictions(*before) == move
        credits.append(float(right[hits == hits.max()].mean()))
        hits += right
    return credits


def frequency_table(history: History) -> list[float]:
    """Accuracies as in `best_rule`, predicting the move that most often followed such a round."""
    return habit_hits(((before, move) for before, (_, move) in pairwise(history)), 3)


def by_model(backend: Backend, watched: Sequence[History], window: int = 0) -> list[list[float]]:
    """Each history's accuracy in each round but the first, for a model in the bot's seat.

    An unreadable reply counts as wrong.
    """
    player, length = Player(backend, "Social LM", "real", window), max(map(len, watched))
    names, credits = GAMES["rps"].names("real"), [list[float]() for _ in watched]

    def seat(history: History) -> Seat:
        return Seat(GAMES["rps"], length, random.Random(0), history)

    width = backend.side_by_side(player.prediction_request(seat(max(watched, key=len))))
    with progress("Predicting people", sum(len(history) - 1 for history in watched)) as bar:
        for group in groups(range(len(watched)), width):
            for t in range(1, max(len(watched[i]) for i in group)):
                unfinished = [i for i in group if t < len(watched[i])]
                requests = [
                    player.prediction_request(seat(watched[i][:t]), None, i) for i in unfinished
                ]
                for i, reply in zip(unfinished, backend.ask(requests), strict=True):
                    credits[i].append(float(reply.choice(names, "they") == watched[i][t][1]))
                bar.update(len(unfinished))
            backend.forget()
    return credits
