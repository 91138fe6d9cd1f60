"""How a study gets its models: as its settings say, and named in its run records."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from tomutils.engine import LanguageModel, load_model
from tomutils.engine.loading import count_parameters
from tomutils.models import tuning
from tomutils.models.backends import Backend, LocalBackend
from tomutils.models.endpoint import Endpoint
from tomutils.models.names import check_distinct, named_models, short
from tomutils.models.stored import Name, StoredModels
from tomutils.report.exhibits import Report
from tomutils.settings.base import in_use
from tomutils.settings.kinds import SIZES
from tomutils.settings.papers import sized

SERVED = ("model", "reasoning_model")  # these are at `base_url`, if that is set


class Loader:
    """A mistake in the name of any model is found at once, and not an hour later."""

    def __init__(self, report: Report) -> None:
        self.report, self.settings = report, report.settings
        given = in_use(self.settings)
        self.hardware = {name: given[name] for name in ("device", "dtype")}
        if report.replay and report.replay.aim == "verify":
            self.hardware["device"] = report.replay.device
        self.options = self.hardware | {"use_cache": given["use_cache"]}
        self._base_url = given.get("base_url", "")
        self._served = [given.get(role) for role in SERVED if self._base_url]
        check_distinct(compared := named_models(given | {"tuned_base": None}))
        self._local = [name for name in compared if name not in self._served]
        self._stored = StoredModels(report.replay) if report.replay else None
        # A size's own models are spelt right, and a run may never need them.
        usual = [name for size in SIZES for name in named_models(sized(report.paper, size))]
        # Outside a notebook, a study may be built and never load `model`.
        later = None if getattr(self.settings, "_declared", None) else given.get("model")
        for name in named_models(given):
            if name not in (later, *self._served, *usual):
                count_parameters(name)

    def load(self, name: str, label: str = "", **options: Any) -> LanguageModel:
        """`options` are those of `engine.load_model`."""
        model = self.unrecorded(name, **options)
        self.report.uses(label or short(model.name), model)
        return model

    def unrecorded(self, name: Name, **options: Any) -> LanguageModel:
        """Like `load`, for a model that the caller names in the records itself."""
        if self._stored and options.keys() <= {"adapter", "use_cache"}:
            return self._stored.load(name, **options)
        return load_model(name, **self.options | options)

    def tune(
        self, name: Name, batches: Sequence[Any], shipped: bool = False, **options: Any
    ) -> Path:
        """The folder of a LoRA adapter. `options` are those of `tuning.tune`.

        If it is `shipped`, the stored measurements hold the adapter itself.
        """
        options = {"seed": self.settings.seed} | self.hardware | options
        if self._stored:
            return cast(Path, self._stored.tune(name, batches, shipped, **options))
        return tuning.tune(os.fspath(name), batches, **options)

    def derive(self, name: str, recipe: object, make: Callable[[], Path]) -> Name:
        """The folder of a whole model that `make` derives from model `name`."""
        return self._stored.derive(name, recipe, make) if self._stored else str(make())

    def label(self, name: str) -> str:
        """What results call model `name`. At an endpoint, that is the model that answers."""
        return short(Endpoint(self._base_url, name).name if name in self._served else name)

    def backend(
        self,
        name: str,
        thinking_tokens: int = 0,
        label: str = "",
        cached: bool = True,
        **options: Any,
    ) -> Backend:
        """The endpoint if it serves `name`. With any `options` of `load`, the model is local."""
        use_cache = cached and self.settings.use_cache
        if name in self._served and not options:
            served = Endpoint(self._base_url, name, thinking_tokens, use_cache)
            check_distinct([served.name, *self._local])
            details = {"asked_for": name, "refused": served.refused}
            self.report.uses_endpoint(short(served.name), served.name, self._base_url, **details)
            return served
        return LocalBackend(self.load(name, label, use_cache=use_cache, **options), thinking_tokens)
