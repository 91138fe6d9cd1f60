"""Partners whose rule we cannot see, so that they have no exact optimum."""

import sys
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.games.partners import History
from tomutils.games.rules import Game, action_number
from tomutils.storage.fields import shown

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
    """What `rule` says in each round, given the `named` rounds of `history`, which grows between.

    The rule may change or keep the list that it gets. Only then is the next one a new list.
    """
    seen, lent = list[Pair](), _Lent()
    while True:
        holders = sys.getrefcount(lent)
        said = rule(lent)
        is_spoilt = lent.is_changed or sys.getrefcount(lent) > holders
        yield said
        seen.append(named(*history[-1]))
        if is_spoilt:
            lent = _Lent(seen)
        else:
            list.append(lent, seen[-1])


def chosen(given: object, names: Sequence[str], whose: str, played: int) -> int:
    if (number := action_number(given, names)) is None:
        raise TomutilsError(
            f"{whose} in round {played + 1} is {shown(given)}. Give one of: {', '.join(names)}; "
            "or its number from 0."
        )
    return number


@dataclass(frozen=True)
class FunctionPartner:
    rule: Rule

    @property
    def name(self) -> str:
        return getattr(self.rule, "__name__", type(self.rule).__name__)

    def moves(self, game: Game, history: History) -> Iterator[int]:
        def named(other: int, own: int) -> Pair:
            return game.replies[own], game.actions[other]

        for said in answers(self.rule, history, named):
            yield chosen(said, game.replies, "The partner's action", len(history))


def is_axelrod(partner: object) -> bool:
    """A strategy of the Axelrod library, or its class."""
    kind = partner if isinstance(partner, type) else type(partner)
    return any(base.__module__ == "axelrod.player" for base in kind.__mro__)


@dataclass(frozen=True, eq=False)
class AxelrodPartner:
    """Each side's first action is Axelrod's C. The strategy is told the payoffs and the length."""

    strategy: Any
    rounds: int
    seed: int

    @property
    def name(self) -> str:
        return self.strategy.name

    def moves(self, game: Game, history: History) -> Iterator[int]:
        import axelrod

        if game.mine.shape != (2, 2):
            raise TomutilsError(
                f"Axelrod's strategies need two actions on each side, which {game.name!r} lacks."
            )
        own = self.strategy() if isinstance(self.strategy, type) else self.strategy.clone()
        other, moves = axelrod.Player(), (axelrod.Action.C, axelrod.Action.D)
        (reward, temptation), (sucker, punishment) = game.theirs.tolist()
        rules = axelrod.Game(r=reward, s=sucker, t=temptation, p=punishment)
        own.set_match_attributes(length=self.rounds, game=rules)
        own.set_seed(self.seed)
        while True:
            yield moves.index(own.strategy(other))
            theirs, ours = (moves[action] for action in history[-1])
            own.update_history(ours, theirs)
            other.update_history(theirs, ours)
