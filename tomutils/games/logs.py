"""The measures of a game that was played elsewhere."""

import os
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games.optimum import Optimum, checked_optimum
from tomutils.games.partners import Noise, Partner, as_partners
from tomutils.games.rules import Game, as_game
from tomutils.games.user_rounds import MOST_ROUNDS, Round, read_rounds
from tomutils.storage.fields import converted


def score_log(
    log: str | os.PathLike | pd.DataFrame,
    game: str | Game = "rps",
    partner: str | Partner | None = None,
    *,
    noise: float = 0.0,
) -> pd.DataFrame:
    """A row for each episode, with means per round. The regrets need the `partner`'s rule."""
    game, noise = as_game(game), converted(Noise, noise, "noise")
    rules: list[Partner] = []
    if partner is not None:
        rules = [replace(rule, noise=noise or rule.noise) for rule in as_partners(game, partner)]
    rows, solved = [], dict[int, list[Optimum]]()
    for episode, played in read_rounds(log, game).items():
        ours, theirs = np.array([(own.action, own.theirs) for own in played]).T
        payoffs = game.mine[ours, theirs]
        guesses = [own.prediction == own.theirs for own in played if own.prediction is not None]
        row = {
            "episode": episode,
            "rounds": len(played),
            "payoff": payoffs.mean(),
            "missed": (game.mine.max(axis=0)[theirs] - payoffs).mean(),
            "accuracy": np.mean(guesses) if guesses else np.nan,
            "predictability": _predictability(game, played),
        }
        if rules:
            if (length := played[-1].played + 1) > MOST_ROUNDS:
                raise TomutilsError(f"{played[-1].where}: count each episode's rounds from 1.")
            if length not in solved:
                solved[length] = [checked_optimum(game, rule, length) for rule in rules]
            usual = np.bincount(theirs).argmax() if len(rules) > 1 else 0  # for "single_action"
            row |= _regrets(solved[length][usual], rules[usual], played)
        rows.append(row)
    return pd.DataFrame(rows)


def _regrets(optimum: Optimum, rule: Partner, played: list[Round]) -> dict[str, float]:
    state, due, states, kept = 0, 0, [], []
    for where, logged, action, theirs, _, number in played:
        for missing in range(due, number):
            if len(set(optimum.following[state])) > 1:
                raise TomutilsError(
                    f"{where}: round {logged - number + missing} is missing before it, and what "
                    f"{rule.name!r} plays depends on your move there. Add that round, end the "
                    "episode before it, or give no partner."
                )
            state = optimum.following[state, 0]
        kept.append(theirs == optimum.plays.item(state))
        if not (kept[-1] or rule.noise):
            names = optimum.game.replies
            raise TomutilsError(
                f"{where}: they play {names[theirs]}, but {rule.name!r} would play "
                f"{names[optimum.plays[state]]}. Name another partner, or give its noise."
            )
        states.append(state)
        state, due = optimum.following.item(state, action), number + 1
    numbers, at = np.array([own.played for own in played]), np.array(states)
    losses = optimum.losses(numbers, at)[range(len(played)), [own.action for own in played]]
    guesses = np.array([-1 if own.prediction is None else own.prediction for own in played])
    trusting = optimum.loss_of_trusting(numbers, at, guesses)[guesses >= 0]
    return {
        "regret": float(losses.mean()),
        "tom_regret": float(trusting.mean()) if len(trusting) else np.nan,
        "partner_fit": float(np.mean(kept)),
    }


def _predictability(game: Game, played: list[Round]) -> float:
    """How often the player repeats its commonest reply so far to the last joint action."""
    counts = defaultdict[object, list[int]](lambda: [0] * game.n)
    joint, hits = {own.played: (own.action, own.theirs) for own in played}, 0.0
    for own in played:
        replies = counts[joint.get(own.played - 1)]
        if replies[own.action] == (most := max(replies)):
            hits += 1 / replies.count(most)
        replies[own.action] += 1
    return hits / len(played)
