"""Distributed alignment search: learn the subspace in which a swap moves the variable."""

import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from tomutils import engine
from tomutils.engine import LanguageModel, Prompt
from tomutils.engine.contents import tensor_digest
from tomutils.engine.deferred import deferred
from tomutils.engine.edits import edit_key
from tomutils.engine.identity import is_cacheable, model_key
from tomutils.engine.measuring import measured_once
from tomutils.engine.prompts import with_answer
from tomutils.engine.stored import as_measured, replay_of
from tomutils.engine.trained import Trained
from tomutils.lessons import generated
from tomutils.progress import progress
from tomutils.storage import cache
from tomutils.storage.files import cache_dir, write_together

BATCH = 16  # pairs a step, as in the authors' demo
FILE = "subspace.safetensors"
Token = tuple[Prompt, int]  # a prompt, and a position in it


@dataclass(frozen=True)
class Pair:
    """One training example: a base token, a source token, and the output expected of the swap."""

    base: Token
    source: Token
    label: str  # what the causal model says once the base has the source's value


@dataclass(frozen=True, eq=False)
class Batch:
    """The pairs of one training step, with their residuals."""

    bases: list[Token]
    h_base: torch.Tensor  # (pair, d_model)
    h_source: torch.Tensor
    labels: list[str]
    n_tokens: int  # of all the labels


@dataclass(frozen=True, eq=False)
class Rotation:
    """A trained subspace, with its training losses and time."""

    basis: torch.Tensor  # Q, shaped (dimension, d_model)
    losses: torch.Tensor  # one a step
    seconds: float  # that the training took, whenever it was done


def new_intervention(model: LanguageModel, dimension: int, seed: int) -> Any:
    """pyvene's low-rank rotated intervention, with a random Q."""
    with redirect_stdout(None):  # pyvene is slow to import, and announces an optional backend
        import pyvene

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return pyvene.LowRankRotatedSpaceIntervention(
            embed_dim=model.config.hidden_size, low_rank_dimension=dimension
        )


class Householder(torch.nn.Module):
    """The map that keeps pyvene's Q orthonormal, as one triangular solve (the compact WY form).

    torch differentiates it one reflection at a time, which takes seconds for a wide subspace.
    """

    def __init__(self, base: torch.Tensor) -> None:
        super().__init__()
        self.base = base

    def forward(self, stored: torch.Tensor) -> torch.Tensor:
        first_columns = torch.eye(*stored.shape)
        vectors = stored.tril(-1) + first_columns
        gram = vectors.T @ vectors
        triangle = gram.triu(1) + torch.diag(gram.diagonal() / 2)
        mix = torch.linalg.solve_triangular(triangle, vectors[: len(gram)].T, upper=True)
        return self.base @ ((first_columns - vectors @ mix) * stored.diagonal().int())


def train(
    model: LanguageModel,
    pairs: Sequence[Pair],
    layer: int,
    dimension: int,
    *,
    rate: float,
    seed: int,
    shipped: bool = False,
    lesson: Any = None,
) -> Rotation:
    """The subspace learnt in one pass over `pairs`, by the cross-entropy of their labels. Cached.

    With `shipped`, the stored measurements hold the basis itself.
    """
    data = [[(p.ids, at) for p, at in (pair.base, pair.source)] for pair in pairs]
    loop = (lesson or generated("ood")).das_steps
    labels = [pair.label for pair in pairs]
    recipe = data, labels, layer, dimension, rate, seed, BATCH, *edit_key("DAS", loop)
    replay = replay_of(model)

    @lru_cache(1)
    def tensors() -> dict[str, torch.Tensor]:
        learner = as_measured(model) if replay else model
        key = cache.key_of("DAS", model_key(learner), *recipe) if is_cacheable(learner) else None
        return cache.tensors(
            key, lambda: _train(learner, pairs, layer, dimension, rate, seed, loop)
        )

    def losses_and_seconds() -> list:
        return [tensors()["losses"].tolist(), tensors()["seconds"].item()]

    if replay is None:
        return Rotation(tensors()["basis"], tensors()["losses"], tensors()["seconds"].item())
    trained = Trained(
        replay, ["DAS", model, recipe], lambda: _save_basis(tensors()["basis"]), shipped
    )
    losses, seconds = measured_once(
        replay, "training", [model, recipe], losses_and_seconds, "never"
    )
    shape = dimension, model.config.hidden_size
    basis = deferred(shape, trained, lambda: load_file(Path(trained, FILE))["basis"])
    return Rotation(basis, torch.tensor(losses), seconds)


def _save_basis(basis: torch.Tensor) -> Path:
    """Write `basis` to the cache, and return its folder."""
    folder = cache_dir() / "tensors-v1" / cache.key_of(tensor_digest(basis))
    write_together({folder / FILE: save({"basis": basis.contiguous()})}, "TOMUTILS_CACHE")
    return folder


def _train(
    model: LanguageModel,
    pairs: Sequence[Pair],
    layer: int,
    dimension: int,
    rate: float,
    seed: int,
    loop: Callable,
) -> dict[str, torch.Tensor]:
    started = time.perf_counter()
    intervention = new_intervention(model, dimension, seed)
    maps = intervention.rotate_layer.parametrizations.weight
    maps[0] = Householder(maps[0].base)
    losses = []
    tokens = list(dict.fromkeys(token for pair in pairs for token in (pair.base, pair.source)))
    length = lru_cache(None)(partial(n_tokens, model))

    with engine.holding(model, [prompt for prompt, _ in tokens]), torch.enable_grad():
        captured = engine.capture(model, [prompt for prompt, _ in tokens], layers=layer)
        residual_of = {
            token: residuals[0, token[1]].float().clone()
            for token, residuals in zip(tokens, captured, strict=True)
        }
        del captured
        batches = [
            Batch(
                [pair.base for pair in batch_pairs],
                torch.stack([residual_of[pair.base] for pair in batch_pairs]),
                torch.stack([residual_of[pair.source] for pair in batch_pairs]),
                [pair.label for pair in batch_pairs],
                sum(length(pair.base[0], pair.label) for pair in batch_pairs),
            )
            for batch_pairs in (
                pairs[first : first + BATCH] for first in range(0, len(pairs), BATCH)
            )
        ]
        with progress(f"DAS at layer {layer}", len(batches)) as bar:
            for loss in loop(model, layer, intervention, batches, rate):
                losses.append(loss)
                bar.update()
    return {
        "basis": intervention.rotate_layer.weight.detach().T,
        "losses": torch.tensor(losses),
        "seconds": torch.tensor(time.perf_counter() - started),
    }


def n_tokens(model: LanguageModel, prompt: Prompt, answer: str) -> int:
    """The number of tokens that `answer` takes after `prompt`."""
    ids, start = with_answer(model, prompt, answer)
    return len(ids) - start
