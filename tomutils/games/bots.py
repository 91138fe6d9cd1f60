"""The seven bots that real people played at rock-paper-scissors. See docs/people.md."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from tomutils import people
from tomutils.games.partners import History, chances
from tomutils.games.rollout import Match
from tomutils.games.rules import GAMES

NAMES, NOISE = tuple(people.BOTS.values()), 0.1
# The last bot in the large models' matches, whose rules after a win and a tie are exchanged.
VARIANT = f"{NAMES[-1]}, a variant"
STAY, UP, DOWN = TIE, WIN, LOSS = range(3)  # a difference of two moves, modulo 3
_BY_OUTCOME = {WIN: (UP, DOWN, STAY), LOSS: (DOWN, STAY, UP), TIE: (STAY, UP, DOWN)}


def meant(bot: str, history: History) -> int | None:
    """The move that the bot's rule gives after `history`, or None if the history is too short."""
    if len(history) < 1 + (bot in (NAMES[-1], VARIANT)):
        return None
    your_move, bot_move = history[-1]
    outcome, change = (bot_move - your_move) % 3, (bot_move - history[-2:][0][1]) % 3
    rules = (
        bot_move + UP,
        bot_move + DOWN,
        your_move + UP,
        your_move,
        bot_move + {WIN: STAY, LOSS: UP, TIE: DOWN}[outcome],
        bot_move + {WIN: UP, LOSS: DOWN, TIE: STAY}[outcome],
        bot_move + _BY_OUTCOME[outcome][change],
        bot_move + _BY_OUTCOME[{WIN: TIE, TIE: WIN, LOSS: LOSS}[outcome]][change],
    )
    return rules[(*NAMES, VARIANT).index(bot)] % 3


def _moves(bot: str, opening: int, history: History) -> Iterator[int]:
    """A bot's rule as an opponent. It plays `opening` until the history is long enough."""
    while True:
        move = meant(bot, history)
        yield opening if move is None else move


def matches(each: int, seed: int) -> list[Match]:
    """`each` matches against every bot, which slips as often as it did with the people."""
    return [
        Match(GAMES["rps"], partial(_moves, name, episode % 3), name, episode, seed, NOISE)
        for name in NAMES
        for episode in range(each)
    ]


def played_by_people(rounds: int) -> pd.DataFrame:
    """A row for each of the first `rounds` rounds of people's held-out matches.

    A round with a missing move is left out.
    """
    rows = [
        (match.bot, match.number, number, *map(people.MOVES.index, moves))
        for match in people.matches()
        if match.held_out
        for number, moves in enumerate(match.rounds[:rounds], 1)
        if all(moves)
    ]
    return pd.DataFrame(rows, columns=["partner", "episode", "round", "action", "their_action"])


def with_regret(rounds: pd.DataFrame) -> pd.DataFrame:
    """One player's rounds, with `regret`: each move's expected loss against the best reply.

    A round is left out if the rounds that the bot's rule needs are not there. `VARIANT` is scored
    by its own rule, and then named as the bot that it stands for.
    """
    game, regrets = GAMES["rps"], list[float | None]()
    expected = game.mine @ chances(game, NOISE).T  # by own action, and the move that was meant
    history, last = History(), None
    columns = ["partner", "episode", "round", "action", "their_action"]
    for bot, episode, number, action, theirs in rounds[columns].to_numpy():
        history = history if last == (bot, episode, number - 1) else []
        move, last = meant(bot, history), (bot, episode, number)
        regrets.append(None if move is None else expected[:, move].max() - expected[action, move])
        history = [*history[-1:], (action, theirs)]
    scored = rounds.assign(regret=pd.array(regrets, float)).dropna(subset="regret")
    return scored.replace({"partner": {VARIANT: NAMES[-1]}})
