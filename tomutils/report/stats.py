"""Summaries of per-trial results."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from tomutils.errors import TomutilsError

RESAMPLES = 2000
MANY_UNITS = 30  # below this, a bootstrap over them gives too narrow an interval
COUNTS_AT_ONCE = 2**20
_Z = float(ndtri(0.975))


class Estimate(NamedTuple):
    """A mean with its 95% interval, which is NaN where there is too little data for one."""

    value: float
    low: float
    high: float
    n: int

    def minus(self, number: float) -> "Estimate":
        return Estimate(self.value - number, self.low - number, self.high - number, self.n)

    def negated(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low, self.n)

    def named(self, name: str) -> dict[str, Any]:
        """The estimate as a table's row, with its value in the column `name`."""
        return {name: self.value, "low": self.low, "high": self.high, "n": self.n}


Estimates = Estimate | Sequence[Estimate] | Mapping[str, Estimate]  # one for each case


def listed(estimates: Estimates) -> list[Estimate]:
    """Estimates in any accepted form, as a list."""
    if isinstance(estimates, Estimate):
        return [estimates]
    return list(estimates.values() if isinstance(estimates, Mapping) else estimates)


def worded(estimates: Estimates) -> str:
    """Estimates as text, such as "0.81 [0.74, 0.87] for rps; 0.10 [0.02, 0.18] for ipd"."""
    if isinstance(estimates, Mapping):
        return "; ".join(f"{bracketed(one)} for {name}" for name, one in estimates.items())
    return "; ".join(map(bracketed, listed(estimates)))


def extremes(values: pd.Series | Mapping[str, float], form: str = ".2f") -> str:
    """The ends of named values as text, such as "from 0.40 for “snake” to 0.90 for “sentry”"."""
    known = pd.Series(values, dtype=float).dropna()
    if known.empty:
        return "over no values"
    texts, ends = known.map(lambda value: format(value, form)), []
    for end in (known.min(), known.max()):
        first, *others = texts.index[texts == format(end, form)]
        ends.append(f"{end:{form}} for “{first}”" + f" and {len(others)} more" * bool(others))
    return f"no further than {ends[0]}" if ends[0] == ends[1] else f"from {ends[0]} to {ends[1]}"


def wilson(p: float, n: float) -> tuple[float, float]:
    """Wilson's 95% interval of a share, which keeps its width at 0 and 1."""
    centre, spread = p + _Z**2 / (2 * n), _Z * math.sqrt(p * (1 - p) / n + (_Z / (2 * n)) ** 2)
    low, high = ((centre + sign * spread) / (1 + _Z**2 / n) for sign in (-1, 1))
    return low if p > 0 else 0.0, high if p < 1 else 1.0


def share(outcomes: Iterable[float]) -> Estimate:
    """The share of true outcomes, with its `wilson` interval. A fair guess may be given as 0.5."""
    values = np.fromiter(outcomes, float)
    if not len(values):
        return Estimate(np.nan, np.nan, np.nan, 0)
    return Estimate(values.mean(), *wilson(values.mean(), len(values)), len(values))


def mean(values: Iterable[float]) -> Estimate:
    """The mean of independent values, with Student's interval. NaNs are left out."""
    known = pd.Series(list(values), dtype=float).dropna()
    spread = known.sem() * stdtrit(len(known) - 1, 0.975) if len(known) > 1 else np.nan
    return Estimate(known.mean(), known.mean() - spread, known.mean() + spread, len(known))


def over_runs(runs: Sequence[Estimate]) -> Estimate:
    """The mean of one estimate from each tuning run, with an interval over items and runs.

    The runs share their items, so that part of the interval does not shrink with more runs.
    """
    if len(runs) == 1:
        return runs[0]
    between, (value, low, high) = mean(run.value for run in runs), np.mean(runs, axis=0)[:3]
    below, above = np.hypot([value - low, high - value], between.high - between.value)
    return Estimate(value, value - below, value + above, runs[0].n)


def share_difference(ours: pd.Series, theirs: pd.Series) -> Estimate:
    """One share of true outcomes minus another, with Newcombe's interval. The index names the item.

    If both are of the same items, the interval allows for their correlation.
    """
    a, b, phi = share(ours), share(theirs), 0.0
    if ours.index.equals(theirs.index) and ours.nunique() == theirs.nunique() == 2:
        phi = ours.astype(float).corr(theirs.astype(float))
        phi = min(phi, max(0.0, phi - 2 / len(ours)))  # for continuity

    def reach(x: float, y: float) -> float:
        return math.sqrt(x**2 + y**2 - 2 * phi * x * y)

    lead = a.value - b.value
    below, above = (
        reach(a.value - a.low, b.high - b.value),
        reach(a.high - a.value, b.value - b.low),
    )
    return Estimate(lead, lead - below, lead + above, a.n)


def bootstrap(n: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """How often each of `n` items counts: once in row 0, and as resampled in each later row."""
    counts = np.ones((1 + draws, n), np.uint8)  # a count is about Poisson(1), so far below 256
    chances, step = np.full(n, 1 / n), max(1, COUNTS_AT_ONCE // n)
    for first in range(1, len(counts), step):
        rows = counts[first : first + step]
        rows[:] = rng.multinomial(n, chances, len(rows))
    return counts


@lru_cache(maxsize=16)  # a notebook resamples the same few numbers of episodes again and again
def _usual_counts(n: int) -> np.ndarray:
    return bootstrap(n, RESAMPLES, np.random.default_rng(0))


def interval(draws: pd.Series) -> tuple[float, float, float]:
    """A statistic of each row of `bootstrap`, as its value and 95% interval."""
    low, high = draws.iloc[1:].quantile([0.025, 0.975])
    return float(draws.iloc[0]), float(low), float(high)


def clustered_mean(values: Sequence[float], clusters: Sequence[Hashable]) -> Estimate:
    """The mean, with an interval over whole clusters: Student's if few, or else a bootstrap."""
    groups = pd.Series(np.asarray(values, float)).groupby(np.asarray(clusters))
    sums, sizes = groups.sum().to_numpy(), groups.size().to_numpy()
    if len(sums) < 2:
        return Estimate(float(np.mean(values)), np.nan, np.nan, len(values))
    if len(sums) < MANY_UNITS:
        value = sums.sum() / sizes.sum()
        spread = mean((sums - value * sizes) / sizes.mean()).high
        return Estimate(value, value - spread, value + spread, len(values))
    counts = (_usual_counts if len(sums) < 1000 else _usual_counts.__wrapped__)(len(sums))
    # Unlike @, einsum does not first copy all the counts into eight bytes each.
    total, size = (
        np.einsum("ij,j->i", counts, per_cluster, dtype=float) for per_cluster in (sums, sizes)
    )
    return Estimate(*interval(pd.Series(total / size)), len(values))


def paired_difference(ours: pd.Series, theirs: pd.Series, cluster: str = "") -> Estimate:
    """The mean of `ours` minus `theirs`, over the items that both have. The index names the item.

    For shares, name a level of the index as `cluster` to resample it whole. That interval counts
    one more item won by each side. Otherwise two methods that happen to agree on a few items
    would seem equal beyond doubt.
    """
    for side in (ours, theirs):
        if not side.index.is_unique:
            item = side.index[side.index.duplicated()][0]
            raise TomutilsError(f"Cannot pair the rows: item {item} occurs twice on one side.")
    differences = (ours - theirs.reindex(ours.index)).dropna()
    if not cluster or differences.empty:
        return mean(differences)
    clusters, _ = pd.factorize(differences.index.get_level_values(cluster), sort=True)
    padded = clustered_mean([*differences, 1, -1], [*clusters, -1, -2])
    return Estimate(differences.mean(), padded.low, padded.high, len(differences))


def proportions(trials: pd.DataFrame, of: str, by: Sequence[str], name: str) -> pd.DataFrame:
    """The `share` of trials in which column `of` is true, as column `name`, by group."""
    if unscored := trials[of].isna().sum():
        raise TomutilsError(f"{unscored} trials have no value for {of!r}; rerun or drop them.")
    return _by_group(trials, of, by, name, share)


def means(trials: pd.DataFrame, of: str, by: Sequence[str], name: str) -> pd.DataFrame:
    """The `mean` of column `of`, as column `name`, by group."""
    return _by_group(trials, of, by, name, mean)


def _by_group(
    trials: pd.DataFrame, of: str, by: Sequence[str], name: str, estimate: Callable[..., Estimate]
) -> pd.DataFrame:
    groups = trials.groupby(list(by), sort=False, dropna=False)[of]
    rows = [[*key, *estimate(values)] for key, values in groups]
    return pd.DataFrame(rows, columns=[*by, name, "low", "high", "n"])


def bracketed(estimate: Estimate, form: str = ".2f") -> str:
    """An estimate as text, such as "0.81 [0.74, 0.87]"."""
    value, low, high = (format(number, form) for number in estimate[:3])
    return value if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def side_by_side(table: pd.DataFrame, by: Sequence[str], columns: str, of: str) -> pd.DataFrame:
    """A `means` or `proportions` table for reading: each cell is a `bracketed` estimate."""
    rows: dict[tuple, dict[str, str]] = {}
    for row in table.to_dict("records"):
        cell = bracketed(Estimate(row[of], row["low"], row["high"], row["n"]))
        rows.setdefault(tuple(row[name] for name in by), {})[row[columns]] = cell
    return pd.DataFrame(dict(zip(by, key, strict=True)) | cells for key, cells in rows.items())


def stretches(numbers: Sequence[int], among: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each group of `numbers` that are neighbours in `among`."""
    groups = [list(group) for inside, group in groupby(among, set(numbers).__contains__) if inside]
    return [(group[0], group[-1]) for group in groups]
