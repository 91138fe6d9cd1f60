"""Whole models that we derive from a base model and keep in the cache."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from transformers.pytorch_utils import Conv1D

from tomutils.engine import LanguageModel
from tomutils.engine.identity import model_key
from tomutils.engine.model import is_offloaded
from tomutils.errors import TomutilsError
from tomutils.models import tuning
from tomutils.progress import progress
from tomutils.storage.cache import key_of
from tomutils.storage.files import cache_dir, writing_to

FULL_RATE = 1e-4
NF4_BLOCK = 64


def tune_fully(
    base: str, batches: Sequence[tuning.Batch], *, device: str = "auto", dtype: str = "auto"
) -> Path:
    """The folder of a model whose every weight was trained. An interrupted run starts again."""
    model = tuning.trainable(base, device, dtype)
    tokens = [tuning.batch_tokens(model, batch) for batch in batches]
    recipe = ["full", FULL_RATE, tuning.WARMUP_STEPS, tokens]
    return _cached_folder(model, recipe, lambda: _train(model, batches))


def rounded_to_4_bits(base: str, *, device: str = "auto", dtype: str = "auto") -> Path:
    """The folder of a model with QLoRA's base weights, stored at full width to run anywhere."""
    model = tuning.trainable(base, device, dtype)

    def round_blocks() -> None:
        for module in model.blocks.modules():
            if isinstance(module, torch.nn.Linear | Conv1D):
                module.weight.copy_(nf4(module.weight))

    return _cached_folder(model, ["nf4", NF4_BLOCK], round_blocks)


def nf4(weight: torch.Tensor) -> torch.Tensor:
    """`weight` with each block scaled by its largest entry and rounded to 16 normal quantiles.

    This is the NormalFloat of Dettmers et al. (2023), without double quantisation.
    """
    tail = 1 - (1 / 32 + 1 / 30) / 2
    below, above = (torch.special.ndtri(torch.linspace(0.5, tail, n)) for n in (8, 9))
    levels = (torch.cat([-below.flip(0)[:-1], above]) / above[-1]).to(weight.device)
    flat = weight.float().flatten()
    blocks = torch.nn.functional.pad(flat, (0, -len(flat) % NF4_BLOCK)).view(-1, NF4_BLOCK)
    scale = blocks.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)
    nearest = levels[torch.bucketize(blocks / scale, (levels[1:] + levels[:-1]) / 2)]
    return (nearest * scale).flatten()[: len(flat)].view_as(weight).to(weight.dtype)


def _train(model: LanguageModel, batches: Sequence[tuning.Batch]) -> None:
    weights = list(model.network.requires_grad_(True).parameters())
    masters = [weight.detach().float() for weight in weights]  # 16 bits would lose small updates
    optimizer = torch.optim.AdamW(masters, weight_decay=0.0, fused=True)
    with progress(f"Tuning all of {model.name}", len(batches)) as bar:
        for step, batch in enumerate(batches, 1):
            with torch.enable_grad():
                tuning.answer_loss(model, batch).backward()
            for weight, master in zip(weights, masters, strict=True):
                master.grad = None if weight.grad is None else weight.grad.float()
                weight.grad = None
            torch.nn.utils.clip_grad_norm_(masters, 1.0)
            optimizer.param_groups[0]["lr"] = FULL_RATE * min(1, step / tuning.WARMUP_STEPS)
            optimizer.step()
            with torch.no_grad():
                for weight, master in zip(weights, masters, strict=True):
                    weight.copy_(master)
            bar.update()


def _cached_folder(model: LanguageModel, recipe: list, alter: Callable[[], None]) -> Path:
    """The cache folder of `model` as `alter` changes it. `alter` runs only if none is saved."""
    vocabulary = sorted(model.tokenizer.get_vocab().items())
    folder = cache_dir() / "models-v1" / key_of(model_key(model), vocabulary, recipe)[:24]
    if _is_whole(folder):
        return folder
    if is_offloaded(model.network) or getattr(model.network, "is_quantized", False):
        raise TomutilsError(
            f"The weights of {model.name} cannot be rewritten, as they are quantised or some are "
            "offloaded for want of memory. Use a smaller model that is not quantised, or set "
            "device to 'cpu'."
        )
    alter()
    with writing_to(folder.parent, "TOMUTILS_CACHE"):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "model"
            model.network.save_pretrained(draft)
            model.tokenizer.save_pretrained(draft)
            if not _is_whole(folder):  # another run may have finished it meanwhile
                shutil.rmtree(folder, ignore_errors=True)
                draft.rename(folder)
    return folder


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, SafetensorError):
        shards = [safe_open(path, "pt") for path in folder.glob("[!.]*.safetensors")]
        return bool(shards) and (folder / "config.json").exists()
    return False
