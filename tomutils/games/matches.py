"""One call that plays any kind of player against any kind of partner."""

import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games import rollout
from tomutils.games.learners import CLASSICAL
from tomutils.games.outsiders import (
    AxelrodPartner,
    FunctionPartner,
    Rule,
    answers,
    chosen,
    is_axelrod,
)
from tomutils.games.partners import Noise, Partner, as_partners
from tomutils.games.rollout import Match, Move, Opponent, Seat
from tomutils.games.rules import Game, as_game
from tomutils.storage.fields import Count, Index, converted, shown

SIGNS_OF_A_MODEL = "use_cache", "ask", "speaker"  # a LanguageModel, a backend and a Player


def match(
    player: Any,
    partner: Any = "tit_for_tat",
    game: str | Game = "ipd",
    rounds: int = 100,
    *,
    episodes: int = 1,
    noise: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each round. docs/games.md lists what may play.

    With probability `noise` the partner slips, and plays another of its actions.
    """
    rounds, episodes = converted(Count, rounds, "rounds"), converted(Count, episodes, "episodes")
    noise, seed = converted(Noise, noise, "noise"), converted(Index, seed, "seed")
    games = _schedule(as_game(game), partner, rounds, episodes, noise, seed)
    if isinstance(player, str) and player.capitalize() in CLASSICAL:
        return rollout.play(CLASSICAL[player.capitalize()], games, rounds, who=player)
    if isinstance(player, str | os.PathLike) or any(hasattr(player, n) for n in SIGNS_OF_A_MODEL):
        from tomutils.games.language import as_player  # torch is slow to import

        return as_player(player).play(games, rounds)
    if player in CLASSICAL.values():
        return rollout.play(player, games, rounds)
    if not callable(player) or is_axelrod(player):
        raise TomutilsError(
            f"The player must be a model, a function of the history, or one of "
            f"{', '.join(CLASSICAL)}; not {shown(player)}."
        )
    return rollout.play(partial(_following, player), games, rounds, side_by_side=1)


def _schedule(
    game: Game, partner: Any, rounds: int, episodes: int, noise: float, seed: int
) -> list[Match]:
    if isinstance(partner, str | Partner):
        rules = [replace(rule, noise=noise or rule.noise) for rule in as_partners(game, partner)]
        found = rollout.matches([game], partner, episodes, seed)
        return [replace(own, partner=rule) for own, rule in zip(found, cycle(rules))]
    if not (is_axelrod(partner) or callable(partner)):
        raise TomutilsError(
            "The partner must be a name, a Partner, a function of the history or an Axelrod "
            f"strategy, not {shown(partner)}."
        )

    def outsider(episode: int) -> Opponent:
        if not is_axelrod(partner):
            return FunctionPartner(partner)
        return AxelrodPartner(partner, rounds, random.Random(f"{seed} {episode}").getrandbits(31))

    return [Match(game, own := outsider(n), own.name, n, seed, noise) for n in range(episodes)]


def _following(rule: Rule, seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """`rule` gives an action, or an action and a prediction."""
    (seat,), game = seats, seats[0].game
    for given in answers(rule, seat.history, lambda a, b: (game.actions[a], game.replies[b])):
        action, guess = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        action = chosen(action, game.actions, "The player's action", len(seat.history))
        if guess is not None:
            guess = chosen(guess, game.replies, "The prediction", len(seat.history))
        yield [Move(action, guess, predicted=guess is not None)]
