"""What to change in a forward pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import torch

from tomutils.engine.deferred import Deferred
from tomutils.engine.model import LanguageModel
from tomutils.engine.prompts import Prompt, encode_all
from tomutils.engine.sites import PER_HEAD, RESIDUAL, Heads, shape_of
from tomutils.errors import TomutilsError

Indices = int | Iterable[int]
ORTHONORMAL_WITHIN = 0.02  # which allows for rows that were rounded to bfloat16


def as_indices(
    indices: Indices, size: int | None = None, what: str = "Position"
) -> tuple[int, ...]:
    """One index or several as a tuple. Given a `size`, negative ones count from the end."""
    numbers: tuple = tuple(indices) if hasattr(indices, "__iter__") else (indices,)
    kinds = set(map(type, numbers))
    if kinds != {int}:
        if not kinds or not all(issubclass(kind, Integral) for kind in kinds):
            raise TomutilsError(f"{what}s must be one or more whole numbers, not {indices!r}.")
        numbers = tuple(map(int, numbers))
    if size is None or 0 <= min(numbers) <= max(numbers) < size:
        return numbers
    for index in numbers:
        if not -size <= index < size:
            raise TomutilsError(f"{what} {index} does not exist: choose from 0 to {size - 1}.")
    return tuple(index % size for index in numbers)


def as_heads(heads: Indices | None) -> Heads:
    return None if heads is None else as_indices(heads, what="Head")


def _as_tensor(values: Any) -> Any:
    """A NumPy array or a list of numbers as a tensor. Anything else stays as it is."""
    is_array = isinstance(values, np.ndarray | list | tuple)
    return torch.from_numpy(np.array(values, dtype=np.float32)) if is_array else values


@dataclass(frozen=True, eq=False)
class Subspace:
    """Orthonormal directions, shaped (rank, d_model), each optionally scaled by a weight.

    Gradients reach both tensors through `logits` and `answer_logp`.
    """

    basis: torch.Tensor
    weights: torch.Tensor | None = None

    def __post_init__(self) -> None:
        vars(self).update(basis=_as_tensor(self.basis), weights=_as_tensor(self.weights))
        self.check()

    def check(self) -> None:
        """Refuse rows that are not orthonormal, as `mix` would then not be a projection."""
        if isinstance(self.basis, Deferred) or self.basis.ndim != 2:
            return
        # V Vᵀ = I is tested on a few vectors of signs, as the whole product is slow at high ranks.
        basis, generator = self.basis.detach().float(), torch.Generator().manual_seed(0)
        signs = (2 * torch.randint(2, (len(basis), 4), generator=generator) - 1).to(basis)
        if not ((basis @ (basis.T @ signs) - signs).abs() <= ORTHONORMAL_WITHIN).all():
            raise TomutilsError(
                f"A subspace's basis is shaped (rank, width), here {tuple(basis.shape)}. Its rows "
                "must have length 1 and be at right angles to each other. "
                "`torch.linalg.qr(rows.T).Q.T` gives such rows, if yours are independent."
            )

    def mix(self, original: torch.Tensor, donor: torch.Tensor) -> torch.Tensor:
        """h + Vᵀ diag(w) V (h_donor − h), computed in float32."""
        basis = self.basis.to(original.device, torch.float32)
        along = (donor.float() - original.float()) @ basis.T
        if self.weights is not None:
            along = along * self.weights.to(along)
        return (original.float() + along @ basis).to(original.dtype)


class Addition(Subspace):
    """A subspace that makes a patch add its values, not write them. Its basis gives their width."""

    def mix(self, original: torch.Tensor, donor: torch.Tensor) -> torch.Tensor:
        return (original.float() + donor.float()).to(original.dtype)


@dataclass(frozen=True, init=False)
class Patch:
    """Overwrite the output of `layers` at `positions` with the donor's at the same layers.

    The donor runs unpatched; without one, the prompt is its own donor. `donor_positions`
    default to `positions`, and negative ones count from each prompt's own end. Pass
    `range(L + 1)` as `layers` for a cumulative patch.

    The donor may also be a tensor of stored `values`, shaped (layer, position, d_model) as
    `capture` returns them, or a single vector for a single layer and position.

    Another `site` patches inside the blocks: "attention", "mlp", or the "query", "key", "value"
    or "head" (output) of some `heads`. Those four store (layer, position, head, d_head).
    """

    layers: tuple[int, ...]
    positions: tuple[int, ...]
    donor: Prompt | None
    donor_positions: tuple[int, ...]
    subspace: Subspace | None
    values: torch.Tensor | None
    site: str
    heads: Heads

    def __init__(
        self,
        layers: Indices,
        positions: Indices,
        donor: Prompt | torch.Tensor | None,
        donor_positions: Indices | None = None,
        *,
        subspace: Subspace | None = None,
        site: str = RESIDUAL,
        heads: Indices | None = None,
    ) -> None:
        targets = as_indices(positions)
        sources = targets if donor_positions is None else as_indices(donor_positions)
        if len(targets) != len(sources):
            raise TomutilsError(
                f"Cannot patch {len(targets)} tokens with {len(sources)} from the donor. "
                "Choose spans of equal length, such as the last token of each."
            )
        donor = _as_tensor(donor) if isinstance(donor, np.ndarray) else donor
        if not isinstance(donor, Prompt | torch.Tensor | None):
            raise TomutilsError("A patch's donor must be a Prompt; pass it through `encode`.")
        depths, values = as_indices(layers, what="Layer"), None
        if isinstance(donor, torch.Tensor):
            value_axes = ("head", "d_head") if site in PER_HEAD else ("d_model",)
            values = donor[(None,) * (len(value_axes) + 1)] if donor.ndim == 1 else donor
            if (
                values.shape[: -len(value_axes)] != (len(depths), len(targets))
                or sources != targets
            ):
                shape = ", ".join(map(str, (len(depths), len(targets), *value_axes)))
                raise TomutilsError(
                    f"Stored values must be shaped ({shape}), not "
                    f"{tuple(values.shape)}, and take no donor positions."
                )
        vars(self).update(
            layers=depths,
            positions=targets,
            donor=donor if values is None else None,
            donor_positions=sources,
            subspace=subspace,
            values=values,
            site=site,
            heads=as_heads(heads),
        )


def freeze(
    layers: Indices, positions: Indices, *, site: str = RESIDUAL, heads: Indices | None = None
) -> Patch:
    """A patch that holds tokens at the values that they have in the unpatched run."""
    return Patch(layers, positions, None, site=site, heads=heads)


@dataclass(frozen=True)
class Knockout:
    """In every head of `layers`, the tokens at `queries` may not attend to those at `keys`."""

    layers: Sequence[int]
    queries: Sequence[int]
    keys: Sequence[int]


@dataclass(frozen=True)
class Run:
    """A prompt and the interventions on it."""

    prompt: Prompt
    patches: Sequence[Patch] = ()
    knockouts: Sequence[Knockout] = ()


Runs = Iterable[Run | Prompt | str]


def checked_runs(model: LanguageModel, runs: Runs, *, fetch: bool = True) -> list[Run]:
    """Runs whose patches all have a donor or values, and indices in range and not negative.

    With `fetch`, a deferred tensor is computed now, since a forward pass cannot compute it.
    """
    if isinstance(runs, str | Prompt | Run):
        raise TomutilsError("Expected a list of prompts or runs; put a single one in a list.")
    checked, shapes = [], cache(partial(shape_of, model))
    runs = list(runs)
    encoded = iter(encode_all(model, [run for run in runs if isinstance(run, str)]))
    for run in runs:
        if isinstance(run, str):
            run = next(encoded)
        if isinstance(run, Prompt):
            run = Run(run)
        if not isinstance(run.prompt, Prompt):
            raise TomutilsError("A run's prompt must be a Prompt; pass it through `encode`.")
        patches = [_checked_patch(model, run.prompt, patch, shapes) for patch in run.patches]
        for patch in patches * fetch:
            for tensor in (patch.values, patch.subspace and patch.subspace.basis):
                if isinstance(tensor, Deferred):
                    tensor.fetch()
        _check_apart(patches)
        knockouts = [_checked_knockout(model, run.prompt, cut) for cut in run.knockouts]
        checked.append(Run(run.prompt, patches, knockouts))
    for subspace in {patch.subspace for run in checked for patch in run.patches if patch.subspace}:
        subspace.check()  # an optimiser may have moved its rows since it was made
    return checked


def _check_apart(patches: list[Patch]) -> None:
    sites = [
        site for p in patches for site in product(p.layers, p.positions, [p.site], p.heads or [0])
    ]
    if len(set(sites)) < len(sites):
        layer, at, *_ = next(site for site, count in Counter(sites).items() if count > 1)
        raise TomutilsError(f"Token {at} is patched twice at layer {layer}. Drop one patch.")


def _checked_knockout(model: LanguageModel, prompt: Prompt, cut: Knockout) -> Knockout:
    queries, keys = (as_indices(at, len(prompt.ids)) for at in (cut.queries, cut.keys))
    if both := set(queries) & set(keys):
        raise TomutilsError(f"Token {min(both)} is both a query and a key of one knockout.")
    return Knockout(as_indices(cut.layers, model.n_layers, "Layer"), queries, keys)


def _checked_patch(
    model: LanguageModel, prompt: Prompt, patch: Patch, shapes: Callable[..., tuple[int, ...]]
) -> Patch:
    donor, layers = patch.donor or prompt, as_indices(patch.layers, model.n_layers, "Layer")
    *n_heads, width = site_shape = shapes(patch.site, layers, patch.heads)
    if patch.subspace is not None and (shape := tuple(patch.subspace.basis.shape))[1:] != (width,):
        raise TomutilsError(f"A subspace's basis must be shaped (rank, {width}), not {shape}.")
    positions = as_indices(patch.positions, len(prompt.ids))
    heads = patch.heads or (range(*n_heads) if n_heads else None)
    checked = partial(Patch, subspace=patch.subspace, site=patch.site, heads=heads)
    if patch.values is None:
        sources = as_indices(patch.donor_positions, len(donor.ids), "Donor position")
        return checked(layers, positions, donor, sources)
    if (stored_shape := patch.values.shape[2:]) != site_shape:
        wanted, actual = (" by ".join(map(str, shape)) for shape in (site_shape, stored_shape))
        raise TomutilsError(f"Stored values must be {wanted} wide, not {actual}.")
    return checked(layers, positions, patch.values)
