"""Keep unpatched activations from call to call: of a shared prefix, or of whole prompts."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from weakref import WeakKeyDictionary

import torch

from tomutils.engine import executor
from tomutils.engine.batch_plan import Trie
from tomutils.engine.context import shared_length
from tomutils.engine.hardware import free_bytes, is_out_of_memory
from tomutils.engine.identity import is_cacheable, memory_key
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.kept_nodes import Memory
from tomutils.engine.model import LanguageModel, check_length, is_trainable
from tomutils.engine.prompts import Prompt

SHARE = 0.25  # of the free memory


@dataclass
class Held:
    """Sequences to keep and, once a call needs them, each layer's memory of all their nodes."""

    sequences: list[Ids]
    weights: str = ""
    trie: Trie = field(default_factory=lambda: Trie([]))
    memory: list[Memory] = field(default_factory=list)

    def new_memory(self, model: LanguageModel) -> list[Memory]:
        """An empty memory for each layer, on top of whatever is held."""
        return [Memory(held=layer) for layer in self.memory] or [Memory() for _ in model._blocks]


_held: WeakKeyDictionary[LanguageModel, Held] = WeakKeyDictionary()


@contextmanager
def holding(model: LanguageModel, prompts: Iterable[Prompt]) -> Iterator[None]:
    """Within this block, the unpatched tokens of `prompts` are computed at most once.

    Prompts that do not fit in a quarter of the free memory are recomputed as usual. A block
    inside another keeps the outer one's prompts if they include all of the inner one's.
    """
    sequences, outer = list(dict.fromkeys(prompt.ids for prompt in prompts)), _held.get(model)
    check_length(model, max(map(len, sequences), default=0))
    if outer is None or not set(sequences) <= set(outer.sequences):
        _held[model] = Held(sequences)
    try:
        yield
    finally:
        del _held[model]
        if outer is not None:
            _held[model] = outer


def current(model: LanguageModel) -> Held:
    """The activations held for the model's present weights, computed on first use. May be empty."""
    held = _held.get(model)
    if held is None or is_trainable(model):
        return Held([])
    if held.weights != (weights := memory_key(model)):
        held.weights, held.trie, held.memory = "", Trie([]), []
        try:
            held.trie, held.memory = _computed(model, held.sequences)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        held.weights = weights
    return held


@torch.no_grad()
def _computed(model: LanguageModel, sequences: list[Ids]) -> tuple[Trie, list[Memory]]:
    """The trie and each layer's memory of the first `sequences`, as many as fit."""
    per_token = 3 * model.n_layers * model.config.hidden_size * model._network.dtype.itemsize
    room, limit = SHARE * free_bytes(str(model.device)) / per_token, executor.exact_up_to(model)
    sequences = [ids for ids in sequences if len(ids) <= limit]
    ends = (path[-1] + 1 for path in Trie(sequences).paths.values())
    totals = accumulate(ends, max)  # nodes are numbered in order, and shared ones count once
    fitting = {ids: total for ids, total in zip(sequences, totals, strict=True) if total <= room}
    trie, memory = Trie(fitting), [Memory() for _ in model._blocks]
    for _, batch in groupby(fitting, lambda ids: fitting[ids] // model.batch_tokens):
        jobs = [Job(ids, layers=[model.n_layers - 1], positions=[len(ids) - 1]) for ids in batch]
        executor.run_batch(model, jobs, trie, memory, keep=range(len(trie.parent)))
    return trie, memory if fitting else []


SHORTEST, LONGEST = 64, 1024  # in tokens: worth the bookkeeping, and small enough to hold


@dataclass
class Prefix:
    """A prefix's tokens and each layer's memory of them, with nodes numbered by position."""

    weights: str
    ids: Ids
    memory: list[Memory]


_kept: WeakKeyDictionary[LanguageModel, Prefix] = WeakKeyDictionary()


def worth_keeping(model: LanguageModel, sequences: Collection[Ids]) -> Ids:
    """The prefix common to all `sequences`, or nothing if it should not outlive the call."""
    first, last = min(sequences, default=()), max(sequences, default=())
    common = first[: shared_length(first[:LONGEST], last)]
    is_worth_it = len(common) >= SHORTEST and is_cacheable(model) and not is_trainable(model)
    return common if is_worth_it else ()


def take(model: LanguageModel) -> Prefix:
    """The prefix that an earlier call kept, or an empty one if the weights have changed since."""
    weights, kept = memory_key(model), _kept.pop(model, None)
    if kept is not None and kept.weights == weights:
        return kept
    return Prefix(weights, (), [Memory() for _ in model._blocks])


def keep(
    model: LanguageModel, weights: str, ids: Ids, path: list[int], memory: list[Memory]
) -> None:
    """Keep the prefix `ids` for the next call. `path` lists its nodes in `memory`."""
    position = {node: at for at, node in enumerate(path)}
    for layer in memory:
        layer.update([], [], position)
        layer.row = {position[node]: row for node, row in layer.row.items()}
    _kept[model] = Prefix(weights, ids, memory)
