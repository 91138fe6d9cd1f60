"""One call that plays any kind of player against any kind of partner."""

import os
import random
import sys
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from functools import partial
from typing import Any

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games import rollout
from tomutils.games.learners import CLASSICAL
from tomutils.games.partners import History, Noise, Partner
from tomutils.games.rollout import Match, Move, Seat
from tomutils.games.rules import Game, action_number, as_game
from tomutils.storage.fields import Count, Index, converted, shown

Pair = tuple[str, str]  # a round's (own action, the other's)
Rule = Callable[[list[Pair]], Any]


class _Lent(list):
    """A list that notes whether it has been changed."""

    is_changed = False


def _noting_change(name: str) -> Callable:
    def method(self: _Lent, *arguments: Any, **options: Any) -> Any:
        self.is_changed = True
        return getattr(list, name)(self, *arguments, **options)

    return method


for _name in {*dir(MutableSequence), "sort", "__imul__"} - {*dir(Sequence)}:
    setattr(_Lent, _name, _noting_change(_name))


def answers(rule: Rule, history: History, named: Callable[[int, int], Pair]) -> Iterator[Any]:
    """Yield `rule`'s answer in each round, given the rounds of `history` as `named` words them.

    The caller extends `history` between rounds. The rule may change or keep the list that it gets,
    and only then is it given a new list in the next round.
    """
    seen, lent = list[Pair](), _Lent()
    while True:
        holders = sys.getrefcount(lent)
        answer = rule(lent)
        is_spoilt = lent.is_changed or sys.getrefcount(lent) > holders
        yield answer
        seen.append(named(*history[-1]))
        if is_spoilt:
            lent = _Lent(seen)
        else:
            list.append(lent, seen[-1])


def chosen(given: object, names: Sequence[str], whose: str, played: int) -> int:
    """The number of the action `given` by name or number. Anything else is an error."""
    if (number := action_number(given, names)) is None:
        raise TomutilsError(
            f"{whose} in round {played + 1} is {shown(given)}. Give one of: {', '.join(names)}; "
            "or its number from 0."
        )
    return number


def _function_partner(rule: Rule, game: Game, history: History) -> Iterator[int]:
    """A user's function of the history, as an opponent."""

    def named(agent_action: int, partner_action: int) -> Pair:
        return game.replies[partner_action], game.actions[agent_action]

    for answer in answers(rule, history, named):
        yield chosen(answer, game.replies, "The partner's action", len(history))


def is_axelrod(partner: object) -> bool:
    """Whether `partner` is a strategy of the Axelrod library, or the class of one."""
    kind = partner if isinstance(partner, type) else type(partner)
    return any(base.__module__ == "axelrod.player" for base in kind.__mro__)


def _axelrod_partner(
    strategy: Any, game: Game, rounds: int, seed: int, history: History
) -> Iterator[int]:
    """A strategy of the Axelrod library, as an opponent.

    Each side's first action is Axelrod's C. The strategy is told the payoffs and the length.
    """
    import axelrod

    if game.mine.shape != (2, 2):
        raise TomutilsError(
            f"Axelrod's strategies need two actions on each side, which {game.name!r} lacks."
        )
    partner = strategy() if isinstance(strategy, type) else strategy.clone()
    agent, moves = axelrod.Player(), (axelrod.Action.C, axelrod.Action.D)
    (reward, temptation), (sucker, punishment) = game.theirs.tolist()
    rules = axelrod.Game(r=reward, s=sucker, t=temptation, p=punishment)
    partner.set_match_attributes(length=rounds, game=rules)
    partner.set_seed(seed)
    while True:
        yield moves.index(partner.strategy(agent))
        theirs, ours = (moves[action] for action in history[-1])
        partner.update_history(ours, theirs)
        agent.update_history(theirs, ours)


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
    """Play `player` against `partner`, and return a row for each round.

    With probability `noise` the partner slips, and plays another of its actions. docs/games.md
    lists what may play.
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
    return rollout.play(partial(_function_agent, player), games, rounds, side_by_side=1)


def _schedule(
    game: Game, partner: Any, rounds: int, episodes: int, noise: float, seed: int
) -> list[Match]:
    if isinstance(partner, str | Partner):
        return rollout.matches([game], partner, episodes, seed, noise)
    if is_axelrod(partner):
        seeds = (random.Random(f"{seed} {n}").getrandbits(31) for n in range(episodes))
        opponents = [
            partial(_axelrod_partner, partner, game, rounds, its_seed) for its_seed in seeds
        ]
        name = partner.name
    elif callable(partner):
        opponents = [partial(_function_partner, partner, game)] * episodes
        name = getattr(partner, "__name__", type(partner).__name__)
    else:
        raise TomutilsError(
            "The partner must be a name, a Partner, a function of the history or an Axelrod "
            f"strategy, not {shown(partner)}."
        )
    return [Match(game, opponent, name, n, seed, noise) for n, opponent in enumerate(opponents)]


def _function_agent(rule: Rule, seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """An agent that plays one seat by `rule`, which gives an action or (action, prediction)."""
    (seat,), game = seats, seats[0].game
    for answer in answers(rule, seat.history, lambda a, b: (game.actions[a], game.replies[b])):
        action, guess = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
        action = chosen(action, game.actions, "The player's action", len(seat.history))
        if guess is not None:
            guess = chosen(guess, game.replies, "The prediction", len(seat.history))
        yield [Move(action, guess, predicted=guess is not None)]
