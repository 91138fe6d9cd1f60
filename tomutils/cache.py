"""Per-item results on disk, so that an interrupted run resumes."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import diskcache
import safetensors.torch
import torch

from tomutils.errors import TomutilsError
from tomutils.files import cache_dir, write_together, writing_to

# Part of every key. Raise it when a change to the code alters what a key's result would be.
METHOD_VERSION = 1


def key_of(*parts: object) -> str:
    """A digest of JSON-serialisable `parts`."""
    return hashlib.sha256(json.dumps([METHOD_VERSION, *parts], sort_keys=True).encode()).hexdigest()


@contextmanager
def _store() -> Iterator[diskcache.Cache]:
    folder = cache_dir() / "results-v1"
    try:
        with (
            writing_to(folder, "TOMUTILS_CACHE"),
            diskcache.Cache(folder, eviction_policy="none") as store,
            store.transact(),
        ):
            yield store
    except sqlite3.DatabaseError as error:
        raise TomutilsError(
            f"The result cache is damaged ({error}). Delete {folder}; results will be recomputed."
        ) from error


def read(keys: Sequence[str]) -> dict[int, Any]:
    """The stored values, by their index in `keys`. An unreadable entry counts as missing."""
    found = {}
    with _store() as store:
        for index, key in enumerate(keys):
            try:
                found[index] = json.loads(store[key])
            except (KeyError, ValueError, TypeError):
                continue
    return found


def write(values: Mapping[str, Any]) -> None:
    """Store JSON-serialisable values in one transaction."""
    with _store() as store:
        for key, value in values.items():
            store[key] = json.dumps(value, allow_nan=False)


def read_tensors(keys: Sequence[str]) -> dict[int, dict[str, torch.Tensor]]:
    """Like `read`, for small groups of tensors."""
    found = {}
    with _store() as store:
        for index, key in enumerate(keys):
            with suppress(KeyError, TypeError, safetensors.SafetensorError):
                found[index] = safetensors.torch.load(store[key])
    return found


def write_tensors(values: Mapping[str, dict[str, torch.Tensor]]) -> None:
    with _store() as store:
        for key, group in values.items():
            store[key] = safetensors.torch.save(group)


def tensors(
    key: str | None, compute: Callable[[], dict[str, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    """The tensors stored under `key`, or else computed and stored. No key means no cache."""
    if key is None:
        return compute()
    path = cache_dir() / "tensors-v1" / f"{key}.safetensors"
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError):
        found = {name: tensor.contiguous() for name, tensor in compute().items()}
    write_together({path: safetensors.torch.save(found)}, "TOMUTILS_CACHE")
    return found
