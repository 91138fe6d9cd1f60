"""Simulation distilled into a regression, which needs no pass beyond the one that answers."""

from collections.abc import Sequence

import pandas as pd

from tomutils import engine
from tomutils.engine.measuring import measured_once
from tomutils.engine.stored import replay_of
from tomutils.ood import cost, tables, verdicts
from tomutils.ood.case import FOLDS, VALIDATION, Case
from tomutils.ood.labels import CONFIDENCE, DISTILLED, SIMULATION
from tomutils.ood.task import ID
from tomutils.report.findings import Finding

METHODS = (SIMULATION, DISTILLED, CONFIDENCE)


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """The AUC and the time a prompt of simulation, distilled simulation and confidence.

    Each test set is scored by the predictors of the first fold.
    """
    rows = []
    for case, setting in tables.cells(cases):
        if problem := case.why_unscored(setting):
            method_rows = tables.auc_rows(pd.DataFrame(), None, problem)
        else:
            scored = case.score(case.sample(setting), case.predictors[:1] * FOLDS, METHODS)
            times = _ms_per_prompt(case)
            method_rows = tables.auc_rows(scored, case.sample(setting), "")
            method_rows = [
                row | {"ms_per_prompt": times[str(row["method"])]} for row in method_rows
            ]
        rows += [tables.named(case, setting) | row for row in method_rows]
    times_taken = [row.get("ms_per_prompt") for row in rows]
    return tables.auc_frame(rows, "task", "setting", "subject").assign(ms_per_prompt=times_taken)


def _ms_per_prompt(case: Case) -> dict[str, float]:
    model, answers = case.subject.model, case.sample(VALIDATION).parsed[: cost.N_TIMED]

    def timed() -> list[float]:
        predictor = case.predictor(0, case.alignments[0])
        bases = [base.prompt for base in predictor.bases]
        predictor.scores(answers, METHODS)  # fits them
        with cost.uncached(model), engine.holding(model, bases):
            engine.logits(model, bases)  # the bases run once, however many prompts follow
            seconds = [cost.seconds_of(predictor.scores, answers, [name]) for name in METHODS]
        return [1000 * total / len(answers) for total in seconds]

    request = [model, case.alignments[0].basis, [a.terms for a in answers], case.settings.n_bases]
    request += cost.edits_to_predictors(case)
    milliseconds = measured_once(replay_of(model), "time", [request, METHODS], timed, "never")
    return dict(zip(METHODS, milliseconds, strict=True))


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """Distilled simulation's mean AUC under shift and its time, against the other methods'."""
    shifted = found[(found.setting != ID) & (found.n > 0)]
    if shifted.empty:
        return verdicts.too_few(cases)
    auc, ms = (shifted.groupby("method")[column].mean() for column in ("auc", "ms_per_prompt"))
    value = (
        f"mean AUC under shift {auc[DISTILLED]:.2f}, against {auc[SIMULATION]:.2f} for simulation "
        f"and {auc[CONFIDENCE]:.2f} for confidence; {ms[DISTILLED]:.1f} ms a prompt, against "
        f"{ms[SIMULATION]:.1f}"
    )
    n = shifted[shifted.method == DISTILLED].n.sum()
    note = "All three are those of the first fold. Times are beyond the cost of answering."
    return verdicts.measured(value, n, cases, note)
