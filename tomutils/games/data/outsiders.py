"""Partners whose rule we cannot see, so that they have no exact optimum."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.games.data.partners import History
from tomutils.games.data.rules import Game, action_number
from tomutils.storage.fields import shown

Rule = Callable[[list[tuple[str, str]]], Any]  # from each round's (own action, the other's)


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
        while True:
            seen = [(game.replies[own], game.actions[other]) for other, own in history]
            yield chosen(self.rule(seen), game.replies, "The partner's action", len(history))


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
