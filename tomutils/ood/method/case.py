"""One model on one task: answer, localise the variable, fit the predictors, and score them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from tomutils import engine
from tomutils.errors import TomutilsError
from tomutils.ood.data.task import ID, Item
from tomutils.ood.method.answers import Answer, Sample, Subject, sample
from tomutils.ood.method.interchange import (
    Alignment,
    Site,
    Swap,
    align,
    changing_swaps,
    spread,
    unchanged,
)
from tomutils.ood.method.metrics import FEWEST
from tomutils.ood.method.predictors import Predictor
from tomutils.ood.settings import Settings
from tomutils.report.stats import share

FOLDS = 3
TRAIN, VALIDATION = "train", "validation"


@dataclass(eq=False)
class Case:
    """Each stage runs when it is first needed. Only in-distribution prompts inform a choice."""

    subject: Subject
    settings: Settings
    most_prompts: int | None = None  # of each set, for a costly model
    _samples: dict[str, Sample] = field(default_factory=dict)
    _scored: dict[str, pd.DataFrame] = field(default_factory=dict)

    def sample(self, name: str) -> Sample:
        """The answers to "train", to "validation", or to the test prompts of a setting."""
        if name not in self._samples:
            setting, split = (ID, name) if name in (TRAIN, VALIDATION) else (name, "test")
            items = self.subject.task.drawn(setting, split, self.settings.seed)
            self._samples[name] = self.answer(items, getattr(self.settings, f"n_{split}"))
        return self._samples[name]

    def answer(self, items: list[Item], n: int) -> Sample:
        return sample(self.subject, items, min(n, self.most_prompts or n))

    @cached_property
    def problem(self) -> str:
        """Why nothing can be fitted, or "" if it can."""
        validation = self.sample(VALIDATION)
        if not validation.beats_chance:
            return f"at chance ({len(validation.verified)} of {len(validation.answers)} right)"
        for answers in (validation, *map(self._training, range(FOLDS))):
            if len({answer.value for answer in answers.verified}) < 2:
                return "its right answers are too few, or all alike"
        return ""

    def validation_swaps(self, alignment: Alignment) -> list[Swap]:
        sources = self.sample(VALIDATION).verified
        bases = spread(sources, self.settings.n_bases)
        return changing_swaps(bases, sources, self.settings.n_swaps, alignment.relabel)

    def iia(self, alignment: Alignment) -> dict[str, float]:
        """IIA on validation prompts, with `low`, `high` and `n`."""
        return share(alignment.hits(self.validation_swaps(alignment))).named("iia")

    def holding(self) -> AbstractContextManager[None]:
        """Keep the verified prompts' activations for as long as subspaces are being trained."""
        bases = spread(self.sample(VALIDATION).verified, self.settings.n_bases)
        answers = [*bases, *self.sample(TRAIN).verified]
        return engine.holding(self.subject.model, [answer.prompt for answer in answers])

    def align(
        self,
        site: Site,
        fold: int | None = None,
        relabel: Callable[[str], str] = unchanged,
        shipped: bool = False,
    ) -> Alignment:
        """A fold's subspace; or, with no fold, a brief try on all training prompts."""
        s = self.settings
        verified = (self.sample(TRAIN) if fold is None else self._training(fold)).verified
        steps, seed = s.search_steps if fold is None else s.das_steps, FOLDS * s.seed + (fold or 0)
        return align(
            self.subject,
            site,
            verified,
            steps=steps,
            rate=s.das_rate,
            seed=seed,
            relabel=relabel,
            shipped=shipped,
        )

    @cached_property
    def tries(self) -> dict[Site, tuple[Alignment, dict[str, float]]]:
        """Every token and layer at a middle dimension, then every dimension at the best of them."""
        if self.problem:
            raise TomutilsError(
                f"{self.subject.label} on {self.subject.task.name}: {self.problem}."
            )
        half = self.subject.model.config.hidden_size // 2  # the rest is the background
        dimensions = sorted({min(dimension, half) for dimension in self.settings.dimensions})
        found: dict[Site, tuple[Alignment, dict[str, float]]] = {}

        def attempt(site: Site) -> None:
            if site not in found:
                found[site] = (alignment := self.align(site)), self.iia(alignment)

        with self.holding():
            for token in self.subject.task.tokens:
                for layer in self.subject.layers:
                    attempt(Site(token, layer, dimensions[len(dimensions) // 2]))
            place = _best(found)
            for dimension in dimensions:
                attempt(replace(place, dimension=dimension))
        return found

    @cached_property
    def site(self) -> Site:
        return _best(self.tries)

    @cached_property
    def alignments(self) -> list[Alignment]:
        """One for each fold."""
        with self.holding():
            return [self.align(self.site, fold, shipped=fold == 0) for fold in range(FOLDS)]

    @cached_property
    def predictors(self) -> list[Predictor]:
        return [self.predictor(fold, alignment) for fold, alignment in enumerate(self.alignments)]

    def predictor(self, fold: int, alignment: Alignment | None) -> Predictor:
        validation = self.sample(VALIDATION)
        train, model = self._training(fold), self.subject.model
        return Predictor(train, validation, alignment, self.settings.n_bases, model)

    def balanced(self, answers: Sample) -> list[list[Answer]]:
        """For each fold, as many wrong answers as right ones; nothing if either are too few."""
        right, wrong = answers.verified, answers.wrong
        n = min(len(right) // FOLDS, len(wrong) // FOLDS, self.settings.n_scored)
        if n < FEWEST:
            return []
        return [right[fold::FOLDS][:n] + wrong[fold::FOLDS][:n] for fold in range(FOLDS)]

    def score(
        self, answers: Sample, predictors: list[Predictor], methods: tuple[str, ...] = ()
    ) -> pd.DataFrame:
        """A row for each balanced answer. `weight` restores the natural rate of errors."""
        share, folds = len(answers.verified) / max(len(answers.parsed), 1), []
        for fold, (part, predictor) in enumerate(
            zip(self.balanced(answers), predictors, strict=False)
        ):
            rows = [
                {
                    "fold": fold,
                    "prompt": a.item.text,
                    "reply": a.trace.text,
                    "value": a.value,
                    "gold": a.item.gold,
                    "correct": a.correct,
                    "weight": share if a.correct else 1 - share,
                }
                for a in part
            ]
            folds.append(pd.DataFrame(rows).join(predictor.scores(part, methods)))
        return pd.concat(folds, ignore_index=True) if folds else pd.DataFrame()

    def scored(self, name: str) -> pd.DataFrame:
        """Every method's scores on a setting. Empty if the case or the setting cannot be scored."""
        if name not in self._scored:
            usable = not self.why_unscored(name)
            found = self.score(self.sample(name), self.predictors) if usable else pd.DataFrame()
            self._scored[name] = found
        return self._scored[name]

    def why_unscored(self, name: str) -> str:
        if self.problem:
            return f"inconclusive: {self.problem}"
        answers = self.sample(name)
        if self.balanced(answers):
            return ""
        return f"inconclusive: {len(answers.verified)} right and {len(answers.wrong)} wrong answers"

    def _training(self, fold: int) -> Sample:
        answers = self.sample(TRAIN).answers
        return Sample([answer for i, answer in enumerate(answers) if i % FOLDS != fold])


def _best(tries: dict[Site, tuple[Alignment, dict[str, float]]]) -> Site:
    """The highest IIA. Ties go to the smaller dimension, then to the later layer."""
    return max(tries, key=lambda site: (tries[site][1]["iia"], -site.dimension, site.layer))
