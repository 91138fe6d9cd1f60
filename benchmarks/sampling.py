"""Many samples from one of ROTE's prompts. No tool stops early.

Tools draw different random numbers, so each returns the start of its greedy reply instead.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.floors import Pass
from benchmarks.tools import Timed, ids_of
from tomutils import engine
from tomutils.engine import LanguageModel, Prompt

NAME, MODEL = "batch_sampling", "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPT, SAMPLES, LENGTH = 700, 16, 200
GREEDY_TOKENS, GREEDY_BYTES = 12, 12
Work = list[Prompt]  # one for each sample


def work(model: LanguageModel) -> Work:
    from tomutils import rote  # benchmarks.gpu runs without the papers
    from tomutils.rote.writers import GRID

    model.network.generation_config.eos_token_id = None
    steps = [step for episode in rote.draw_episodes(2, 0) for step in episode.steps]
    whole = engine.encode(model, f"{GRID.rules}\n{GRID.history(steps)}")
    return [engine.encode(model, whole.text[: whole.offsets[PROMPT - 1][1]])] * SAMPLES


def sizes(model: LanguageModel, prompts: Work) -> dict[str, int]:
    return {"pairs": 1, "tokens": len(prompts[0].ids), "cells": len(prompts) * _length(prompts)}


def floor(model: LanguageModel, prompts: Work) -> list[Pass]:
    step = Pass([len(prompts)] * model.n_layers, len(prompts))
    return [Pass([len(prompts[0].ids)] * (model.n_layers - 1), 1), *[step] * (_length(prompts) - 1)]


def _length(prompts: Work) -> int:
    return LENGTH if len(prompts) == SAMPLES else 2  # fewer only warm up


def _as_numbers(text: str) -> torch.Tensor:
    return torch.tensor(list(text.lstrip().encode()[:GREEDY_BYTES]), dtype=torch.float32)


def tomutils(model: LanguageModel, prompts: Work) -> Timed:
    model.tokenizer.eos_token = None
    greedy = _as_numbers(*engine.generate(model, prompts[:1], max_new_tokens=GREEDY_TOKENS))

    def timed() -> torch.Tensor:
        engine.generate(model, prompts, max_new_tokens=_length(prompts), temperature=1.0)
        return greedy

    return timed


def with_transformers(model: LanguageModel, prompts: Work) -> Timed:
    ids = ids_of(model, prompts[:1])
    found = model.network.generate(ids, max_new_tokens=GREEDY_TOKENS, do_sample=False)
    greedy = _as_numbers(model.tokenizer.decode(found[0, ids.shape[1] :]))
    options = {"do_sample": True, "top_k": 0, "num_return_sequences": len(prompts)}

    def timed() -> torch.Tensor:
        model.network.generate(ids, max_new_tokens=_length(prompts), **options)
        return greedy

    return timed


def with_own_cache(model: LanguageModel, prompts: Work) -> Timed:
    """A plain loop, which reads the prompt once and copies its keys and values for each sample."""
    ids = ids_of(model, prompts[:1])

    def written(n_samples: int, length: int, choose: Callable) -> torch.Tensor:
        out, rows = model.network(ids, logits_to_keep=1), torch.zeros(n_samples, dtype=torch.long)
        past = out.past_key_values
        past.batch_select_indices(rows)
        tokens = [choose(out.logits[rows, -1].float())]
        while len(tokens) < length:
            out = model.network(tokens[-1], past_key_values=past)
            tokens.append(choose(out.logits[:, -1].float()))
        return torch.cat(tokens, 1).cpu()

    found = written(1, GREEDY_TOKENS, lambda logits: logits.argmax(-1, keepdim=True))
    greedy = _as_numbers(model.tokenizer.decode(found[0]))

    def timed() -> torch.Tensor:
        written(len(prompts), _length(prompts), lambda logits: logits.softmax(-1).multinomial(1))
        return greedy

    return timed


def with_llama_cpp(model: LanguageModel, prompts: Work) -> Timed:
    """Its own benchmark of a shared prompt, by its own clock. That leaves out the sampling."""
    from benchmarks import llama_cpp  # which needs gguf

    folder = tempfile.TemporaryDirectory()
    weights = llama_cpp.convert(MODEL, model.dtype_name, Path(folder.name))
    text, threads = prompts[0].text, str(torch.get_num_threads())

    def output(program: str, *flags: object) -> str:
        command = [llama_cpp.program(program), "-m", weights.name, *map(str, flags)]
        return subprocess.check_output(
            command, cwd=folder.name, stderr=subprocess.DEVNULL, text=True
        )

    greedy = _as_numbers(output("llama-simple", "-n", GREEDY_TOKENS, text).removeprefix(text))
    sizes = "-npp", len(prompts[0].ids), "-ntg", _length(prompts), "-npl", len(prompts)
    flags = *sizes, "-pps", "-kvu", "-c", 4096, "-t", threads, "--output-format", "jsonl"

    def timed() -> torch.Tensor:
        report = output("llama-batched-bench", *flags)
        (line,) = (line for line in report.splitlines() if line.startswith("{"))
        vars(timed)["seconds"] = json.loads(line)["t"]
        return greedy

    return timed


WARM_UP = 2
TOOLS: dict[str, Callable[[LanguageModel, Work], Timed]] = {
    "tomutils": tomutils,
    "transformers.generate": with_transformers,
    "llama.cpp": with_llama_cpp,
}
