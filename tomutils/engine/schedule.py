"""Split jobs into batches that fit in memory, and send each down the path that is exact for it."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from tomutils.engine import activation_cache, executor
from tomutils.engine.batch_plan import Trie
from tomutils.engine.batched import Batcher
from tomutils.engine.hardware import is_out_of_memory
from tomutils.engine.jobs import Job, Output, sequences_of
from tomutils.engine.model import LanguageModel, check_finite, check_length, is_trainable
from tomutils.engine.plain import PlainRunner
from tomutils.errors import TomutilsError
from tomutils.progress import progress

LOGIT_COST = 4  # in a batch's budget, one row of logits counts as this many tokens


def too_long_for_memory(model: LanguageModel, job: Job) -> TomutilsError:
    return TomutilsError(
        f"{model.name} ran out of memory on a single prompt of {len(job.ids)} tokens. Shorten it, "
        "or use a smaller model or a 16-bit dtype. Finished items are kept."
    )


def halved(model: LanguageModel, batch: Sequence[Job], budget: int, error: Exception) -> int:
    """The budget with which to try a failed batch again. Raises if a smaller one cannot help."""
    if not is_out_of_memory(error):
        raise error
    if len(batch) == 1:
        raise too_long_for_memory(model, batch[0]) from error
    return budget // 2


def execute(model: LanguageModel, jobs: Sequence[Job], label: str) -> Iterator[dict[int, Output]]:
    """Yield outputs batch by batch, keyed by the job's index."""
    lengths = [max(map(len, sequences_of(job))) for job in jobs]
    check_length(model, max(lengths, default=0))
    limit = executor.exact_up_to(model)
    order = sorted(range(len(jobs)), key=lambda i: jobs[i].ids)  # like prompts share a batch
    others = {i: jobs[i] for i in order if lengths[i] > limit}
    sources = (
        _fast_batches(model, {i: jobs[i] for i in order if lengths[i] <= limit}),
        _other_batches(model, others) if others else (),
    )
    with progress(label, len(jobs)) as bar:
        for batch in (batch for source in sources for batch in source):
            for output in batch.values():
                for values in (output.logits, *output.residuals.values()):
                    check_finite(model, values)
            bar.update(len(batch))
            yield batch


def _other_batches(model: LanguageModel, jobs: dict[int, Job]) -> Iterator[dict[int, Output]]:
    """Yield outputs off the fast path: unpatched jobs side by side, then the rest one at a time."""
    batcher, runner, budget = Batcher(model), PlainRunner(model), model.batch_tokens
    together = {index: job for index, job in jobs.items() if batcher.takes(job)}
    indices = deque([*together, *(index for index in jobs if index not in together)])
    queue = list(together.values())
    while indices:
        batch = queue[: batcher.n_fitting(queue, budget)] if queue else [jobs[indices[0]]]
        try:
            if queue:
                following = queue[len(batch)].ids if len(batch) < len(queue) else ()
                outputs, _ = batcher.run(batch, following)
            else:
                outputs = [runner.run(batch[0])[0]]
        except (RuntimeError, MemoryError) as error:
            budget = halved(model, batch, budget, error)
            continue
        del queue[: len(batch)]
        yield {indices.popleft(): output for output in outputs}


@dataclass
class _UsedAfter:
    """The unpatched nodes that some job after the `turn`th passes through."""

    last_use: dict[int, int]
    turn: int

    def __contains__(self, node: object) -> bool:
        return self.last_use.get(node, -1) > self.turn  # type: ignore[call-overload]


def _fast_batches(model: LanguageModel, jobs: dict[int, Job]) -> Iterator[dict[int, Output]]:
    if not jobs:
        return
    indices, queue = deque(jobs), list(jobs.values())
    # With frozen weights, unpatched tokens need no gradient: run them first, outside the graph.
    trains_patches = _wants_gradient(queue) and not is_trainable(model)
    last_turn = {ids: turn for turn, job in enumerate(queue) for ids in sequences_of(job)}
    kept = activation_cache.current(model)
    common = () if kept.memory else activation_cache.worth_keeping(model, last_turn)
    earlier = activation_cache.take(model) if common else None
    memory = earlier.memory if earlier else kept.new_memory(model)
    last_turn[common] = len(queue)
    # Nodes from an earlier call are numbered first, as they were then.
    trie = Trie([earlier.ids if earlier else (), *last_turn], kept.trie)
    n_held = len(kept.trie.parent)
    last_use: dict[int, int] = {}
    for ids in sorted(last_turn, key=last_turn.__getitem__):
        last_use.update(dict.fromkeys(trie.paths[ids], last_turn[ids]))

    start, budget = 0, model.batch_tokens
    while start < len(queue):
        batch = _next_batch(queue, start, trie, budget, n_held)
        try:
            if trains_patches and (unpatched := _unpatched(batch, model.n_layers, trie, n_held)):
                with torch.no_grad():
                    executor.run_batch(
                        model, unpatched, trie, memory, _UsedAfter(last_use, start - 1)
                    )
            end = start + len(batch)
            later = _UsedAfter(last_use, end - 1) if common or end < len(queue) else ()
            outputs = executor.run_batch(model, batch, trie, memory, later)
        except (RuntimeError, MemoryError) as error:
            budget = halved(model, batch, budget, error)
            memory = kept.new_memory(model)
            continue
        start = end
        yield {indices.popleft(): output for output in outputs}
    if earlier:
        activation_cache.keep(model, earlier.weights, common, trie.paths[common], memory)


def _next_batch(queue: list[Job], start: int, trie: Trie, budget: int, n_held: int) -> list[Job]:
    """The jobs from `start` on that fit the budget of tokens, and at least one."""
    nodes: set[int] = set()
    extra = 0
    for end in range(start, len(queue)):
        job = queue[end]
        for path in map(trie.paths.__getitem__, sequences_of(job)):
            if path[-1] not in nodes:
                nodes.update(path[bisect_left(path, n_held) :])
        extra += len(job.ids) - job.first_changed + LOGIT_COST * job.n_logits
        if end == start:  # a long prefix is paid for once, so it must not crowd out the rest
            budget += min(len(nodes), 4 * budget)
        elif len(nodes) + extra > budget:
            return queue[start:end]
    return queue[start:]


def _wants_gradient(jobs: list[Job]) -> bool:
    patches = [patch for job in jobs for patch in job.patches]
    subspaces = {patch.subspace for patch in patches if patch.subspace}
    tensors = [patch.values for patch in patches]
    tensors += [tensor for subspace in subspaces for tensor in (subspace.basis, subspace.weights)]
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def _unpatched(jobs: list[Job], n_layers: int, trie: Trie, n_held: int) -> list[Job]:
    """Jobs that reach the unpatched nodes which `jobs` can need, unless those are held."""
    reach = set()
    for job in jobs:
        if trie.paths[job.ids][min(job.first_changed, len(job.ids) - 1)] >= n_held:
            reach.add((job.ids, n_layers - 1, len(job.ids) - 1))
        for patch in job.patches:
            if patch.donor and trie.paths[patch.donor.ids][-1] >= n_held:
                reach.add((patch.donor.ids, max(patch.layers), max(patch.donor_positions)))
    return [Job(ids, layers=[layer], positions=[at]) for ids, layer, at in sorted(reach)]
