"""One DAS run at a last-token site, with each tool. Both return the loss at every step."""

import random
from collections.abc import Callable, Sequence

import pyvene
import torch

from benchmarks.floors import Pass, n_distinct
from benchmarks.tools import Timed
from tomutils.engine import LanguageModel
from tomutils.ood import das, mmlu
from tomutils.ood.task import ID

NAME = "das_training"
# The authors' MMLU demo draws 20 pairs for each prompt, and trains 4 dimensions at layer 18 of 32.
PROMPTS, PAIRS_PER_PROMPT, DIMENSION, DEPTH, RATE = 32, 20, 4, 18 / 32, 1e-4


def work(model: LanguageModel) -> list[das.Pair]:
    """Generated multiple-choice questions, all of one length so that no peer pays for padding."""
    task = mmlu.task(folds=0, max_words=100)
    asked = [(item.encode(model), item) for item in task.prompts[ID][: 20 * PROMPTS]]
    lengths = [len(prompt.ids) for prompt, _ in asked]
    usual = max(lengths, key=lengths.count)
    asked = [both for both in asked if len(both[0].ids) == usual][:PROMPTS]
    rng, found = random.Random(0), []
    for _ in range(PROMPTS * PAIRS_PER_PROMPT):
        (base, item), (source, other) = rng.sample(asked, 2)
        label = task.output(item, str(other.gold))
        found.append(das.Pair((base, base.last), (source, source.last), label))
    return found


def sizes(model: LanguageModel, work: Sequence[das.Pair]) -> dict[str, int]:
    return {"pairs": len(work), "tokens": max(len(pair.base[0].ids) for pair in work), "cells": 1}


def floor(model: LanguageModel, work: Sequence[das.Pair]) -> list[Pass]:
    """Each prompt once, and at each step the last tokens, up from the site and back."""
    below = int(DEPTH * model.n_layers) + 1
    step = Pass([0] * below + [das.BATCH] * (model.n_layers - below), das.BATCH, backward=True)
    prompts = [n_distinct(pair.base[0].ids for pair in work)] * (model.n_layers - 1)
    return [Pass(prompts, 0), *[step] * (len(work) // das.BATCH)]


def tomutils(model: LanguageModel, work: Sequence[das.Pair]) -> Timed:
    """The time includes running every prompt once to capture its activations."""
    layer = int(DEPTH * model.n_layers)
    return lambda: das.train(model, work, layer, DIMENSION, rate=RATE, seed=0).losses


def with_pyvene(model: LanguageModel, work: Sequence[das.Pair]) -> Timed:
    """The loop of pyvene's tutorials, with logits at the last position only."""
    batches = [work[i : i + das.BATCH] for i in range(0, len(work), das.BATCH)]
    tensors = [
        (
            torch.tensor([pair.base[0].ids for pair in batch]),
            torch.tensor([pair.source[0].ids for pair in batch]),
            torch.tensor([model.tokenizer(f" {pair.label}")["input_ids"][-1] for pair in batch]),
        )
        for batch in batches
    ]

    @torch.enable_grad()
    def timed() -> torch.Tensor:
        intervention = das.new_intervention(model, DIMENSION, seed=0)
        site = {"layer": int(DEPTH * model.n_layers), "component": "block_output"}
        wrapped = pyvene.IntervenableModel(site | {"intervention": intervention}, model.network)
        optimizer = torch.optim.AdamW(intervention.parameters(), lr=RATE, weight_decay=0.0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
        losses, lean = [], {"logits_to_keep": 1}
        for base, source, labels in tensors:
            _, out = wrapped(
                {"input_ids": base, **lean},
                [{"input_ids": source, **lean}],
                {"sources->base": base.shape[1] - 1},
                use_cache=False,
            )
            loss = torch.nn.functional.cross_entropy(out.logits[:, -1], labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    return timed


WARM_UP = das.BATCH
TOOLS: dict[str, Callable[[LanguageModel, Sequence[das.Pair]], Timed]] = {
    "tomutils": tomutils,
    "pyvene": with_pyvene,
}
