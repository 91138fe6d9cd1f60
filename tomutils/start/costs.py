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
from tomutils.engine.precision import WEIGHT_BYTES
from tomutils.errors import TomutilsError
from tomutils.models.names import named_models
from tomutils.settings.papers import sized
from tomutils.storage.files import DATA

SPEED_POWER = 0.6  # below 1, since faster products shorten only part of a run
MODEL_SHARE = 0.5  # of a run's time, taken to grow with `model`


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
    devices = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    devices = devices if device == "gpus" else [device]
    speed = gflops(devices[0], precision)
    free = sum(map(free_bytes, devices)) / 1e9
    count = cache(_count)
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
        old, new = ({name: count(name) for name in named_models(each)} for each in (then, now))
        growth = new[_subject(now)] / old[_subject(then)]
        items = now[run.grows_with] / then[run.grows_with]
        work = items * (1 - MODEL_SHARE + MODEL_SHARE * growth)
        seconds = run.seconds * work * (run.gflops / speed) ** SPEED_POWER
        widths = {name: pick_precision(dtype, device, n) for name, n in new.items()}
        sizes = {m: n * WEIGHT_BYTES.get(widths[m], precision.itemsize) for m, n in new.items()}
        extra = _held(sizes, now) - _held(old, then) * run.weight_bytes
        memory = run.peak_gb + max(0, extra) / 1e9
        unknown = [name for name, n in (old | new).items() if np.isnan(n)]
        fits = f"No configuration for {unknown[0]}" if unknown else "yes" if memory < free else "no"
        memory, download = np.nan if unknown else memory, 2 * sum(new.values()) / 1e9
        rows.append([run.notebook, seconds / 60, memory, download, fits])
    columns = ["notebook", "minutes", "memory, GB", "models, GB", f"fits in {free:.0f} GB"]
    return pd.DataFrame(rows, columns=columns)


def _count(name: str) -> float:
    try:
        return count_parameters(name)
    except TomutilsError:  # gated, or out of reach
        return np.nan


def _held(counts: dict[str, float], settings: dict[str, Any]) -> float:
    """The weights in memory at once: the subject's, and those of the largest other model."""
    subject = _subject(settings)
    return counts[subject] + max((n for name, n in counts.items() if name != subject), default=0)


def _subject(settings: dict[str, Any]) -> str:
    return settings["model"] or settings["tuned_base"]
