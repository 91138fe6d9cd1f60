"""Whether a score can be read as a probability, at the natural rate of errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tomutils.ood import metrics, verdicts
from tomutils.ood.case import VALIDATION, Case
from tomutils.ood.labels import HEADLINE, KEYS, RAW, SCALED
from tomutils.ood.tables import named, scorable
from tomutils.ood.task import ID
from tomutils.report.findings import Finding
from tomutils.report.stats import interval


def probabilities(cases: Sequence[Case]) -> pd.DataFrame:
    """Scores as probabilities `p`, with a row for each answer, method and scaling.

    Only tasks with enough errors on validation are included.
    """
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


def finding(errors: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The range of ECE over the methods, for each scaling and kind of prompt."""
    if not errors.n.any():
        return verdicts.too_few(cases)
    ece = errors.groupby(["scores", "prompts"], sort=False).ece
    spans = [
        f"{scaling}, {prompts}: {values.min():.2f}–{values.max():.2f}"
        for (scaling, prompts), values in ece
    ]
    n = errors[(errors.method == HEADLINE[0]) & (errors.scores == RAW)].n.sum()
    used = [case for case in cases if not case.why_unscored(VALIDATION)]
    return verdicts.measured(f"ECE over the methods ({'; '.join(spans)})", n, used)
