"""What each error predictor needs, and how long it takes to fit and to score."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pandas as pd

from tomutils import engine
from tomutils.engine import LanguageModel
from tomutils.engine.edits import edit_key
from tomutils.engine.measuring import measured_once
from tomutils.engine.stored import replay_of
from tomutils.ood import verdicts
from tomutils.ood.answers import ask
from tomutils.ood.case import TRAIN, VALIDATION, Case
from tomutils.ood.labels import CONFIDENCE, HEADLINE, PROBE, SIMULATION, VALUE_PROBE
from tomutils.report.findings import Finding

N_TIMED = 16  # prompts
ANSWERING = "answering alone"
NEEDS = {
    ANSWERING: "",
    CONFIDENCE: "logits; right and wrong answers only to tune T",
    PROBE: "activations; right and wrong answers",
    SIMULATION: "a causal model, gradients and patching; right answers",
    VALUE_PROBE: "a causal model and gradients; right answers",
}


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """Each method's needs, seconds to fit, and milliseconds a prompt.

    Fitting counts the site search and one fold. Scoring is beyond the cost of answering.
    """
    rows = [row for case in cases if not case.problem for row in _timings(case)]
    columns = ["task", "subject", "method", "needs", "seconds_to_fit", "ms_per_prompt", "n"]
    return (
        pd.DataFrame(rows, columns=columns) if rows else pd.DataFrame([{"n": 0}], columns=columns)
    )


def _timings(case: Case) -> list[list[object]]:
    """A case's rows of `table`. Stored times are those of the machine that measured them."""
    model, basis = case.subject.model, case.alignments[0].basis
    residuals = [
        a.trace.residuals for name in (TRAIN, VALIDATION) for a in case.sample(name).parsed
    ]
    request = [model, case.subject.label, basis, residuals, case.settings.n_bases, N_TIMED, NEEDS]
    request += edits_to_predictors(case)
    return measured_once(replay_of(model), "time", request, lambda: _time_methods(case), "never")


def edits_to_predictors(case: Case) -> list[str]:
    """The terms that a timing's key needs, so that an edited method is timed again."""
    names = "confidence", "correctness_probe", "value_probe", "hits", "simulation"
    return edit_key("predictors", *(getattr(case.subject.lesson, name) for name in names))


def _time_methods(case: Case) -> list[list[object]]:
    subject, alignment = case.subject, case.alignments[0]
    answers, predictor = case.sample(VALIDATION).parsed[:N_TIMED], case.predictor(0, alignment)
    das_seconds = alignment.seconds + sum(tried.seconds for tried, _ in case.tries.values())
    bases = [base.prompt for base in predictor.bases]
    with uncached(subject.model):
        seconds = {ANSWERING: (0.0, seconds_of(ask, subject, [answer.item for answer in answers]))}
        with engine.holding(subject.model, bases):
            # The bases run once, however many prompts follow.
            setup_seconds = {
                VALUE_PROBE: das_seconds,
                SIMULATION: das_seconds + seconds_of(engine.logits, subject.model, bases),
            }
            for method in HEADLINE:
                fitting = setup_seconds.get(method, 0) + seconds_of(predictor.scorer, method)
                seconds[method] = fitting, seconds_of(predictor.scores, answers, [method])
    if predictor.scores(answers, [PROBE])[PROBE].isna().any():  # it had no errors to learn from
        del seconds[PROBE]
    names, n = (subject.task.name, subject.label), len(answers)
    return [
        [*names, method, NEEDS[method], round(fitting), round(1000 * scoring / n, 1), n]
        for method, (fitting, scoring) in seconds.items()
    ]


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The time that simulation adds, as a multiple of the time of answering."""
    if not found.n.any():
        return verdicts.too_few(cases)
    ms_per_prompt = found.pivot(index="task", columns="method", values="ms_per_prompt")
    ratios = ms_per_prompt[SIMULATION] / ms_per_prompt[ANSWERING]
    value = f"simulation adds {ratios.min():.2f} to {ratios.max():.2f} times the cost of answering"
    note = "Times depend on the machine and on its load."
    return verdicts.measured(value, found[found.method == ANSWERING].n.sum(), cases, note)


def seconds_of(function: Callable[..., object], *args: object) -> float:
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


@contextmanager
def uncached(model: LanguageModel) -> Iterator[None]:
    used_cache, model.use_cache = model.use_cache, False
    try:
        yield
    finally:
        model.use_cache = used_cache
