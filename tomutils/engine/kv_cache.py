"""Keep the keys and values of many texts that grow from call to call, such as game histories."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from transformers import AttentionInterface

from tomutils.engine import executor
from tomutils.engine.attention import attending, kernel, sdpa_on_cpu, widened
from tomutils.engine.batch_cache import BatchCache
from tomutils.engine.batch_plan import Trie
from tomutils.engine.context import Context, shared_length
from tomutils.engine.hardware import is_out_of_memory
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.model import LanguageModel, check_finite, check_length
from tomutils.engine.schedule import too_long_for_memory

IMPLEMENTATION = "tomutils_threads"
GROWTH = 256  # tokens of room are added at a time, so memory stays linear in the text
WORTH_SHARING = 32  # a new thread with more unseen tokens runs at once, for others to copy from


@dataclass
class _Thread:
    """One growing text, with each layer's keys and values for it."""

    ids: Ids = ()
    layers: dict[int, torch.Tensor] = field(default_factory=dict)  # (2, head, room, d_head)

    def store(self, layer: int, start: int, new: torch.Tensor) -> torch.Tensor:
        """Write keys and values from position `start`, and return all up to their end."""
        end, old = start + new.shape[2], self.layers.get(layer)
        if old is None or old.shape[2] < end:
            self.layers[layer] = new.new_empty(2, new.shape[1], end + GROWTH, new.shape[3])
            if old is not None:
                self.layers[layer][:, :, :start] = old[:, :, :start]
        self.layers[layer][:, :, start:end] = new
        return self.layers[layer][:, :, :end]


class _Branching:
    """The tokens that one thread lacks for some jobs, as a tree whose first path is kept."""

    def __init__(self, thread: _Thread, jobs: dict[int, Job]) -> None:
        self.thread, self.path = thread, next(iter(jobs.values())).ids
        self.start = min(
            min(shared_length(thread.ids, job.ids), len(job.ids) - job.n_logits)
            for job in jobs.values()
        )
        trie = Trie(job.ids[self.start :] for job in jobs.values())
        paths = trie.paths.values()
        position = {node: at for path in paths for at, node in enumerate(path, self.start)}
        self.tokens, self.positions = trie.token, list(position.values())
        self.reads = {
            index: trie.paths[job.ids[self.start :]][-job.n_logits :] for index, job in jobs.items()
        }
        self.hidden = torch.ones(len(self.tokens), len(self.tokens), dtype=torch.bool)
        for branch in map(torch.tensor, paths):
            self.hidden[branch[:, None], branch] = branch[:, None] < branch
        self._mask: torch.Tensor | None = None

    def mask(self, like: torch.Tensor, copies: int) -> torch.Tensor:
        if self._mask is None or self._mask.device != like.device:
            self._mask = like.new_zeros(1, 1, len(self.tokens), self.start + len(self.tokens))
            lowest = torch.finfo(like.dtype).min
            self._mask[..., self.start :].masked_fill_(self.hidden.to(like.device), lowest)
            self._mask = self._mask.repeat(1, 1, copies, 1)
        return self._mask


class KVCache:
    """Keys and values of named texts, or threads, that grow from call to call.

    Each job names a thread, and only the tokens that differ from its last text are computed.
    The weights must not change meanwhile. Beyond `executor.exact_up_to`, each thread runs alone,
    in the model's own cache.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.model, self.limit = model, executor.exact_up_to(model)
        self._threads: dict[Hashable, _Thread] = {}
        self._contexts: dict[Hashable, Context] = {}

    @torch.no_grad()
    def logits(self, jobs: Sequence[tuple[Hashable, Job]]) -> list[torch.Tensor]:
        """For each job, the logits at its last `n_logits` positions."""
        check_length(self.model, max((len(job.ids) for _, job in jobs), default=0))
        logits: list[torch.Tensor] = []
        size = len(jobs)
        while batch := jobs[len(logits) : len(logits) + size]:
            try:
                logits += self._read(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) > 1:
                    size = len(batch) // 2
                elif {*self._threads, *self._contexts} - {batch[0][0]}:
                    self._threads, self._contexts = {}, {}  # the other threads make room
                else:
                    raise too_long_for_memory(self.model, batch[0][1]) from error
        return logits

    @torch.no_grad()
    def shared(
        self, prompts: Sequence[tuple[Hashable, Ids]], room: int
    ) -> tuple[torch.Tensor, BatchCache] | None:
        """Each prompt's next logits, and a cache in which replies to equal prompts share them.

        Returns None if sharing would save little, or if the prompts cannot each have a thread.
        """
        thread_of = {ids: name for name, ids in reversed(prompts)}
        most = max(Counter(ids for _, ids in prompts).values(), default=0)
        if (
            most < 2
            or most * len(thread_of) > 2 * len(prompts)  # each prompt gets `most` slots
            or len(set(thread_of.values())) < len(thread_of)
            or max(map(len, thread_of)) + room > self.limit
        ):
            return None
        logits = self.logits([(name, Job(ids, n_logits=1)) for ids, name in thread_of.items()])
        if not self._threads.keys() >= set(thread_of.values()):  # dropped for lack of memory
            return None
        contexts = [
            [
                t[:, :, : len(ids)].transpose(1, 2).unbind()
                for t in self._threads[name].layers.values()
            ]
            for ids, name in thread_of.items()
        ]
        number = dict(zip(thread_of, count()))
        prompt_of = [number[ids] for _, ids in prompts]
        return torch.cat(logits)[prompt_of], BatchCache(self.model, contexts, prompt_of, room)

    def _read(self, jobs: Sequence[tuple[Hashable, Job]]) -> list[torch.Tensor]:
        by_thread: dict[Hashable, dict[int, Job]] = {}
        for index, (name, job) in enumerate(jobs):
            by_thread.setdefault(name, {})[index] = job
        logits: dict[int, torch.Tensor] = {}
        for name, thread_jobs in list(by_thread.items()):
            if any(len(job.ids) > self.limit for job in thread_jobs.values()):
                logits |= {i: self._alone(name, job) for i, job in by_thread.pop(name).items()}
        for trees in self._passes(by_thread):
            logits |= self._run(trees)
        return [logits[index] for index in range(len(jobs))]

    def _alone(self, name: Hashable, job: Job) -> torch.Tensor:
        if name not in self._contexts:
            self._threads.pop(name, None)
            others = self._contexts.values()
            nearest = max(others, key=lambda other: shared_length(other.ids, job.ids), default=None)
            self._contexts[name] = nearest.copy() if nearest else Context(self.model)
        logits = self._contexts[name].logits(job.ids, job.n_logits)
        check_finite(self.model, logits)
        return logits

    def _passes(self, by_thread: dict[Hashable, dict[int, Job]]) -> Iterator[list[_Branching]]:
        waiting: list[_Branching] = []
        for name, thread_jobs in by_thread.items():
            if is_new := name not in self._threads:
                self._threads[name] = self._nearest_copy(next(iter(thread_jobs.values())).ids)
            tree = _Branching(self._threads[name], thread_jobs)
            if is_new and len(tree.tokens) > WORTH_SHARING:
                yield [tree]
                continue
            if waiting and sum(len(t.tokens) for t in [*waiting, tree]) > self.model.batch_tokens:
                yield waiting
                waiting = []
            waiting.append(tree)
        if waiting:
            yield waiting

    def _nearest_copy(self, ids: Ids) -> _Thread:
        """A new thread that copies the longest prefix of `ids` that any thread holds.

        Threads usually begin alike, with the same rules or examples.
        """
        nearest = max(
            self._threads.values(), key=lambda t: shared_length(t.ids, ids), default=_Thread()
        )
        n = shared_length(nearest.ids, ids)
        return _Thread(ids[:n], {i: t[:, :, :n].clone() for i, t in nearest.layers.items() if n})

    def _run(self, trees: list[_Branching]) -> dict[int, torch.Tensor]:
        tokens, positions, reads = list[int](), list[int](), dict[int, list[int]]()
        for tree in trees:
            reads |= {
                i: [len(tokens) + node for node in read_nodes]
                for i, read_nodes in tree.reads.items()
            }
            tokens, positions = tokens + tree.tokens, positions + tree.positions
            tree.thread.ids = tree.thread.ids[: tree.start]  # the rest is about to be overwritten
        wanted = sorted({row for rows in reads.values() for row in rows})
        eager = self.model.config._attn_implementation == "eager"
        with attending(self.model, IMPLEMENTATION):
            logits = self.model._network(
                input_ids=torch.tensor([self._padded(tokens)], device=self.model.device),
                position_ids=torch.tensor([self._padded(positions)], device=self.model.device),
                # A list, as accelerate would move a tensor away from the last block's device.
                logits_to_keep=self._padded(wanted),
                use_cache=False,
                thread_attention=_Attention(trees, eager),
            ).logits[0]
        check_finite(self.model, logits)
        for tree in trees:
            tree.thread.ids = tree.path
        return {i: logits[[bisect_left(wanted, r) for r in rows]] for i, rows in reads.items()}

    def _padded(self, values: list[int]) -> list[int]:
        """`values`, padded if on a CPU in 16 bits, where each new shape compiles a kernel."""
        is_32_bit = self.model.dtype_name in ("float32", "fp16-weights")
        rounds_up = self.model.device.type == "cpu" and not is_32_bit
        spare = -len(values) % (8 if len(values) < 128 else 32) if rounds_up else 0
        return values + [0] * spare


@dataclass
class _Attention:
    """Attention over threads joined in one sequence, each attending only to itself."""

    trees: list[_Branching]
    eager: bool
    layer: int = 0

    def attend(self, module: Any, *qkv: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        query, key, value = map(widened, qkv)  # each (1, head, token, d_head)
        attend, memory = kernel(module, self.eager, query.is_cpu), torch.cat([key, value])
        output, first = torch.zeros_like(query.transpose(1, 2)), 0
        # A CPU repacks the keys for each head, so heads that share them become rows of one head.
        fold = query.shape[1] // key.shape[1] if attend is sdpa_on_cpu else 1
        for tree in self.trees:
            span = slice(first, first := first + len(tree.tokens))
            known = tree.thread.store(self.layer, tree.start, memory[:, :, span])
            rows = query[:, :, span].unflatten(1, (-1, fold)).flatten(2, 3)
            attended, _ = attend(
                module, rows, known[:1], known[1:], tree.mask(query, fold), **kwargs
            )
            output[:, span] = attended.unflatten(1, (fold, -1)).permute(0, 2, 3, 1, 4).flatten(2, 3)
        self.layer += 1
        return output.to(qkv[0].dtype)


def _attention(
    module: Any, *qkv_mask: torch.Tensor, thread_attention: _Attention, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    kwargs.pop("attention_mask", None)
    return thread_attention.attend(module, *qkv_mask[:3], **kwargs), None


AttentionInterface.register(IMPLEMENTATION, _attention)
