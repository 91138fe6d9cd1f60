"""Score every action at every step of some household questions. Both return the scores."""

from collections.abc import Callable, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.floors import Pass, n_distinct
from benchmarks.tools import BATCH_TOKENS, Timed
from tomutils import engine
from tomutils.bip import generated, planner
from tomutils.bip.prompts import Wording
from tomutils.engine import LanguageModel
from tomutils.engine.prompts import with_answer

NAME = "bip_scoring"
QUESTIONS = 7  # one of each type
Work = Sequence[tuple[str, list[str]]]  # distinct prompts, each with its actions


def work(model: LanguageModel) -> Work:
    """In the compact wording, whose short prompts leave the engine the least to share."""
    words = Wording()
    questions = [item.question for item in generated.questions(QUESTIONS, seed=0)]
    steps = [s for q in questions for h in q.hypotheses for s in planner.track(q, h)[0]]
    return list({words.prompt(s): list(map(words.answer, s.actions)) for s in steps}.items())


def sizes(model: LanguageModel, asked: Work) -> dict[str, int]:
    longest = max(len(engine.encode(model, prompt).ids) for prompt, _ in asked)
    return {"pairs": len(asked), "tokens": longest, "cells": sum(len(own) for _, own in asked)}


def floor(model: LanguageModel, asked: Work) -> list[Pass]:
    """Each distinct token once, with logits wherever an action's token is predicted."""
    joined = [with_answer(model, engine.encode(model, text), a) for text, own in asked for a in own]
    read = len({ids[:end] for ids, start in joined for end in range(start, len(ids))})
    return [Pass([n_distinct(ids[:-1] for ids, _ in joined)] * (model.n_layers - 1) + [read], read)]


def tomutils(model: LanguageModel, asked: Work) -> Timed:
    def timed() -> torch.Tensor:
        scores = engine.score(model, [prompt for prompt, _ in asked], [own for _, own in asked])
        return torch.tensor([logp for own in scores for logp in own.logp.values()])

    return timed


def each_on_its_own(model: LanguageModel, asked: Work) -> Timed:
    """In batches of like length, with logits only where an action's token is predicted."""

    def timed() -> torch.Tensor:
        rows = [
            (
                len(model.tokenizer(prompt)["input_ids"]),
                model.tokenizer(f"{prompt} {a}")["input_ids"],
            )
            for prompt, actions in asked
            for a in actions
        ]
        queue, found = (
            sorted(range(len(rows)), key=lambda i: -len(rows[i][1])),
            torch.zeros(len(rows)),
        )
        while queue:
            size = max(1, BATCH_TOKENS // len(rows[queue[0]][1]))
            batch, queue = queue[:size], queue[size:]
            ids = pad_sequence([torch.tensor(rows[i][1][:-1]) for i in batch], batch_first=True)
            hidden = model.network.base_model(ids, use_cache=False).last_hidden_state
            read = [
                own[rows[i][0] - 1 : len(rows[i][1]) - 1]
                for i, own in zip(batch, hidden, strict=True)
            ]
            logp = model.network.lm_head(torch.cat(read)).log_softmax(-1)
            for i, own in zip(batch, logp.split(list(map(len, read))), strict=True):
                found[i] = own[range(len(own)), rows[i][1][rows[i][0] :]].sum()
        return found

    return timed


WARM_UP = 2
TOOLS: dict[str, Callable[[LanguageModel, Work], Timed]] = {
    "tomutils": tomutils,
    "each prompt and action on its own": each_on_its_own,
}
