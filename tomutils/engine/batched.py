"""Unpatched prompts side by side in any architecture, after a shared prefix that is read once."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from tomutils.engine.context import (
    STEP_COST,
    Context,
    can_branch,
    forward_rows,
    shared_length,
    switches_rope,
)
from tomutils.engine.jobs import Ids, Job, Output
from tomutils.engine.model import LanguageModel, is_trainable
from tomutils.engine.plain import hooked
from tomutils.engine.sites import select

MOST_PADDING = 1.5  # a batch may compute this many times the tokens that its prompts need


class Batcher:
    """Runs one batch after another, and keeps the last prefix. The weights must not change."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self._is_allowed = model.fast and not model._custody.has_foreign_code()
        is_training = torch.is_grad_enabled() and is_trainable(model)
        # A cache that holds a graph cannot be copied.
        self.shares = self._is_allowed and not is_training and can_branch(model)

    @cached_property
    def context(self) -> Context:
        return Context(self.model)

    def takes(self, job: Job, new_tokens: int = 0) -> bool:
        """Whether the job's result is the same whatever runs beside it."""
        is_plain = not (job.patches or job.knockouts)
        length = len(job.ids) + new_tokens
        return self._is_allowed and is_plain and not switches_rope(self.model, 0, length)

    def n_fitting(self, jobs: Sequence[Job], budget: int) -> int:
        """How many of the first `jobs`, which are sorted by their tokens, make the next batch."""
        start, longest, needed, read = len(jobs[0].ids), 0, 0, set[int]()
        for n, job in enumerate(jobs, 1):
            shared = self._shared(jobs[max(n - 2, 0)].ids, job)
            start, longest = min(start, shared), max(longest, len(job.ids))
            needed += len(job.ids) - (shared if n > 1 else 0)
            read.update(_read_at(job))
            computed = n * (longest - start)
            if n > 1 and (
                computed > min(budget, MOST_PADDING * (needed - start) + 2 * STEP_COST)
                or n * longest > 4 * budget  # each row has its own copy of the prefix's keys
                or n * len(read) > budget // 4  # rows of logits
            ):
                return n - 1
        return len(jobs)

    def run(self, jobs: Sequence[Job], following: Ids = ()) -> tuple[list[Output], Any]:
        """The jobs' outputs and the model's own cache.

        `following` is the next batch's first prompt. Shorter prompts are padded at their ends,
        which no earlier token can see.
        """
        if len(jobs) == 1:
            start = max(self._shared(other, jobs[0]) for other in (self.context.ids, following))
        else:
            start = min(self._shared(jobs[0].ids, job) for job in jobs)
        start, past = self._prefix(jobs[0].ids[:start], len(jobs))
        end, outputs = max(len(job.ids) for job in jobs), [Output() for _ in jobs]
        rows = [job.ids + job.ids[-1:] * (end - len(job.ids)) for job in jobs]

        def note(site: str, layer: int, values: torch.Tensor) -> torch.Tensor:
            for row, (job, output) in enumerate(zip(jobs, outputs, strict=True)):
                if site == job.site and layer in job.layers:
                    at = [row * (end - start) + position - start for position in job.positions]
                    output.residuals[layer] = select(values, at, site, job.heads)
            return values

        places = {(job.site, layer) for job in jobs for layer in job.layers}
        read = sorted({at for job in jobs for at in _read_at(job)})
        use_cache = bool(start) or jobs[0].keep_context
        with hooked(self.model, places, len(jobs) * (end - start), note):
            logits, past = forward_rows(self.model, rows, read, start, past, use_cache=use_cache)
        for job_logits, job, output in zip(logits, jobs, outputs, strict=True):
            output.logits = job_logits[list(map(read.index, _read_at(job)))]
        return outputs, past

    def _shared(self, other: Ids, job: Job) -> int:
        """How many of the job's first tokens could be taken from a reading of `other`."""
        first_read = min([len(job.ids) - max(job.n_logits, 1), *job.positions])
        return min(shared_length(other, job.ids), first_read) if self.shares else 0

    def _prefix(self, ids: Ids, n_rows: int) -> tuple[int, Any]:
        """How many tokens each row can skip, and a cache that holds them for each row."""
        if len(ids) * n_rows < 2 * STEP_COST:  # a pass of its own would cost more
            return 0, None
        if ids != self.context.ids:
            self.context.logits(ids, 1)
        if (past := copy.deepcopy(self.context.past)) is None:
            return 0, None
        past.reorder_cache(torch.zeros(n_rows, dtype=torch.long))
        return len(ids), past


def _read_at(job: Job) -> range:
    """The positions at which the job wants logits."""
    return range(len(job.ids) - job.n_logits, len(job.ids))
