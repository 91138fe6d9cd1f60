"""The fitted predictors on new shifts, with the gate that each shift must pass."""

from typing import Any, NamedTuple

import pandas as pd

from tomutils.ood import gains, tables
from tomutils.ood.answers import Sample, sample
from tomutils.ood.case import Case
from tomutils.ood.fresh_shifts import SHIFTS, Shift
from tomutils.ood.labels import (
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    CONFIDENCE,
    PROBE,
    SIMULATION,
    TOKEN_LOSS,
)
from tomutils.ood.study import Study
from tomutils.ood.task import ID, Item, Task

METHODS = SIMULATION, TOKEN_LOSS, CONFIDENCE, PROBE, CAUSAL_PROBE, BACKGROUND_PROBE
LEAST_FALL = 0.1  # in accuracy, for a rewriting to count as a shift
CLAIMS = "fig_fresh_shifts", "table_fresh_shifts", "table_fresh_signal", "table_fresh_location"


class Fresh(NamedTuple):
    """The new shifts of some cases, and the scores on those that pass the gate."""

    cases: list[Case]
    shifts: pd.DataFrame  # a row for each, with its accuracy and any `problem`
    trials: pd.DataFrame  # a row for each scored answer


def measure(study: Study) -> Fresh:
    """Answer each new shift until it has `fresh_answers` right and as many wrong, and score those.

    The predictors are the first fold's, as fitted in distribution.
    """
    settings, rows, parts = study.settings, [], []
    cases = [study.case(task) for name, task in study.tasks.items() if name in SHIFTS]
    cases = [case for case in cases if not case.problem]
    fitted = [(case, case.predictors[0], case.sample(ID).accuracy) for case in cases]
    with study.report.testing(*CLAIMS):
        for case, predictor, unshifted in fitted:
            task, n = case.subject.task, settings.fresh_answers
            most = min(settings.n_test, case.most_prompts or settings.n_test)
            for name, shift in SHIFTS[task.name].items():
                items = new_prompts(task, shift, settings.seed)
                answers, names = sample(case.subject, items, most, n), tables.named(case, name)
                problem = failed_gate(answers, unshifted, n)
                rows.append(names | {"unshifted": unshifted} | tables.counts(answers))
                rows[-1]["problem"] = problem
                if not problem:
                    balanced = answers.verified[:n] + answers.wrong[:n]
                    parts.append(
                        case.score(answers, [predictor], METHODS, [balanced]).assign(**names)
                    )
    columns = [
        "task",
        "setting",
        "subject",
        "unshifted",
        "accuracy",
        "chance",
        "right",
        "wrong",
        "unparsable",
        "problem",
    ]
    trials = pd.concat(parts) if parts else pd.DataFrame(columns=columns[:3])
    return Fresh(cases, pd.DataFrame(rows, columns=columns), trials)


def new_prompts(task: Task, shift: Shift, seed: int) -> list[Item]:
    """The test prompts under `shift`, but for any whose text one of the task's sets already has."""
    known = {item.text for items in task.prompts.values() for item in items}
    return [item for item in map(shift, task.drawn(ID, "test", seed)) if item.text not in known]


def failed_gate(answers: Sample, unshifted: float, n: int) -> str:
    """Why a shift's answers cannot test a predictor, or "" if they can."""
    if not answers.beats_chance:
        return "at chance"
    if answers.accuracy > unshifted - LEAST_FALL:
        return f"accuracy falls by less than {LEAST_FALL}"
    if min(len(answers.verified), len(answers.wrong)) < n:
        return f"fewer than {n} right or wrong answers"
    return answers.fault("its replies")


def exhibit(study: Study, slug: str, fresh: Fresh, method: str, *rivals: str, **shown: Any) -> None:
    """Report whether `method` beats each of `rivals`, over the new shifts that pass the gate.

    `shown` may replace the `table` of its gains, and its `summary` by a `figure`.
    """
    found = gains.table(fresh.trials, [method], rivals)
    left_out = fresh.shifts[fresh.shifts.problem != ""]
    reasons = "; ".join(
        f"{row.task}, {row.setting}: {row.problem}" for row in left_out.itertuples()
    )
    by_task = found[found.task != ""].groupby(["task", "against"], sort=False).gain.mean()
    note = "Mean gain by task: " + "; ".join(
        f"{task} {', '.join(f'{gain:+.2f}' for gain in own)}"
        for task, own in by_task.groupby("task", sort=False)
    )
    shown = shown or {"table": found, "summary": gains.side_by_side(found)}
    study.exhibit(
        slug,
        n=len(fresh.trials),
        cases=fresh.cases,
        trials=fresh.trials,
        note=f"{note}." + f" Left out: {reasons}." * bool(reasons),
        **gains.judged(fresh.trials, method, rivals),
        **shown,
    )
