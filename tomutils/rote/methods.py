"""ROTE as a method that the protocols can score, and its accuracy by the number of programs."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils.rote import lesson
from tomutils.rote.ensemble import Ensemble, Evidence, Noise, votes_of
from tomutils.rote.episodes import Episode
from tomutils.rote.inference import EPSILON, NoProgramWarning, Proposer, best_of, infer
from tomutils.rote.programs import Program
from tomutils.rote.protocols import Method
from tomutils.rote.trajectories import Step
from tomutils.rote.world import ACTIONS
from tomutils.rote.writers import Draft

Pools = Sequence[Sequence[Program]]  # one for each episode


def rote(proposer: Proposer | None = None, *, seed: int, **options: Any) -> Method:
    """ROTE as a method, with weights frozen as in the paper. An empty ensemble guesses."""

    def method(steps: Sequence[Step]) -> Ensemble:
        with warnings.catch_warnings(action="ignore", category=NoProgramWarning):
            ensemble = infer(steps, proposer, seed=seed, **options)
        return replace(ensemble, frozen=True)

    return method


def rote_on(episodes: Sequence[Episode], *draws: Pools, seed: int, **options: Any) -> Method:
    """ROTE on programs that are already written. A second draw serves rejuvenation."""
    places = {str(episode.evidence): i for i, episode in enumerate(episodes)}

    def proposer(steps: Sequence[Step], n: int, draw: int) -> Sequence[Program]:
        return draws[draw - seed][places[str(steps)]][:n]

    n = max(1, *map(len, draws[0]))
    return rote(proposer, seed=seed, n=n, rejuvenate=len(draws) > 1, **options)


def pools_of(drafts: Sequence[Sequence[Draft]]) -> Pools:
    return [[draft.program for draft in pool] for pool in drafts]


KEPT = {"1": 1, "10": 10, "all": 10**9}
COLUMNS = ["episode", "programs", "k", "accuracy", "characters", "no_program"]


def by_count(
    episodes: Sequence[Episode],
    pools: Mapping[str, Pools],
    spares: Mapping[str, Pools] | None = None,
) -> pd.DataFrame:
    """Multi-step accuracy with the first 1, 2, ... programs of each pool, keeping the best `k`.

    A method with `spares` is rejuvenated: one of them joins for each weak program.
    """
    rows = []
    for name, method_pools in pools.items():
        spare_pools = (spares or {}).get(name, [[]] * len(method_pools))
        largest = max(map(len, method_pools))
        for case in zip(episodes, method_pools, spare_pools, strict=True):
            rows += [(name, *row) for row in _rows(*case, largest)]
    return pd.DataFrame(rows, columns=["method", *COLUMNS]).astype({"characters": float})


def _rows(
    episode: Episode, pool: Sequence[Program], spares: Sequence[Program], most: int
) -> Iterator[tuple]:
    evidence = Evidence(episode.evidence, Noise(EPSILON, ACTIONS, lesson))
    future = episode.future[: episode.horizon]
    observations = [step["observation"] for step in future]
    votes: Callable = cache(
        lambda voter: votes_of(voter, evidence.replays[voter].memory, observations)
    )
    for n in range(1, max(1, most) + 1):
        drawn = [*pool[:n], *spares[: n - evidence.n_useful(pool[:n])]]
        for label, k in KEPT.items():
            kept = best_of(drawn, evidence, k)
            accuracy = np.mean(
                [
                    lesson.credit(lesson.tally(ballot, kept.log_weights, ACTIONS), step["action"])
                    for step, *ballot in zip(future, *map(votes, kept.programs), strict=True)
                ]
            )
            lengths = [len(program.source) for program in kept.programs]
            length = softmax(kept.log_weights) @ lengths if lengths else None
            yield episode.name, n, label, accuracy, length, not lengths
