"""Continue prompts, patched or not."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TypeVar

import torch

from tomutils.engine import executor
from tomutils.engine.batched import Batcher
from tomutils.engine.context import switches_rope
from tomutils.engine.decoding import (
    Continuation,
    Decoding,
    decode,
    start_fast,
    start_in_step,
    start_plain,
)
from tomutils.engine.deferred import deferred
from tomutils.engine.identity import decoding_key, hooks_key, is_cacheable, model_key, run_keys
from tomutils.engine.jobs import Ids, Job, sequences_of
from tomutils.engine.measuring import described, measured, run_in_words
from tomutils.engine.model import LanguageModel, check_length
from tomutils.engine.patches import Indices, Run, Runs, as_indices, checked_runs
from tomutils.engine.prompts import texts_after
from tomutils.engine.schedule import halved
from tomutils.engine.stored import as_measured, replay_of
from tomutils.engine.thoughts import spoken
from tomutils.errors import TomutilsError
from tomutils.progress import progress
from tomutils.storage import cache

T = TypeVar("T")


def seal(keys: Iterable[str]) -> None:
    """Mark the replies just cached under `keys` as written with padding masked. See `trusted`."""
    cache.write(dict.fromkeys(map(_seal_key, keys), True))


def trusted(cached: dict[int, T], keys: Sequence[str], lengths: Mapping[int, int]) -> dict[int, T]:
    """The replies in `cached` that cannot have attended to padding.

    `lengths` are of the prompts that share batches. A reply that was written beside a longer
    prompt's is served only with a seal. Without one it may have attended to padding, once the
    other replies of its batch had ended.
    """
    longest = max(lengths.values(), default=0)
    padded = [index for index in cached if lengths.get(index, longest) < longest]
    sealed = cache.read([_seal_key(keys[index]) for index in padded]) if padded else {}
    doubtful = {index for at, index in enumerate(padded) if at not in sealed}
    return {index: reply for index, reply in cached.items() if index not in doubtful}


def _seal_key(key: str) -> str:
    return cache.key_of("padding masked", key)


TOGETHER = 16  # traces whose deferred residuals are computed in one call
Draw = list[int] | None  # the seed, and which of a run's repeats this is


@dataclass(frozen=True, eq=False)
class Trace:
    """A greedy reply, how sure the model was of each token, and residuals from its prompt."""

    text: str
    ends: tuple[int, ...]  # where each token ends in `text`
    top_logp: torch.Tensor  # (token, temperature): log max softmax(logits / temperature)
    residuals: torch.Tensor  # (layer, position, d_model)


@torch.no_grad()
def generate(
    model: LanguageModel,
    runs: Runs,
    *,
    max_new_tokens: int = 32,
    stop: str | Sequence[str] = (),
    until: str | None = None,
    temperature: float = 0.0,
    seed: int = 0,
) -> list[str]:
    """The text that follows each prompt, up to the end of the turn or the first `stop` string.

    A reply also ends with the token that makes it match the regular expression `until`.
    Patches act on the prompt's tokens. Temperature 0 is greedy; above it, each run samples from
    its own seeded stream, and repeats of a run give different samples. Results are cached.
    """
    if temperature < 0:
        raise TomutilsError("The temperature must be at least 0.")
    stops = (stop,) if isinstance(stop, str) else tuple(stop)
    endings = "|".join(filter(None, [until, *map(re.escape, stops)]))
    decoding = replace(_decoding(model, max_new_tokens, endings), temperature=temperature)
    checked, replay = checked_runs(model, runs, fetch=False), replay_of(model)
    draws = _draws(checked, model, seed) if temperature else [None] * len(checked)
    texts = measured(
        replay,
        "text",
        list(zip(checked, draws, strict=True)),
        lambda missing: _written(model, missing, decoding),
        common=[model, asdict(decoding)],
        own=lambda run_and_draw: [described(run_and_draw[0]), run_and_draw[1]],
        in_words=lambda run_and_draw, text: (
            run_in_words(model, run_and_draw[0]) | {"written": text}
        ),
    )
    return [t[: min((t.index(stop) for stop in stops if stop in t), default=None)] for t in texts]


def _draws(runs: list[Run], model: LanguageModel, seed: int) -> list[Draw]:
    repeats, draws = Counter[str](), list[Draw]()
    for key in run_keys(runs, model):
        repeats[key] += 1
        draws.append([seed, repeats[key]])
    return draws


def _written(model: LanguageModel, asked: list[tuple[Run, Draw]], decoding: Decoding) -> list[str]:
    """The reply to each run and draw, from the disk cache or newly generated."""
    jobs, streams, shared = [], [], dict[str, Job]()
    for (run, draw), key in zip(asked, run_keys([run for run, _ in asked], model), strict=True):
        # Repeats of a run share their prompt's cache.
        jobs.append(shared.setdefault(key, _job(run, decoding)))
        streams.append(cache.key_of(key, draw))
    keys = _keys(model, "generate", jobs, streams, decoding)
    done = _trusted(cache.read(keys), keys, jobs) if keys else {}
    for batch in _continuations(model, jobs, streams, decoding, done):
        done.update({i: new.tokens for i, new in batch.items()})
        if keys:
            cache.write({keys[i]: done[i] for i in batch})
            seal(keys[i] for i in batch)
    return [text_after(model, job.ids, done[i]) for i, job in enumerate(jobs)]


@torch.no_grad()
def trace(
    model: LanguageModel,
    runs: Runs,
    *,
    layers: Indices,
    positions: Sequence[Indices],
    temperatures: Sequence[float] = (1.0,),
    max_new_tokens: int = 32,
    until: str | None = None,
) -> list[Trace]:
    """A `Trace` of each run's greedy reply, with residuals at that run's `positions`. Cached."""
    checked, depths = checked_runs(model, runs), as_indices(layers, model.n_layers, "Layer")
    if len(positions) != len(checked) or min(temperatures, default=0) <= 0:
        raise TomutilsError("Give positions for each run, and temperatures above 0.")
    decoding = replace(_decoding(model, max_new_tokens, until), measured_at=tuple(temperatures))
    asked = [
        (run, as_indices(at, len(run.prompt.ids)))
        for run, at in zip(checked, positions, strict=True)
    ]
    traced = partial(_traced, model, depths, decoding)
    if (replay := replay_of(model)) is None:
        return traced(asked)
    replies = measured(
        replay,
        "trace",
        asked,
        lambda missing: [
            [result.text, result.ends, result.top_logp.tolist()] for result in traced(missing)
        ],
        common=[model, asdict(decoding)],
        own=lambda run_and_positions: described(run_and_positions[0]),
        in_words=lambda run_and_positions, value: (
            run_in_words(model, run_and_positions[0]) | {"written": value[0]}
        ),
    )

    # Residuals need only one new token, but a recording has them cached under the whole request.
    briefly = decoding if replay.aim == "record" else replace(decoding, max_new_tokens=1)

    @functools.cache
    def traces_from(start: int) -> list[Trace]:
        return _traced(as_measured(model), depths, briefly, asked[start : start + TOGETHER])

    traces = []
    for i, ((run, at), (text, ends, top_logp)) in enumerate(zip(asked, replies, strict=True)):
        shape, request = (len(depths), len(at), model.config.hidden_size), [described(run), at]
        residuals = deferred(shape, [model, depths, request], partial(_residuals, traces_from, i))
        top_logp = torch.tensor(top_logp).reshape(-1, len(temperatures))
        traces.append(Trace(text, tuple(ends), top_logp, residuals))
    return traces


def _residuals(traces: Callable[[int], list[Trace]], index: int) -> torch.Tensor:
    """The residuals of trace `index`, computed with its neighbours', being too large to store."""
    return traces(index - index % TOGETHER)[index % TOGETHER].residuals


@torch.no_grad()
def _traced(
    model: LanguageModel, depths: Ids, decoding: Decoding, asked: list[tuple[Run, Ids]]
) -> list[Trace]:
    checked = [run for run, _ in asked]
    jobs = [replace(_job(run, decoding), layers=depths, positions=at) for run, at in asked]
    streams = [
        cache.key_of(run, depths, job.positions, *hooks_key(model))
        for run, job in zip(run_keys(checked), jobs, strict=True)
    ]
    keys = _keys(model, "trace", jobs, streams, decoding)
    done = _trusted(cache.read_tensors(keys), keys, jobs) if keys else {}
    for batch in _continuations(model, jobs, streams, decoding, done):
        for i, new in batch.items():
            done[i] = {
                "tokens": torch.tensor(new.tokens, dtype=torch.long),
                "top_logp": torch.tensor(new.top_logp).reshape(-1, len(decoding.measured_at)),
                "residuals": torch.stack([new.residuals[layer].cpu() for layer in depths]),
            }
        if keys:
            cache.write_tensors({keys[i]: done[i] for i in batch})
            seal(keys[i] for i in batch)

    traces = []
    for i, job in enumerate(jobs):
        tokens = done[i]["tokens"].tolist()
        texts = texts_after(model.tokenizer, job.ids, (tokens[:n] for n in range(len(tokens) + 1)))
        ends = tuple(map(len, texts[1:]))
        traces.append(Trace(texts[-1], ends, done[i]["top_logp"], done[i]["residuals"]))
    return traces


def strip_thinking(reply: str) -> str:
    """A reply without its thinking block. A block that never closes leaves nothing."""
    return spoken(reply)


def _decoding(model: LanguageModel, max_new_tokens: int, until: str | None) -> Decoding:
    if max_new_tokens < 1:
        raise TomutilsError("max_new_tokens must be at least 1.")
    try:
        re.compile(until or "")
    except re.error as error:
        raise TomutilsError(f"{until!r} is not a regular expression: {error}.") from None
    return Decoding(max_new_tokens, until, end_ids(model))


def end_ids(model: LanguageModel) -> tuple[int, ...]:
    """The tokens that end a turn."""
    recipe = getattr(model.outline._network, "generation_config", None)
    declared = getattr(recipe, "eos_token_id", None)
    ids = [*(declared if isinstance(declared, list) else [declared]), model.tokenizer.eos_token_id]
    return tuple(sorted({i for i in ids if i is not None}))


def _job(run: Run, decoding: Decoding) -> Job:
    goes_on = decoding.max_new_tokens > 1
    return Job(run.prompt.ids, run.patches, run.knockouts, n_logits=1, keep_context=goes_on)


def _keys(
    model: LanguageModel, kind: str, jobs: list[Job], streams: list[str], decoding: Decoding
) -> list[str]:
    """Each job's key in the disk cache, or an empty list if the model is not cacheable."""
    if not is_cacheable(model):
        return []
    common = cache.key_of(kind, model_key(model), asdict(decoding), *decoding_key(model))
    ends = [(len(job.ids), len(job.ids) + decoding.max_new_tokens - 1) for job in jobs]
    # Replies stored without this addition kept their keys and values across the switch.
    marks = [["rope switch"] * switches_rope(model, *lengths) for lengths in ends]
    return [
        cache.key_of(common, stream, *mark) for stream, mark in zip(streams, marks, strict=True)
    ]


def _trusted(cached: dict, keys: list[str], jobs: list[Job]) -> dict:
    return trusted(cached, keys, {i: len(job.ids) for i, job in enumerate(jobs)})


def _continuations(
    model: LanguageModel, jobs: list[Job], streams: list[str], decoding: Decoding, done: dict
) -> Iterator[dict[int, Continuation]]:
    """Yield the replies to the jobs that are not `done`, batch by batch, keyed by job index."""
    lengths = [
        max(len(job.ids) + decoding.max_new_tokens, *map(len, sequences_of(job))) for job in jobs
    ]
    check_length(model, max(lengths, default=0))
    missing = (i for i in range(len(jobs)) if i not in done)
    queue = sorted(missing, key=lambda i: (-lengths[i], jobs[i].ids))
    limit, budget = executor.exact_up_to(model), 4 * model.batch_tokens
    batcher = Batcher(model) if queue and lengths[queue[0]] > limit else None
    with progress("Generating", len(jobs), len(done)) as bar:
        while queue:
            waiting = [jobs[i] for i in queue]
            if batcher is None or lengths[queue[0]] <= limit:
                n = _n_fitting(waiting, decoding, budget)
                start = partial(start_fast, model, decoding)
            elif n := _n_in_step(batcher, waiting, decoding, budget):
                following = waiting[n].ids if n < len(waiting) else ()
                start = partial(start_in_step, batcher, following)
            else:
                n, start = 1, partial(start_plain, model)
            seeds = [int(streams[i][:15], 16) for i in queue[:n]]
            try:
                replies = decode(model, waiting[:n], seeds, decoding, start)
            except (RuntimeError, MemoryError) as error:
                budget = halved(model, waiting[:n], budget, error)
                continue
            yield dict(zip(queue[:n], replies, strict=True))
            queue = queue[n:]
            bar.update(n)


def _n_in_step(batcher: Batcher, jobs: list[Job], decoding: Decoding, budget: int) -> int:
    """How many of the first jobs can be written side by side in the model's own cache."""
    length = len(jobs[0].ids)

    def is_alike(job: Job) -> bool:
        return len(job.ids) == length and batcher.takes(job, decoding.max_new_tokens)

    most = max(1, budget // (length + decoding.max_new_tokens)) if batcher.shares else 0
    return len(list(takewhile(is_alike, jobs[:most])))


def _n_fitting(jobs: Iterable[Job], decoding: Decoding, budget: int) -> int:
    """How many jobs a `BatchCache` of `budget` tokens holds, and at least one."""
    replies, longest, most = Counter[int](), 0, 0
    for job in jobs:
        replies[id(job)] += 1
        longest, most = max(longest, len(job.ids)), max(most, replies[id(job)])
        if len(replies) * (longest + most * decoding.max_new_tokens) > budget:
            return max(1, replies.total() - 1)
    return replies.total()


def text_after(model: LanguageModel, prompt: Sequence[int], tokens: list[int]) -> str:
    return texts_after(model.tokenizer, prompt, [tokens])[0]
