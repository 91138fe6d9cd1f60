"""Accuracy and signatures across the checkpoints of a tuning run."""

import pandas as pd
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.exhibits import Finding
from tomutils.lookback.figures import MARKERS
from tomutils.lookback.study import Study
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import FULL, Sweep
from tomutils.lookback.verdicts import MIN_PAIRS, THRESHOLD, below_top
from tomutils.stats import proportions


def accuracies(trials: pd.DataFrame) -> pd.DataFrame:
    """One row for each kind of right answer."""
    named = trials.assign(measure="accuracy: " + trials.answers).sort_values("measure")
    return proportions(named, "correct", ["measure"], "value")


def peak(name: str, sweep: Sweep) -> pd.DataFrame:
    """One row: the best layer below the last."""
    curve = below_top(sweep, FULL).rename(columns={"iia": "value"})
    best = curve.loc[[curve.value.idxmax()]] if len(curve) else pd.DataFrame({"n": [0]})
    return best.assign(measure=name)


def emergence_figure(table: pd.DataFrame, subject: str) -> Figure:
    """One panel a measure and one line a seed. Points with too few pairs are left out."""
    measures = table.measure.unique().tolist()
    title = f"Accuracy and signatures during tuning\n{subject}"
    figure, axes = plots.panels(title, measures, size=(3.1, 2.5), columns=3)
    for ax, measure in zip(axes, measures, strict=True):
        own = table[(table.measure == measure) & (table.n >= MIN_PAIRS)]
        for k, (seed, line) in enumerate(own.groupby("seed")):
            style = {"color": plots.PALETTE[k % 6], "marker": MARKERS[k % 6]}
            plots.curve(ax, line, "step", "value", f"seed {seed}", **style)
        ylabel = "Accuracy" if measure.startswith("accuracy") else "Peak IIA"
        ax.set(xlabel="Tuning step", ylabel=ylabel, xlim=(0, table.step.max() * 1.05))
        ax.set_ylim(-0.03, 1.03)
    plots.shared_legend(figure, columns=4)
    return figure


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
    finding = Finding("measured", text, table.seed.nunique(), subject.label, note)
    study.report.save("emergence", table, finding, figure=emergence_figure(table, subject.label))
