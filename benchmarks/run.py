"""Time every tool on every workload, each in a process of its own, and write the results."""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import episode, inference, scoring, training
from benchmarks.tools import TOOLS, Timed
from benchmarks.workloads import PAIRS, workload
from tomutils.engine import load_model

RESULTS = Path(__file__).with_name("results.csv")
MODEL = "HuggingFaceTB/SmolLM2-135M"
OTHERS = {module.NAME: module for module in (training, scoring, episode)}  # they patch no grid
PEERS = {name: list(TOOLS)[1:] for name in PAIRS}
PEERS |= {name: list(module.TOOLS)[1:] for name, module in OTHERS.items()}
REPEATS, ENOUGH_SECONDS = 3, 8  # the best of three runs counts, or of as many as pass 8 s


def prepare(name: str, tool: str) -> tuple[Timed, dict[str, int]]:
    """The call to time, after a small one to warm up, and the size of its work."""
    model = load_model(MODEL, device="cpu", dtype="float32", use_cache=False)
    if own := OTHERS.get(name):
        items = own.work(model)
        own.TOOLS[tool](model, items[: own.WARM_UP])()
        return own.TOOLS[tool](model, items), own.sizes(model, items)
    work = workload(name, model)
    TOOLS[tool](model, replace(work, cells=work.cells[:1]))()
    sizes = {"pairs": len(work.originals), "tokens": len(work.originals[0].ids)}
    return TOOLS[tool](model, work), sizes | {"cells": len(work.cells)}


@torch.no_grad()
def measure(name: str, tool: str) -> tuple[dict[str, float], np.ndarray]:
    (timed, sizes), seconds = prepare(name, tool), list[float]()
    while len(seconds) < REPEATS and sum(seconds) < ENOUGH_SECONDS:
        started = time.perf_counter()
        result = timed()
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    row = {
        "seconds": min(seconds),
        "peak_mb": round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
    }
    return row | sizes, result.numpy()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--only",
        choices=[*PEERS, inference.NAME],
        help="time one workload, and keep the other rows",
    )
    only = parser.parse_args().only
    if only in (None, inference.NAME):
        times = inference.measure()
        print(times.to_string(index=False), flush=True)
        times.to_csv(inference.RESULTS, index=False)
    if only != inference.NAME:
        compare(only)


def compare(only: str | None) -> None:
    rows = []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name in [only] if only else PEERS:
            ours, expected = pool.submit(measure, name, "tomutils").result()
            for peer in PEERS[name]:
                theirs, found = pool.submit(measure, name, peer).result()
                rows.append(
                    {
                        "workload": name,
                        "peer": peer,
                        "speedup": round(theirs["seconds"] / ours["seconds"], 1),
                        "max_abs_diff": float(f"{np.abs(found - expected).max():.2g}"),
                        "engine_seconds": round(ours["seconds"], 2),
                        "peer_seconds": round(theirs["seconds"], 2),
                        "engine_peak_mb": ours["peak_mb"],
                        "peer_peak_mb": theirs["peak_mb"],
                        **{key: ours[key] for key in ("pairs", "tokens", "cells")},
                    }
                )
                print(*rows[-1].values(), sep="\t", flush=True)
    table = pd.DataFrame(rows)
    if only and RESULTS.exists():
        table = pd.concat([table, pd.read_csv(RESULTS).query("workload != @only")])
    table.sort_values("workload", kind="stable").to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main()
