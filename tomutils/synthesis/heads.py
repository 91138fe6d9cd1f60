"""Attention heads: where they attend, and the patches that replace them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random

import numpy as np
import torch

from tomutils import engine
from tomutils.engine.measuring import measured_once
from tomutils.engine.sites import shape_of
from tomutils.engine.stored import replay_of
from tomutils.errors import TomutilsError

Head = tuple[int, int]  # a layer, and a head of it


def has_heads(model: engine.LanguageModel) -> bool:
    """Whether every layer has attention heads, and equally many."""
    try:
        shape_of(model, "head", range(model.n_layers), None)
    except TomutilsError:
        return False
    return True


def mean_attention(
    model: engine.LanguageModel,
    texts: Sequence[Sequence[int]],
    queries: Iterable[int],
    keys: Iterable[int],
) -> np.ndarray:
    """The mean attention from each of `queries` to its one of `keys`, shaped (layer, head).

    `texts` are token ids. Each follows a short opening, after which the positions count from 0.
    """
    opening = engine.encode(model, "Words:").ids
    prompts = [
        engine.Prompt("", (*opening, *ids), ((0, 0),) * (len(opening) + len(ids))) for ids in texts
    ]
    rows, columns = ([len(opening) + at for at in places] for places in (queries, keys))

    def measure() -> list:
        patterns = (engine.attention_patterns(model, [prompt])[0] for prompt in prompts)
        chosen = torch.cat([pattern[:, :, rows, columns] for pattern in patterns], dim=-1)
        return chosen.mean(dim=-1).tolist()

    request = [model, prompts, rows, columns]
    return np.array(measured_once(replay_of(model), "attention", request, measure, "exact"))


def best(scores: np.ndarray, share: float) -> list[Head]:
    """That share of the heads with the highest scores, and at least one."""
    order = np.argsort(-scores, axis=None, kind="stable")[: max(1, round(share * scores.size))]
    return [divmod(index, scores.shape[1]) for index in order.tolist()]


def others(chosen: Sequence[Head], per_layer: int, rng: Random) -> list[Head]:
    """As many other heads from each layer as are `chosen` there, or all the others if fewer."""
    drawn = []
    for layer, taken in _by_layer(chosen).items():
        free = [head for head in range(per_layer) if head not in taken]
        drawn += [(layer, head) for head in rng.sample(free, min(len(taken), len(free)))]
    return drawn


def replacing(chosen: Sequence[Head], donor: engine.Prompt) -> list[engine.Patch]:
    """Patches that give these heads, at the last token, the outputs that they have in `donor`."""
    return [
        engine.Patch(layer, -1, donor, site="head", heads=heads)
        for layer, heads in _by_layer(chosen).items()
    ]


def _by_layer(chosen: Sequence[Head]) -> dict[int, list[int]]:
    heads = defaultdict(list)
    for layer, head in sorted(chosen):
        heads[layer].append(head)
    return heads
