"""The points of a reliability diagram: how often the answers with each score are right."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tomutils.ood import metrics
from tomutils.ood.labels import KEYS
from tomutils.report.stats import interval

PLOTTED_BINS, FEWEST_IN_BIN = 5, 10
POINT = ["p", "share", "low", "high", "n"]


def with_points(errors: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """`errors`, and below them the figure's points: the share that is right in each bin of p."""
    if found.empty:
        return errors.assign(share=np.nan)
    rows = [[*key, *point] for key, own in found.groupby(KEYS, sort=False) for point in _bins(own)]
    pooled = "; ".join((found.task + ": " + found.subject).unique())
    points = pd.DataFrame(rows, columns=[*KEYS, *POINT]).astype(dict.fromkeys(POINT[:-1], float))
    return pd.concat([errors.assign(pooled=pooled), points], ignore_index=True)


def _bins(found: pd.DataFrame) -> Iterator[list[float]]:
    rng, bins = np.random.default_rng(0), np.minimum(found.p * PLOTTED_BINS, PLOTTED_BINS - 1)
    for _, own in found.groupby(bins.astype(int)):
        if len(own) >= FEWEST_IN_BIN:
            weights = metrics.redrawn(own, rng)
            shares = pd.Series(weights @ own.correct.to_numpy() / weights.sum(axis=1))
            yield [np.average(own.p, weights=own.weight), *interval(shares), len(own)]
