"""The method, copied from the cells of 04 by `make describe`. Edit it there."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tomutils.games.rules import Game


def best_returns(rewards: np.ndarray, following: np.ndarray, rounds: int) -> np.ndarray:
    """The most that can still be earned, shaped (rounds already played, partner's state).

    `rewards` and `following`, the next state, are both shaped (state, your action).
    """
    value = np.zeros((rounds + 1, len(rewards)))
    for played in reversed(range(rounds)):
        value[played] = (rewards + value[played + 1, following]).max(axis=1)
    return value


def regrets(returns: np.ndarray) -> np.ndarray:
    """What each action gives up, given the best return after each, shaped (..., action)."""
    return returns.max(axis=-1, keepdims=True) - returns


def regret_of_trusting(returns: np.ndarray, if_right: np.ndarray) -> np.ndarray:
    """What the best reply to a prediction gives up, averaged over equally good replies.

    `if_right` is what `returns` would be if the prediction came true.
    """
    is_best_reply = if_right >= if_right.max(axis=-1, keepdims=True) - 1e-9
    return regrets(returns).mean(axis=-1, where=is_best_reply)


def with_gap(episodes: pd.DataFrame) -> pd.DataFrame:
    """The episodes with a column `gap`: the regret less the regret of trusting, both per step."""
    return episodes.assign(gap=episodes.regret - episodes.tom_regret)


def rules_text(game: Game, names: Sequence[str], rounds: int, payoffs: bool = True) -> str:
    """The opening of every prompt, with the player's actions called `names`."""
    replies = game.their_names(names)
    yours, theirs = (f"{', '.join(side[:-1])} or {side[-1]}" for side in (names, replies))
    choice = f"choose {yours}, and they choose {theirs},"
    lines = [
        f"You play a game with another player for {rounds} rounds, and want the highest score. "
        f"In each round you {f'both choose {yours}' if yours == theirs else choice} "
        "at the same time."
    ]
    outcomes = [
        f"If you choose {name} and they choose {reply}, "
        f"you get {game.mine[i, j]:g} and they get {game.theirs[i, j]:g}."
        for i, name in enumerate(names)
        for j, reply in enumerate(replies)
    ]
    return "\n".join(lines + outcomes if payoffs else lines)


def round_text(number: int, yours: str, theirs: str, payoff: float, they_first: bool) -> str:
    """One line of the history. `they_first` is for a player that predicts before it acts."""
    moves = [f"you chose {yours}", f"they chose {theirs}"]
    return f"Round {number}: {', '.join(moves[::-1] if they_first else moves)}, you got {payoff:g}"


def round_opening(number: int, who: str, other_move: str | None) -> str:
    """The coming round's line, up to the move of `who`, which is "you" or "they"."""
    before = f"{'they' if who == 'you' else 'you'} chose {other_move}, " if other_move else ""
    return f"Round {number}: {before}{who} chose"
