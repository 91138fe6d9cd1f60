"""A model whose weights are loaded only if a measurement on it is not stored."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from tomutils.engine.deferred import Source
from tomutils.engine.identity import model_key
from tomutils.engine.model import LanguageModel, has_foreign_hooks
from tomutils.storage.replay import Replay


class StoredModel(LanguageModel, Source):
    """Knows its tokenizer and its shape. The first use of `network` loads the weights."""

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
        self._loaded_as = ""

    @cached_property
    def network(self) -> Any:
        with self.replay.paused():
            loaded = self._load()
            for change in self._changes:
                change(loaded)
        self._loaded_as = model_key(loaded)
        return loaded.network

    def fetch(self) -> Any:
        return self.network

    @property
    def outline(self) -> LanguageModel:
        return self if self._loaded_as else self._outline

    @property
    def config(self) -> Any:
        return self.outline.network.config.get_text_config()

    @property
    def device(self) -> torch.device:
        return super().device if self._loaded_as else torch.device("cpu")

    @property
    def dtype_name(self) -> str:
        return super().dtype_name if self._loaded_as else self._precision

    @property
    def is_as_measured(self) -> bool:
        """False once the user has changed its weights, hooked it, or asked for no cache."""
        if not (self.use_cache and self.fast):
            return False
        return not self._loaded_as or not (
            self.network.training or has_foreign_hooks(self) or model_key(self) != self._loaded_as
        )


def replay_of(*models: LanguageModel) -> Replay | None:
    """The stored measurements that may stand for these models' answers now."""
    stored = [model for model in models if isinstance(model, StoredModel)]
    if len(stored) < len(models) or stored[0].replay.is_paused:
        return None
    if all(model.is_as_measured for model in stored):
        return stored[0].replay
    stored[0].replay.is_bypassed = True
    return None


def alter(model: LanguageModel, recipe: object, change: Callable[[LanguageModel], None]) -> None:
    """Train part of a model in place: at once, or when a stored model's weights are loaded."""
    if isinstance(model, StoredModel) and not model._loaded_as:
        model._changes.append(change)
        model.request, model.is_exact = [*model.request, recipe], False
    else:
        change(model)
