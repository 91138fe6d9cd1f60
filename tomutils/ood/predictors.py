"""The four ways to predict whether an answer is correct. Higher scores mean correct."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tomutils import engine
from tomutils.engine.edits import edit_key
from tomutils.engine.measuring import measured
from tomutils.engine.stored import replay_of
from tomutils.errors import unknown
from tomutils.ood.answers import (
    TEMPERATURES,
    Answer,
    Features,
    Sample,
    Scorer,
    Subject,
    ask,
    residuals_at,
)
from tomutils.ood.interchange import Alignment, spread
from tomutils.ood.labels import (
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    DISTILLED,
    PROBE,
    SIMULATION,
    TOKEN_LOSS,
    VALUE_PROBE,
)
from tomutils.ood.metrics import FEWEST, auc
from tomutils.ood.task import Item
from tomutils.storage.cache import key_of

STRENGTHS = (0.05, 5e-4, 5e-6)  # a probe's C: the authors', then stronger penalties


@contextmanager
def quietly() -> Iterator[None]:
    """Silence scikit-learn's warnings of a probe that stops early, or that has many classes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # countries are many
        yield


def distil(teacher: Scorer, features: Features, answers: Sequence[Answer]) -> Scorer:
    """A ridge regression that imitates `teacher`. It is never told which answers are right."""
    pupil = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
    pupil.fit(features(answers).astype(float), teacher(answers))
    return lambda new: pupil.predict(features(new).astype(float))


def _no_score(answers: Sequence[Answer]) -> np.ndarray:
    return np.full(len(answers), np.nan)


def _best_scorer(scorers: Sequence[Scorer], validation: Sample) -> Scorer:
    """The scorer with the best validation AUC; the first on a tie, or if a class is missing."""
    if len(scorers) == 1 or not (validation.verified and validation.wrong):
        return scorers[0]
    correct = [answer.correct for answer in validation.parsed]
    return max(scorers, key=lambda scorer: auc(correct, scorer(validation.parsed)))


@dataclass(frozen=True, eq=False)
class Predictor:
    """The scorers of every method, fitted on in-distribution prompts.

    With no alignment, there are only the baselines: confidence and the last-token probe.
    """

    subject: Subject = field(repr=False)
    train: Sample
    validation: Sample
    alignment: Alignment | None
    n_bases: int
    _fitted: dict[str, Scorer] = field(default_factory=dict, init=False)

    @cached_property
    def bases(self) -> list[Answer]:
        """The verified training prompts that simulation patches each test prompt into."""
        return spread(self.train.verified, self.n_bases)

    @cached_property
    def recipes(self) -> dict[str, Callable[[], Scorer]]:
        """For each method, the function that fits it."""
        recipes: dict[str, Callable[[], Scorer]] = {}
        lesson = self.subject.lesson
        for name, answer_only in (("first tokens", False), ("answer tokens", True)):
            for t, choices in (("T=1", [1.0]), ("T=2", [2.0]), ("tuned T", [1.0, *TEMPERATURES])):
                scorers = [
                    partial(lesson.confidence, temperature=c, answer_only=answer_only)
                    for c in choices
                ]
                recipes[f"confidence, {name}, {t}"] = partial(
                    _best_scorer, scorers, self.validation
                )
        recipes[PROBE] = partial(self.probe, "last", self.subject.layers[::-1])
        if (alignment := self.alignment) is not None:
            simulated = partial(lesson.simulation, bases=self.bases)
            stored, site = self._stored, [alignment.basis, vars(alignment.site)]
            for name, part in ((CAUSAL_PROBE, "inside"), (BACKGROUND_PROBE, "outside")):
                fit = partial(self._best_probe, [getattr(alignment, part)])
                recipes[name] = partial(stored, [part, site], fit)
            recipes[TOKEN_LOSS] = lambda: (
                lambda tests: np.exp(simulated(alignment.token_logp, tests))
            )
            recipes[SIMULATION] = lambda: partial(simulated, alignment.hits)
            fit = partial(lesson.value_probe, alignment.inside, self.train.verified, STRENGTHS[0])
            recipes[VALUE_PROBE] = partial(stored, ["value", site], fit)
        return recipes

    def _distilled(self, alignment: Alignment) -> Scorer:
        """A regression of simulation's training scores on the site and the last token."""
        lesson, top = self.subject.lesson, self.subject.layers[-1]

        def features(answers: Sequence[Answer]) -> np.ndarray:
            return np.hstack([alignment.inside(answers), residuals_at(answers, "last", top)])

        def fit() -> Scorer:
            with engine.holding(self.subject.model, [base.prompt for base in self.bases]):
                return distil(self.scorer(SIMULATION), features, self.train.parsed)

        edits = edit_key("simulation", lesson.hits, lesson.simulation)
        recipe = [DISTILLED, alignment.basis, vars(alignment.site), self.n_bases, *edits]
        return self._stored(recipe, fit)

    def _best_probe(self, candidates: Sequence[Features]) -> Scorer:
        """The correctness probe whose features and penalty do best on validation prompts.

        Without errors to learn from, its scores are NaN.
        """
        if min(len(self.train.verified), len(self.train.wrong)) < FEWEST:
            return _no_score
        fit = partial(self.subject.lesson.correctness_probe, train=self.train.parsed)
        return _best_scorer(
            [fit(features, c=c) for features in candidates for c in STRENGTHS], self.validation
        )

    def probe(self, token: str, layers: Sequence[int]) -> Scorer:
        """A correctness probe on a token's whole residual, at the best of `layers`."""
        features = [partial(residuals_at, token=token, layer=layer) for layer in layers]
        fit = partial(self._best_probe, features)
        return self._stored([token, layers], fit)

    def _stored(self, features: object, fit: Callable[[], Scorer]) -> Scorer:
        """The probe that `fit` makes, scoring from stored measurements where the model has them.

        Residuals are too large to store, so a probe's scores are stored instead.
        """
        model, lesson, fitted = self.subject.model, self.subject.lesson, cache(quietly()(fit))
        if replay_of(model) is None:
            return fitted()
        edits = edit_key("probes", lesson.correctness_probe, lesson.value_probe)
        recipe = [model, features, STRENGTHS, FEWEST, self._training_digest, *edits]
        return lambda answers: np.array(
            measured(
                replay_of(model),
                "probe",
                answers,
                lambda batch: fitted()(batch).tolist(),
                common=recipe,
                own=lambda answer: answer.terms,
                check="retrained",
            )
        )

    @cached_property
    def _training_digest(self) -> str:
        samples = self.train, self.validation
        return key_of(
            [[(a.terms, a.value, a.correct) for a in sample.parsed] for sample in samples]
        )

    def scorer(self, method: str) -> Scorer:
        """The function that scores answers by `method`, fitted on first use."""
        if method not in self._fitted:
            on_request = (
                {DISTILLED: partial(self._distilled, self.alignment)} if self.alignment else {}
            )
            if method not in (recipes := self.recipes | on_request):
                raise unknown("method", method, recipes)
            self._fitted[method] = recipes[method]()
        return self._fitted[method]

    def scores(self, answers: Sequence[Answer], methods: Sequence[str] = ()) -> pd.DataFrame:
        """A row of scores for each parsed answer, and a column for each method (default: all)."""
        scorers = {name: self.scorer(name) for name in methods or self.recipes}
        bases = self.bases if self.alignment and answers else []
        with engine.holding(self.subject.model, [base.prompt for base in bases]):
            return pd.DataFrame(
                {name: f(answers) if answers else [] for name, f in scorers.items()}
            )

    def predict(self, items: Sequence[Item]) -> pd.DataFrame:
        """The model's reply to each item, with its scores. An unparsable reply has none."""
        answers = ask(self.subject, items)
        rows = pd.Index([row for row, answer in enumerate(answers) if answer.parsed])
        scores = self.scores([answers[row] for row in rows]).set_index(rows)
        replies = [[a.item.text, a.trace.text, a.parsed and a.value] for a in answers]
        return pd.DataFrame(replies, columns=["prompt", "reply", "value"]).join(scores)
