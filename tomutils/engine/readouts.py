"""Tensors from a forward pass: logits, activations and attention weights."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from tomutils.engine.attention import attending
from tomutils.engine.jobs import Job
from tomutils.engine.model import LanguageModel, check_finite, check_length
from tomutils.engine.patches import Indices, Patch, Run, Runs, as_heads, as_indices, checked_runs
from tomutils.engine.plain import PlainRunner
from tomutils.engine.prompts import Prompt
from tomutils.engine.schedule import execute
from tomutils.engine.sites import RESIDUAL, attention_of, shape_of
from tomutils.errors import TomutilsError

Weights = dict[int, torch.Tensor]  # by layer: (1, head, query, key)


@contextmanager
def watching(model: LanguageModel, layers: tuple[int, ...]) -> Iterator[tuple[Weights, dict]]:
    """Yield each layer's latest attention weights, and the options for calling the network."""
    seen, sdpa = Weights(), _LastSDPA()
    uses_sdpa = model.config._attn_implementation == "sdpa"

    def note(layer: int, module: object, args: object, output: tuple) -> None:
        seen[layer] = sdpa.call() if sdpa.call else output[1]

    with ExitStack() as stack:
        stack.enter_context(sdpa if uses_sdpa else attending(model, "eager"))
        for layer in layers:
            if (attention := attention_of(model._blocks[layer])) is not None:
                stack.enter_context(attention.register_forward_pre_hook(sdpa.forget))
                stack.enter_context(attention.register_forward_hook(partial(note, layer)))
        yield seen, {} if uses_sdpa else {"output_attentions": True}


class _LastSDPA(TorchFunctionMode):
    """Remembers the last call of SDPA, which does not give its weights."""

    call: Callable[[], torch.Tensor] | None = None

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is scaled_dot_product_attention:
            self.call = partial(_weights, *args, **kwargs or {})
        return func(*args, **kwargs or {})

    def forget(self, module: object, args: object) -> None:
        self.call = None


def _weights(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    *others: Any,
    **options: Any,
) -> torch.Tensor:
    """The attention weights of an SDPA call, in float32 as within SDPA.

    With one-hot values, SDPA's output is the weights themselves.
    """
    one_hot = torch.eye(key.shape[-2], device=key.device).expand(*key.shape[:-1], -1)
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.float()
    return scaled_dot_product_attention(
        query.float(), key.float(), one_hot, attn_mask, *others, **options
    )


def logits(model: LanguageModel, runs: Runs) -> torch.Tensor:
    """Next-token logits after each run's prompt: float32 on the CPU, shaped (run, vocabulary)."""
    jobs = [
        Job(run.prompt.ids, run.patches, run.knockouts, n_logits=1)
        for run in checked_runs(model, runs)
    ]
    rows = {
        index: output.logits.float().cpu()
        for batch in execute(model, jobs, "Running")
        for index, output in batch.items()
    }
    if not rows:
        return torch.empty(0, model.config.vocab_size)
    return torch.cat([rows[index] for index in range(len(jobs))])


def capture(
    model: LanguageModel,
    runs: Runs,
    *,
    layers: Indices | None = None,
    positions: Indices | None = None,
    site: str = RESIDUAL,
    heads: Indices | None = None,
) -> list[torch.Tensor]:
    """Block outputs after any patches: on the CPU, one (layer, position, d_model) tensor a run.

    `layers` and `positions` default to all. No later token or higher layer is computed.
    `site` and `heads` are as for `Patch`, whose stored values have the shape given here.
    """
    depths, heads = layers_of(model, layers), as_heads(heads)
    shape_of(model, site, depths, heads)
    chosen = None if positions is None else as_indices(positions)
    jobs = []
    for run in checked_runs(model, runs):
        length = len(run.prompt.ids)
        at = range(length) if chosen is None else as_indices(chosen, length)
        jobs.append(
            Job(run.prompt.ids, run.patches, run.knockouts, 0, depths, at, site=site, heads=heads)
        )
    activations = {
        index: torch.stack([output.residuals[layer].cpu() for layer in depths])
        for batch in execute(model, jobs, "Capturing")
        for index, output in batch.items()
    }
    return [activations[index] for index in range(len(jobs))]


def logit_lens(
    model: LanguageModel, runs: Runs, *, layers: Indices | None = None, positions: Indices = -1
) -> list[torch.Tensor]:
    """What the model would predict from each block's output: (layer, position, vocabulary) a run.

    Each residual takes the place of the last block's, so the final norm and any cap apply.
    """
    lens_logits, blank = [], Prompt("", (0,), ((0, 0),))
    for residuals in capture(model, runs, layers=layers, positions=positions):
        on_top = [Run(blank, [Patch(-1, 0, vector)]) for vector in residuals.flatten(0, 1)]
        lens_logits.append(logits(model, on_top).unflatten(0, residuals.shape[:2]))
    return lens_logits


def attention_patterns(
    model: LanguageModel, runs: Runs, *, layers: Indices | None = None, heads: Indices | None = None
) -> list[torch.Tensor]:
    """Attention weights: float32 on the CPU, one (layer, head, query, key) tensor a run."""
    depths, heads = layers_of(model, layers), as_heads(heads)
    for layer in depths:
        shape_of(model, "head", [layer], heads)
    runner, patterns = PlainRunner(model), []
    with watching(model, depths) as (seen, options):
        for run in checked_runs(model, runs):
            check_length(model, len(run.prompt.ids))
            runner.run(Job(run.prompt.ids, run.patches, run.knockouts), **options)
            if any(getattr(seen.get(layer), "ndim", 0) != 4 for layer in depths):
                raise TomutilsError(f"{model.name} does not give its attention patterns.")
            all_heads = torch.stack([seen[layer][0].float().cpu() for layer in depths])
            check_finite(model, all_heads)
            patterns.append(all_heads if heads is None else all_heads[:, list(heads)])
    return patterns


def layers_of(model: LanguageModel, layers: Indices | None) -> tuple[int, ...]:
    """`layers` as a tuple of non-negative indices. None means all of the model's layers."""
    return as_indices(range(model.n_layers) if layers is None else layers, model.n_layers, "Layer")
