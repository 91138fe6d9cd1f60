"""Split jobs into batches that fit in memory, and send each down the path that is exact for it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from tomutils.engine import fast, prefix
from tomutils.engine.jobs import Job, Output, donor_ids
from tomutils.engine.model import LanguageModel, check_finite, check_length
from tomutils.engine.plain import PlainRunner
from tomutils.engine.plan import Trie, sequences_of
from tomutils.errors import TomutilsError
from tomutils.progress import progress

LOGIT_COST = 4  # in a batch's budget, one row of logits counts as this many tokens


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def too_long_for_memory(model: LanguageModel, job: Job) -> TomutilsError:
    return TomutilsError(
        f"{model.name} ran out of memory on a single prompt of {len(job.ids)} tokens. Shorten it, "
        "or use a smaller model or a 16-bit dtype. Finished items are kept."
    )


def execute(model: LanguageModel, jobs: Sequence[Job], label: str) -> Iterator[dict[int, Output]]:
    """Yield outputs batch by batch, keyed by the job's index."""
    lengths = [max(map(len, sequences_of(job))) for job in jobs]
    check_length(model, max(lengths, default=0))
    limit = fast.exact_up_to(model)
    order = sorted(range(len(jobs)), key=lambda i: jobs[i].ids)  # like prompts share a batch
    sources = (
        _fast_batches(model, {i: jobs[i] for i in order if lengths[i] <= limit}),
        _plain_batches(model, {i: jobs[i] for i in order if lengths[i] > limit}),
    )
    with progress(label, len(jobs)) as bar:
        for batch in (batch for source in sources for batch in source):
            for output in batch.values():
                for values in (output.logits, *output.residuals.values()):
                    check_finite(model, values)
            bar.update(len(batch))
            yield batch


def _plain_batches(model: LanguageModel, jobs: dict[int, Job]) -> Iterator[dict[int, Output]]:
    runner = PlainRunner(model)
    for index, job in jobs.items():
        try:
            output, _ = runner.run(job)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise too_long_for_memory(model, job) from error
            raise
        yield {index: output}


@dataclass
class _UsedAfter:
    """The unpatched nodes that some job after the `turn`th passes through."""

    last_use: dict[int, int]
    turn: int

    def __contains__(self, node: object) -> bool:
        return self.last_use.get(node, -1) > self.turn  # type: ignore[call-overload]


def _fast_batches(model: LanguageModel, jobs: dict[int, Job]) -> Iterator[dict[int, Output]]:
    indices, queue = deque(jobs), list(jobs.values())
    # With frozen weights, unpatched tokens need no gradient: run them first, outside the graph.
    trains_patches = _wants_gradient(queue) and not any(
        weight.requires_grad for weight in model.network.parameters()
    )
    last_turn = {ids: turn for turn, job in enumerate(queue) for ids in sequences_of(job)}
    common = prefix.worth_keeping(model, last_turn)
    earlier = prefix.take(model) if common else None
    memory = earlier.memory if earlier else [fast.Memory() for _ in model.blocks]
    last_turn[common] = len(queue)
    trie = Trie([earlier.ids if earlier else (), *last_turn])  # its nodes are numbered first
    last_use: dict[int, int] = {}
    for ids in sorted(last_turn, key=last_turn.__getitem__):
        last_use.update(dict.fromkeys(trie.paths[ids], last_turn[ids]))

    start, budget = 0, model.batch_tokens
    while start < len(queue):
        batch = _next_batch(queue, start, trie, budget)
        try:
            if trains_patches:
                with torch.no_grad():
                    unpatched = _unpatched(batch, model.n_layers)
                    fast.run_batch(model, unpatched, trie, memory, _UsedAfter(last_use, start - 1))
            later = _UsedAfter(last_use, start + len(batch) - 1)
            outputs = fast.run_batch(model, batch, trie, memory, later)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise too_long_for_memory(model, batch[0]) from error
            budget //= 2
            memory = [fast.Memory() for _ in model.blocks]
            continue
        start += len(batch)
        yield {indices.popleft(): output for output in outputs}
    if earlier:
        prefix.keep(model, earlier.weights, common, trie.paths[common], memory)


def _next_batch(queue: list[Job], start: int, trie: Trie, budget: int) -> list[Job]:
    """As many jobs as the budget of tokens allows, and at least one."""
    nodes: set[int] = set()
    extra = 0
    for end in range(start, len(queue)):
        job = queue[end]
        for path in map(trie.paths.__getitem__, sequences_of(job)):
            if path[-1] not in nodes:
                nodes.update(path)
        extra += len(job.ids) - job.first_changed + LOGIT_COST * job.n_logits
        if end == start:  # a long prefix is paid for once, so it must not crowd out the rest
            budget += min(len(nodes), 4 * budget)
        elif len(nodes) + extra > budget:
            return queue[start:end]
    return queue[start:]


def _wants_gradient(jobs: list[Job]) -> bool:
    subspaces = {patch.subspace for job in jobs for patch in job.patches if patch.subspace}
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad
        for subspace in subspaces
        for tensor in (subspace.basis, subspace.weights)
    )


def _unpatched(jobs: list[Job], n_layers: int) -> list[Job]:
    """Jobs that reach every unpatched node which `jobs` can need."""
    reach = {(job.ids, n_layers - 1, len(job.ids) - 1) for job in jobs}
    for patch in (patch for job in jobs for patch in job.patches):
        reach.add((donor_ids(patch), max(patch.layers), max(patch.donor_positions)))
    return [Job(ids, layers=[layer], positions=[at]) for ids, layer, at in sorted(reach)]
