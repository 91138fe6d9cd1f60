"""Keep a long shared prefix, such as few-shot examples, from one call to the next."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile
from weakref import WeakKeyDictionary

from tomutils.engine._fast.memory import Memory
from tomutils.engine.identity import is_cacheable, memory_key
from tomutils.engine.jobs import Ids
from tomutils.engine.model import LanguageModel

SHORTEST, LONGEST = 64, 1024  # in tokens: worth the bookkeeping, and small enough to hold


@dataclass
class Prefix:
    """Its tokens, and each layer's memory of them, in which a node's number is its position."""

    weights: str
    ids: Ids
    memory: list[Memory]


_kept: WeakKeyDictionary[LanguageModel, Prefix] = WeakKeyDictionary()


def worth_keeping(model: LanguageModel, sequences: Collection[Ids]) -> Ids:
    """The prefix common to all `sequences`, or nothing if it should not outlive the call."""
    first, last = min(sequences, default=()), max(sequences, default=())
    same = takewhile(lambda both: both[0] == both[1], zip(first[:LONGEST], last, strict=False))
    common = tuple(token for token, _ in same)
    if len(common) < SHORTEST or not is_cacheable(model):
        return ()
    return () if any(weight.requires_grad for weight in model._network.parameters()) else common


def take(model: LanguageModel) -> Prefix:
    """The prefix that an earlier call kept, or an empty one if the weights have changed since."""
    weights, kept = memory_key(model), _kept.pop(model, None)
    if kept is not None and kept.weights == weights:
        return kept
    return Prefix(weights, (), [Memory() for _ in model._blocks])


def keep(
    model: LanguageModel, weights: str, ids: Ids, path: list[int], memory: list[Memory]
) -> None:
    """Keep `ids`, whose nodes in `memory` are `path`."""
    position = {node: at for at, node in enumerate(path)}
    for layer in memory:
        layer.update([], [], position)
        layer.row = {position[node]: row for node, row in layer.row.items()}
    _kept[model] = Prefix(weights, ids, memory)
