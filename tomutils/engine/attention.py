"""Attention over a tree of tokens, in which each token sees only its ancestors."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tomutils.engine.batch_plan import LayerPlan
from tomutils.engine.model import LanguageModel

IMPLEMENTATION = "tomutils_tree"

# Queries attend in blocks, each over the few keys it can see, so cost is linear in the batch.
CPU_BLOCK, GPU_BLOCK = 48, 512


@dataclass
class TreeAttention:
    """One layer's attention. `keys` and `values` hold the recalled nodes, then all nodes."""

    layer: LayerPlan
    eager: bool
    keys: torch.Tensor | None  # (node, head, d_head)
    values: torch.Tensor | None

    def __post_init__(self) -> None:
        self.enter, self.leave = np.array(self.layer.enter), np.array(self.layer.leave)

    @property
    def context(self) -> list[torch.Tensor]:
        return [tensor for tensor in (self.keys, self.values) if tensor is not None]

    @cached_property
    def _row(self) -> dict[int, int]:
        return dict(zip(self.layer.recalled + self.layer.computed, count()))

    def ancestors(self, node: int) -> np.ndarray:
        """The rows that `node` sees, in the order of their positions."""
        row = self._row[node]
        rows = self._seen_by(self.enter[row], self.enter[row])
        return rows[np.argsort(self.enter[rows])]

    def _seen_by(self, first: int, last: int) -> np.ndarray:
        return np.flatnonzero((self.enter <= last) & (self.leave > first))

    def _visibility(self, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows seen by any of rows `start` to `end`, and a mask of those hidden from each."""
        at = self.enter[start:end, None]
        seen = self._seen_by(at[0, 0], at[-1, 0])
        hidden = (at < self.enter[seen]) | (at >= self.leave[seen])
        if self.layer.blind:
            first = start - len(self.layer.recalled)
            positions = np.array([self.layer.positions[row] for row in seen])
            columns = cache(lambda blind: np.isin(positions, list(blind)))
            for query, node in enumerate(self.layer.computed[first : first + len(at)]):
                if blind := self.layer.blind.get(node):
                    hidden[query] |= columns(blind)
        return seen, hidden

    def attend(
        self, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **kw: Any
    ) -> torch.Tensor:
        """The attention output, from inputs shaped (node, head, d_head).

        The arithmetic is SDPA or the model's eager function.
        """
        n_real, n_rows, dtype = len(self.layer.computed), len(query), query.dtype
        query = query[: self.layer.n_outputs]
        key, value = key[:n_real], value[:n_real]  # the rest is padding
        if self.keys is not None and self.values is not None:
            key, value = torch.cat([self.keys, key]), torch.cat([self.values, value])
        self.keys, self.values = key, value
        attend = kernel(module, self.eager, query.is_cpu)
        query, key, value = map(widened, (query, key, value))

        outputs, row = [], len(self.layer.recalled)
        for block in query.split(CPU_BLOCK if query.is_cpu else GPU_BLOCK):
            seen, hidden = self._visibility(row, row + len(block))
            row += len(block)
            # The mask is additive because eager attention silently misreads a boolean one.
            mask = block.new_zeros(hidden.shape)
            mask.masked_fill_(torch.from_numpy(hidden).to(mask.device), torch.finfo(mask.dtype).min)
            rows = torch.from_numpy(seen).to(key.device)
            qkv = block, key.index_select(0, rows), value.index_select(0, rows)
            output, _ = attend(
                module, *(x.transpose(0, 1)[None] for x in qkv), mask[None, None], **kw
            )
            outputs.append(output[0])
        outputs.append(outputs[0].new_zeros(n_rows - len(query), *outputs[0].shape[1:]))
        return torch.cat(outputs).to(dtype)


@contextmanager
def attending(model: LanguageModel, implementation: str) -> Iterator[None]:
    """Within this block, the model calls the attention function registered as `implementation`."""
    config, usual = model.config, model.config._attn_implementation
    try:
        config._attn_implementation = implementation
        yield
    finally:
        config._attn_implementation = usual


def kernel(module: Any, eager: bool, on_cpu: bool) -> Callable[..., tuple[torch.Tensor, Any]]:
    """The attention function for `module`: its architecture's eager one, or SDPA."""
    if eager:
        return sys.modules[type(module).__module__].eager_attention_forward
    return sdpa_on_cpu if on_cpu else sdpa_attention_forward


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`, in float32 if on a CPU, where 16-bit attention compiles a kernel for each shape."""
    return tensor.float() if tensor.is_cpu else tensor


def sdpa_on_cpu(
    module: Any, *qkv_mask: torch.Tensor, scaling: float | None = None, **_: Any
) -> tuple[torch.Tensor, None]:
    """The output of SDPA, without copying each key-value head for all its query heads.

    Given a mask, transformers would make those copies.
    """
    query, key, value, mask = qkv_mask
    output = scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
    return output.transpose(1, 2), None


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    tree_attention: TreeAttention,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """The attention function that the model calls. It sees each node as a one-token sequence."""
    qkv = query.squeeze(2), key.squeeze(2), value.squeeze(2)
    return tree_attention.attend(module, *qkv, **kwargs).unsqueeze(1), None


AttentionInterface.register(IMPLEMENTATION, _attention)
