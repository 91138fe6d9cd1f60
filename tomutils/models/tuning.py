"""LoRA tuning that is cached and resumes where it stopped."""

import io
import json
import pickle
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from tomutils.engine import LanguageModel, answer_logp, load_model
from tomutils.engine.adapters import fetched
from tomutils.engine.contents import tensor_digest
from tomutils.engine.edits import edit_key
from tomutils.engine.hardware import BF16_MIXED, pick_device, pick_dtype, pick_precision
from tomutils.engine.identity import model_key
from tomutils.engine.loading import count_parameters
from tomutils.engine.precision import widen_on_use
from tomutils.engine.prompts import key_ids
from tomutils.engine.stored import alter
from tomutils.errors import TomutilsError
from tomutils.progress import progress
from tomutils.storage.cache import key_of
from tomutils.storage.files import cache_dir, write_together

Batch = Sequence[tuple[str, str]]  # (prompt, answer) examples for one step

RANK = 16
LEARNING_RATE = 1e-3
WARMUP_STEPS = 10
SAVE_EVERY = 20
TOO_LARGE_TO_WIDEN = 2e9  # weights: 8 GB in float32
WEIGHTS = "adapter_model.safetensors"
ATTENTION_PROJECTIONS = (
    r".*\.(q_proj|k_proj|v_proj|o_proj|qkv_proj|c_attn|attn\.c_proj|query_key_value)"
)


def answer_loss(model: LanguageModel, batch: Batch) -> torch.Tensor:
    """The mean negative log-probability of each answer after its prompt."""
    prompts, answers = [prompt for prompt, _ in batch], [[answer] for _, answer in batch]
    return -torch.cat(answer_logp(model, prompts, answers)).mean()


@dataclass(frozen=True)
class Objective:
    """What to minimise on a batch, which may be anything that JSON can hold."""

    name: str
    loss: Callable[[LanguageModel, Any], torch.Tensor]  # the cache key has a digest of it
    rate: float = LEARNING_RATE


ANSWERS = Objective("answers", answer_loss)


def has_projections(network: torch.nn.Module) -> bool:
    """Whether LoRA finds any attention projection to adapt."""
    return any(re.fullmatch(ATTENTION_PROJECTIONS, name) for name, _ in network.named_modules())


def trainable(base: str, device: str, dtype: str) -> LanguageModel:
    """Model `base`, loaded for training in bfloat16 or float32.

    Gradients underflow in float16, and packed weights have none.
    """
    dtype = "bfloat16" if dtype == BF16_MIXED else dtype
    if dtype == "auto" and (place := pick_device(device)) != "cpu":
        fits = pick_precision(dtype, place, count_parameters(base)) == "float32"
        dtype = "float32" if fits else dtype
    is_bfloat16 = pick_dtype(dtype, pick_device(device)) == torch.bfloat16
    return load_model(base, device=device, dtype="bfloat16" if is_bfloat16 else "float32")


def _frozen_base(base: str, device: str, dtype: str) -> LanguageModel:
    """Like `trainable`, but a large model is held in bfloat16 even on a CPU that lacks it."""
    is_left_to_cpu = (dtype, pick_device(device)) == ("auto", "cpu")
    if is_left_to_cpu and pick_dtype(dtype, "cpu") == torch.float32:
        n_weights = count_parameters(base)
        if n_weights > TOO_LARGE_TO_WIDEN and pick_precision(dtype, "cpu", n_weights) != "float32":
            model = load_model(base, device=device, dtype=BF16_MIXED)
            alter(model, None, lambda loaded: widen_on_use(loaded._network))
            return model
    return trainable(base, device, dtype)


def batch_tokens(model: LanguageModel, batch: Any, objective: Objective = ANSWERS) -> list:
    """The token ids of a batch, for a cache key."""
    texts = batch if objective == ANSWERS else [[json.dumps(batch)]]
    return [key_ids(model, group) for group in texts]


def tune(
    base: str,
    batches: Sequence[Any],
    *,
    seed: int,
    decay: bool = False,
    objective: Objective = ANSWERS,
    after: Path | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Path:
    """The folder of an adapter trained for one step on each batch, on the answers' tokens only.

    With `decay` the rate falls linearly to zero, which steadies a noisy task. Without it, a
    longer run passes through a shorter one. A second stage goes on `after` an earlier result,
    with a new optimizer and perhaps another `objective`.
    """
    model = _frozen_base(base, device, dtype)
    initial = safetensors.torch.load_file(Path(after, WEIGHTS)) if after else {}

    # A checkpoint's name covers every batch up to its step, and nothing after.
    recipe: list[object] = [seed, RANK, LEARNING_RATE, WARMUP_STEPS, *[len(batches)] * decay]
    if after or objective != ANSWERS:
        recipe += [objective.name, objective.rate, *map(tensor_digest, initial.values())]
    keys = [key_of("lora", model_key(model), *recipe, *edit_key(objective.name, objective.loss))]
    for batch in batches:
        keys.append(key_of(keys[-1], batch_tokens(model, batch, objective)))
    folders = [cache_dir() / "adapters-v1" / key[:24] for key in keys]
    start, state = _latest_checkpoint(folders)
    if state is None or start < len(batches):
        _train(
            model, batches, folders, start, state or {"adapter": initial}, seed, decay, objective
        )
    return folders[-1]


def _latest_checkpoint(folders: list[Path]) -> tuple[int, dict[str, Any] | None]:
    """The step and state of the furthest undamaged checkpoint, or (0, None)."""
    damage = OSError, EOFError, ValueError, RuntimeError, pickle.UnpicklingError
    for step, folder in reversed(list(enumerate(folders))):
        with suppress(*damage, safetensors.SafetensorError):
            json.loads((folder / "adapter_config.json").read_bytes())
            return step, {
                "adapter": safetensors.torch.load_file(folder / WEIGHTS),
                "optimizer": torch.load(folder / "optimizer.pt", map_location="cpu"),
            }
    return 0, None


def _train(
    model: LanguageModel,
    batches: Sequence[Any],
    folders: list[Path],
    start: int,
    state: dict[str, Any],
    seed: int,
    decay: bool,
    objective: Objective,
) -> None:
    if not has_projections(model.network):
        raise TomutilsError(
            f"LoRA finds no attention projections in {model.name}. Tune another model."
        )
    config = LoraConfig(
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=ATTENTION_PROJECTIONS,
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    with torch.random.fork_rng(devices=[]), fetched(model.network):
        torch.manual_seed(seed)
        adapted = get_peft_model(model.network, config).eval()  # alters model.network in place
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=0.0, fused=True)
    if state["adapter"]:
        set_peft_model_state_dict(adapted, state["adapter"])
    if "optimizer" in state:
        optimizer.load_state_dict(state["optimizer"])

    with progress(f"Tuning {model.name}", len(batches), start) as bar, torch.enable_grad():
        for step, batch in enumerate(batches[start:], start + 1):
            loss = objective.loss(model, batch)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            left = 1 - (step - 1) / len(batches) if decay else 1
            optimizer.param_groups[0]["lr"] = objective.rate * min(left, step / WARMUP_STEPS)
            optimizer.step()
            if step % SAVE_EVERY == 0:
                _save(adapted, optimizer, folders[step])
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update()
    _save(adapted, optimizer, folders[-1])


def _save(adapted: Any, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    moments = io.BytesIO()
    torch.save(optimizer.state_dict(), moments)
    config = adapted.peft_config["default"].to_dict()
    weights = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    files = {
        folder / "adapter_config.json": json.dumps(config, default=list).encode(),
        folder / WEIGHTS: safetensors.torch.save(weights),
        folder / "optimizer.pt": moments.getvalue(),
    }
    write_together(files, "TOMUTILS_CACHE")
