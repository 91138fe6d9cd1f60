"""Accuracy by the number of programs drawn. Each program runs once, whatever ensembles it is in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils.rote.ensemble import Noise, votes_of
from tomutils.rote.episodes import Episode
from tomutils.rote.evidence import Evidence
from tomutils.rote.inference import EPSILON, best_of
from tomutils.rote.lesson import credit, tally
from tomutils.rote.methods import Pools
from tomutils.rote.programs import Program
from tomutils.rote.world import ACTIONS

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
    for name, own in pools.items():
        further, most = (spares or {}).get(name, [[]] * len(own)), max(map(len, own))
        for case in zip(episodes, own, further, strict=True):
            rows += [(name, *row) for row in _rows(*case, most)]
    return pd.DataFrame(rows, columns=["method", *COLUMNS]).astype({"characters": float})


def _rows(
    episode: Episode, pool: Sequence[Program], spares: Sequence[Program], most: int
) -> Iterator[tuple]:
    evidence, future = Evidence(episode.evidence, Noise(EPSILON)), episode.future[: episode.horizon]
    seen = [step["observation"] for step in future]
    votes: Callable = cache(lambda own: votes_of(own, evidence.replays[own].memory, seen))
    for n in range(1, max(1, most) + 1):
        running = filter(evidence.runs, pool[:n])
        useful = sum(fmean(evidence.replays[p].matches) > 1 / len(ACTIONS) for p in running)
        for label, k in KEPT.items():
            kept = best_of([*pool[:n], *spares[: n - useful]], evidence, k)
            accuracy = np.mean(
                [
                    credit(tally(ballot, kept.log_weights, ACTIONS), step["action"])
                    for step, *ballot in zip(future, *map(votes, kept.programs), strict=True)
                ]
            )
            lengths = [len(program.source) for program in kept.programs]
            length = softmax(kept.log_weights) @ lengths if lengths else None
            yield episode.name, n, label, accuracy, length, not lengths
