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
    """Some or all of a paper's `notebooks`. Whatever no notebook asks for any longer is dropped.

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
                for key in order.asked_by(notebook):
                    askers[key].append(number_of(notebook))
                downloads.update(order.notes("downloads"))
                replaced |= bool(order.notes("replaced"))
        if not replaced:  # otherwise something was trained again, and earlier cells must use that
            break
    else:
        raise TomutilsError(f"The tuned models of {paper} keep changing. Is the cache writable?")
    manifest.downloads = sorted(downloads)
    rows = _finish(paper, set(map(number_of, notebooks)), askers, manifest)
    _drop_unused_weights()
    n_bytes = sum(path.stat().st_size for path in reference.root().rglob("*.*"))
    print(f"{paper}: {len(rows):,} measurements. All papers' take {n_bytes / 1e6:.1f} MB.")
    if n_bytes > MOST_BYTES:
        raise TomutilsError(f"That is over {MOST_BYTES / 1e6:.0f} MB. Ship fewer adapters.")


def _finish(
    paper: str, numbers: set[str], askers: Mapping[str, list[str]], made: Manifest
) -> list[Row]:
    """Make these notebooks' default runs use what they asked for. Returns all the paper's rows."""
    known, earlier = reference.known_rows(paper), _rows(paper, reference.FINISHED)
    users = defaultdict(set, {row.key: set(row.notebooks.split()) - numbers for row in earlier})
    others = set().union(*users.values())
    for key, own in askers.items():
        users[key].update(own)
    rows = [known[k]._replace(notebooks=" ".join(sorted(own))) for k, own in users.items() if own]
    before = reference.read_manifest(paper) if earlier else made
    if set(rows) != set(earlier) or any(before.of(n).settings != made.settings for n in numbers):
        made.finished = f"{datetime.now(UTC):%Y-%m-%d}"
        made.versions = {name: version(name) for name in ("torch", "transformers", "peft")}
        runs = {n: before.of(n) for n in others} | dict.fromkeys(numbers, made)
        reference.write(paper, rows, _joined(runs, rows))
    unfinished = reference.read_rows(paper, reference.UNFINISHED).values()
    if others and (rest := [row for row in unfinished if not users[row.key]]):
        reference.write(paper, rest)  # the other notebooks may need them
    else:
        (reference.root() / paper / reference.UNFINISHED).unlink(missing_ok=True)
    return rows


def _joined(runs: Mapping[str, Manifest], rows: list[Row]) -> Manifest:
    """One manifest from each notebook's. The settings that most of them have stand first."""

    def alike(number: str) -> list[str]:
        return [n for n in sorted(runs) if runs[n].settings == runs[number].settings]

    def merged(numbers: list[str]) -> Manifest:
        models = {row.model for row in rows if set(numbers) & set(row.notebooks.split())}
        downloads = {name for n in numbers for name in runs[n].downloads}
        newest = max((runs[n] for n in numbers), key=lambda run: run.finished)
        changes = {"models": sorted(models - {""}), "downloads": sorted(downloads), "notebooks": {}}
        return newest.model_copy(update=changes)

    usual = max(map(alike, sorted(runs)), key=len)
    apart = {n: merged([n]) for n in sorted(runs) if n not in usual}
    return merged(usual).model_copy(update={"notebooks": apart})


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
