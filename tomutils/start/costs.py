"""Rough times and memory for each notebook. docs/performance.md has the method."""

import time
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from tomutils.commands import runner
from tomutils.engine.hardware import free_bytes, pick_device, pick_dtype, pick_precision
from tomutils.engine.loading import count_parameters
from tomutils.errors import TomutilsError
from tomutils.models.names import named_models
from tomutils.settings.papers import sized
from tomutils.start.memory import Shape, need, shape_of, stages
from tomutils.storage.files import DATA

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
    """A row for each notebook. Only each model's small configuration file is downloaded."""
    device = pick_device(device)
    precision = pick_dtype(pick_precision(dtype, device, 0), device)
    speed = gflops("cuda:0" if device == "gpus" else device, precision)
    free, shape = free_bytes(device), cache(_shape)
    nearest: Literal["first", "last"] = "first" if size == "quick" else "last"
    if model:
        count_parameters(model)  # a wrong name is an error here, and not a blank

    measured = pd.read_csv(DATA / "costs.csv", dtype={"notebook": str}).dropna(subset="peak_gb")
    rows = []
    # A notebook's rows are in order of size. The nearest that was measured is scaled.
    for run in measured.drop_duplicates("notebook", keep=nearest).itertuples():
        (path,) = runner.find([run.notebook])
        names = runner.declared([path])
        then, now = (
            {name: v for name, v in sized(run.paper, each).items() if name in names}
            for each in (run.size, size)
        )
        now |= {"model": model} if model else {}
        old, new = (
            {name: own.n_weights if (own := shape(name)) else np.nan for name in named_models(each)}
            for each in (then, now)
        )
        growth = new[_subject(now)] / old[_subject(then)]
        items = now[run.grows_with] / then[run.grows_with]
        work = items * (1 - MODEL_SHARE + MODEL_SHARE * growth)
        seconds = run.seconds * work * (run.gflops / speed) ** SPEED_POWER
        if unknown := [name for name in old | new if not shape(name)]:
            memory, fits = np.nan, f"No configuration for {unknown[0]}"
        else:
            shapes = {name: own for name in old | new if (own := shape(name))}
            needs = [need(s, shapes, device, dtype, free) for s in stages(run.notebook, now)]
            memory = max(own.weights + own.working for own in needs)
            verdicts = {own.fit for own in needs}
            if device == "cpu":  # where a peak has been measured
                extra = max(own.weights for own in needs) - _weights_then(run, then, shapes)
                memory = run.peak_gb * 1e9 + max(0, extra)
                verdicts.add("whole" if memory < free else "refused")
            fits = next(answer for verdict, answer in FITS.items() if verdict in verdicts)
        rows.append([run.notebook, seconds / 60, memory / 1e9, 2 * sum(new.values()) / 1e9, fits])
    columns = ["notebook", "minutes", "memory, GB", "models, GB", f"fits in {free / 1e9:.0f} GB"]
    return pd.DataFrame(rows, columns=columns)


def _shape(name: str) -> Shape | None:
    try:
        return shape_of(name)
    except TomutilsError:  # gated, or out of reach
        return None


def _weights_then(run: Any, settings: dict[str, Any], shapes: dict[str, Shape]) -> float:
    """The most bytes of weights that the measured `run` held at once."""
    held = (stage.models for stage in stages(run.notebook, settings))
    return run.weight_bytes * max(sum(shapes[name].n_weights for name in own) for own in held)


def _subject(settings: dict[str, Any]) -> str:
    return settings["model"] or settings["tuned_base"]
