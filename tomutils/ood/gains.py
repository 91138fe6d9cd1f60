"""Shift by shift, how far simulation leads each other method on the same prompts."""

from collections.abc import Sequence

import pandas as pd

from tomutils.ood import tables, verdicts
from tomutils.ood.case import Case
from tomutils.ood.labels import AT_ANSWER, CONFIDENCE, PROBE, SIMULATION
from tomutils.ood.metrics import resampled_auc
from tomutils.ood.task import ID
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, bracketed, interval

RIVALS = {"confidence": CONFIDENCE, "the probe": PROBE, "the control": AT_ANSWER}
COLUMNS = ["task", "setting", "subject", "accuracy_before", "accuracy", "against", "gain"]
COLUMNS += ["low", "high", "n"]


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """Paired differences in AUC, beside the accuracy in distribution and under the shift."""
    rows = []
    for case, setting in tables.scorable(cases, shifted=True):
        scored, names = case.scored(setting), tables.named(case, setting).values()
        draws = resampled_auc(scored, [SIMULATION, *RIVALS.values()]).dropna(axis=1)
        accuracies = [tables.counts(case.sample(name))["accuracy"] for name in (ID, setting)]
        rows += [
            [*names, *accuracies, name, *interval(draws[SIMULATION] - draws[method]), len(scored)]
            for name, method in RIVALS.items()
            if method in draws
        ]
    return (
        pd.DataFrame(rows, columns=COLUMNS) if rows else pd.DataFrame([{"n": 0}], columns=COLUMNS)
    )


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """The gains' `table` for reading, with a row for each shift and a column for each rival."""
    rows = []
    for (task, setting), shift_rows in found.groupby(["task", "setting"], sort=False):
        change = f"{shift_rows.accuracy_before.iloc[0]:.2f} → {shift_rows.accuracy.iloc[0]:.2f}"
        gains = {
            f"against {row.against}": bracketed(
                Estimate(row.gain, row.low, row.high, row.n), "+.2f"
            )
            for row in shift_rows.itertuples()
        }
        rows.append({"task": task, "shift": setting, "accuracy": change} | gains)
    return pd.DataFrame(rows).fillna("–") if rows else found[["n"]]


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """On how many shifts simulation is clearly ahead of each rival, and on how many behind."""
    value = "simulation is clearly " + "; ".join(
        f"ahead of {name} on {(rows.low > 0).sum()} of {len(rows)} shifts, and behind on "
        f"{(rows.high < 0).sum()}"
        for name, rows in found.groupby("against", sort=False)
    )
    return verdicts.measured(value, found.groupby(["task", "setting"]).n.first().sum(), cases)
