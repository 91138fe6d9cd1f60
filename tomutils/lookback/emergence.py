"""Accuracy and signatures across the checkpoints of a tuning run."""

import pandas as pd

from tomutils.lookback.curves import FULL, MIN_PAIRS, THRESHOLD
from tomutils.lookback.figures import emergence_figure
from tomutils.lookback.study import Study
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep
from tomutils.lookback.verdicts import below_top
from tomutils.report.findings import Finding
from tomutils.report.stats import proportions


def accuracies(trials: pd.DataFrame) -> pd.DataFrame:
    """Accuracy with its interval, in one row for each kind of right answer."""
    named = trials.assign(measure="accuracy: " + trials.answers).sort_values("measure")
    return proportions(named, "correct", ["measure"], "value")


def peak(name: str, sweep: Sweep) -> pd.DataFrame:
    """The sweep's highest IIA below the last layer, as one row whose measure is `name`."""
    curve = below_top(sweep, FULL).rename(columns={"iia": "value"})
    best = curve.loc[[curve.value.idxmax()]] if len(curve) else pd.DataFrame({"n": [0]})
    return best.assign(measure=name)


def save_emergence(study: Study, subject: Subject, table: pd.DataFrame) -> None:
    study.recorded(subject)
    table = table.reindex(columns=["seed", "step", "measure", "value", "low", "high", "n", "layer"])
    reached = table[(table.value >= THRESHOLD) & (table.n >= MIN_PAIRS)]
    first = reached.groupby(["measure", "seed"]).step.min()
    parts = [
        f"{measure} "
        + "/".join(str(first.get((measure, seed), "never")) for seed in table.seed.unique())
        for measure in table.measure.unique()
    ]
    text = f"first checkpoint at {THRESHOLD}, by seed: {'; '.join(parts)}"
    note = f"n counts seeds. Checkpoints: {', '.join(map(str, table.step.unique()))}."
    curves = table.measure.nunique() * table.seed.nunique()
    said = f"{len(first)} of {curves} curves reach {THRESHOLD}"
    said += f", the first at step {first.min()} and the last at {first.max()}" * bool(len(first))
    finding = Finding("measured", text, table.seed.nunique(), subject.label, note, reading=said)
    study.report.save("emergence", table, finding, figure=emergence_figure(table, subject.label))
