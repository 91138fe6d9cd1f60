"""A study's models while its measurements are served from the store."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch

from tomutils.engine import LanguageModel, load_model
from tomutils.engine.edits import edit_key
from tomutils.engine.hardware import pick_precision
from tomutils.engine.loading import load_outline
from tomutils.engine.measuring import measured_once
from tomutils.engine.stored import StoredModel
from tomutils.engine.trained import Trained, digest_of
from tomutils.models import tuning
from tomutils.storage.files import write_together
from tomutils.storage.replay import Replay

Name = str | os.PathLike[str]


class Derived(Trained):
    """A whole model with the shape and the tokenizer of `base`."""

    base: str


class StoredModels:
    """They are pinned to the revision that was measured, and on the CPU to its precision."""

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
        load = partial(_loaded, name, adapter, outline, precision, self.replay.device)
        parts = [weights, name if isinstance(name, Derived) else None, adapter]
        model = StoredModel(self.replay, outline, precision, parts, load, use_cache)
        if self.replay.is_paused:  # it is about to be run, and perhaps timed
            model.fetch()
        return model

    def tune(self, name: Name, batches: Sequence[Any], shipped: bool, **options: Any) -> Trained:
        """`options` are those of `tuning.tune`."""
        objective = options.get("objective", tuning.ANSWERS)
        constants = tuning.RANK, tuning.WARMUP_STEPS, objective.name, objective.rate
        given = [options["seed"], options.get("decay", False), options.get("after")]

        def train() -> Path:
            folder = tuning.tune(os.fspath(name), batches, **options)
            return _halved(folder) if shipped else folder

        recipe = ["LoRA", self._weights(name), batches, constants, given]
        recipe += edit_key(objective.name, objective.loss)
        return Trained(self.replay, recipe, train, shipped)

    def derive(self, name: str, recipe: object, make: Callable[[], Path]) -> Derived:
        derived = Derived(self.replay, [self._weights(name), recipe], make)
        derived.base = name
        return derived

    def _weights(self, name: Name) -> object:
        return name if isinstance(name, Derived) else self._outline(os.fspath(name))[1]

    def _outline(self, name: str) -> tuple[LanguageModel, str, str]:
        def current() -> list[str | None]:
            outline = load_outline(name)
            return [outline.revision, pick_precision("auto", "cpu", outline.n_weights)]

        if name not in self._outlines:
            with self.replay.paused(False):
                revision, precision = measured_once(self.replay, "model", name, current, "never")
            weights = revision or digest_of(Path(name).expanduser())
            self._outlines[name] = load_outline(name, revision), weights, precision
        return self._outlines[name]


def _loaded(
    name: Name, adapter: Name | None, outline: LanguageModel, precision: str, device: str
) -> LanguageModel:
    """Where a processor cannot pack weights, "auto" is float32, which gives the same answers."""
    dtype = precision if (precision, device) == ("float32", "cpu") else "auto"
    revision = None if isinstance(name, Derived) else outline.revision
    return load_model(name, device=device, dtype=dtype, revision=revision, adapter=adapter)


def _halved(adapter: Path) -> Path:
    """A copy in float16, for shipping. It is this copy that is measured."""
    weights = safetensors.torch.load_file(adapter / tuning.WEIGHTS)
    folder, config = adapter / "float16", "adapter_config.json"
    data = safetensors.torch.save({name: weight.half() for name, weight in weights.items()})
    files = {folder / tuning.WEIGHTS: data, folder / config: (adapter / config).read_bytes()}
    write_together(files, "TOMUTILS_CACHE")
    return folder
