"""Partners that follow a fixed rule, as finite-state machines."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tomutils.errors import TomutilsError, unknown
from tomutils.games.rules import Game
from tomutils.storage.fields import Name, convert_fields, wanted

History = list[tuple[int, int]]  # each round's (agent's action, partner's action)
SINGLE_ACTION = "single_action"  # any one of the always_... partners
Noise = Annotated[float, Field(ge=0, le=1), wanted("a number from 0 to 1")]


@dataclass(frozen=True)
class Partner:
    """A partner that plays `act(state)`, and then moves to `update(state, the agent's action)`.

    With probability `noise` it slips, and plays one of its other actions. A slip does not affect
    its state.
    """

    name: Name
    start: Hashable
    act: Annotated[Callable[[Any], int], wanted("a function of the state")]
    update: Annotated[Callable[[Any, int], Hashable], wanted("a function of a state and an action")]
    noise: Noise = 0.0

    def __post_init__(self) -> None:
        convert_fields(self, Partner)

    def action(self, game: Game, state: Hashable) -> int:
        chosen = self.act(state)
        if not isinstance(chosen, int | np.integer) or not 0 <= chosen < game.n_theirs:
            raise TomutilsError(
                f"Partner {self.name!r} played {chosen!r} in state {state!r}. "
                f"An action of {game.name!r} is a number from 0 to {game.n_theirs - 1}."
            )
        return int(chosen)

    def moves(self, game: Game, history: History) -> Iterator[int]:
        """One move for each round. The caller adds the round to `history` in between."""
        state = self.start
        while True:
            yield self.action(game, state)
            state = self.update(state, history[-1][0])


@lru_cache(maxsize=64)
def chances(game: Game, noise: float) -> np.ndarray:
    """The probability of each action a partner plays (columns), given the one it meant (rows)."""
    return np.where(np.eye(game.n_theirs), 1 - noise, noise / (game.n_theirs - 1))


def _best_reply(game: Game, action: int) -> int:
    return int(game.theirs[action].argmax())


def _letters(game: Game) -> Sequence[str]:
    return game.their_names(game.names("neutral"))


@lru_cache(maxsize=64)
def _rules(game: Game) -> dict[str, Partner]:
    """The built-in partners for a game, by lower-case name."""
    first = operator.itemgetter(0)
    copies = (game.mine + game.theirs).any() and game.actions == game.replies
    is_won = (game.theirs > np.median(game.theirs)).tolist()

    def retaliate(action: int) -> int:
        """A copy, but in a zero-sum game, or with actions of the partner's own, the best reply."""
        return action if copies else _best_reply(game, action)

    def stay_or_shift(state: int, action: int) -> int:
        return state if is_won[action][state] else (state + 1) % game.n_theirs

    def beat_the_usual(recent: tuple[int, ...]) -> int:
        return _best_reply(game, max(reversed(recent), key=recent.count)) if recent else 0

    partners = [
        Partner("cycle", 0, int, lambda state, _: (state + 1) % game.n_theirs),
        Partner("tit_for_tat", 0, int, lambda _, action: retaliate(action)),
        Partner("win_stay_lose_shift", 0, int, stay_or_shift),
        Partner("delayed_tit_for_tat", (0, 0), first, lambda due, a: (due[1], retaliate(a))),
        Partner("best_reply_to_last_five", (), beat_the_usual, lambda seen, a: (*seen[-4:], a)),
    ]
    for state, names in enumerate(zip(_letters(game), game.replies, strict=True)):
        for name in names:
            partners.append(Partner(f"always_{name}", state, int, lambda state, _: state))
            partners.append(Partner(f"tit_for_tat_{name}", state, int, lambda _, a: retaliate(a)))
    return {partner.name.lower(): partner for partner in partners}


def is_built_in(game: Game, partner: Partner) -> bool:
    """Whether `partner` acts and updates by a built-in rule, which is known to be deterministic."""
    return any(
        rule.act is partner.act and rule.update is partner.update for rule in _rules(game).values()
    )


def as_partners(game: Game, partner: str | Partner, noise: float = 0.0) -> list[Partner]:
    """The equally likely partners that a name stands for: one, except for "single_action".

    Any `noise` replaces their own.
    """
    if noise:
        return [replace(rule, noise=noise) for rule in as_partners(game, partner)]
    if isinstance(partner, Partner):
        return [partner]
    known, name = _rules(game), str(partner).lower()
    if name == SINGLE_ACTION:
        return [known[f"always_{letter}".lower()] for letter in _letters(game)]
    if name not in known:
        raise unknown("partner", partner, [SINGLE_ACTION, *(rule.name for rule in known.values())])
    return [known[name]]
