"""Extend a batch of prompts, token by token."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import torch

from tomutils.engine import ties
from tomutils.engine.batch_cache import BatchCache
from tomutils.engine.batched import Batcher
from tomutils.engine.context import forward, forward_rows, switches_rope
from tomutils.engine.jobs import Ids, Job, Output
from tomutils.engine.model import LanguageModel, check_finite
from tomutils.engine.plain import PlainRunner
from tomutils.engine.schedule import execute

# Takes the new token of each row that goes on, and gives those rows' next logits.
Step = Callable[[dict[int, int]], torch.Tensor]
Start = Callable[[list[Job]], tuple[list[Output], Step]]

CACHED_ROWS = 16  # this many rows of logits stay in a processor's cache


@dataclass(frozen=True)
class Decoding:
    """The settings by which replies are written."""

    max_new_tokens: int
    until: str | None  # a regular expression that ends a reply once it matches
    end_ids: tuple[int, ...]
    temperature: float = 0.0
    measured_at: tuple[float, ...] = ()  # temperatures at which each top probability is noted


@dataclass
class Continuation:
    """One reply, as far as it is written."""

    how: Decoding
    seed: int = 0
    # Takes the next logits and the tokens so far, and rules out those that may not follow.
    constraint: Callable[[torch.Tensor, list[int]], torch.Tensor] | None = None
    residuals: dict[int, torch.Tensor] = field(default_factory=dict)  # whatever the job asked for
    tokens: list[int] = field(default_factory=list)
    top_logp: list[list[float]] = field(default_factory=list)  # (token, temperature)
    logp: list[float] | None = None  # if a list, it gets each token's, at temperature 1


def decode(
    model: LanguageModel, jobs: list[Job], seeds: Sequence[int], how: Decoding, start: Start
) -> list[Continuation]:
    """A finished reply for each job. `start`, one of the functions below, reads the prompts."""
    outputs, step = start(jobs)
    replies = [
        Continuation(how, seed, residuals=output.residuals)
        for seed, output in zip(seeds, outputs, strict=True)
    ]
    extend(model, replies, torch.cat([output.logits for output in outputs]), step)
    return replies


def extend(
    model: LanguageModel, replies: Sequence[Continuation], logits: torch.Tensor, step: Step
) -> None:
    """Write each reply to its end, from its row of `logits`.

    Top probabilities are noted at the first reply's `measured_at` temperatures.
    """
    generators = [torch.Generator().manual_seed(reply.seed) for reply in replies]
    rows = list(range(len(replies)))
    while True:
        check_finite(model, logits)
        best, tops = logits.argmax(dim=-1).tolist(), _top_logp(logits, replies[0].how.measured_at)
        going_on = {}
        for row, scores, token, top in zip(rows, logits, best, tops, strict=True):
            reply, decoding = replies[row], replies[row].how
            if reply.constraint:
                scores = reply.constraint(scores, reply.tokens)
            deciding = ties.favoured(model.tokenizer, scores, reply.tokens, decoding.end_ids)
            if reply.constraint or deciding is not scores:
                token = int(deciding.argmax())
            if decoding.temperature:
                weights = (deciding.float().cpu() / decoding.temperature).softmax(dim=-1)
                token = int(torch.multinomial(weights, 1, generator=generators[row]))
            if token in decoding.end_ids:
                continue
            reply.tokens.append(token)
            reply.top_logp.append(top)
            if reply.logp is not None:
                reply.logp.append(float(scores[token].float() - scores.float().logsumexp(dim=-1)))
            if len(reply.tokens) < decoding.max_new_tokens and not (
                decoding.until and re.search(decoding.until, model.tokenizer.decode(reply.tokens))
            ):
                going_on[row] = token
        if not going_on:
            return
        rows, logits = list(going_on), step(going_on)


def _top_logp(logits: torch.Tensor, temperatures: Sequence[float]) -> list[list[float]]:
    """Each row's highest log-probability at each temperature."""
    tops = logits.new_empty(len(logits), len(temperatures), dtype=torch.float32)
    for rows, row_tops in zip(logits.split(CACHED_ROWS), tops.split(CACHED_ROWS), strict=True):
        for column, temperature in enumerate(temperatures):
            row_tops[:, column] = (rows.float() / temperature).log_softmax(-1).amax(-1)
    return tops.tolist()


def start_fast(model: LanguageModel, how: Decoding, jobs: list[Job]) -> tuple[list[Output], Step]:
    """Run the prompts as a tree. A job that is listed several times is run and held once."""
    distinct = list({id(job): job for job in jobs}.values())
    number = {id(job): i for i, job in enumerate(distinct)}
    prompt_of = [number[id(job)] for job in jobs]
    outputs = {i: out for batch in execute(model, distinct, "Reading") for i, out in batch.items()}

    @cache
    def batch() -> BatchCache:
        contexts = [outputs[i].context for i in range(len(distinct))]
        batch_cache = BatchCache(model, contexts, prompt_of, how.max_new_tokens - 1)
        for context in contexts:
            context.clear()
        return batch_cache

    return [outputs[i] for i in prompt_of], lambda tokens: batch().step(tokens)


def start_in_step(batcher: Batcher, following: Ids, jobs: list[Job]) -> tuple[list[Output], Step]:
    """Run unpatched prompts of one length side by side, in the model's own cache."""
    outputs, past = batcher.run(jobs, following)
    texts = {row: job.ids for row, job in enumerate(jobs)}

    def step(tokens: dict[int, int]) -> torch.Tensor:
        nonlocal texts, past
        if past is not None and len(tokens) < len(texts):
            past.reorder_cache(torch.tensor([at for at, row in enumerate(texts) if row in tokens]))
        texts = {row: (*texts[row], token) for row, token in tokens.items()}
        rows = list(texts.values())
        last = len(rows[0]) - 1
        logits, past = forward_rows(batcher.model, rows, [last], 0 if past is None else last, past)
        return logits[:, 0]

    return outputs, step


def start_plain(model: LanguageModel, jobs: list[Job]) -> tuple[list[Output], Step]:
    """Run a single prompt, on plain hooks."""
    (job,), runner = jobs, PlainRunner(model)
    first, past = runner.run(job)

    def step(tokens: dict[int, int]) -> torch.Tensor:
        nonlocal job, past
        held, job = len(job.ids), replace(job, ids=(*job.ids, tokens[0]))
        if past is None or switches_rope(model, held, held + 1):
            output, past = runner.run(job)
            return output.logits
        logits, past = forward(model, job.ids, 1, held, past)
        return logits

    return [first], step
