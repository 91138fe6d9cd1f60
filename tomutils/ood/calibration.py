"""Whether a score can be read as a probability, at the natural rate of errors."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.exhibits import Finding
from tomutils.ood import metrics, verdicts
from tomutils.ood.case import VALIDATION, Case
from tomutils.ood.predictors import HEADLINE
from tomutils.ood.tables import named, scorable
from tomutils.ood.task import ID

RAW, SCALED = "raw", "rescaled on validation"
KEYS = ["method", "scores", "prompts"]
PLOTTED_BINS, FEWEST_IN_BIN = 5, 10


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
        sets = [own for _, own in group.groupby(["task", "setting"])]
        row = dict(zip(KEYS, key, strict=True))
        for name, measure in (("brier", metrics.brier), ("ece", metrics.calibration_error)):
            draws = [
                [
                    measure(own.correct.to_numpy(), own.p.to_numpy(), w)
                    for w in metrics.redrawn(own, rng)
                ]
                for own in sets
            ]
            mean = pd.Series(np.mean(draws, axis=0))
            row |= zip((name, f"{name}_low", f"{name}_high"), metrics.interval(mean), strict=True)
        rows.append(row | {"test_sets": len(sets), "n": len(group)})
    return pd.DataFrame(rows or [{"n": 0}])


def figure(found: pd.DataFrame, errors: pd.DataFrame) -> Figure:
    grid = [(scaling, method) for scaling in (RAW, SCALED) for method in HEADLINE]
    title = "Is a score of 0.8 right 80% of the time?"
    if found.empty:
        return plots.empty(title, "No task has enough errors on validation. Use a larger size.")
    drawn, axes = plots.panels(title, [f"{m}\n{s}" for s, m in grid], (3.0, 3.1), columns=4)
    for ax, (scaling, method) in zip(axes, grid, strict=True):
        ax.plot([0, 1], [0, 1], ":", color=plots.GREY, label="calibrated")
        for line, (prompts, colour) in enumerate([(ID, plots.BLUE), ("shifted", plots.ORANGE)]):
            key = [method, scaling, prompts]
            own = found[(found[KEYS] == key).all(axis=1)]
            if not own.empty:
                plots.curve(ax, _reliability(own), "p", "share", prompts, color=colour, marker="o")
                row = errors[(errors[KEYS] == key).all(axis=1)].iloc[0]
                text = f"Brier {row.brier:.2f}, ECE {row.ece:.2f}"
                ax.text(0, 0.97 - 0.08 * line, text, color=colour, size=8)
        ax.set(xlim=(-0.03, 1.03), xlabel="Score", ylabel="Share correct")
    pooled = "; ".join((found.task + ": " + found.subject).unique())
    plots.shared_legend(drawn, columns=3, title=textwrap.fill(f"Pooled over {pooled}", 150))
    return drawn


def _reliability(found: pd.DataFrame) -> pd.DataFrame:
    rows, rng = [], np.random.default_rng(0)
    for _, own in found.groupby(np.minimum((found.p * PLOTTED_BINS).astype(int), PLOTTED_BINS - 1)):
        if len(own) >= FEWEST_IN_BIN:
            weights = metrics.redrawn(own, rng)
            shares = pd.Series(weights @ own.correct.to_numpy() / weights.sum(axis=1))
            rows.append([np.average(own.p, weights=own.weight), *metrics.interval(shares)])
    return pd.DataFrame(rows, columns=["p", "share", "low", "high"], dtype=float)


def finding(errors: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    if not errors.n.any():
        return verdicts.too_few(cases)
    ece = errors.groupby(["scores", "prompts"], sort=False).ece
    spans = [f"{s}, {p}: {own.min():.2f}–{own.max():.2f}" for (s, p), own in ece]
    n = errors[(errors.method == HEADLINE[0]) & (errors.scores == RAW)].n.sum()
    used = [case for case in cases if not case.why_unscored(VALIDATION)]
    return verdicts.measured(f"ECE over the methods ({'; '.join(spans)})", n, used)
