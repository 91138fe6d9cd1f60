"""The rules that turn intervals into verdicts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tomutils.ood.case import Case
from tomutils.ood.labels import (
    AT_ANSWER,
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    CONFIDENCE,
    PROBE,
    SIMULATION,
)
from tomutils.ood.metrics import resampled_auc
from tomutils.ood.tables import scorable
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, interval, share
from tomutils.report.verdicts import Evidence, Kind, judged


def subjects(cases: Sequence[Case]) -> str:
    """A text that lists each subject with its tasks, and any stand-in for the authors' prompts."""
    tasks: dict[str, list[str]] = {}
    for case in cases:
        task = case.subject.task
        name = f"{task.name}, with {task.source}" if "stand-in" in task.source else task.name
        tasks.setdefault(case.subject.label, []).append(name)
    return "; ".join(f"{label} [{'; '.join(names)}]" for label, names in tasks.items())


def measured(value: str, n: int, cases: Sequence[Case], note: str = "") -> Finding:
    """The finding for an exhibit that tests no claim. It is inconclusive if `n` is 0."""
    if not n:
        return too_few(cases)
    return Finding("measured", value, int(n), subjects(cases), note)


def too_few(cases: Sequence[Case]) -> Finding:
    """The inconclusive finding for cases with too few right and wrong answers."""
    remedy = "Use a larger size, or another model."
    return Finding("inconclusive", "too few right and wrong answers", 0, subjects(cases), remedy)


def estimate(draws: pd.Series, n: int) -> Estimate:
    return Estimate(*interval(draws), n)


def judged_on(
    slug: str,
    cases: Sequence[Case],
    effects: Sequence[Estimate],
    controls: Sequence[Estimate],
    value: str,
    n: int,
    faults: Sequence[str],
    note: str = "",
) -> Finding:
    """The verdict on the claim of the exhibit `slug`, from its effects and their controls."""
    kind: Kind = "tuned stand-in" if any(map(_is_tuned, cases)) else "pretrained"
    evidence = Evidence(effects, controls, kind, faults)
    return judged(f"ood.{slug}", evidence, value, n, subjects(cases), note)


def _faults(cases: Sequence[Case], *, shifted: bool) -> list[str]:
    return [case.fault(setting) for case, setting in scorable(cases, shifted=shifted)]


def _is_tuned(case: Case) -> bool:
    return "stand-in" in case.subject.label


def _deciding(cases: Sequence[Case]) -> Sequence[Case]:
    """The cases with a pretrained subject, or all if there are none.

    A tuned subject is shown in the tables, but otherwise has no vote.
    """
    return [case for case in cases if not _is_tuned(case)] or cases


def signed(draws: pd.Series) -> str:
    """Bootstrap draws as text: the signed value and its 95% interval."""
    return "{:+.3f} (95% interval {:+.3f} to {:+.3f})".format(*interval(draws))


def in_distribution(table: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The verdict on whether simulation predicts correctness in distribution.

    The sample size is the number of tasks. The control gives each answer another's score.
    """
    rows, cases = table[table.method == SIMULATION], _deciding(cases)
    value = "simulation AUC " + ", ".join(f"{row.task} {row.auc:.2f}" for row in rows.itertuples())
    note = " ".join(f"{row.task} is {row.problem}." for row in table[table.n == 0].itertuples())
    if not (test_sets := [case.scored(s) for case, s in scorable(cases, shifted=False)]):
        return too_few(cases)
    permute = np.random.default_rng(0).permutation
    shuffled = [scored.assign(**{SIMULATION: permute(scored[SIMULATION])}) for scored in test_sets]
    effects, controls = (
        [
            estimate(resampled_auc(scored, [SIMULATION])[SIMULATION], len(test_sets))
            for scored in side
        ]
        for side in (test_sets, shuffled)
    )
    n, faults = sum(map(len, test_sets)), _faults(cases, shifted=False)
    return judged_on("table_id_auc", cases, effects, controls, value, n, faults, note)


def gains(cases: Sequence[Case], method: str | None, baseline: str) -> pd.DataFrame:
    """Draws of the paired difference in AUC, with a column for each shift that has both.

    Without a `method`, the difference is that of a constant score.
    """
    by_shift = {}
    for case, setting in scorable(cases, shifted=True):
        draws = resampled_auc(case.scored(setting), list(filter(None, [method, baseline])))
        method_auc = draws[method] if method else 0.5
        by_shift[f"{case.subject.task.name} {setting}"] = method_auc - draws[baseline]
    return pd.DataFrame(by_shift, dtype=float).dropna(axis=1)


def _beats(
    slug: str, cases: Sequence[Case], method: str, baselines: Sequence[str], note: str = ""
) -> Finding:
    """The verdict on whether `method` has a higher AUC under shift than each of `baselines`.

    The sample size is the number of shifts, but an interval resamples only the prompts within each.
    """
    cases, effects, controls, parts = _deciding(cases), [], [], []
    if not (n_prompts := sum(len(case.scored(s)) for case, s in scorable(cases, shifted=True))):
        return too_few(cases)
    for baseline in baselines:
        by_shift, constant = gains(cases, method, baseline), gains(cases, None, baseline)
        if not (n := by_shift.shape[1]):
            effects.append(share([]))
            continue
        effects.append(estimate(by_shift.mean(axis=1), n))
        controls.append(estimate(constant[by_shift.columns].mean(axis=1), n))
        ahead = f"ahead on {(by_shift.iloc[0] > 0).sum()} of {n} shifts"
        parts.append(f"against “{baseline}” {signed(by_shift.mean(axis=1))}, {ahead}")
    value = f"mean gain in AUC of “{method}” " + ("; ".join(parts) or "is unknown")
    faults = _faults(cases, shifted=True)
    note = f"The intervals resample prompts, so they hold for these shifts alone. {note}".strip()
    return judged_on(slug, cases, effects, controls, value, n_prompts, faults, note)


def under_shift(table: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The verdict on whether simulation beats confidence and the probe under shift."""
    scored = table[table.method != AT_ANSWER].dropna(subset="auc")
    if scored.empty:
        return too_few(cases)
    best = scored.loc[scored.groupby(["task", "setting"]).auc.idxmax()]
    wins = best.method.str.partition(",")[0].value_counts()
    note = "Best of all variants: " + ", ".join(f"{name} on {n}" for name, n in wins.items()) + "."
    for row in table[table.n == 0].itertuples():
        note += f" {row.task} {row.setting} is {row.problem}."
    return _beats("table_ood_auc", cases, SIMULATION, [CONFIDENCE, PROBE], note)


def causal_features(cases: Sequence[Case]) -> Finding:
    """The verdict on whether a probe on the variable beats one on the background under shift."""
    return _beats("fig_location_auc", cases, CAUSAL_PROBE, [BACKGROUND_PROBE])
