"""Patches that add a vector to a site."""

import torch

from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Addition, Indices, Patch, as_heads, as_indices
from tomutils.engine.readouts import layers_of
from tomutils.engine.sites import RESIDUAL, shape_of
from tomutils.errors import TomutilsError


def steer(
    model: LanguageModel,
    layers: Indices,
    positions: Indices,
    vector: torch.Tensor,
    *,
    site: str = RESIDUAL,
    heads: Indices | None = None,
) -> Patch:
    """A patch that adds `vector` at each of `layers` and `positions`.

    It may also be shaped as `capture` returns it, with a vector for each layer or position.
    """
    layers, positions, heads = layers_of(model, layers), as_indices(positions), as_heads(heads)
    shape = len(layers), len(positions), *shape_of(model, site, layers, heads)
    vector = torch.as_tensor(vector)
    fits = all(n in (1, m) for n, m in zip(vector.shape[::-1], shape[::-1], strict=False))
    if not (fits and vector.shape[-1:] == shape[-1:] and vector.ndim <= len(shape)):
        raise TomutilsError(
            f"A steering vector must be shaped ({shape[-1]},) or {shape}, not "
            f"{tuple(vector.shape)}."
        )
    if not vector.isfinite().all():
        raise TomutilsError("The steering vector holds NaN or infinity.")
    added, values = Addition(torch.empty(0, shape[-1])), vector.float().expand(shape).contiguous()
    return Patch(layers, positions, values, subspace=added, site=site, heads=heads)
