"""Desiderata-based Component Masking: learn which singular vectors a patch needs."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tomutils.engine import LanguageModel, Subspace, capture, logits
from tomutils.engine.deferred import deferred, derived
from tomutils.engine.edits import edit_key
from tomutils.engine.identity import is_cacheable, model_key, run_keys, tensor_digest
from tomutils.engine.measuring import described, measured_once
from tomutils.engine.patches import checked_runs
from tomutils.engine.prompts import with_answer
from tomutils.engine.stored import as_measured, replay_of
from tomutils.lookback.experiment import Experiment, Pair, Site
from tomutils.lookback.spans import Askable
from tomutils.lookback.subjects import Subject
from tomutils.progress import progress
from tomutils.storage import cache

LEARNING_RATE = 0.1
STEPS_PER_EPOCH = 20  # sets the batch size: 4 for the paper's 80 pairs, as in its first scripts
GRAPH_BYTES = 2e9  # about how much one backward pass may hold


@dataclass(frozen=True)
class Mask:
    """The singular vectors that an experiment at one layer keeps at each of its sites."""

    bases: dict[Site, torch.Tensor]  # (vector, d_model)
    kept: dict[Site, torch.Tensor]  # a boolean for each vector

    @property
    def rank(self) -> int:
        """The number of vectors kept: each group's largest over layers, summed over groups."""
        largest: dict[str, int] = defaultdict(int)
        for (_, group), kept in self.kept.items():
            largest[group] = max(largest[group], int(kept.sum()))
        return sum(largest.values())

    def subspaces(self) -> dict[Site, Subspace]:
        return {site: Subspace(_rows(self.bases[site], kept)) for site, kept in self.kept.items()}

    def shuffled(self, generator: torch.Generator) -> "Mask":
        """A mask that keeps as many vectors at each site, chosen at random."""
        kept = {s: k[torch.randperm(len(k), generator=generator)] for s, k in self.kept.items()}
        return Mask(self.bases, kept)


def _rows(basis: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    return derived(basis, (int(kept.sum()), basis.shape[1]), kept, lambda: basis[kept])


def singular_vectors(
    subject: Subject, corpus: Sequence[Askable], group: str
) -> dict[Site, torch.Tensor]:
    """At each layer, the right singular vectors of the group's stacked, uncentred residuals."""
    model, prompts = subject.model, defaultdict(list)
    for encoded in map(subject.encode, corpus):
        prompts[tuple(encoded.tokens(group))].append(encoded.prompt)

    def compute(model: LanguageModel) -> dict[str, torch.Tensor]:
        captured = [r for at, same in prompts.items() for r in capture(model, same, positions=at)]
        vectors = {}
        for layer in range(model.n_layers):
            rows = torch.cat([residuals[layer] for residuals in captured]).float()
            if len(rows) > rows.shape[1]:  # R has the same right singular vectors, and is square
                rows = torch.linalg.qr(rows, mode="r").R
            vectors[str(layer)] = torch.linalg.svd(rows, full_matrices=False).Vh
        return vectors

    inputs = [(at, [prompt.ids for prompt in same]) for at, same in prompts.items()]
    is_deferred = replay_of(model) is not None

    @functools.cache
    def bases() -> dict[str, torch.Tensor]:
        source = as_measured(model) if is_deferred else model
        return cache.tensors(_key(source, "singular vectors", inputs), partial(compute, source))

    def at_layer(layer: int) -> torch.Tensor:
        return bases()[str(layer)]

    if not is_deferred:
        return {(layer, group): at_layer(layer) for layer in range(model.n_layers)}
    width, request = model.config.hidden_size, [model, "singular vectors", cache.key_of(inputs)]
    shape = min(sum(len(at) * len(same) for at, same in prompts.items()), width), width
    return {  # another processor finds other vectors where the singular values are close
        (layer, group): deferred(shape, [request, layer], partial(at_layer, layer), exact=False)
        for layer in range(model.n_layers)
    }


def learn_masks(
    model: LanguageModel,
    experiment: Experiment,
    pairs: Sequence[Pair],
    layers: Sequence[int],
    bases: dict[Site, torch.Tensor],
) -> dict[int, Mask]:
    """One mask for each of `layers`. They are independent, and train side by side for speed."""
    penalty = experiment.penalty
    if penalty is None:
        penalty = 0.01 if experiment.cumulative else 0.1
    targets = []
    for pair in pairs:
        ids, start = with_answer(model, pair.original.prompt, pair.expected)
        targets.append(list(ids[start:]))

    def compute() -> dict[str, torch.Tensor]:
        masks = _train(
            model, experiment, list(zip(pairs, targets, strict=True)), layers, bases, penalty
        )
        return {f"{layer} {site}": m > 0.5 for layer in layers for site, m in masks[layer].items()}

    runs = [experiment.run(pair, layer, model.n_layers) for pair in pairs for layer in layers]
    sites = {layer: experiment.sites(layer) for layer in layers}
    recipe = [penalty, experiment.task.epochs, LEARNING_RATE, STEPS_PER_EPOCH, list(sites.items())]
    method = experiment.lesson
    recipe += edit_key(
        "masks", method.patched_run, method.soft_subspace, method.answer_loss, method.size_loss
    )
    checked, ordered = checked_runs(model, runs), [bases[site] for site in sorted(bases)]

    def kept() -> list[list[str]]:
        """For each layer and site, a string with a digit for each vector: 1 if it is kept."""
        inputs = run_keys(checked), list(map(tensor_digest, ordered))
        trained = cache.tensors(_key(model, "masks", recipe, inputs, targets), compute)
        masks = [[trained[f"{layer} {site}"].int() for site in sites[layer]] for layer in layers]
        return [["".join(map(str, mask.tolist())) for mask in by_site] for by_site in masks]

    request = [model, recipe, list(map(described, checked)), ordered, targets]
    digits = measured_once(replay_of(model), "masks", request, kept, "retrained")
    return {
        layer: Mask(
            bases,
            {
                s: torch.tensor([d == "1" for d in row])
                for s, row in zip(sites[layer], by_site, strict=True)
            },
        )
        for layer, by_site in zip(layers, digits, strict=True)
    }


def _key(model: LanguageModel, *parts: object) -> str | None:
    return cache.key_of(model_key(model), *parts) if is_cacheable(model) else None


def _train(
    model: LanguageModel,
    experiment: Experiment,
    examples: list[tuple[Pair, list[int]]],
    layers: Sequence[int],
    bases: dict[Site, torch.Tensor],
    penalty: float,
) -> dict[int, dict[Site, torch.Tensor]]:
    """Each layer's and site's weights, after minimising the mean answer loss plus the size loss."""
    lesson = experiment.lesson
    masks = {
        layer: {s: torch.ones(len(bases[s]), requires_grad=True) for s in experiment.sites(layer)}
        for layer in layers
    }
    all_masks = [mask for by_site in masks.values() for mask in by_site.values()]
    optimizer = torch.optim.Adam(all_masks, lr=LEARNING_RATE, foreach=True)
    size = max(1, len(examples) // STEPS_PER_EPOCH)
    batches = [
        examples[i : i + size] for i in range(0, len(examples), size)
    ] * experiment.task.epochs
    with progress("Learning masks", len(batches)) as bar, torch.enable_grad():
        for batch in batches:
            optimizer.zero_grad()
            cases = [(pair, target, layer) for pair, target in batch for layer in layers]
            chunk = _runs_per_backward(model, batch[0][0])
            for chunk_cases in (cases[i : i + chunk] for i in range(0, len(cases), chunk)):
                soft = {
                    layer: {
                        site: lesson.soft_subspace(bases[site], m)
                        for site, m in masks[layer].items()
                    }
                    for layer in {layer for _, _, layer in chunk_cases}
                }
                runs = [
                    experiment.run(p, layer, model.n_layers, soft[layer])
                    for p, _, layer in chunk_cases
                ]
                rows = zip(logits(model, runs), chunk_cases, strict=True)
                loss: Any = sum(lesson.answer_loss(row, target) for row, (_, target, _) in rows)
                if loss.requires_grad:  # not so if nothing reads the patched tokens
                    (loss / len(batch)).backward()
            lesson.size_loss(torch.cat(all_masks), penalty).backward()
            optimizer.step()
            with torch.no_grad():
                for mask in all_masks:
                    mask.clamp_(0, 1)
            bar.update()
    return masks


def _runs_per_backward(model: LanguageModel, pair: Pair) -> int:
    changed = len(pair.original.prompt.ids) - min(min(at) for at, _ in pair.aligned.values())
    # A token keeps about 30 vectors of d_model at each layer for the backward pass.
    bytes_per_run = (
        changed * model.n_layers * 30 * model.config.hidden_size * model._network.dtype.itemsize
    )
    return max(1, int(GRAPH_BYTES // bytes_per_run))
