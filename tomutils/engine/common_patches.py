"""Ready-made patches: ablations, and steering by a vector."""

import torch

from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Addition, Indices, Patch, Runs, as_heads, as_indices
from tomutils.engine.readouts import capture, layers_of
from tomutils.engine.sites import RESIDUAL, shape_of
from tomutils.errors import TomutilsError


@torch.no_grad()
def ablate(
    model: LanguageModel,
    layers: Indices,
    positions: Indices,
    *,
    site: str = RESIDUAL,
    heads: Indices | None = None,
    mean_over: Runs | None = None,
) -> Patch:
    """A patch that writes zeros, or the mean of the prompts `mean_over` at the same places.

    Negative positions count from each prompt's own end, so their lengths may differ.
    """
    layers, positions, heads = layers_of(model, layers), as_indices(positions), as_heads(heads)
    values = torch.zeros(len(layers), len(positions), *shape_of(model, site, layers, heads))
    if mean_over is not None:
        activations = capture(
            model, mean_over, layers=layers, positions=positions, site=site, heads=heads
        )
        if not activations:
            raise TomutilsError("mean_over is empty. Give it prompts, or leave it out for zeros.")
        values = torch.stack(activations).float().mean(dim=0)
    return Patch(layers, positions, values, site=site, heads=heads)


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

    `vector` may also be shaped like `capture`'s result, with one for each layer or position.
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
