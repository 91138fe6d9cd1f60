"""Whether a score can be read as a probability, at the natural rate of errors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tomutils.ood import metrics
from tomutils.ood.labels import KEYS
from tomutils.report.stats import interval

PLOTTED_BINS, FEWEST_IN_BIN = 5, 10
POINT = ["p", "share", "low", "high", "n"]


def table(found: pd.DataFrame) -> pd.DataFrame:
    """Brier score and ECE, each the mean over test sets, with bootstrap intervals."""
    rows, rng = [], np.random.default_rng(0)
    for key, group in found.groupby(KEYS, sort=False):
        test_sets = [test_set for _, test_set in group.groupby(["task", "setting"])]
        row = dict(zip(KEYS, key, strict=True))
        for name, measure in (("brier", metrics.brier), ("ece", metrics.calibration_error)):
            draws = [
                [
                    measure(test_set.correct.to_numpy(), test_set.p.to_numpy(), w)
                    for w in metrics.redrawn(test_set, rng)
                ]
                for test_set in test_sets
            ]
            mean = pd.Series(np.mean(draws, axis=0))
            row |= zip((name, f"{name}_low", f"{name}_high"), interval(mean), strict=True)
        rows.append(row | {"test_sets": len(test_sets), "n": len(group)})
    return pd.DataFrame(rows or [{"n": 0}])


def with_points(errors: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """The rows of `errors`, then the figure's points: the share that is right in each bin of p.

    `errors` is from `table`, and `found` from `tables.probabilities`.
    """
    if found.empty:
        return errors.assign(share=np.nan)
    rows = [
        [*key, *point] for key, group in found.groupby(KEYS, sort=False) for point in _bins(group)
    ]
    pooled = "; ".join((found.task + ": " + found.subject).unique())
    points = pd.DataFrame(rows, columns=[*KEYS, *POINT]).astype(dict.fromkeys(POINT[:-1], float))
    return pd.concat([errors.assign(pooled=pooled), points], ignore_index=True)


def _bins(probabilities: pd.DataFrame) -> Iterator[list[float]]:
    """A POINT for each bin of p that holds enough answers."""
    rng = np.random.default_rng(0)
    bins = np.minimum(probabilities.p * PLOTTED_BINS, PLOTTED_BINS - 1)
    for _, in_bin in probabilities.groupby(bins.astype(int)):
        if len(in_bin) >= FEWEST_IN_BIN:
            weights = metrics.redrawn(in_bin, rng)
            shares = pd.Series(weights @ in_bin.correct.to_numpy() / weights.sum(axis=1))
            yield [np.average(in_bin.p, weights=in_bin.weight), *interval(shares), len(in_bin)]
