"""Per-item results on disk, so that an interrupted run resumes."""

import hashlib
import json
import sqlite3
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import diskcache
import safetensors.torch
import torch
from filelock import FileLock

from tomutils.storage.files import cache_dir, write_together, writing_to

# Part of every key. Raise it when a change to the code alters what a key's result would be.
METHOD_VERSION = 1
# No memory map, and a lock that lets in one connection at a time: on a network disk, SQLite's
# own shared memory does not reach from one machine to another.
_SETTINGS = {"eviction_policy": "none", "sqlite_mmap_size": 0}
_as_json = json.JSONEncoder(sort_keys=True).encode
T = TypeVar("T")


def key_of(*parts: object) -> str:
    """A digest of JSON-serialisable `parts`."""
    return hashlib.sha256(_as_json([METHOD_VERSION, *parts]).encode()).hexdigest()


def _in_store(action: Callable[[diskcache.Cache], T]) -> T:
    """Run `action` as one transaction. A damaged database is set aside, and begun again."""
    folder = cache_dir() / "results-v1"

    def attempt() -> T:
        with diskcache.Cache(folder, **_SETTINGS) as store, store.transact(retry=True):
            return action(store)

    with writing_to(folder, "TOMUTILS_CACHE"):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            try:
                return attempt()
            except sqlite3.OperationalError:  # such as a full disk
                raise
            except sqlite3.DatabaseError as error:
                for path in folder.glob("cache.db*"):
                    path.replace(path.with_name(f"damaged-{path.name}"))
                message = f"The result cache was damaged ({error}). Results will be recomputed."
                warnings.warn(message, stacklevel=3)
                return attempt()


def _read(keys: Sequence[str], parse: Callable[[Any], T]) -> dict[int, T]:
    def action(store: diskcache.Cache) -> dict[int, T]:
        values = {}
        for index, key in enumerate(keys):
            with suppress(KeyError, ValueError, TypeError, safetensors.SafetensorError):
                values[index] = parse(store[key])
        return values

    return _in_store(action)


def _write(values: Mapping[str, str | bytes]) -> None:
    _in_store(lambda store: [store.set(key, value) for key, value in values.items()])


def read(keys: Sequence[str]) -> dict[int, Any]:
    """The stored values, by their index in `keys`. An unreadable entry counts as missing."""
    return _read(keys, json.loads)


def write(values: Mapping[str, Any]) -> None:
    """Store JSON-serialisable values in one transaction."""
    _write({key: json.dumps(value, allow_nan=False) for key, value in values.items()})


def read_tensors(keys: Sequence[str]) -> dict[int, dict[str, torch.Tensor]]:
    """Like `read`, for small groups of tensors."""
    return _read(keys, safetensors.torch.load)


def write_tensors(values: Mapping[str, dict[str, torch.Tensor]]) -> None:
    _write({key: safetensors.torch.save(group) for key, group in values.items()})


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
        computed = {name: tensor.contiguous() for name, tensor in compute().items()}
    write_together({path: safetensors.torch.save(computed)}, "TOMUTILS_CACHE")
    return computed
