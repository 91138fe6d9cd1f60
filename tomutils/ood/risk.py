"""The error rate that remains if the model answers only when a predictor trusts it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tomutils.ood import metrics, verdicts
from tomutils.ood.case import Case
from tomutils.ood.labels import HEADLINE
from tomutils.ood.tables import cells, named
from tomutils.report.findings import Finding
from tomutils.report.stats import interval

COVERAGE = np.arange(1, 11) / 10


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """Each headline method's error rate at each share of answers kept, for each test set."""
    rows, rng = [], np.random.default_rng(0)
    for case, setting in cells(cases):
        scored, key = case.scored(setting), named(case, setting)
        if scored.empty:
            rows.append(key | {"n": 0, "problem": case.why_unscored(setting)})
            continue
        weights, correct = metrics.redrawn(scored, rng), scored.correct.to_numpy()
        for method in (name for name in HEADLINE if scored[name].notna().all()):
            scores = scored[method].to_numpy()
            draws = pd.DataFrame(
                metrics.selective_risk(correct, scores, w, COVERAGE) for w in weights
            )
            for column, coverage in enumerate(COVERAGE):
                risk, low, high = interval(draws[column])
                numbers = {"coverage": coverage, "risk": risk, "low": low, "high": high}
                rows.append(key | {"method": method, **numbers, "n": len(scored)})
    columns = "task setting subject method coverage risk low high n problem"
    return pd.DataFrame(rows, columns=columns.split())


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The mean error rate when each method keeps half of the answers, against keeping all."""
    risks = found.dropna(subset="risk")
    if risks.empty:
        return verdicts.too_few(cases)
    grid = risks.pivot(index=["task", "setting"], columns=["coverage", "method"], values="risk")
    grid = grid.dropna()  # compare the methods on the same test sets
    halves = ", ".join(f"{risk:.2f} (“{method}”)" for method, risk in grid[0.5].mean().items())
    value = (
        f"over {len(grid)} test sets, keeping half of the answers takes the mean error rate from "
        f"{grid[1.0].iloc[:, 0].mean():.2f} to {halves}"
    )
    return verdicts.measured(value, risks.groupby(["task", "setting"]).n.first().sum(), cases)
