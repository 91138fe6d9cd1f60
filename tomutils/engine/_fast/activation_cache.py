"""Hold the unpatched runs of some prompts, for many calls that patch them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from weakref import WeakKeyDictionary

import torch

from tomutils.engine._fast import executor
from tomutils.engine._fast.memory import Memory
from tomutils.engine._fast.plan import Trie
from tomutils.engine.hardware import free_bytes, is_out_of_memory
from tomutils.engine.identity import memory_key
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.model import LanguageModel, check_length
from tomutils.engine.prompts import Prompt

SHARE = 0.25  # of the free memory


@dataclass
class Held:
    """Some sequences and, once a call needs them, each layer's memory of all their nodes."""

    sequences: list[Ids]
    weights: str = ""
    trie: Trie = field(default_factory=lambda: Trie([]))
    memory: list[Memory] = field(default_factory=list)

    def layers(self, model: LanguageModel) -> list[Memory] | list[None]:
        return self.memory or [None] * model.n_layers


_held: WeakKeyDictionary[LanguageModel, Held] = WeakKeyDictionary()


@contextmanager
def holding(model: LanguageModel, prompts: Iterable[Prompt]) -> Iterator[None]:
    """Within this block, the unpatched tokens of `prompts` are computed at most once.

    Prompts that do not fit in a quarter of the free memory are recomputed as usual. A block
    inside another keeps the outer one's prompts if they include its own.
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
    """What is held for the model's present weights, which may be nothing."""
    held = _held.get(model)
    if held is None or any(weight.requires_grad for weight in model._network.parameters()):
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
