"""Whether a score can be read as a probability, at the natural rate of errors."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tomutils.ood.data.task import ID
from tomutils.ood.method import metrics
from tomutils.ood.method.case import VALIDATION, Case
from tomutils.ood.method.predictors import HEADLINE
from tomutils.ood.results import verdicts
from tomutils.ood.results.tables import named, scorable
from tomutils.report.exhibits import Finding
from tomutils.report.stats import interval

__all__ = ["finding", "probabilities", "table", "with_points"]

RAW, SCALED = "raw", "rescaled on validation"
PLOTTED_BINS, FEWEST_IN_BIN = 5, 10
POINT = ["p", "share", "low", "high", "n"]
KEYS = ["method", "scores", "prompts"]


def probabilities(cases: Sequence[Case]) -> pd.DataFrame:
    """A row for each answer, method and scaling, from the tasks with errors on validation."""
    parts = []
    for case, setting in scorable([case for case in cases if not case.why_unscored(VALIDATION)]):
        scored, validation = case.scored(setting), case.scored(VALIDATION)
        for method in (name for name in HEADLINE if scored[name].notna().all()):
            raw = scored[method].to_numpy()
            for scaling, p in ((RAW, raw), (SCALED, metrics.platt(validation, method, raw))):
                names = named(case, setting) | {"method": method, "scores": scaling}
                names["prompts"] = ID if setting == ID else "shifted"
                parts.append(scored[["correct", "weight"]].assign(p=p, **names))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*KEYS, "p"])


def table(found: pd.DataFrame) -> pd.DataFrame:
    """Brier score and ECE, each the mean over test sets, with bootstrap intervals."""
    rows, rng = [], np.random.default_rng(0)
    for key, group in found.groupby(KEYS, sort=False):
        sets = [test_set for _, test_set in group.groupby(["task", "setting"])]
        row = dict(zip(KEYS, key, strict=True))
        for name, measure in (("brier", metrics.brier), ("ece", metrics.calibration_error)):
            draws = [
                [
                    measure(test_set.correct.to_numpy(), test_set.p.to_numpy(), w)
                    for w in metrics.redrawn(test_set, rng)
                ]
                for test_set in sets
            ]
            mean = pd.Series(np.mean(draws, axis=0))
            row |= zip((name, f"{name}_low", f"{name}_high"), interval(mean), strict=True)
        rows.append(row | {"test_sets": len(sets), "n": len(group)})
    return pd.DataFrame(rows or [{"n": 0}])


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


def finding(errors: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    if not errors.n.any():
        return verdicts.too_few(cases)
    ece = errors.groupby(["scores", "prompts"], sort=False).ece
    spans = [f"{s}, {p}: {values.min():.2f}–{values.max():.2f}" for (s, p), values in ece]
    n = errors[(errors.method == HEADLINE[0]) & (errors.scores == RAW)].n.sum()
    used = [case for case in cases if not case.why_unscored(VALIDATION)]
    return verdicts.measured(f"ECE over the methods ({'; '.join(spans)})", n, used)
