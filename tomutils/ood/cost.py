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
from tomutils.ood import tables
from tomutils.ood.answers import ask
from tomutils.ood.case import FOLDS, TRAIN, VALIDATION, Case
from tomutils.ood.labels import CONFIDENCE, DISTILLED, HEADLINE, PROBE, SIMULATION, VALUE_PROBE

N_TIMED = 16  # prompts
COMPARED = (SIMULATION, DISTILLED, CONFIDENCE)  # in the table of the distilled predictor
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
    rows: list = [row for case in cases if not case.problem for row in _timings(case)]
    columns = ["task", "subject", "method", "needs", "seconds_to_fit", "ms_per_prompt", "n"]
    return pd.DataFrame(rows or [{"n": 0}], columns=columns)


def _timings(case: Case) -> list[list[object]]:
    """A case's rows of `table`. Stored times are those of the machine that measured them."""
    model, basis = case.subject.model, case.alignments[0].basis
    residuals = [
        a.trace.residuals for name in (TRAIN, VALIDATION) for a in case.sample(name).parsed
    ]
    request = [model, case.subject.label, basis, residuals, case.settings.n_bases, N_TIMED, NEEDS]
    request += _edits_to_predictors(case)
    return measured_once(replay_of(model), "time", request, lambda: _time_methods(case), "never")


def _edits_to_predictors(case: Case) -> list[str]:
    """The terms that a timing's key needs, so that an edited method is timed again."""
    names = "confidence", "correctness_probe", "value_probe", "hits", "simulation"
    return edit_key("predictors", *(getattr(case.subject.lesson, name) for name in names))


def _time_methods(case: Case) -> list[list[object]]:
    subject, alignment = case.subject, case.alignments[0]
    answers, predictor = case.sample(VALIDATION).parsed[:N_TIMED], case.predictor(0, alignment)
    das_seconds = alignment.seconds + sum(tried.seconds for tried, _ in case.tries.values())
    bases = [base.prompt for base in predictor.bases]
    with _uncached(subject.model):
        seconds = {ANSWERING: (0.0, _seconds_of(ask, subject, [answer.item for answer in answers]))}
        with engine.holding(subject.model, bases):
            # The bases run once, however many prompts follow.
            setup_seconds = {
                VALUE_PROBE: das_seconds,
                SIMULATION: das_seconds + _seconds_of(engine.logits, subject.model, bases),
            }
            for method in HEADLINE:
                fitting = setup_seconds.get(method, 0) + _seconds_of(predictor.scorer, method)
                seconds[method] = fitting, _seconds_of(predictor.scores, answers, [method])
    if predictor.scores(answers, [PROBE])[PROBE].isna().any():  # it had no errors to learn from
        del seconds[PROBE]
    names, n = (subject.task.name, subject.label), len(answers)
    return [
        [*names, method, NEEDS[method], round(fitting), round(1000 * scoring / n, 1), n]
        for method, (fitting, scoring) in seconds.items()
    ]


def _seconds_of(function: Callable[..., object], *args: object) -> float:
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


@contextmanager
def _uncached(model: LanguageModel) -> Iterator[None]:
    used_cache, model.use_cache = model.use_cache, False
    try:
        yield
    finally:
        model.use_cache = used_cache


def distilled(cases: Sequence[Case]) -> pd.DataFrame:
    """The AUC and the time a prompt of simulation, distilled simulation and confidence.

    Each test set is scored by the predictors of the first fold.
    """
    rows = []
    for case, setting in tables.cells(cases):
        if problem := case.why_unscored(setting):
            method_rows = tables.auc_rows(pd.DataFrame(), None, problem)
        else:
            scored = case.score(case.sample(setting), case.predictors[:1] * FOLDS, COMPARED)
            times = _ms_per_prompt(case)
            method_rows = tables.auc_rows(scored, case.sample(setting), "")
            method_rows = [
                row | {"ms_per_prompt": times[str(row["method"])]} for row in method_rows
            ]
        rows += [tables.named(case, setting) | row for row in method_rows]
    times_taken = [row.get("ms_per_prompt") for row in rows]
    return tables.auc_frame(rows, "task", "setting", "subject").assign(ms_per_prompt=times_taken)


def _ms_per_prompt(case: Case) -> dict[str, float]:
    model, answers = case.subject.model, case.sample(VALIDATION).parsed[:N_TIMED]

    def timed() -> list[float]:
        predictor = case.predictor(0, case.alignments[0])
        bases = [base.prompt for base in predictor.bases]
        predictor.scores(answers, COMPARED)  # fits them
        with _uncached(model), engine.holding(model, bases):
            engine.logits(model, bases)  # the bases run once, however many prompts follow
            seconds = [_seconds_of(predictor.scores, answers, [name]) for name in COMPARED]
        return [1000 * total / len(answers) for total in seconds]

    request = [model, case.alignments[0].basis, [a.terms for a in answers], case.settings.n_bases]
    request += _edits_to_predictors(case)
    milliseconds = measured_once(replay_of(model), "time", [request, COMPARED], timed, "never")
    return dict(zip(COMPARED, milliseconds, strict=True))
