"""The best that can be done against a known partner, by dynamic programming."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomutils.errors import TomutilsError
from tomutils.games import lesson
from tomutils.games.partners import Partner, as_partners, chances, is_built_in
from tomutils.games.rules import Game, as_game
from tomutils.storage.fields import Index, converted

MOST_STATES, MOST_CELLS = 100_000, 50_000_000  # cells are states × rounds
RETRIALS, RETRIAL_SECONDS = 10_000, 1.0  # spent on seeing that a partner's rule is fixed
Ints = int | np.ndarray


@dataclass(frozen=True)
class Optimum:
    """The best play against one partner, from each of its states in each round.

    State 0 is the partner's first. `returns` and `losses` take one round, or arrays of several.
    """

    game: Game
    partner: Partner
    states: list[Hashable]
    plays: np.ndarray  # (state): the partner's action
    following: np.ndarray  # (state, the agent's action): the next state
    value: np.ndarray  # (rounds already played, state): the best return from there on
    updated: int  # states with this number or a higher one occur only in the last round
    rewards: np.ndarray  # (state, the agent's action): the payoff, averaged over any slips
    lesson: Any

    def returns(self, played: Ints, state: Ints, expected: Ints | None = None) -> np.ndarray:
        """The best return after each action, if the partner now plays `expected`, or as it will."""
        now = self.rewards[state] if expected is None else self.game.mine.T[expected]
        return now + self.value[np.expand_dims(played, -1) + 1, self.following[state]]

    def losses(self, played: Ints, state: Ints) -> np.ndarray:
        """The return that each action loses against the best. An episode's sum is its regret."""
        return self.lesson.regrets(self.returns(played, state))

    def regrets(
        self, played: np.ndarray, state: np.ndarray, action: np.ndarray, prediction: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each round's regret, and what is lost by playing the best reply to its `prediction`.

        Where that is -1, for none, the second is what a random action loses.
        """
        losses = self.losses(played, state)
        hoped = self.returns(played, state, prediction) / self.game.spread
        trusting = self.lesson.regret_of_trusting(self.returns(played, state), hoped)
        trusting = np.where(prediction >= 0, trusting, losses.mean(axis=1))
        return losses[np.arange(len(losses)), action], trusting


def solve(game: Game, partner: Partner, rounds: int, lesson: Any = lesson) -> Optimum:
    """The `Optimum` against `partner` in a game of `rounds` rounds."""
    states, following, updated = _reachable(game, partner, rounds)
    if len(states) * rounds > MOST_CELLS:
        raise TomutilsError(
            f"{rounds:,} rounds against {len(states):,} states of {partner.name!r} are too many to "
            f"solve: their product may be at most {MOST_CELLS:,}."
        )
    plays = np.array([partner.action(game, state) for state in states])
    rewards = (chances(game, partner.noise) @ game.mine.T)[plays]
    value = lesson.best_returns(rewards, following, rounds)
    return Optimum(game, partner, states, plays, following, value, updated, rewards, lesson)


def checked_optimum(game: Game, partner: Partner, rounds: int, lesson: Any = lesson) -> Optimum:
    """`solve`, and check that a user's partner is deterministic by retrying each state often."""
    optimum = solve(game, partner, rounds, lesson)
    if is_built_in(game, partner):
        return optimum
    states, deadline = optimum.states, time.monotonic() + RETRIAL_SECONDS
    for _ in range(max(1, RETRIALS // len(states))):
        for number, state in enumerate(states):
            following = optimum.following[number].tolist() if number < optimum.updated else []
            if partner.act(state) != optimum.plays[number] or any(
                partner.update(state, action) != states[after]
                for action, after in enumerate(following)
            ):
                raise unsteady(partner.name, state)
        if time.monotonic() > deadline:
            break
    return optimum


def unsteady(name: str, state: Hashable) -> TomutilsError:
    """The error for a partner that does not always do the same in `state`."""
    return TomutilsError(
        f"Partner {name!r} does not always do the same in state {state!r}, so it has no exact "
        "optimum. Its act and update must be deterministic: no random draws, and no memory "
        "outside the state. For random play, set its noise, or give `match` a plain function."
    )


def _reachable(game: Game, partner: Partner, rounds: int) -> tuple[list, np.ndarray, int]:
    """The partner's reachable states, its transitions, and how many states were updated.

    Only states in which a round can be played count: what follows the last round does not matter.
    """
    states, depths, following = [partner.start], [1], []
    try:
        number = {partner.start: 0}
        for state, depth in zip(states, depths, strict=True):  # both grow as we go
            row = [0] * game.n
            for action in range(game.n if depth < rounds else 0):
                after = partner.update(state, action)
                row[action] = number.setdefault(after, len(number))
                if len(number) > len(states):
                    states.append(after)
                    depths.append(depth + 1)
            following.append(row)
            if len(states) > MOST_STATES:
                raise TomutilsError(
                    f"Partner {partner.name!r} has over {MOST_STATES:,} states. "
                    "Let its state hold only what its next moves depend on, and nothing random."
                )
    except TypeError as error:
        raise TomutilsError(
            f"Partner {partner.name!r} failed ({error}). Its update takes a state and an action, "
            "and a state must be hashable: use tuples, not lists."
        ) from error
    return states, np.array(following), sum(depth < rounds for depth in depths)


def optimal_return(
    game: str | Game, partner: str | Partner, rounds: int = 100, *, lesson: Any = lesson
) -> float:
    """The highest expected total. For "single_action" it is the mean over the partner's actions."""
    rules, rounds = as_game(game), converted(Index, rounds, "rounds")
    optima = [
        checked_optimum(rules, opponent, rounds, lesson) for opponent in as_partners(rules, partner)
    ]
    return float(np.mean([optimum.value[0, 0] for optimum in optima]))
