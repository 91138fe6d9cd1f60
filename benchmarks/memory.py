"""The peak memory of each use of SmolLM3-3B at its default precision, each in its own process."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import training
from benchmarks.processes import one_at_a_time, peak_mb
from tomutils import engine
from tomutils.lookback.heads import bridge_of
from tomutils.lookback.subjects import training_batches
from tomutils.models import tuning
from tomutils.ood import das

RESULTS = Path(__file__).with_name("memory.csv")
MODEL = "HuggingFaceTB/SmolLM3-3B"
TEXT = "Amy takes an opaque jar and fills it with tea. The jar holds"
Peaks = dict[str, int]


def studying() -> Peaks:
    """One model goes through these uses in turn, so each peak covers those before it."""
    model = engine.load_model(MODEL, device="cpu", use_cache=False)
    peaks = {"loading": peak_mb()}
    engine.generate(model, [TEXT] * 16, max_new_tokens=4, temperature=1.0)
    peaks["then sampling"] = peak_mb()
    assert bridge_of(model).blocks[20].attn.W_Q.ndim == 3
    peaks["then TransformerLens"] = peak_mb()
    das.train(model, training.work(model)[:4], 20, 16, rate=0.01, seed=0)
    return peaks | {"then DAS": peak_mb()}


def adapting() -> Peaks:
    adapter = tuning.tune(MODEL, training_batches(1, 0), seed=0, device="cpu")
    peaks = {"tuning": peak_mb()}
    engine.logits(engine.load_model(MODEL, device="cpu", adapter=adapter), [TEXT])
    return peaks | {"then loading with the adapter": peak_mb()}


USES: dict[str, Callable[[], Peaks]] = {use.__name__: use for use in (studying, adapting)}


def measure(name: str) -> Peaks:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TOMUTILS_CACHE"] = cache
        return USES[name]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=USES, help="measure one, and keep the other rows")
    only = parser.parse_args().only
    peaks = dict(pd.read_csv(RESULTS).to_numpy()) if RESULTS.exists() else {}
    with one_at_a_time() as pool:
        for name in [only] if only else USES:
            started = time.monotonic()
            peaks |= (found := pool.submit(measure, name).result())
            print(found, f"in {time.monotonic() - started:.0f} s", flush=True)
            pd.DataFrame(peaks.items(), columns=["use", "peak_mb"]).to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main()
