"""The three models of notebook 06."""

from functools import cached_property
from types import SimpleNamespace

from tomutils import engine
from tomutils.exhibits import Report
from tomutils.lookback.subjects import Subject, pretrained_subject, tuned_subject
from tomutils.names import check_models, short


class Study:
    def __init__(self, settings: SimpleNamespace) -> None:
        check_models(settings, "the model to be studied")
        self.settings, self.report = settings, Report("synthesis", settings)
        self.name = short(settings.model)
        self._loading = {name: getattr(settings, name) for name in ("device", "dtype", "use_cache")}
        own = pretrained_subject(settings.model, shots=settings.shots, **self._loading)
        self.large = self._recorded(own)

    @cached_property
    def tuned(self) -> Subject:
        """Notebook 01's stand-in."""
        own = self.settings
        return self._recorded(
            tuned_subject(own.tuned_base, steps=own.tune_steps, seed=own.seed, **self._loading)
        )

    @cached_property
    def untuned(self) -> Subject:
        """The model that `tuned` began as, given the same bare prompts."""
        model = engine.load_model(self.settings.tuned_base, **self._loading)
        return self._recorded(Subject(model, f"{short(model.name)}, untuned"))

    def _recorded(self, subject: Subject) -> Subject:
        self.report.uses(subject.label, subject.model, preamble=subject.preamble)
        return subject
