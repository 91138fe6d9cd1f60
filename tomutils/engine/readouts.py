"""Tensors from a forward pass: next-token logits and residuals. Gradients flow through both."""

import torch

from tomutils.engine.jobs import Job
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Indices, Runs, as_indices, checked_runs
from tomutils.engine.schedule import execute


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
) -> list[torch.Tensor]:
    """Block outputs after any patches: on the CPU, one (layer, position, d_model) tensor a run.

    `layers` and `positions` default to all. No later token or higher layer is computed.
    """
    every_layer = range(model.n_layers)
    depths = as_indices(every_layer if layers is None else layers, model.n_layers, "Layer")
    chosen = None if positions is None else as_indices(positions)
    jobs = []
    for run in checked_runs(model, runs):
        length = len(run.prompt.ids)
        at = range(length) if chosen is None else as_indices(chosen, length)
        jobs.append(Job(run.prompt.ids, run.patches, run.knockouts, layers=depths, positions=at))
    found = {
        index: torch.stack([output.residuals[layer].cpu() for layer in depths])
        for batch in execute(model, jobs, "Capturing")
        for index, output in batch.items()
    }
    return [found[index] for index in range(len(jobs))]
