"""The four ways to predict whether an answer is correct. Higher scores mean correct."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tomutils import engine
from tomutils.engine.measuring import measured
from tomutils.engine.stored import replay_of
from tomutils.errors import unknown
from tomutils.ood.answers import TEMPERATURES, Answer, Sample, ask, residuals_at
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

FIRST_TOKENS = 4
STRENGTHS = (0.05, 5e-4, 5e-6)  # a probe's C: the authors', then stronger penalties


Features = Callable[[Sequence[Answer]], np.ndarray]
Scorer = Callable[[Sequence[Answer]], np.ndarray]


def confidence(answers: Sequence[Answer], temperature: float, answer_only: bool) -> np.ndarray:
    """exp(mean log max softmax(z / T)), over the first tokens or the answer's."""
    scores = []
    for answer in answers:
        tokens, ends = list(range(len(answer.trace.ends))), answer.trace.ends
        if answer_only and (span := answer.parsed):
            # A token that holds part of a character may end where the one before it does.
            starts = [min(start, end - 1) for start, end in pairwise((0, *ends))]
            tokens = [t for t in tokens if ends[t] > span.start and starts[t] < span.end]
        else:
            tokens = tokens[:FIRST_TOKENS]
        logp, column = answer.trace.top_logp.numpy(), TEMPERATURES.index(temperature)
        scores.append(logp[tokens, column].sum(dtype=float) / len(tokens) if tokens else np.nan)
    return np.exp(scores)


def logistic(features: np.ndarray, labels: Sequence[object], c: float) -> LogisticRegression:
    """The authors' probe, on unscaled features, with each class given equal weight."""
    probe = LogisticRegression(C=c, tol=0.01, max_iter=1000, class_weight="balanced")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # countries are many
        return probe.fit(features.astype(float), labels)


def correctness_probe(candidates: Sequence[Features], train: Sample, validation: Sample) -> Scorer:
    """The features and penalty that do best on validation. Without errors to learn from, NaN."""
    if min(len(train.verified), len(train.wrong)) < FEWEST:
        return _no_score

    def fitted(features: Features, c: float) -> Scorer:
        probe = logistic(features(train.parsed), [a.correct for a in train.parsed], c)
        return lambda answers: probe.predict_proba(features(answers).astype(float))[:, 1]

    return _best([fitted(features, c) for features in candidates for c in STRENGTHS], validation)


def value_probe(features: Features, verified: Sequence[Answer]) -> Scorer:
    """How sure a classifier of the variable's value is."""
    probe = logistic(features(verified), [answer.value for answer in verified], STRENGTHS[0])
    return lambda answers: probe.predict_proba(features(answers).astype(float)).max(axis=1)


def distil(teacher: Scorer, features: Features, answers: Sequence[Answer]) -> Scorer:
    """A ridge regression that imitates `teacher`. It is never told which answers are right."""
    pupil = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
    pupil.fit(features(answers).astype(float), teacher(answers))
    return lambda new: pupil.predict(features(new).astype(float))


def _no_score(answers: Sequence[Answer]) -> np.ndarray:
    return np.full(len(answers), np.nan)


def _best(scorers: Sequence[Scorer], validation: Sample) -> Scorer:
    """The first scorer wins ties, and wins outright if validation lacks a class."""
    if len(scorers) == 1 or not (validation.verified and validation.wrong):
        return scorers[0]
    correct = [answer.correct for answer in validation.parsed]
    return max(scorers, key=lambda scorer: auc(correct, scorer(validation.parsed)))


@dataclass(frozen=True, eq=False)
class Predictor:
    """Every method, fitted on in-distribution prompts. With no alignment, the two baselines."""

    train: Sample
    validation: Sample
    alignment: Alignment | None = None
    n_bases: int = 16
    model: engine.LanguageModel | None = None  # if given, the probes' scores may be stored ones
    _fitted: dict[str, Scorer] = field(default_factory=dict, init=False)

    @cached_property
    def bases(self) -> list[Answer]:
        return spread(self.train.verified, self.n_bases)

    @cached_property
    def recipes(self) -> dict[str, Callable[[], Scorer]]:
        """For each method, the function that fits it."""
        found: dict[str, Callable[[], Scorer]] = {}
        for name, answer_only in (("first tokens", False), ("answer tokens", True)):
            for t, choices in (("T=1", [1.0]), ("T=2", [2.0]), ("tuned T", [1.0, *TEMPERATURES])):
                each = [
                    partial(confidence, temperature=c, answer_only=answer_only) for c in choices
                ]
                found[f"confidence, {name}, {t}"] = partial(_best, each, self.validation)
        found[PROBE] = partial(self.probe, "last", self.train.answers[0].layers[::-1])
        if (alignment := self.alignment) is not None:
            mean = self._over_bases
            stored, site = self._stored, [alignment.basis, vars(alignment.site)]
            probe = partial(correctness_probe, train=self.train, validation=self.validation)
            for name, part in ((CAUSAL_PROBE, "inside"), (BACKGROUND_PROBE, "outside")):
                fit = partial(probe, [getattr(alignment, part)])
                found[name] = partial(stored, [part, site], fit)
            found[TOKEN_LOSS] = lambda: lambda answers: np.exp(mean(alignment.token_logp, answers))
            found[SIMULATION] = lambda: partial(mean, alignment.hits)
            fit = partial(value_probe, alignment.inside, self.train.verified)
            found[VALUE_PROBE] = partial(stored, ["value", site], fit)
        return found

    def _distilled(self) -> Scorer:
        """Simulation's score on the training prompts, from the site and from the last token."""
        alignment = self.alignment
        assert alignment is not None
        top = alignment.subject.layers[-1]

        def features(answers: Sequence[Answer]) -> np.ndarray:
            return np.hstack([alignment.inside(answers), residuals_at(answers, "last", top)])

        def fit() -> Scorer:
            with engine.holding(alignment.subject.model, [base.prompt for base in self.bases]):
                return distil(self.scorer(SIMULATION), features, self.train.parsed)

        return self._stored([DISTILLED, alignment.basis, vars(alignment.site), self.n_bases], fit)

    def probe(self, token: str, layers: Sequence[int]) -> Scorer:
        """A correctness probe on a token's whole residual, at the best of `layers`."""
        features = [partial(residuals_at, token=token, layer=layer) for layer in layers]
        fit = partial(correctness_probe, features, self.train, self.validation)
        return self._stored([token, layers], fit)

    def _stored(self, features: object, fit: Callable[[], Scorer]) -> Scorer:
        """Residuals are too large to store, so a probe's scores are stored instead."""
        if self.model is None or replay_of(self.model) is None:
            return fit()
        model, fitted = self.model, cache(fit)
        recipe = [model, features, STRENGTHS, FEWEST, self._lessons]
        return lambda answers: np.array(
            measured(
                replay_of(model),
                "probe",
                answers,
                lambda some: fitted()(some).tolist(),
                common=recipe,
                own=lambda answer: answer.terms,
                check="retrained",
            )
        )

    @cached_property
    def _lessons(self) -> str:
        samples = self.train, self.validation
        return key_of([[(a.terms, a.value, a.correct) for a in own.parsed] for own in samples])

    def scorer(self, method: str) -> Scorer:
        if method not in self._fitted:
            on_request = {} if self.alignment is None else {DISTILLED: self._distilled}
            if method not in (recipes := self.recipes | on_request):
                raise unknown("method", method, recipes)
            self._fitted[method] = recipes[method]()
        return self._fitted[method]

    def scores(self, answers: Sequence[Answer], methods: Sequence[str] = ()) -> pd.DataFrame:
        """A row for each parsed answer, and a column for each method (by default, all)."""
        scorers = {name: self.scorer(name) for name in methods or self.recipes}
        if self.alignment is None or not answers:
            return pd.DataFrame(
                {name: f(answers) if answers else [] for name, f in scorers.items()}
            )
        with engine.holding(self.alignment.subject.model, [base.prompt for base in self.bases]):
            return pd.DataFrame({name: f(answers) for name, f in scorers.items()})

    def predict(self, items: Sequence[Item]) -> pd.DataFrame:
        """The model's reply to each item, with its scores. An unparsable reply has none."""
        assert self.alignment is not None
        answers = ask(self.alignment.subject, items)
        rows = pd.Index([row for row, answer in enumerate(answers) if answer.parsed])
        scores = self.scores([answers[row] for row in rows]).set_index(rows)
        said = [[a.item.text, a.trace.text, a.parsed and a.value] for a in answers]
        return pd.DataFrame(said, columns=["prompt", "reply", "value"]).join(scores)

    def _over_bases(
        self, measure: Callable[..., np.ndarray], sources: Sequence[Answer]
    ) -> np.ndarray:
        swaps = [(base, source) for source in sources for base in self.bases]
        return measure(swaps).reshape(len(sources), -1).mean(axis=1)
