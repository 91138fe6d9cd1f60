"""Forward hooks on one sequence at a time: slow, and right for any architecture."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import torch

from tomutils.engine.context import forward
from tomutils.engine.jobs import Ids, Job, Output
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Patch
from tomutils.engine.sites import RESIDUAL, Tap, replaced, select, taps
from tomutils.errors import TomutilsError

# The kinds of layer whose attention follows a mask over the tokens.
MASKED = ("attention", "full_attention", "sliding_attention", "chunked_attention", "hybrid")


class PlainRunner:
    """Runs jobs one by one, remembering the last few donors."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        # Caching a method would make a cycle, and the weights would outlive their last use.
        self.donor_values = lru_cache(maxsize=4)(partial(_all_values, model))

    def run(self, job: Job, **options: Any) -> tuple[Output, Any]:
        """The job's output, and the model's own cache if the job asks to keep its context."""
        donors = [self._new_values(patch) for patch in job.patches]
        output = Output()

        def edit(site: str, layer: int, values: torch.Tensor) -> torch.Tensor:
            for patch, donor in zip(job.patches, donors, strict=True):
                if site == patch.site and layer in patch.layers:
                    new = donor[layer].to(values)
                    if patch.subspace is not None:
                        old = select(values, patch.positions, site, patch.heads)
                        new = patch.subspace.mix(old, new)
                    values = replaced(values, patch.positions, patch.heads, new)
            if site == job.site and layer in job.layers:
                output.residuals[layer] = select(values, job.positions, site, job.heads)
            return values

        places = {(patch.site, layer) for patch in job.patches for layer in patch.layers}
        places |= {(job.site, layer) for layer in job.layers}
        with hooked(self.model, places, len(job.ids), edit), _knocked_out(self.model, job):
            output.logits, past = forward(
                self.model, job.ids, job.n_logits, use_cache=job.keep_context, **options
            )
        return output, past

    def _new_values(self, patch: Patch) -> dict[int, torch.Tensor]:
        if patch.values is not None:
            return dict(zip(patch.layers, patch.values, strict=True))
        assert patch.donor is not None, "checked_runs gives every patch a donor or values"
        by_layer = self.donor_values(patch.donor.ids, patch.site)
        return {
            layer: select(by_layer[layer], patch.donor_positions, patch.site, patch.heads)
            for layer in patch.layers
        }


def _all_values(model: LanguageModel, ids: Ids, site: str) -> dict[int, torch.Tensor]:
    """The unpatched values of `ids` at `site`, by layer, each shaped (token, head, width)."""
    layers = [layer for layer in range(model.n_layers) if site in taps(model, layer)]
    job = Job(ids, layers=layers, positions=range(len(ids)), site=site)
    by_layer = PlainRunner(model).run(job)[0].residuals
    return {
        layer: values.view(len(ids), -1, values.shape[-1]) for layer, values in by_layer.items()
    }


@contextmanager
def hooked(
    model: LanguageModel,
    places: set[tuple[str, int]],
    n_tokens: int,
    edit: Callable[[str, int, torch.Tensor], torch.Tensor],
) -> Iterator[None]:
    """Pass the values at each site and layer through `edit`."""
    waiting = set(places)

    def refusal(site: str) -> TomutilsError:
        what = "residual stream" if site == RESIDUAL else f"site {site!r}"
        return TomutilsError(
            f"The blocks of {model.name} ({model.config.model_type}) do not each give one vector "
            f"a token, so its {what} cannot be patched or captured. Use another model."
        )

    def checked(site: str, layer: int, tap: Tap, values: torch.Tensor) -> torch.Tensor:
        if (site, layer) not in waiting or values.shape != (n_tokens, *tap.shape):
            raise refusal(site)
        waiting.remove((site, layer))
        return edit(site, layer, values)

    with ExitStack() as hooks:
        for site, layer in places:
            tap = taps(model, layer)[site]
            hooks.enter_context(tap.hook(partial(checked, site, layer, tap)))
        yield
    if waiting:
        raise refusal(waiting.pop()[0])


@contextmanager
def _knocked_out(model: LanguageModel, job: Job) -> Iterator[None]:
    """Add the job's knockouts to the attention mask that each block receives."""
    n, layers = len(job.ids), {layer for cut in job.knockouts for layer in cut.layers}

    def refusal(layer: int) -> TomutilsError:
        return TomutilsError(
            f"Knockouts need SDPA or eager attention with a mask, which layer {layer} of "
            f"{model.name} ({model.config.model_type}) lacks. Choose other layers or another model."
        )

    def hook(layer: int, block: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        call = inspect.signature(block.forward).bind(*args, **kwargs)
        mask = call.arguments.get("attention_mask")
        if mask is None:
            lowest = torch.finfo(dtype := model._network.dtype).min
            mask = torch.full((1, 1, n, n), lowest, dtype=dtype, device=model.device).triu(1)
        if not isinstance(mask, torch.Tensor) or mask.shape[-2:] != (n, n) or mask.ndim != 4:
            raise refusal(layer)
        hidden = torch.zeros(n, n, dtype=torch.bool)
        for cut in job.knockouts:
            if layer in cut.layers:
                hidden[torch.tensor(cut.queries)[:, None], torch.tensor(cut.keys)] = True
        # Models differ in which truth value hides a key, but the first token always sees itself.
        boolean = mask.dtype == torch.bool
        blocked = not mask.flatten()[0] if boolean else torch.finfo(mask.dtype).min
        call.arguments["attention_mask"] = mask.masked_fill(hidden.to(mask.device), blocked)
        return call.args, call.kwargs

    with ExitStack() as hooks:
        for layer in sorted(layers):
            if not _takes_a_mask(model, layer):
                raise refusal(layer)
            register = model._blocks[layer].register_forward_pre_hook
            hooks.enter_context(register(partial(hook, layer), with_kwargs=True))
        yield


def _takes_a_mask(model: LanguageModel, layer: int) -> bool:
    block, kinds = model._blocks[layer], getattr(model.config, "layer_types", None)
    return (
        model.config._attn_implementation in ("sdpa", "eager")
        and (not kinds or kinds[layer] in MASKED)
        and any("Attention" in type(module).__name__ for module in block.modules())
        and "attention_mask" in inspect.signature(block.forward).parameters
    )
