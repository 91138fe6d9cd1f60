"""Summaries of per-trial results."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import pandas as pd
from scipy.stats import binomtest

from tomutils.errors import TomutilsError


def proportions(trials: pd.DataFrame, of: str, by: Sequence[str], name: str) -> pd.DataFrame:
    """The share of trials in which column `of` is true, as column `name`, for each group of `by`.

    Also gives `n` and a 95% Wilson interval (`low`, `high`), which keeps its width at 0 and 1.
    """
    if unscored := trials[of].isna().sum():
        raise TomutilsError(f"{unscored} trials have no value for {of!r}; rerun or drop them.")
    rows = []
    for key, outcomes in trials.groupby(list(by), sort=False, dropna=False)[of]:
        hits, n = int(outcomes.sum()), len(outcomes)
        rows.append([*key, hits / n, *_wilson(hits, n), n])
    return pd.DataFrame(rows, columns=[*by, name, "low", "high", "n"])


@cache
def _wilson(hits: int, n: int) -> tuple[float, float]:
    return binomtest(hits, n).proportion_ci(method="wilson")


def stretches(numbers: Sequence[int], among: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each group of `numbers` that are neighbours in `among`."""
    groups = [list(group) for inside, group in groupby(among, set(numbers).__contains__) if inside]
    return [(group[0], group[-1]) for group in groups]
