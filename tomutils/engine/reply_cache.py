"""Which cached replies can be trusted.

A reply that was written beside a longer prompt's is served only with a seal. Without one it may
have attended to padding, once the other replies of its batch had ended.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from tomutils.storage import cache

T = TypeVar("T")


def seal(keys: Iterable[str]) -> None:
    """Vouch for the replies that were just cached under these keys."""
    cache.write(dict.fromkeys(map(_seal_key, keys), True))


def trusted(cached: dict[int, T], keys: Sequence[str], lengths: Mapping[int, int]) -> dict[int, T]:
    """`cached` without its doubtful replies. `lengths` are of the prompts that share batches."""
    longest = max(lengths.values(), default=0)
    padded = [index for index in cached if lengths.get(index, longest) < longest]
    sealed = cache.read([_seal_key(keys[index]) for index in padded]) if padded else {}
    doubtful = {index for at, index in enumerate(padded) if at not in sealed}
    return {index: reply for index, reply in cached.items() if index not in doubtful}


def _seal_key(key: str) -> str:
    return cache.key_of("padding masked", key)
