"""The error rate that remains if the model answers only when a predictor trusts it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.exhibits import Finding
from tomutils.ood import metrics, verdicts
from tomutils.ood.case import Case
from tomutils.ood.figures import setting_panels
from tomutils.ood.predictors import HEADLINE
from tomutils.ood.tables import cells, named

COVERAGE = np.arange(1, 11) / 10


def table(cases: Sequence[Case]) -> pd.DataFrame:
    rows, rng = [], np.random.default_rng(0)
    for case, setting in cells(cases):
        scored, key = case.scored(setting), named(case, setting)
        if scored.empty:
            rows.append(key | {"n": 0, "problem": case.why_unscored(setting)})
            continue
        weights, correct = metrics.redrawn(scored, rng), scored.correct.to_numpy()
        for method in (name for name in HEADLINE if scored[name].notna().all()):
            own = scored[method].to_numpy()
            draws = pd.DataFrame(metrics.selective_risk(correct, own, w, COVERAGE) for w in weights)
            for column, coverage in enumerate(COVERAGE):
                risk, low, high = metrics.interval(draws[column])
                numbers = {"coverage": coverage, "risk": risk, "low": low, "high": high}
                rows.append(key | {"method": method, **numbers, "n": len(scored)})
    columns = "task setting subject method coverage risk low high n problem"
    return pd.DataFrame(rows, columns=columns.split())


def figure(found: pd.DataFrame) -> Figure:
    drawn, panels = setting_panels("Errors among the answers kept", found)
    for ax, own in panels:
        for method, colour, marker in zip(HEADLINE, plots.PALETTE, "os^D", strict=False):
            if not (line := own[own.method == method]).empty:
                plots.curve(ax, line, "coverage", "risk", method, color=colour, marker=marker)
        natural = own[own.coverage == 1].risk.iloc[0]
        ax.axhline(natural, color=plots.GREY, linestyle=":", label="keeping answers at random")
        ax.set(xlabel="Share of answers kept", ylabel="Error rate")
        ax.set_ylim(-0.02, min(1.02, 1.1 * own.high.max()))
    plots.shared_legend(drawn, columns=3)
    return drawn


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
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
