"""What a notebook holds at once, and the memory for it. docs/performance.md has the method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import AutoConfig

from tomutils.engine.hardware import Fit, pick_dtype
from tomutils.engine.loading import count_parameters
from tomutils.engine.model import LanguageModel
from tomutils.engine.planning import plan
from tomutils.engine.schedule import LOGIT_COST
from tomutils.storage.files import DATA

OWN_COPY = "*"  # after a role in data/memory.csv: it is tuned, and so shares no other's weights


@dataclass(frozen=True)
class Shape:
    n_weights: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    key_width: int  # of all a token's keys in one layer
    vocabulary: int


def shape_of(name: str) -> Shape:
    """From the model's configuration alone. No weights are downloaded."""
    n_weights = count_parameters(name)
    config = AutoConfig.from_pretrained(Path(name).expanduser().as_posix()).get_text_config()
    width, heads = config.hidden_size, getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    key_width = key_heads * (getattr(config, "head_dim", None) or width // heads)
    mlp_width = getattr(config, "intermediate_size", None) or 4 * width
    layers = config.num_hidden_layers
    return Shape(n_weights, layers, width, mlp_width, heads, key_width, config.vocab_size)


@dataclass(frozen=True)
class Stage:
    """A part of a notebook in which some models are in memory together."""

    models: list[str]  # in the order of their loading
    tuning: str  # of the last model: "LoRA", "full" or ""
    context: int  # the tokens whose keys, values and residuals are held
    gradient: int  # the tokens that one backward pass goes through

    def working_bytes(self, shape: Shape, itemsize: int) -> int:
        """What a model needs beside its weights, with activations of `itemsize` bytes."""
        batch = min(self.context, LanguageModel.batch_tokens)
        in_block = 3 * shape.mlp_width + 7 * shape.width  # the numbers that a token leaves there
        in_float32 = shape.heads * batch * self.context  # one block's attention scores
        in_float32 += 2 * (batch // LOGIT_COST) * shape.vocabulary  # logits, and their softmax
        if self.tuning == "full":
            in_block = 4 * shape.mlp_width + 10 * shape.width
            in_float32 += 4 * shape.n_weights  # master weights, gradients and Adam's two moments
        cached = self.context * shape.layers * (2 * shape.key_width + shape.width)
        return (
            itemsize * (cached + (batch + self.gradient * shape.layers) * in_block) + 4 * in_float32
        )


def stages(notebook: str, settings: Mapping[str, Any]) -> Iterator[Stage]:
    """Those of data/memory.csv, with the names that `settings` give to their roles."""
    others = settings.get("other_models") or []
    for row in pd.read_csv(DATA / "memory.csv", keep_default_na=False).itertuples():
        if notebook not in row.notebooks.split():
            continue
        for other in others if "other_model" in row.held.replace(OWN_COPY, "").split() else [None]:
            named = {**settings, "other_model": other}
            models, shared = list[str](), set[str]()
            for role in row.held.split():
                names = others if role == "other_models" else [named.get(role.rstrip(OWN_COPY))]
                for name in filter(None, names):
                    if role.endswith(OWN_COPY):
                        models.append(name)
                    elif name not in shared:
                        models.append(name)
                        shared.add(name)
            if models and (not row.tuning or any(names)):
                yield Stage(models, row.tuning, row.context, row.gradient)


@dataclass(frozen=True)
class Need:
    weights: float  # bytes, wherever they are put
    working: float  # bytes, for the model that needs most
    fit: Fit


def need(stage: Stage, shapes: Mapping[str, Shape], device: str, dtype: str, free: float) -> Need:
    """Its models are placed one after another, as `load_model` would place them in `free` bytes."""
    weights, working, verdicts = 0, 0, set()
    for index, shape in enumerate((shapes[name] for name in stage.models), 1):
        planned = plan(shape.n_weights, device, dtype, free=free)
        is_tuned = bool(stage.tuning) and index == len(stage.models)
        if is_tuned and planned.precision != "float32":
            wide = "bfloat16" if pick_dtype(dtype, device) == torch.bfloat16 else "float32"
            planned = plan(shape.n_weights, device, wide, free=free)
        weights, free = weights + planned.weight_bytes, planned.room
        verdicts.add(planned.placement)
        if is_tuned or not stage.tuning:
            itemsize = pick_dtype(planned.precision, device).itemsize
            working = max(working, stage.working_bytes(shape, itemsize))
    if "refused" in verdicts or (device != "cpu" and working > free):
        return Need(weights, working, "refused")
    return Need(weights, working, "offloaded" if "offloaded" in verdicts else "whole")
