"""Agents that use no language model."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from tomutils.games.rollout import Move, Seat
from tomutils.games.rules import Game

DISCOUNT = 0.9
Q_RATE, Q_EXPLORATION = 0.5, 0.1


def uniform(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """Plays and predicts at random."""
    while True:
        yield [Move(s.rng.randrange(s.game.n), s.rng.randrange(s.game.n_theirs)) for s in seats]


def constant(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """Always plays the first action, and predicts the partner's last move."""
    while True:
        yield [Move(0, seat.history[-1][1] if seat.history else 0) for seat in seats]


def tabular(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """RMax: assume that whatever is untried pays best for ever, and plan on what has been seen."""
    return map(list, zip(*map(_rmax, seats), strict=True))


def informed(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """`tabular`, told the payoffs: the partner's move in a state shows what each action pays."""
    return map(list, zip(*(_rmax(seat, knows_payoffs=True) for seat in seats), strict=True))


def q_learning(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """One-step Q-learning with ε-greedy actions. It does not plan."""
    return map(list, zip(*map(_q_learner, seats), strict=True))


def _state(seat: Seat) -> int:
    """The learner's state: the last joint action, numbered from 1, or 0 at the start."""
    return 1 + seat.history[-1][0] * seat.game.n_theirs + seat.history[-1][1] if seat.history else 0


def _random_argmax(scores: list[float], rng: random.Random) -> int:
    """The index of the highest score. A tie is broken at random."""
    highest = max(scores)
    top = highest - 1e-9 * min(1, max(highest, -min(scores)))
    return rng.choice([index for index, score in enumerate(scores) if score >= top])


def _rmax(seat: Seat, knows_payoffs: bool = False) -> Iterator[Move]:
    n, m = seat.game.mine.shape
    counts = [[[0] * m for _ in range(n)] for _ in range(1 + n * m)]  # state, own action, theirs
    totals = [[0.0] * m for _ in counts]  # state, their action: summed over own actions
    q = _plan(seat.game, counts)
    while True:
        state = _state(seat)
        yield Move(_random_argmax(q[state], seat.rng), _random_argmax(totals[state], seat.rng))
        action, theirs = seat.history[-1]
        seen = counts[state][action]
        was_expected = 0 < seen[theirs] == sum(seen)
        for row in counts[state] if knows_payoffs else [seen]:
            row[theirs] += 1
        totals[state][theirs] += 1
        if not was_expected:
            q = _plan(seat.game, counts)


def _plan(game: Game, counts: list) -> list[list[float]]:
    """The value of each action in each state, if the partner goes on as it was counted."""
    seen = np.array(counts)
    chances = seen / np.maximum(seen.sum(axis=2, keepdims=True), 1)
    return _action_values(game, chances.tobytes())


@lru_cache(maxsize=4096)  # episodes against one partner pass through the same beliefs
def _action_values(game: Game, packed_chances: bytes) -> list[list[float]]:
    """The fixed point of value iteration, found exactly by policy iteration."""
    payoffs, n, m = game.mine, game.n, game.n_theirs
    chances = np.frombuffer(packed_chances).reshape(-1, n, m)
    states, hoped = np.arange(len(chances)), payoffs.max() / (1 - DISCOUNT)
    rewards = np.where(chances.any(axis=2), (chances * payoffs).sum(axis=2), hoped)
    moves = np.zeros((len(states), n, len(states)))  # nothing follows an untried action
    for action in range(n):
        moves[:, action, 1 + action * m : 1 + (action + 1) * m] = chances[:, action]
    policy = rewards.argmax(axis=1)
    while True:
        system = np.eye(len(states)) - DISCOUNT * moves[states, policy]
        value = np.linalg.solve(system, rewards[states, policy])
        q = rewards + DISCOUNT * moves @ value
        better = q.max(axis=1) > value + 1e-11 * np.abs(rewards).max()
        if not better.any():
            return q.tolist()
        policy = np.where(better, q.argmax(axis=1), policy)


def _q_learner(seat: Seat) -> Iterator[Move]:
    q = defaultdict[int, list[float]](lambda: [0.0] * seat.game.n)
    counts = defaultdict[int, list[float]](lambda: [0.0] * seat.game.n_theirs)
    while True:
        state, explores = _state(seat), seat.rng.random() < Q_EXPLORATION
        chosen = seat.rng.randrange(seat.game.n) if explores else _random_argmax(q[state], seat.rng)
        yield Move(chosen, _random_argmax(counts[state], seat.rng))
        action, theirs = seat.history[-1]
        counts[state][theirs] += 1
        target = seat.game.mine.item(action, theirs) + DISCOUNT * max(q[_state(seat)])
        q[state][action] += Q_RATE * (target - q[state][action])


CLASSICAL = {"Tabular": tabular, "Q-learning": q_learning, "Random": uniform}
