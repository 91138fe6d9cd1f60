"""The models of notebook 06."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import pandas as pd

from tomutils.engine import LanguageModel
from tomutils.lookback.subjects import Subject, as_pretrained, preamble, tuned_by
from tomutils.models.loader import Loader
from tomutils.models.names import check_models, short
from tomutils.report.exhibits import Report
from tomutils.synthesis.questions import EXAMPLE_KINDS, INSTRUCTION
from tomutils.synthesis.settings import Settings


class Study:
    """One run's settings, report and subjects: `large`, `tuned` and `untuned`."""

    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the model to be studied")
        self.settings, self.report = settings, Report("synthesis", settings)
        self.loader = Loader(self.report)
        self.name = short(settings.model)
        subject = as_pretrained(self.loader.unrecorded(settings.model), settings.shots)
        examples = preamble(settings.shots, INSTRUCTION, EXAMPLE_KINDS)
        self.large = self._recorded(replace(subject, preamble=examples))

    @cached_property
    def tuned(self) -> Subject:
        """The small model tuned on CausalToM, which is notebook 01's stand-in."""
        return self._recorded(tuned_by(self.loader, self.settings.tune_steps, self.settings.seed))

    @cached_property
    def untuned(self) -> Subject:
        """The model that `tuned` began as, given the same bare prompts."""
        model = self.loader.unrecorded(self.settings.tuned_base)
        return self._recorded(Subject(model, f"{short(model.name)}, untuned"))

    def for_each_player(self, experiment: Callable[[LanguageModel], pd.DataFrame]) -> pd.DataFrame:
        """The rows of `experiment` on `copying_models` and `model`, which are loaded in turn."""

        def rows_of(name: str) -> pd.DataFrame:
            model = self.large.model if name == self.settings.model else self.loader.load(name)
            return experiment(model).assign(model=short(name))

        names = dict.fromkeys([*self.settings.copying_models, self.settings.model])
        return pd.concat(map(rows_of, names), ignore_index=True)

    def _recorded(self, subject: Subject) -> Subject:
        self.report.uses(subject.label, subject.model, preamble=subject.preamble)
        return subject
