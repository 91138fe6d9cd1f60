"""Make a paper's stored measurements, or whichever of them are missing."""

import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import pandas as pd
import torch

from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.commands.verify import number_of
from tomutils.errors import TomutilsError
from tomutils.settings.base import UNMEASURED
from tomutils.start.costs import SPEED_POWER, gflops
from tomutils.storage import reference
from tomutils.storage.files import DATA
from tomutils.storage.reference import Manifest, Row
from tomutils.storage.replay import Order

SAVE_SECONDS = 60
MOST_PASSES = 4
MOST_BYTES = 60e6


def record(paper: str, notebooks: Sequence[Path], size: str, values: Mapping[str, Any]) -> None:
    """`notebooks` must be all of the paper's, since whatever they do not ask for is dropped.

    The default run goes on using the earlier measurements until these are whole.
    """
    settings = Parameters.of(notebooks[0]).model(size=size, **values)
    manifest = Manifest(size=size, settings=settings.model_dump(mode="json", exclude=UNMEASURED))
    for _ in range(MOST_PASSES):
        askers, downloads, replaced = defaultdict(list), set[str](), False
        for notebook in _with_time_left(notebooks, size):
            order = Order(aim="record", manifest=manifest)
            with order.given(), _saving(paper, order), TemporaryDirectory() as out:
                runner.execute(notebook, {"out_dir": out}, Path(out, notebook.name), sys.stderr)
                for key in order.notes("asked"):
                    askers[key].append(number_of(notebook))
                downloads.update(order.notes("downloads"))
                replaced |= bool(order.notes("replaced"))
        if not replaced:  # otherwise something was trained again, and earlier cells must use that
            break
    else:
        raise TomutilsError(f"The tuned models of {paper} keep changing. Is the cache writable?")
    known = reference.known_rows(paper)
    rows = [known[key]._replace(notebooks=" ".join(own)) for key, own in askers.items()]
    if (set(rows), manifest.settings) != _finished(paper):
        manifest.models = sorted({row.model for row in rows} - {""})
        manifest.downloads, manifest.finished = sorted(downloads), f"{datetime.now(UTC):%Y-%m-%d}"
        manifest.versions = {name: version(name) for name in ("torch", "transformers", "peft")}
        reference.write(paper, rows, manifest)
    (reference.root() / paper / reference.UNFINISHED).unlink(missing_ok=True)
    _drop_unused_weights()
    n_bytes = sum(path.stat().st_size for path in reference.root().rglob("*.*"))
    print(f"{paper}: {len(rows):,} measurements. All papers' take {n_bytes / 1e6:.1f} MB.")
    if n_bytes > MOST_BYTES:
        raise TomutilsError(f"That is over {MOST_BYTES / 1e6:.0f} MB. Ship fewer adapters.")


def _finished(paper: str) -> tuple[set[Row], dict[str, Any]] | None:
    if not (reference.root() / paper / reference.MANIFEST).exists():
        return None
    return set(reference.read_rows(paper).values()), reference.read_manifest(paper).settings


@contextmanager
def _saving(paper: str, order: Order) -> Iterator[None]:
    """New measurements go into the paper's folder each minute, and at the end or on a stop."""
    stop = Event()

    def save() -> None:
        if new := {row[0]: Row(*row) for row in order.notes("new")}:
            reference.write(
                paper, (reference.read_rows(paper, reference.UNFINISHED) | new).values()
            )

    def keep_saving() -> None:
        while not stop.wait(SAVE_SECONDS):
            save()

    (saver := Thread(target=keep_saving)).start()
    try:
        yield
    finally:
        stop.set()
        saver.join()
        save()


def _with_time_left(notebooks: Sequence[Path], size: str) -> Iterator[Path]:
    """The estimate is for all that remains, scaled from data/costs.csv to this machine."""
    costs = pd.read_csv(DATA / "costs.csv", dtype={"notebook": str})
    costs = costs[costs["size"] == size].set_index("notebook")
    seconds = costs.seconds * (costs.gflops / gflops("cpu", torch.float32)) ** SPEED_POWER
    for done, notebook in enumerate(notebooks):
        left, started = seconds.reindex(map(number_of, notebooks[done:])).sum(), time.monotonic()
        estimate = f" With nothing stored, about {left / 60:.0f} minutes are left." * bool(left)
        print(f"Measuring {notebook.stem}, {done + 1} of {len(notebooks)}.{estimate}", flush=True)
        yield notebook
        print(f"\rFinished {notebook.stem} in {time.monotonic() - started:.0f} s", flush=True)


def _drop_unused_weights() -> None:
    papers = {path.parent.name for path in reference.root().glob("*/*.parquet")}
    names = reference.FINISHED, reference.UNFINISHED
    rows = (row for paper in papers for name in names for row in _rows(paper, name))
    used = {row.value.strip('"') for row in rows if row.kind == reference.TRAINED}
    recent = time.time() - 2 * SAVE_SECONDS  # another paper may be measuring, and not yet saved
    for folder in reference.root().glob(f"{reference.TRAINED}/*"):
        if folder.name not in used and folder.stat().st_mtime < recent:
            shutil.rmtree(folder)


def _rows(paper: str, name: str) -> list[Row]:
    exists = (reference.root() / paper / name).exists()
    return list(reference.read_rows(paper, name).values()) if exists else []
