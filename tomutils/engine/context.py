"""Hold one text in the model's own cache, and continue from it in any architecture."""

import copy
import inspect
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from tomutils.engine.jobs import Ids
from tomutils.engine.model import ENCODERS, LanguageModel

CACHE_NAMES = ("past_key_values", "cache_params", "state")
# Recurrent architectures that take several tokens at once on top of a state. Each is tested.
READ_IN_CHUNKS = (
    "bamba", "falcon_h1", "granitemoehybrid", "lfm2", "mamba2", "nemotron_h", "olmo_hybrid",
    "qwen3_5_moe_text", "qwen3_5_text", "qwen3_next",
)  # fmt: skip
SNAPSHOTS = 3  # of a state that cannot be cut back
STEP_COST = 16  # a pass over one token takes about as long as this many tokens of a long pass


def forward(
    model: LanguageModel, ids: Ids, n_logits: int, start: int = 0, past: Any = None, **options: Any
) -> tuple[torch.Tensor, Any]:
    """The last `n_logits` logits, and the model's cache. `past` holds the tokens before `start`."""
    read = range(len(ids) - n_logits, len(ids))
    logits, past = forward_rows(model, [ids], read, start, past, **options)
    return logits[0], past


def forward_rows(
    model: LanguageModel,
    rows: Sequence[Ids],
    read: Sequence[int],
    start: int = 0,
    past: Any = None,
    **options: Any,
) -> tuple[torch.Tensor, Any]:
    """`forward` for rows of one length. The logits are (row, position in `read`, vocabulary)."""
    accepted, end = inspect.signature(model._network.forward).parameters, len(rows[0])
    new = torch.tensor([ids[start:] for ids in rows], device=model.device)
    kept = [position - start for position in read]
    if "logits_to_keep" in accepted:
        # Given a count and not a list, Gemma 4 drops all other tokens from its upper blocks.
        options["logits_to_keep"], kept = kept or [end - start - 1], list(range(len(kept)))
    # RoBERTa and its kin count positions from their padding token.
    if start and "position_ids" in accepted and model.config.model_type not in ENCODERS:
        options["position_ids"] = torch.arange(start, end, device=model.device).expand_as(new)
    name = next((name for name in CACHE_NAMES if name in accepted), CACHE_NAMES[0])
    if name == CACHE_NAMES[0]:
        options["attention_mask"] = new.new_ones(len(rows), end)
    if past is not None:
        options[name] = past
    result = model._network(input_ids=new, **{"use_cache": True} | options)
    return result.logits[:, kept], result.get(name)


def switches_rope(model: LanguageModel, shorter: int, longer: int) -> bool:
    """Whether long rope switches on between the lengths `shorter` and `longer`.

    The switch changes every position's angles, so cached keys are void.
    """
    rope = getattr(model.config, "rope_parameters", None) or {}
    return any(
        shorter <= kind["original_max_position_embeddings"] < longer
        for kind in (rope, *rope.values())
        if isinstance(kind, dict) and kind.get("rope_type") == "longrope"
    )


def shared_length(a: Ids, b: Ids) -> int:
    """The length of the common prefix."""
    return bisect_left(range(min(len(a), len(b))), True, key=lambda n: a[: n + 1] != b[: n + 1])


class Context:
    """Reads one text after another, and computes only the tokens that it does not hold.

    Keys and values are cut back to where the texts part. A recurrent state cannot be, so it is
    copied at the last few places where texts parted.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.ids = model, Ids()
        self.past: Any = None
        self._cuts_back, self._branches = _holds_only_keys(model), can_branch(model)
        self._snapshots: list[tuple[Ids, Any]] = []

    def copy(self) -> "Context":
        return copy.deepcopy(self, {id(self.model): self.model})

    def logits(self, ids: Ids, n_logits: int) -> torch.Tensor:
        """The logits at the last `n_logits` positions of `ids`."""
        held, past = self.ids, self.past
        self.ids, self.past = (), None  # a pass that fails leaves the cache half written
        if switches_rope(self.model, *sorted([len(held), len(ids)])) or not held:
            held, past, self._snapshots = (), None, []
        start = min(shared_length(held, ids), len(ids) - n_logits)
        if self._cuts_back and start:
            past.crop(start - len(held))
        elif self._cuts_back:
            past = DynamicCache()  # without a configuration, it keeps keys beyond a window too
        elif start < len(held):
            start, past = self._restored(ids[:start])
        logits, past = self._read(ids, n_logits, start, past)
        if past is not None and not self.model._network.training:
            self.ids, self.past = ids, past
        return logits

    def _restored(self, ids: Ids) -> tuple[int, Any]:
        """How many tokens of `ids` can be skipped, and the state after them. Keeps a snapshot."""
        earlier = [(known, past) for known, past in self._snapshots if ids[: len(known)] == known]
        known, past = earlier[-1] if earlier else ((), None)
        # A state made with short rope is of no use to a text that needs long rope.
        if not ids or switches_rope(self.model, len(ids), 2**31):
            return 0, None
        if known != ids:
            past = self._read(ids, 1, len(known), copy.deepcopy(past))[1]
            self._snapshots = [*earlier, (ids, past)][-SNAPSHOTS:]
        return len(ids), copy.deepcopy(past)

    def _read(self, ids: Ids, n_logits: int, start: int, past: Any) -> tuple[torch.Tensor, Any]:
        if not start or self._branches:
            return forward(self.model, ids, n_logits, start, past)
        if (len(ids) - start - 1) * STEP_COST > len(ids):
            return forward(self.model, ids, n_logits)
        rows = []
        for at in range(start, len(ids)):
            row, past = forward(self.model, ids[: at + 1], 1, at, past)
            rows.append(row)
        return torch.cat(rows[-n_logits:]), past


def can_branch(model: LanguageModel) -> bool:
    """Whether several tokens at once can follow the model's cache, or a copy of it."""
    return model.config.model_type in READ_IN_CHUNKS or _holds_only_keys(model)


def _holds_only_keys(model: LanguageModel) -> bool:
    network = model._network
    return (
        not network._is_stateful
        and network._supports_default_dynamic_cache()
        and all(
            type(layer) in (DummyLayer, DynamicLayer, DynamicSlidingWindowLayer)
            for layer in DynamicCache(config=network.config).layers
        )
    )
