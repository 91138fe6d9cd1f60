"""What to change in a forward pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import torch

from tomutils.engine.model import LanguageModel
from tomutils.engine.prompts import Prompt, encode
from tomutils.errors import TomutilsError

Indices = int | Iterable[int]


def as_indices(
    indices: Indices, size: int | None = None, what: str = "Position"
) -> tuple[int, ...]:
    """One index or several as a tuple. Given a `size`, negative ones count from the end."""
    given = tuple(indices) if isinstance(indices, Iterable) else (indices,)
    if not given or not all(isinstance(index, Integral) for index in given):
        raise TomutilsError(f"{what}s must be one or more whole numbers, not {indices!r}.")
    if size is None:
        return tuple(map(int, given))
    for index in given:
        if not -size <= index < size:
            raise TomutilsError(f"{what} {index} does not exist: choose from 0 to {size - 1}.")
    return tuple(int(index) % size for index in given)


@dataclass(frozen=True, eq=False)
class Subspace:
    """Orthonormal directions, shaped (rank, d_model), each optionally scaled by a weight.

    Gradients reach both tensors through `logits` and `answer_logp`.
    """

    basis: torch.Tensor
    weights: torch.Tensor | None = None

    def mix(self, original: torch.Tensor, donor: torch.Tensor) -> torch.Tensor:
        """h + Vᵀ diag(w) V (h_donor − h), computed in float32."""
        basis = self.basis.to(original.device, torch.float32)
        along = (donor.float() - original.float()) @ basis.T
        if self.weights is not None:
            along = along * self.weights.to(along)
        return (original.float() + along @ basis).to(original.dtype)


@dataclass(frozen=True, init=False)
class Patch:
    """Overwrite the output of `layers` at `positions` with the donor's at the same layers.

    The donor runs unpatched; without one, the prompt is its own donor. `donor_positions`
    default to `positions`, and negative ones count from each prompt's own end. Pass
    `range(L + 1)` as `layers` for a cumulative patch.

    The donor may also be a tensor of stored `values`, shaped (layer, position, d_model) as
    `capture` returns them, or a single vector for a single layer and position.
    """

    layers: tuple[int, ...]
    positions: tuple[int, ...]
    donor: Prompt | None
    donor_positions: tuple[int, ...]
    subspace: Subspace | None
    values: torch.Tensor | None

    def __init__(
        self,
        layers: Indices,
        positions: Indices,
        donor: Prompt | torch.Tensor | None,
        donor_positions: Indices | None = None,
        *,
        subspace: Subspace | None = None,
    ) -> None:
        targets = as_indices(positions)
        sources = targets if donor_positions is None else as_indices(donor_positions)
        if len(targets) != len(sources):
            raise TomutilsError(
                f"Cannot patch {len(targets)} tokens with {len(sources)} from the donor. "
                "Choose spans of equal length, such as the last token of each."
            )
        if not isinstance(donor, Prompt | torch.Tensor | None):
            raise TomutilsError("A patch's donor must be a Prompt; pass it through `encode`.")
        depths, values = as_indices(layers, what="Layer"), None
        if isinstance(donor, torch.Tensor):
            values = donor[None, None] if donor.ndim == 1 else donor
            if values.shape[:-1] != (len(depths), len(targets)) or sources != targets:
                raise TomutilsError(
                    f"Stored values must be shaped ({len(depths)}, {len(targets)}, d_model), not "
                    f"{tuple(values.shape)}, and take no donor positions."
                )
        vars(self).update(
            layers=depths,
            positions=targets,
            donor=donor if values is None else None,
            donor_positions=sources,
            subspace=subspace,
            values=values,
        )


def freeze(layers: Indices, positions: Indices) -> Patch:
    """Hold tokens at the values that they have in the unpatched run."""
    return Patch(layers, positions, None)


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


def checked_runs(model: LanguageModel, runs: Runs) -> list[Run]:
    """Runs whose patches all have a donor or values, and indices in range and not negative."""
    if isinstance(runs, str | Prompt | Run):
        raise TomutilsError("Expected a list of prompts or runs; put a single one in a list.")
    checked = []
    for run in runs:
        if isinstance(run, str):
            run = encode(model, run)
        if isinstance(run, Prompt):
            run = Run(run)
        if not isinstance(run.prompt, Prompt):
            raise TomutilsError("A run's prompt must be a Prompt; pass it through `encode`.")
        patches = [_checked_patch(model, run.prompt, patch) for patch in run.patches]
        sites = [(layer, at) for p in patches for layer in p.layers for at in p.positions]
        if len(set(sites)) < len(sites):
            layer, at = next(site for site in sites if sites.count(site) > 1)
            raise TomutilsError(f"Token {at} is patched twice at layer {layer}. Drop one patch.")
        knockouts = [_checked_knockout(model, run.prompt, cut) for cut in run.knockouts]
        checked.append(Run(run.prompt, patches, knockouts))
    return checked


def _checked_knockout(model: LanguageModel, prompt: Prompt, cut: Knockout) -> Knockout:
    queries, keys = (as_indices(at, len(prompt.ids)) for at in (cut.queries, cut.keys))
    if both := set(queries) & set(keys):
        raise TomutilsError(f"Token {min(both)} is both a query and a key of one knockout.")
    return Knockout(as_indices(cut.layers, model.n_layers, "Layer"), queries, keys)


def _checked_patch(model: LanguageModel, prompt: Prompt, patch: Patch) -> Patch:
    donor, width = patch.donor or prompt, model.config.hidden_size
    if patch.subspace is not None and (shape := tuple(patch.subspace.basis.shape))[1:] != (width,):
        raise TomutilsError(f"A subspace's basis must be shaped (rank, {width}), not {shape}.")
    layers = as_indices(patch.layers, model.n_layers, "Layer")
    positions = as_indices(patch.positions, len(prompt.ids))
    if patch.values is None:
        sources = as_indices(patch.donor_positions, len(donor.ids), "Donor position")
        return Patch(layers, positions, donor, sources, subspace=patch.subspace)
    if patch.values.shape[-1] != width:
        raise TomutilsError(f"Stored values must be {width} wide, not {patch.values.shape[-1]}.")
    return Patch(layers, positions, patch.values, subspace=patch.subspace)
