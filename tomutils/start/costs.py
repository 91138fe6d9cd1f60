"""Rough time and memory for each notebook. docs/performance.md has the method."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from transformers import AutoConfig

from tomutils.commands import runner
from tomutils.engine.hardware import (
    Fit,
    free_bytes,
    key_width,
    pick_device,
    pick_dtype,
    pick_precision,
)
from tomutils.engine.loading import count_parameters
from tomutils.engine.model import LanguageModel
from tomutils.engine.planning import plan
from tomutils.engine.schedule import LOGIT_COST
from tomutils.errors import TomutilsError
from tomutils.models.names import named_models
from tomutils.settings.papers import sized
from tomutils.storage.files import DATA

OWN_COPY = "*"  # after a role in data/memory.csv: it is tuned, and so shares no other's weights
# The roles that each model of a list takes, one at a time.
IN_TURN = "other_model", "refusal_model", "larger_model", "acting_model", "copying_model"


@dataclass(frozen=True)
class Shape:
    """The dimensions of a model that decide how much memory it needs."""

    n_weights: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    key_width: int  # of all a token's keys in one layer
    vocabulary: int


def shape_of(name: str) -> Shape:
    """The shape of model `name`, from its configuration alone. No weights are downloaded."""
    n_weights = count_parameters(name)
    config = AutoConfig.from_pretrained(Path(name).expanduser().as_posix()).get_text_config()
    width, heads = config.hidden_size, getattr(config, "num_attention_heads", 1)
    mlp_width = getattr(config, "intermediate_size", None) or 4 * width
    layers = config.num_hidden_layers
    return Shape(n_weights, layers, width, mlp_width, heads, key_width(config), config.vocab_size)


@dataclass(frozen=True)
class Stage:
    """A part of a notebook in which some models are in memory together."""

    models: list[str]  # in the order of their loading
    tuning: str  # of the last model: "LoRA", "full" or ""
    context: int  # the tokens whose keys, values and residuals are held
    gradient: int  # the tokens that one backward pass goes through

    def working_bytes(self, shape: Shape, itemsize: int) -> int:
        """The bytes that a model needs beside its weights, with activations of `itemsize` bytes."""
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
    """A notebook's stages in data/memory.csv, with the models that `settings` give each role."""
    others = settings.get("other_models") or []
    for row in pd.read_csv(DATA / "memory.csv", keep_default_na=False).itertuples():
        if notebook not in row.notebooks.split():
            continue
        in_turn = next((r for r in IN_TURN if r in row.held.replace(OWN_COPY, "").split()), "")
        for one in (settings.get(f"{in_turn}s") or []) if in_turn else [None]:
            named = {**settings, in_turn: one}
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
    """The memory that a stage takes, and whether it fits."""

    weights: float  # bytes, wherever they are put
    working: float  # bytes, for the model that needs most
    fit: Fit


def need(stage: Stage, shapes: Mapping[str, Shape], device: str, dtype: str, free: float) -> Need:
    """The memory for `stage`, if `load_model` places its models in turn in `free` bytes."""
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


SPEED_POWER = 0.6  # below 1, since faster products shorten only part of a run
MODEL_SHARE = 0.5  # of a run's time, taken to grow with `model`
FITS = {"refused": "no", "offloaded": "partly in main memory", "whole": "yes"}  # the worst first


def gflops(device: str, dtype: torch.dtype) -> float:
    """The best rate of a matrix product like a small model's, over about half a second."""
    x, weight = (torch.ones(rows, 1024, device=device, dtype=dtype) for rows in (512, 2048))
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        started = time.perf_counter()
        float(torch.nn.functional.linear(x, weight)[0, 0])  # reading it waits for a GPU
        times.append(time.perf_counter() - started)
    return 2 * x.numel() * len(weight) / min(times) / 1e9


def estimate_costs(
    size: str = "quick", model: str | None = None, device: str = "auto", dtype: str = "auto"
) -> pd.DataFrame:
    """Estimated minutes, memory and download size on this machine, in a row for each notebook.

    Only each model's small configuration file is downloaded.
    """
    device = pick_device(device)
    precision = pick_dtype(pick_precision(dtype, device, 0), device)
    speed = gflops("cuda:0" if device == "gpus" else device, precision)
    free, shape = free_bytes(device), cache(_shape_or_none)
    nearest: Literal["first", "last"] = "first" if size == "quick" else "last"
    if model:
        count_parameters(model)  # a wrong name is an error here, and not a blank

    measured = pd.read_csv(DATA / "costs.csv", dtype={"notebook": str}).dropna(subset="peak_gb")
    rows = []
    # A notebook's rows are in order of size. The nearest that was measured is scaled.
    for run in measured.drop_duplicates("notebook", keep=nearest).itertuples():
        (path,) = runner.find([run.notebook])
        names = runner.declared([path])
        run_settings, new_settings = (
            {name: v for name, v in sized(run.paper, at_size).items() if name in names}
            for at_size in (run.size, size)
        )
        new_settings |= {"model": model} if model else {}
        models = named_models(run_settings) + named_models(new_settings)
        shapes = {name: dims for name in models if (dims := shape(name))}
        n_weights = {name: shapes[name].n_weights if name in shapes else np.nan for name in models}
        growth = n_weights[_main_model(new_settings)] / n_weights[_main_model(run_settings)]
        items = new_settings[run.grows_with] / run_settings[run.grows_with]
        work = items * (1 - MODEL_SHARE + MODEL_SHARE * growth)
        seconds = run.seconds * work * (run.gflops / speed) ** SPEED_POWER
        if unknown := [name for name in models if name not in shapes]:
            memory, fits = np.nan, f"No configuration for {unknown[0]}"
        else:
            needs = [
                need(s, shapes, device, dtype, free) for s in stages(run.notebook, new_settings)
            ]
            memory = max(needed.weights + needed.working for needed in needs)
            verdicts = {needed.fit for needed in needs}
            if device == "cpu":  # where a peak has been measured
                weight_bytes = max(needed.weights for needed in needs)
                extra = weight_bytes - _peak_weight_bytes(run, run_settings, shapes)
                memory = run.peak_gb * 1e9 + max(0, extra)
                verdicts.add("whole" if memory < free else "refused")
            fits = next(answer for verdict, answer in FITS.items() if verdict in verdicts)
        download = 2 * sum(n_weights[name] for name in set(named_models(new_settings)))
        rows.append([run.notebook, seconds / 60, memory / 1e9, download / 1e9, fits])
    columns = ["notebook", "minutes", "memory, GB", "models, GB", f"fits in {free / 1e9:.0f} GB"]
    return pd.DataFrame(rows, columns=columns)


def _shape_or_none(name: str) -> Shape | None:
    try:
        return shape_of(name)
    except TomutilsError:  # gated, or out of reach
        return None


def _peak_weight_bytes(run: Any, settings: dict[str, Any], shapes: dict[str, Shape]) -> float:
    """The most bytes of weights that the measured `run` held at once."""
    held = (stage.models for stage in stages(run.notebook, settings))
    return run.weight_bytes * max(sum(shapes[name].n_weights for name in models) for models in held)


def _main_model(settings: dict[str, Any]) -> str:
    return settings["model"] or settings["tuned_base"]
