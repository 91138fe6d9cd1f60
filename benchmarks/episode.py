"""The action query of every round of one game. Both return the actions' probabilities."""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from transformers import DynamicCache

from benchmarks.floors import Pass
from benchmarks.tools import Timed
from tomutils.engine import LanguageModel
from tomutils.engine.context import shared_length
from tomutils.games.language import Player
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.models.backends import LocalBackend, Request

NAME = "game_episode"
ROUNDS = 100
Work = Sequence[Request]


def work(model: LanguageModel) -> Work:
    """The moves are fixed beforehand, so that both tools see one history, a round at a time."""
    rng, player = random.Random(0), Player(LocalBackend(model))
    seat, requests = Seat(GAMES["rps"], ROUNDS, rng), []
    for _ in range(ROUNDS):
        requests.append(player.action_request(seat, []))
        seat.history.append((rng.randrange(3), 0))
    return requests


def sizes(model: LanguageModel, requests: Work) -> dict[str, int]:
    tokens = len(model.tokenizer(LocalBackend(model).text_of(requests[-1]))["input_ids"])
    return {"pairs": 1, "tokens": tokens, "cells": len(requests)}


def floor(model: LanguageModel, requests: Work) -> list[Pass]:
    """In each round, the tokens that the last round's text lacked."""
    texts = [(), *(_tokens(model, request)[0] for request in requests)]
    new = [len(now) - shared_length(before, now) for before, now in pairwise(texts)]
    return [Pass([n] * model.n_layers, 1) for n in new]


def _tokens(model: LanguageModel, request: Request) -> tuple[tuple[int, ...], list[int]]:
    """The prompt's, and the one token of each action's name."""
    rows = model.tokenizer([f"{request.text}\n{request.lead} {name}" for name in request.options])
    return tuple(rows["input_ids"][0][:-1]), [ids[-1] for ids in rows["input_ids"]]


def tomutils(model: LanguageModel, requests: Work) -> Timed:
    def timed() -> torch.Tensor:
        speaker = LocalBackend(model)
        return torch.tensor([list(speaker.ask([r])[0].logp.values()) for r in requests]).exp()

    return timed


def keeping_its_cache(model: LanguageModel, requests: Work) -> Timed:
    """Each round cuts transformers' cache back to what the new text shares, and goes on."""

    def timed() -> torch.Tensor:
        found, past, before = [], DynamicCache(), tuple[int, ...]()
        for request in requests:
            ids, names = _tokens(model, request)
            if stale := len(before) - (kept := shared_length(before, ids)):
                past.crop(-stale)
            out = model.network(torch.tensor([ids[kept:]]), past_key_values=past, logits_to_keep=1)
            found.append(out.logits[0, -1].softmax(-1)[names])
            before = ids
        return torch.stack(found)

    return timed


WARM_UP = 3
TOOLS: dict[str, Callable[[LanguageModel, Work], Timed]] = {
    "tomutils": tomutils,
    "a player that keeps its KV cache": keeping_its_cache,
}
