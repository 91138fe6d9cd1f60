"""Continue prompts, patched or not."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from tomutils import cache
from tomutils.engine import fast
from tomutils.engine.identity import is_cacheable, model_key, run_keys
from tomutils.engine.jobs import Job
from tomutils.engine.model import LanguageModel, check_finite, check_length
from tomutils.engine.patches import Runs, checked_runs
from tomutils.engine.plain import PlainRunner
from tomutils.engine.plan import sequences_of
from tomutils.engine.schedule import execute, is_out_of_memory, too_long_for_memory
from tomutils.errors import TomutilsError
from tomutils.progress import progress

Step = Callable[[list[int]], torch.Tensor]  # each row's new token to each row's next logits


@dataclass(frozen=True)
class _Decoding:
    max_new_tokens: int
    temperature: float
    stop: tuple[str, ...]
    end_ids: tuple[int, ...]


@torch.no_grad()
def generate(
    model: LanguageModel,
    runs: Runs,
    *,
    max_new_tokens: int = 32,
    stop: str | Sequence[str] = (),
    temperature: float = 0.0,
    seed: int = 0,
) -> list[str]:
    """The text that follows each prompt, up to the end of the turn or the first `stop` string.

    Patches act on the prompt's tokens. Temperature 0 is greedy; above it, each run samples from
    its own seeded stream, and repeats of a run give different samples. Results are cached.
    """
    if max_new_tokens < 1 or temperature < 0:
        raise TomutilsError("max_new_tokens must be at least 1, and temperature at least 0.")
    checked = checked_runs(model, runs)
    jobs = [
        Job(run.prompt.ids, run.patches, run.knockouts, n_logits=1, keep_context=True)
        for run in checked
    ]
    lengths = [max(len(job.ids) + max_new_tokens, *map(len, sequences_of(job))) for job in jobs]
    check_length(model, max(lengths, default=0))
    stops = (stop,) if isinstance(stop, str) else tuple(stop)
    decoding = _Decoding(max_new_tokens, temperature, stops, _end_ids(model))

    streams, repeats = [], dict[str, int]()
    for run in run_keys(checked):
        repeats[run] = repeats.get(run, 0) + 1
        streams.append(cache.key_of(run, [seed, repeats[run]] if temperature else None))
    weights = model_key(model) if is_cacheable(model) else None
    keys = [cache.key_of("generate", weights, stream, asdict(decoding)) for stream in streams]
    done = cache.read(keys) if weights else {}

    queue = sorted((i for i in range(len(jobs)) if i not in done), key=lambda i: -lengths[i])
    limit, budget = fast.exact_up_to(model), 4 * model.batch_tokens
    with progress("Generating", len(jobs), len(done)) as bar:
        while queue:
            exact = lengths[queue[0]] <= limit
            batch = queue[: max(1, budget // lengths[queue[0]]) if exact else 1]
            try:
                start = (_start_fast if exact else _start_plain)(model, [jobs[i] for i in batch])
                tokens = _decode(model, *start, [streams[i] for i in batch], decoding)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise too_long_for_memory(model, jobs[batch[0]]) from error
                budget //= 2
                continue
            done.update(zip(batch, tokens, strict=True))
            if weights:
                cache.write({keys[i]: done[i] for i in batch})
            queue = queue[len(batch) :]
            bar.update(len(batch))
    return [_text(model, job, done[i], stops) for i, job in enumerate(jobs)]


def strip_thinking(reply: str) -> str:
    """A reply without its thinking block. A block that never closes leaves nothing."""
    return re.sub(r"<think>.*", "", reply.rpartition("</think>")[2], flags=re.DOTALL).strip()


def _end_ids(model: LanguageModel) -> tuple[int, ...]:
    declared = getattr(getattr(model.network, "generation_config", None), "eos_token_id", None)
    ids = [*(declared if isinstance(declared, list) else [declared]), model.tokenizer.eos_token_id]
    return tuple(sorted({token for token in ids if token is not None}))


def _text(model: LanguageModel, job: Job, tokens: list[int], stops: Sequence[str]) -> str:
    # Decoding after the prompt keeps the leading space that SentencePiece would drop.
    lead = model.tokenizer.decode(job.ids)
    text = model.tokenizer.decode([*job.ids, *tokens])[len(lead) :]
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]


def _decode(
    model: LanguageModel, logits: torch.Tensor, step: Step, streams: list[str], how: _Decoding
) -> list[list[int]]:
    generators = [torch.Generator().manual_seed(int(stream[:15], 16)) for stream in streams]
    tokens: list[list[int]] = [[] for _ in streams]
    active = set(range(len(streams)))
    while True:
        check_finite(model, logits)
        chosen = logits.argmax(dim=-1).tolist()
        for row in sorted(active):
            if how.temperature:
                weights = (logits[row].float().cpu() / how.temperature).softmax(dim=-1)
                chosen[row] = int(torch.multinomial(weights, 1, generator=generators[row]))
            if chosen[row] in how.end_ids:
                active.remove(row)
                continue
            tokens[row].append(chosen[row])
            text = model.tokenizer.decode(tokens[row]) if how.stop else ""
            if len(tokens[row]) == how.max_new_tokens or any(stop in text for stop in how.stop):
                active.remove(row)
        if not active:
            return tokens
        logits = step(chosen)


def _start_fast(model: LanguageModel, jobs: list[Job]) -> tuple[torch.Tensor, Step]:
    """Run the prompts as a tree, then hand their keys and values to an ordinary cache."""
    found = {i: out for batch in execute(model, jobs, "Reading") for i, out in batch.items()}
    outputs = [found[i] for i in range(len(jobs))]

    def padded(rows: Sequence[torch.Tensor]) -> torch.Tensor:
        return pad_sequence(list(rows), batch_first=True, padding_side="left")

    past = DynamicCache()
    for layer in range(model.n_layers):
        keys, values = zip(*(output.context[layer] for output in outputs), strict=True)
        past.update(padded(keys).transpose(1, 2), padded(values).transpose(1, 2), layer)
    mask = padded([torch.ones(len(job.ids), dtype=torch.long) for job in jobs]).to(model.device)

    def step(tokens: list[int]) -> torch.Tensor:
        nonlocal mask
        ids = torch.tensor(tokens, device=model.device)[:, None]
        positions = mask.sum(dim=1, keepdim=True)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        inputs = {"attention_mask": mask, "position_ids": positions, "past_key_values": past}
        return model.network(input_ids=ids, use_cache=True, **inputs).logits[:, -1]

    return torch.cat([output.logits for output in outputs]), step


def _start_plain(model: LanguageModel, jobs: list[Job]) -> tuple[torch.Tensor, Step]:
    (job,) = jobs
    runner = PlainRunner(model)
    first, past = runner.run(job)

    def step(tokens: list[int]) -> torch.Tensor:
        nonlocal job
        job = replace(job, ids=(*job.ids, *tokens))
        if past is None:  # such as a state-space model
            return runner.run(job)[0].logits
        ids = torch.tensor([tokens], device=model.device)
        mask = ids.new_ones(1, len(job.ids))
        inputs = {"attention_mask": mask, "past_key_values": past}
        return model.network(input_ids=ids, use_cache=True, **inputs).logits[:, -1]

    return first.logits, step
