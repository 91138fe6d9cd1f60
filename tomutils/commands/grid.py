"""The jobs of a sweep. Each model and seed gets a run folder, named after its settings."""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import nbformat
import pandas as pd
from filelock import FileLock

from tomutils.commands import runner
from tomutils.commands.exhibits import tags_of
from tomutils.commands.parameters import checked, code_cells
from tomutils.errors import TomutilsError
from tomutils.models.names import short
from tomutils.storage.files import check_writable, write_together
from tomutils.storage.runs import SCORECARD, records, rows

FORMAT, DESCRIPTION = 1, "job.json"
FINISHED, KEPT, FAILED = "finished", "already done", "failed"
MOST_RUNS = 1000


class Outcome(NamedTuple):
    run: str
    notebook: str
    status: str
    seconds: int
    error: str


@dataclass(frozen=True, eq=False)
class Job:
    """One paper's notebooks for one model and seed, in order, as appendices build on the first."""

    folder: Path
    notebooks: tuple[Path, ...]
    values: dict[str, str]
    cwd: Path  # relative paths among the values start here

    def missing(self) -> list[Path]:
        """The notebooks that have no finished copy with their current code."""
        return [path for path in self.notebooks if _sources(self._target(path)) != _sources(path)]

    def kept(self) -> list[Outcome]:
        """The outcomes of the notebooks that are already done."""
        missing = self.missing()
        return [self.outcome(path, KEPT) for path in self.notebooks if path not in missing]

    def outcome(self, notebook: Path, status: str, error: str = "", seconds: float = 0) -> Outcome:
        return Outcome(self.folder.name, notebook.stem, status, round(seconds), error)

    def run(self) -> list[Outcome]:
        """Each notebook's outcome, after running the missing ones.

        A worker calls this, and waits for any other worker that holds the same job.
        """
        if not (self.folder / DESCRIPTION).exists():
            raise TomutilsError(f"A worker cannot see {self.folder}. Put --out on a shared disk.")
        with FileLock(self.folder / f".{_paper_number(self.notebooks[0])}.lock"):
            return self.kept() + [self._execute(path) for path in self.missing()]

    def _execute(self, notebook: Path) -> Outcome:
        values = {"live": "true"} | self.values | {"out_dir": str(self.folder)}
        started = time.monotonic()
        target, status, problem = self._target(notebook), FINISHED, ""
        target.parent.mkdir(exist_ok=True)
        with target.with_suffix(".log").open("w", encoding="utf-8") as log:
            try:
                runner.execute(notebook, values, target, log, self.cwd)
            except TomutilsError as error:
                status, problem = FAILED, str(error)
        return self.outcome(notebook, status, problem, time.monotonic() - started)

    def _target(self, notebook: Path) -> Path:
        return self.folder / "notebooks" / notebook.name


def plan(
    notebooks: Sequence[Path],
    values: dict[str, str],
    models: Sequence[str] | None,
    seeds: Sequence[str] | None,
) -> tuple[Path, list[Job]]:
    """The sweep's folder and its jobs. Nothing is written until every value has been checked."""
    values = {"size": "quick", "seed": "0"} | values
    root = Path(values.pop("out_dir", "runs/sweep")).expanduser().resolve()
    notebooks = list(dict.fromkeys(path.resolve() for path in notebooks))
    if len({path.name for path in notebooks}) < len(notebooks):
        raise TomutilsError("Two of the notebooks have the same file name. Rename one.")
    if len(models or [0]) * len(seeds or [0]) > MOST_RUNS:
        raise TomutilsError(f"A sweep has at most {MOST_RUNS:,} pairs of a model and a seed.")
    if records(root):
        raise TomutilsError(f"{root} holds a single run. Give the sweep another --out.")
    each_model = [{"model": model} for model in models or []] or [{}]
    each_seed = [{"seed": seed} for seed in seeds or []] or [{}]
    cells = [values | model | seed for model, seed in product(each_model, each_seed)]
    folders = {
        root / _folder_name(checked(notebooks, cell, ["size", "seed"])): cell for cell in cells
    }

    check_writable(root)
    papers: dict[str, list[Path]] = {}
    for path in notebooks:
        papers.setdefault(_paper_number(path), []).append(path)
    for folder, cell in folders.items():
        description = json.dumps({"format": FORMAT, "parameters": cell}, indent=2)
        write_together({folder / DESCRIPTION: description.encode()}, "--out")
    return root, [
        Job(folder, tuple(in_order), cell, Path.cwd())
        for in_order in papers.values()
        for folder, cell in folders.items()
    ]


def merged_scorecard(root: Path) -> pd.DataFrame:
    """The scorecard rows of every run under `root`, from this sweep or an earlier one."""
    merged = []
    for path in sorted(root.glob(f"*/{DESCRIPTION}")):
        settings = {r["scorecard"]["id"]: r.get("settings", {}) for r in records(path.parent)}
        for name, row in rows(path.parent).items():
            used = settings.get(name, {})
            head = {"run": path.parent.name, "run_model": used.get("model")}
            merged.append(head | {"seed": used.get("seed"), "size": used.get("size")} | row)
    table = pd.DataFrame(merged, columns=["run", "run_model", "seed", "size", *SCORECARD])
    return table.sort_values(["id", "run"])


def _folder_name(settings: dict) -> str:
    """A run folder's name. Other settings, or a change to a local model or file, give another."""
    described = json.dumps([settings, _file_stamps(settings)], sort_keys=True)
    model = re.sub(r"[^\w.-]", "_", short(settings.get("model") or "default")).lstrip(".")[:60]
    return f"{model}-seed{settings['seed']}-{hashlib.sha256(described.encode()).hexdigest()[:8]}"


def _file_stamps(settings: dict) -> list[list]:
    """The name, size and modification time of each local file that `settings` point to."""
    stamps: list[list] = []
    for name, value in sorted(settings.items()):
        if re.search(r"(models?|_base|_file|_dir|trajectories)$", name) and value:
            for location in value if isinstance(value, list) else [value]:
                path = Path(location).expanduser()
                files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
                stamps += [
                    [file.name, file.stat().st_size, file.stat().st_mtime_ns]
                    for file in files
                    if file.is_file()
                ]
    return stamps


def _paper_number(notebook: Path) -> str:
    """The number that a paper's notebooks share (01 for 01a), or the name of one without any."""
    number = re.match(r"\d+", notebook.stem)
    return number[0] if number else notebook.stem


def _sources(path: Path) -> list[str] | None:
    """The source of a notebook's code cells, except papermill's, or None if it is unreadable."""
    with suppress(OSError, ValueError, nbformat.ValidationError):
        cells = code_cells(nbformat.read(path, as_version=4))
        return [cell.source for cell in cells if "injected-parameters" not in tags_of(cell)]
    return None
