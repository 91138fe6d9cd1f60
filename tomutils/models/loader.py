"""How a study gets its models: as its settings say, and named in its run records."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import safetensors.torch

from tomutils.engine import LanguageModel, load_model
from tomutils.engine.edits import edit_key
from tomutils.engine.hardware import pick_precision
from tomutils.engine.loading import count_parameters, load_outline
from tomutils.engine.measuring import measured_once
from tomutils.engine.stored import StoredModel
from tomutils.engine.trained import Trained, digest_of
from tomutils.models import tuning
from tomutils.models.backends import Backend, LocalBackend
from tomutils.models.endpoint import Endpoint
from tomutils.models.names import check_distinct, named_models, short
from tomutils.report.exhibits import Report
from tomutils.settings.base import in_use
from tomutils.settings.kinds import SIZES
from tomutils.settings.papers import sized
from tomutils.storage.files import write_together
from tomutils.storage.replay import Replay

Name = str | os.PathLike[str]


class Derived(Trained):
    """The folder of a whole model that has the shape and the tokenizer of `base`."""

    base: str


class StoredModels:
    """The models of a stored run, pinned to its revisions, and on the CPU to its precision."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self._outlines: dict[str, tuple[LanguageModel, str, str]] = {}

    def load(
        self, name: Name, adapter: Name | None = None, use_cache: bool = True
    ) -> LanguageModel:
        base = name.base if isinstance(name, Derived) else os.fspath(name)
        if not isinstance(adapter, Trained | None):
            return load_model(name, device=self.replay.device, adapter=adapter, use_cache=use_cache)
        outline, weights, precision = self._outline(base)
        load = partial(_load_pinned, name, adapter, outline, precision, self.replay.device)
        parts = [weights, name if isinstance(name, Derived) else None, adapter]
        model = StoredModel(self.replay, outline, precision, parts, load, use_cache)
        if self.replay.is_paused:  # it is about to be run, and perhaps timed
            model.fetch()
        return model

    def weights_of(self, name: Name) -> object:
        """What identifies the weights of model `name` in a stored key."""
        return name if isinstance(name, Derived) else self._outline(os.fspath(name))[1]

    def _outline(self, name: str) -> tuple[LanguageModel, str, str]:
        """The model without weights, its revision or digest, and the stored run's precision."""

        def current() -> list[str | None]:
            outline = load_outline(name)
            return [outline.revision, pick_precision("auto", "cpu", outline.n_weights)]

        if name not in self._outlines:
            with self.replay.paused(False):
                revision, precision = measured_once(self.replay, "model", name, current, "never")
            weights = revision or digest_of(Path(name).expanduser())
            self._outlines[name] = load_outline(name, revision), weights, precision
        return self._outlines[name]


def _load_pinned(
    name: Name, adapter: Name | None, outline: LanguageModel, precision: str, device: str
) -> LanguageModel:
    """The model with its weights, at the revision and the precision of the stored run.

    Where a processor cannot pack weights, "auto" is float32, which gives the same answers.
    """
    dtype = precision if (precision, device) == ("float32", "cpu") else "auto"
    revision = None if isinstance(name, Derived) else outline.revision
    return load_model(name, device=device, dtype=dtype, revision=revision, adapter=adapter)


def _float16_copy(adapter: Path) -> Path:
    """The folder of a float16 copy of `adapter`, which is both shipped and measured."""
    weights = safetensors.torch.load_file(adapter / tuning.WEIGHTS)
    folder, config = adapter / "float16", "adapter_config.json"
    data = safetensors.torch.save({name: weight.half() for name, weight in weights.items()})
    files = {folder / tuning.WEIGHTS: data, folder / config: (adapter / config).read_bytes()}
    write_together(files, "TOMUTILS_CACHE")
    return folder


SERVED = ("model", "reasoning_model")  # these are at `base_url`, if that is set


class Loader:
    """Loads and tunes a study's models as its settings say, and names them in its run records.

    A mistake in the name of any model is found at once, and not an hour later.
    """

    def __init__(self, report: Report) -> None:
        self.report, self.settings = report, report.settings
        values = in_use(self.settings)
        self.hardware = {name: values[name] for name in ("device", "dtype")}
        if report.replay and report.replay.aim == "verify":
            self.hardware["device"] = report.replay.device
        self.options = self.hardware | {"use_cache": values["use_cache"]}
        self._base_url = values.get("base_url", "")
        self._served = [values.get(role) for role in SERVED if self._base_url]
        check_distinct(compared := named_models(values | {"tuned_base": None}))
        self._local = [name for name in compared if name not in self._served]
        self._stored = StoredModels(report.replay) if report.replay else None
        # A size's own models are spelt right, and a run may never need them.
        default_models = [
            name for size in SIZES for name in named_models(sized(report.paper, size))
        ]
        # Outside a notebook, a study may be built and never load `model`.
        checked_later = None if getattr(self.settings, "_declared", None) else values.get("model")
        for name in named_models(values):
            if name not in (checked_later, *self._served, *default_models):
                count_parameters(name)

    def load(self, name: str, label: str = "", **options: Any) -> LanguageModel:
        """Load a model and name it in the records. `options` are those of `engine.load_model`."""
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

        A stored run trains it only when needed, and holds the adapter itself if it is `shipped`.
        """
        options = {"seed": self.settings.seed} | self.hardware | options

        def train() -> Path:
            folder = tuning.tune(os.fspath(name), batches, **options)
            return _float16_copy(folder) if shipped and self._stored else folder

        if not self._stored:
            return train()
        objective = options.get("objective", tuning.ANSWERS)
        constants = tuning.RANK, tuning.WARMUP_STEPS, objective.name, objective.rate
        variant = [options["seed"], options.get("decay", False), options.get("after")]
        recipe = ["LoRA", self._stored.weights_of(name), batches, constants, variant]
        recipe += edit_key(objective.name, objective.loss)
        return cast(Path, Trained(self._stored.replay, recipe, train, shipped))

    def derive(self, name: str, recipe: object, make: Callable[[], Path]) -> Name:
        """The folder of a whole model that `make` derives from model `name`."""
        if not self._stored:
            return str(make())
        derived = Derived(self._stored.replay, [self._stored.weights_of(name), recipe], make)
        derived.base = name
        return derived

    def label(self, name: str) -> str:
        """What results call model `name`. At an endpoint, that is the model that answers."""
        return short(Endpoint(self._base_url, name).name if name in self._served else name)

    def backend(
        self, name: str, thinking_tokens: int = 0, label: str = "", **options: Any
    ) -> Backend:
        """A backend for `name`: the endpoint if that serves it, or else the local model.

        With any `options` of `load`, the model is always local.
        """
        use_cache = self.settings.use_cache
        if name in self._served and not options:
            served = Endpoint(self._base_url, name, thinking_tokens, use_cache)
            check_distinct([served.name, *self._local])
            details = {"asked_for": name, "refused": served.refused}
            self.report.uses_endpoint(short(served.name), served.name, self._base_url, **details)
            return served
        return LocalBackend(self.load(name, label, use_cache=use_cache, **options), thinking_tokens)
