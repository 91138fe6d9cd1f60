"""Tensors that are computed only if a measurement on them is not stored."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


class Source:
    """A model, tensor or trained folder that measurements depend on, and that is costly to get."""

    request: object  # what determines it: JSON, which may hold tensors and other sources
    is_exact = True  # False if it has to be trained again, which never repeats exactly

    def fetch(self) -> Any:
        raise NotImplementedError


class Deferred(torch.Tensor, Source):
    """A tensor that is computed when anything but its shape is first needed."""

    _shape: torch.Size
    _compute: Callable[[], torch.Tensor]
    _value: torch.Tensor | None = None

    def fetch(self) -> torch.Tensor:
        if self._value is None:
            self._value = self._compute()
        return self._value

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self._shape

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self._shape)

    def __len__(self) -> int:
        return self._shape[0]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Deferred, Deferred.fetch, (args, kwargs or {}))
        return func(*args, **kwargs)


def deferred(
    shape: Sequence[int], request: object, compute: Callable[[], torch.Tensor], exact: bool = True
) -> Deferred:
    """A tensor that calls `compute` when first needed. `request` identifies it in stored keys."""
    tensor = torch.empty(0).as_subclass(Deferred)
    vars(tensor).update(_shape=torch.Size(shape), request=request, _compute=compute, is_exact=exact)
    return tensor


def derived(
    source: torch.Tensor,
    shape: Sequence[int],
    recipe: object,
    compute: Callable[[], torch.Tensor],
    exact: bool = True,
) -> torch.Tensor:
    """A tensor computed from `source` by `recipe`. It is deferred if `source` is deferred."""
    if isinstance(source, Deferred):
        return deferred(shape, [source, recipe], compute, exact)
    return compute()
