"""Unpatched nodes that are computed once and used by later batches or calls."""

from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import count

import torch

OUTPUTS, CONTEXT = slice(1), slice(1, None)  # among the tensors of a memory


def take(tensor: torch.Tensor, rows: list[int]) -> torch.Tensor:
    return tensor.index_select(0, torch.tensor(rows, dtype=torch.long, device=tensor.device))


@dataclass
class Memory:
    """One layer's kept nodes. Those in `held` are numbered first, and are never copied or lost."""

    row: dict[int, int] = field(default_factory=dict)
    tensors: Sequence[torch.Tensor] = ()  # outputs, keys and values
    held: "Memory | None" = None

    def known(self) -> Container[int]:
        """The nodes that need no computing, including those in `held`."""
        if self.held is None:
            return self.row
        return self.held.row | self.row if self.row else self.held.row

    def recall(self, nodes: list[int], kinds: slice) -> list[torch.Tensor]:
        """The tensors of `kinds` (OUTPUTS or CONTEXT) for `nodes`, which are in rising order."""
        if self.held is None:
            return self._tensors_of(nodes, kinds)
        cut = bisect_left(nodes, len(self.held.row))
        return _joined(self.held.recall(nodes[:cut], kinds), self._tensors_of(nodes[cut:], kinds))

    def update(self, nodes: list[int], tensors: list[torch.Tensor], keep: Container[int]) -> None:
        """Add `nodes` with their `tensors`, and retain only the nodes in `keep`."""
        first = len(self.held.row) if self.held else 0
        old = [node for node in self.row if node in keep]
        new = [i for i, n in enumerate(nodes) if n >= first and n not in self.row and n in keep]
        if not new and len(old) == len(self.row):
            return
        self.tensors = _joined(
            self._tensors_of(old), [take(kind, new) for kind in tensors] if new else []
        )
        self.row = dict(zip(old + [nodes[row] for row in new], count()))

    def _tensors_of(self, nodes: list[int], kinds: slice = slice(None)) -> list[torch.Tensor]:
        rows = [self.row[node] for node in nodes]
        return [take(tensor, rows) for tensor in self.tensors[kinds]] if nodes else []


def _joined(first: list[torch.Tensor], second: list[torch.Tensor]) -> list[torch.Tensor]:
    if not (first and second):
        return first or second
    return [torch.cat(kind) for kind in zip(first, second, strict=True)]
