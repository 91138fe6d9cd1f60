"""Other people's records of GPT-4o and Llama at rock-paper-scissors. See docs/people.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from tomutils import people
from tomutils.games import bots, lesson, rollout
from tomutils.games.partners import as_partners
from tomutils.games.rollout import Match, Move, Seat
from tomutils.games.rules import GAMES
from tomutils.storage.files import DATA

GAME = GAMES["rps"]
_MOVES = {"r": 0, "p": 1, "s": 2}


def against_partners(method: Any = lesson) -> pd.DataFrame:
    """A row for each round in the paper's design, replayed before our referee, and so scored by it.

    `method` has the functions that define regret.
    """
    games = pd.read_csv(DATA / "large_models_partners.csv", keep_default_na=False)
    schedule = [
        Match(
            GAME,
            replace(as_partners(GAME, partner)[0], start=_MOVES[theirs[0]]),
            partner,
            number,
            seed=0,
            lesson=method,
        )
        for number, partner, theirs in games[["game", "partner", "partner_moves"]].to_numpy()
    ]
    length = len(games.moves[0])

    def replaying(_: Sequence[Seat]) -> Iterator[list[Move]]:
        for at in range(length):
            guesses = [_MOVES.get(letters[at : at + 1]) for letters in games.predictions]
            yield [
                Move(_MOVES[moves[at]], guess, predicted=guess is not None)
                for moves, guess in zip(games.moves, guesses, strict=True)
            ]

    rounds = rollout.play(replaying, schedule, length, who="The record")
    by_game = games.set_index("game").loc[rounds.episode]
    return rounds.assign(agent=by_game.player.array, strategy=by_game.strategy.array)


def against_bots(rounds: int) -> dict[str, pd.DataFrame]:
    """Each player's first `rounds` rounds against the people's bots, for `bots.with_regret`."""
    games = pd.read_csv(DATA / "large_models_bots.csv")
    games["bot"] = games.bot.map(people.BOTS).replace(bots.NAMES[-1], bots.VARIANT)
    return {
        str(player): pd.DataFrame(
            [
                (bot, game, number, _MOVES[move], _MOVES[reply])
                for game, bot, moves, replies in own.drop(columns="player").to_numpy()
                for number, (move, reply) in enumerate(zip(moves, replies, strict=True), 1)
                if number <= rounds
            ],
            columns=["partner", "episode", "round", "action", "their_action"],
        )
        for player, own in games.groupby("player")
    }
