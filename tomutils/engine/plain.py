"""Forward hooks on one sequence at a time: slow, and right for any architecture."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import torch

from tomutils.engine.jobs import Ids, Job, Output
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Patch
from tomutils.errors import TomutilsError


class PlainRunner:
    """Runs jobs one by one, remembering the last few donors."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        # Caching a method would make a cycle, and the weights would outlive their last use.
        self.donor_residuals = lru_cache(maxsize=4)(partial(_all_residuals, model))
        self.trims_logits = "logits_to_keep" in inspect.signature(model.network.forward).parameters

    def run(self, job: Job) -> tuple[Output, Any]:
        """The job's output, and the model's own cache if the job asks to keep its context."""
        donors = [self._new_values(patch) for patch in job.patches]
        output = Output()

        def edit(layer: int, hidden: torch.Tensor) -> torch.Tensor:
            for patch, values in zip(job.patches, donors, strict=True):
                if layer in patch.layers:
                    new = values[layer].to(hidden)
                    if patch.subspace is not None:
                        new = patch.subspace.mix(hidden[0, list(patch.positions)], new)
                    hidden = hidden.clone()
                    hidden[0, list(patch.positions)] = new
            if layer in job.layers:
                output.residuals[layer] = hidden[0, list(job.positions)]
            return hidden

        trim = {"logits_to_keep": max(job.n_logits, 1)} if self.trims_logits else {}
        ids = torch.tensor([job.ids], device=self.model.device)
        with _hooked(self.model, edit), _knocked_out(self.model, job):
            result = self.model.network(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                use_cache=job.keep_context,
                **trim,
            )
        output.logits = result.logits[0, result.logits.shape[1] - job.n_logits :]
        return output, getattr(result, "past_key_values", None)

    def _new_values(self, patch: Patch) -> dict[int, torch.Tensor]:
        if patch.values is not None:
            return dict(zip(patch.layers, patch.values, strict=True))
        assert patch.donor is not None, "checked_runs gives every patch a donor or values"
        residuals = self.donor_residuals(patch.donor.ids)
        return {layer: residuals[layer][list(patch.donor_positions)] for layer in patch.layers}


def _all_residuals(model: LanguageModel, ids: Ids) -> dict[int, torch.Tensor]:
    job = Job(ids, layers=range(model.n_layers), positions=range(len(ids)))
    return PlainRunner(model).run(job)[0].residuals


@contextmanager
def _hooked(
    model: LanguageModel, edit: Callable[[int, torch.Tensor], torch.Tensor]
) -> Iterator[None]:
    def hook(layer: int, module: object, args: object, output: Any) -> Any:
        if isinstance(output, torch.Tensor):
            return edit(layer, output)
        return (edit(layer, output[0]), *output[1:])

    with ExitStack() as hooks:
        for layer, block in enumerate(model.blocks):
            hooks.enter_context(block.register_forward_hook(partial(hook, layer)))
        yield


@contextmanager
def _knocked_out(model: LanguageModel, job: Job) -> Iterator[None]:
    """Add the job's knockouts to the attention mask that each block receives."""
    usual = model.config._attn_implementation in ("sdpa", "eager")
    attends = all(any("att" in name for name, _ in b.named_children()) for b in model.blocks)
    if job.knockouts and not (usual and attends):
        raise TomutilsError(f"Knockouts need SDPA or eager attention, which {model.name} lacks.")
    n, dtype = len(job.ids), model.network.dtype

    def hook(layer: int, block: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        hidden = torch.ones(1, 1, n, n, dtype=torch.bool).triu(1)
        for cut in job.knockouts:
            if layer in cut.layers:
                hidden[0, 0, torch.tensor(cut.queries)[:, None], torch.tensor(cut.keys)] = True
        call = inspect.signature(block.forward).bind(*args, **kwargs)
        given = call.arguments.get("attention_mask")  # None, boolean or additive
        if given is not None:
            hidden |= (~given if given.dtype == torch.bool else given < 0).cpu()
        mask = torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)
        call.arguments["attention_mask"] = mask.to(args[0].device)
        return call.args, call.kwargs

    with ExitStack() as hooks:
        for layer in {layer for cut in job.knockouts for layer in cut.layers}:
            register = model.blocks[layer].register_forward_pre_hook
            hooks.enter_context(register(partial(hook, layer), with_kwargs=True))
        yield
