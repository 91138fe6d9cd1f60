"""One model on one task: answer, localise the variable, fit the predictors, and score them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from tomutils import engine
from tomutils.errors import TomutilsError
from tomutils.ood.answers import Answer, Sample, Subject, sample
from tomutils.ood.interchange import (
    Alignment,
    Site,
    Swap,
    align,
    changing_swaps,
    spread,
    unchanged,
)
from tomutils.ood.labels import AT_ANSWER, SIMULATION
from tomutils.ood.metrics import FEWEST
from tomutils.ood.predictors import Predictor
from tomutils.ood.settings import Settings
from tomutils.ood.task import ID, Item
from tomutils.report.stats import share

FOLDS = 3
TRAIN, VALIDATION = "train", "validation"
Tries = dict[Site, tuple[Alignment, dict[str, float]]]


@dataclass(eq=False)
class Case:
    """One model on one task, with its answers, subspaces, predictors and scores.

    Each stage runs when it is first needed. Only in-distribution prompts inform a choice.
    """

    subject: Subject
    settings: Settings
    most_prompts: int | None = None  # of each set, for a costly model
    _samples: dict[str, Sample] = field(default_factory=dict)
    _tries: Tries = field(default_factory=dict)
    _scored: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def is_tuned(self) -> bool:
        return "stand-in" in self.subject.label

    def forget_fits(self) -> None:
        """Drop the subspaces, predictors and scores, and keep the model's answers."""
        self._tries, self._scored = {}, {}
        for name in ("site", "alignments", "at_answer", "predictors"):
            vars(self).pop(name, None)

    def sample(self, name: str) -> Sample:
        """The answers to "train", to "validation", or to the test prompts of a setting."""
        if name not in self._samples:
            setting, split = (ID, name) if name in (TRAIN, VALIDATION) else (name, "test")
            items = self.subject.task.drawn(setting, split, self.settings.seed)
            part = {VALIDATION: 0.25, TRAIN: 0.5, ID: 0.5}.get(name, 1)
            self._samples[name] = self.answer(items, getattr(self.settings, f"n_{split}"), part)
        return self._samples[name]

    def answer(self, items: list[Item], n: int, part: float = 1) -> Sample:
        """Answer up to `n` items, stopping at `part * n_errors` wrong answers and as many right."""
        enough = math.ceil(part * self.settings.n_errors)
        return sample(self.subject, items, min(n, self.most_prompts or n), enough)

    @cached_property
    def problem(self) -> str:
        """Why no predictor can be fitted for this case, or "" if one can."""
        validation = self.sample(VALIDATION)
        if not validation.beats_chance:
            return f"at chance ({len(validation.verified)} of {len(validation.answers)} right)"
        for answers in (validation, *map(self._training, range(FOLDS))):
            if len({answer.value for answer in answers.verified}) < 2:
                return "its right answers are too few, or all alike"
        return ""

    def validation_swaps(self, alignment: Alignment) -> list[Swap]:
        """Swaps between verified validation prompts that should change the answer."""
        sources = self.sample(VALIDATION).verified
        bases = spread(sources, self.settings.n_bases)
        return changing_swaps(bases, sources, self.settings.n_swaps, alignment.relabel)

    def iia(self, alignment: Alignment) -> dict[str, float]:
        """IIA on validation prompts, with `low`, `high` and `n`."""
        return share(alignment.hits(self.validation_swaps(alignment))).named("iia")

    def holding(self) -> AbstractContextManager[None]:
        """A context that keeps the verified prompts' activations while subspaces are trained."""
        bases = spread(self.sample(VALIDATION).verified, self.settings.n_bases)
        answers = [*bases, *self._das_answers(None)]
        return engine.holding(self.subject.model, [answer.prompt for answer in answers])

    def align(
        self,
        site: Site,
        fold: int | None = None,
        relabel: Callable[[str], str] = unchanged,
        shipped: bool = False,
    ) -> Alignment:
        """Train a subspace at `site`: fully for a `fold`, or else briefly on all folds' prompts."""
        settings, verified = self.settings, self._das_answers(fold)
        steps = settings.search_steps if fold is None else settings.das_steps
        seed = FOLDS * settings.seed + (fold or 0)
        return align(
            self.subject,
            site,
            verified,
            steps=steps,
            rate=settings.das_rate,
            seed=seed,
            relabel=relabel,
            shipped=shipped,
        )

    @cached_property
    def site(self) -> Site:
        """The site that the lesson's search chooses. Every site searched is kept in `tries`."""
        if self.problem:
            raise TomutilsError(
                f"{self.subject.label} on {self.subject.task.name}: {self.problem}."
            )

        def iia_at(site: Site) -> float:
            if site not in self._tries:
                self._tries[site] = (alignment := self.align(site)), self.iia(alignment)
            return self._tries[site][1]["iia"]

        subject = self.subject
        dimensions = sorted(set(map(subject.capped, self.settings.dimensions)))
        with self.holding():
            return subject.lesson.search(subject.task.tokens, subject.layers, dimensions, iia_at)

    @property
    def tries(self) -> Tries:
        """The briefly trained subspace at each site of the search, with its validation IIA."""
        _ = self.site
        return self._tries

    @cached_property
    def alignments(self) -> list[Alignment]:
        """The fully trained subspace at the chosen site, for each fold."""
        with self.holding():
            return [self.align(self.site, fold, shipped=fold == 0) for fold in range(FOLDS)]

    @cached_property
    def at_answer(self) -> Alignment:
        """A control: the subspace at the last token of the highest layer, where the answer is."""
        site = replace(self.site, token="last", layer=self.subject.layers[-1])
        with self.holding():
            return self.align(site, 0)

    @cached_property
    def predictors(self) -> list[Predictor]:
        return [self.predictor(fold, alignment) for fold, alignment in enumerate(self.alignments)]

    def predictor(self, fold: int, alignment: Alignment | None) -> Predictor:
        """A predictor that is fitted on the training prompts outside `fold`."""
        train, validation = self._training(fold), self.sample(VALIDATION)
        return Predictor(self.subject, train, validation, alignment, self.settings.n_bases)

    def balanced(self, answers: Sample) -> list[list[Answer]]:
        """For each fold, as many wrong answers as right ones. Empty if either kind is too rare."""
        right, wrong = answers.verified, answers.wrong
        n = min(len(right) // FOLDS, len(wrong) // FOLDS, self.settings.n_scored)
        if n < FEWEST:
            return []
        return [right[fold::FOLDS][:n] + wrong[fold::FOLDS][:n] for fold in range(FOLDS)]

    def score(
        self,
        answers: Sample,
        predictors: list[Predictor],
        methods: tuple[str, ...] = (),
        chosen: list[list[Answer]] | None = None,
    ) -> pd.DataFrame:
        """The scores of each fold's `chosen` answers, by default the `balanced` ones, one a row.

        The column `weight` restores the natural error rate.
        """
        accuracy, folds = len(answers.verified) / max(len(answers.parsed), 1), []
        parts = list(zip(chosen or self.balanced(answers), predictors, strict=False))
        bases = [
            base.prompt for _, predictor in parts if predictor.alignment for base in predictor.bases
        ]
        with engine.holding(self.subject.model, bases):
            scores = [predictor.scores(part, methods) for part, predictor in parts]
        for fold, (part, _) in enumerate(parts):
            rows = [
                {
                    "fold": fold,
                    "prompt": answer.item.text,
                    "reply": answer.trace.text,
                    "value": answer.value,
                    "gold": answer.item.gold,
                    "correct": answer.correct,
                    "weight": accuracy if answer.correct else 1 - accuracy,
                }
                for answer in part
            ]
            folds.append(pd.DataFrame(rows).join(scores[fold]))
        return pd.concat(folds, ignore_index=True) if folds else pd.DataFrame()

    def scored(self, name: str) -> pd.DataFrame:
        """Every method's scores on a setting. Empty if the case or the setting cannot be scored."""
        if name not in self._scored:
            self._scored[name] = (
                pd.DataFrame() if self.why_unscored(name) else self._score_with_control(name)
            )
        return self._scored[name]

    def _score_with_control(self, name: str) -> pd.DataFrame:
        """Every method's scores on a setting, with a column for the `at_answer` control."""
        answers, predictors = self.sample(name), self.predictors
        controls = [self.predictor(fold, self.at_answer) for fold in range(FOLDS)]
        with engine.holding(
            self.subject.model, [base.prompt for p in predictors for base in p.bases]
        ):
            control = self.score(answers, controls, (SIMULATION,))[SIMULATION]
            return self.score(answers, predictors).assign(**{AT_ANSWER: control})

    def fault(self, name: str) -> str:
        """Why a setting's replies are degenerate, or "" if they are not."""
        return self.sample(name).fault(f"{self.subject.task.name}, {name}")

    def why_unscored(self, name: str) -> str:
        """Why a setting cannot be scored, or "" if it can."""
        if self.problem:
            return f"untestable: {self.problem}"
        answers = self.sample(name)
        if self.balanced(answers):
            return ""
        return f"untestable: {len(answers.verified)} right and {len(answers.wrong)} wrong answers"

    def _das_answers(self, fold: int | None) -> list[Answer]:
        """The verified prompts that DAS draws its pairs from."""
        verified = self.sample(TRAIN).verified[: max(self.settings.das_prompts, 2 * FOLDS)]
        in_fold = verified if fold is None else self._training(fold).verified
        return [answer for answer in verified if answer in in_fold]

    def _training(self, fold: int) -> Sample:
        answers = self.sample(TRAIN).answers
        return Sample([answer for i, answer in enumerate(answers) if i % FOLDS != fold])
