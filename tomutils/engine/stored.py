"""A model whose weights are loaded only if a measurement on it is not stored."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from tomutils.engine.custody import Custody
from tomutils.engine.deferred import Source
from tomutils.engine.identity import model_key
from tomutils.engine.model import LanguageModel
from tomutils.storage.replay import Replay


class StoredModel(LanguageModel, Source):
    """A model with only its tokenizer and shape, until the first use of `network` loads weights."""

    def __init__(
        self,
        replay: Replay,
        outline: LanguageModel,
        precision: str,
        parts: Sequence[object],
        load: Callable[[], LanguageModel],
        use_cache: bool = True,
    ) -> None:
        self.replay, self._outline, self._precision = replay, outline, precision
        self.tokenizer, self.name, self.revision = outline.tokenizer, outline.name, outline.revision
        self.request: list[object] = [precision, *parts]
        self._load, self.use_cache = load, use_cache
        self._changes: list[Callable[[LanguageModel], None]] = []
        self._config = copy.deepcopy(outline.config)  # other models share the outline
        self._is_altered, self._handed_out_as = False, ""

    @cached_property
    def _custody(self) -> Custody:  # type: ignore[override]
        with self.replay.paused():
            loaded = self._load()
            for change in self._changes:
                alter(loaded, None, change)
        # The config that was given out until now keeps its edits, and becomes the network's own.
        vars(loaded.config).update(self._config_edits())
        self._config.__dict__ = vars(loaded.config)
        return loaded._custody

    def _config_edits(self) -> dict[str, Any]:
        usual = vars(self._outline.config)
        return {k: v for k, v in vars(self._config).items() if k not in usual or usual[k] != v}

    def _hand_out(self) -> Any:
        was_untouched = self.is_untouched
        network = super()._hand_out()
        if was_untouched:
            self._handed_out_as = model_key(self)
        return network

    def fetch(self) -> Any:
        return self._network

    @property
    def is_loaded(self) -> bool:
        return "_custody" in vars(self)

    @property
    def outline(self) -> LanguageModel:
        return self if self.is_loaded else self._outline

    @property
    def config(self) -> Any:
        return super().config if self.is_loaded else self._config

    @property
    def device(self) -> torch.device:
        return super().device if self.is_loaded else torch.device(self.replay.device)

    @property
    def dtype_name(self) -> str:
        return super().dtype_name if self.is_loaded else self._precision

    @property
    def is_untouched(self) -> bool:
        if self.is_loaded:
            return super().is_untouched
        return not (self._config_edits() or self._outline._custody.is_monkeypatched())

    @property
    def is_as_measured(self) -> bool:
        """Whether the model is in every way the one whose measurements are stored."""
        if self._is_altered or self.tokenizer is not self._outline.tokenizer:
            return False
        return model_key(self) == self._handed_out_as if self._handed_out_as else self.is_untouched


def replay_of(*models: LanguageModel) -> Replay | None:
    """The stored measurements that may stand for these models' answers now, or None."""
    stored = [model for model in models if isinstance(model, StoredModel)]
    if len(stored) < len(models) or stored[0].replay.is_paused:
        return None
    if all(model.use_cache and model.fast and model.is_as_measured for model in stored):
        return stored[0].replay
    stored[0].replay.is_bypassed = True
    return None


def as_measured(model: LanguageModel) -> LanguageModel:
    """The model for work that was put off: a fresh copy, if the user has changed it since."""
    if not isinstance(model, StoredModel) or model.is_as_measured:
        return model
    fresh = StoredModel(model.replay, model._outline, model._precision, [], model._load)
    fresh.request, fresh._changes, fresh.is_exact = model.request, model._changes, model.is_exact
    return fresh


def alter(model: LanguageModel, recipe: object, change: Callable[[LanguageModel], None]) -> None:
    """Change a model in place: at once, or when a stored model's weights are loaded.

    `change` must keep no reference to any part of the network.
    """
    if isinstance(model, StoredModel):
        if not model.is_loaded:
            model._changes.append(change)
            model.request, model.is_exact = [*model.request, recipe], False
            return
        model._is_altered = True
    was_untouched = model.is_untouched
    change(model)
    if was_untouched:
        model._custody.take()
    else:
        model._custody.hand_out()
