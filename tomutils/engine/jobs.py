"""The unit of work that both the fast and the plain path carry out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from tomutils.engine.patches import Knockout, Patch
from tomutils.engine.sites import RESIDUAL, Heads

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Job:
    """One forward pass over `ids`, and what to read from it. `patches` are already checked."""

    ids: Ids
    patches: Sequence[Patch] = ()
    knockouts: Sequence[Knockout] = ()
    n_logits: int = 0  # logits are wanted at this many final positions
    layers: Sequence[int] = ()  # residuals are wanted at these layers ...
    positions: Sequence[int] = ()  # ... and these positions
    keep_context: bool = False  # keys and values are wanted, to go on generating
    site: str = RESIDUAL  # what is read in place of residuals
    heads: Heads = None

    @property
    def first_changed(self) -> int:
        """The first position that an intervention touches, or the length if there is none."""
        touched = [p.positions for p in self.patches] + [cut.queries for cut in self.knockouts]
        return min(map(min, touched), default=len(self.ids))


@dataclass
class Output:
    """The logits, activations and context that a job asked for."""

    logits: torch.Tensor = field(default_factory=torch.Tensor)  # (n_logits, vocabulary)
    residuals: dict[int, torch.Tensor] = field(default_factory=dict)  # layer: (position, d_model)
    # A layer's keys and values, each (position, head, d_head).
    context: list[list[torch.Tensor]] = field(default_factory=list)


def sequences_of(job: Job) -> list[Ids]:
    """The job's own tokens, then its donors'."""
    return [job.ids, *(patch.donor.ids for patch in job.patches if patch.donor)]
