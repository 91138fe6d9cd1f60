"""A run's folder: the records of its exhibits, and the scorecard that sums them up."""

import json
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from tomutils.errors import TomutilsError
from tomutils.storage.cells import restored, to_csv
from tomutils.storage.files import write_together, writing_to

FORMAT = 1  # of the record, and of the files that it describes
COLUMNS = "id claim paper_value paper_source our_value n model verdict note".split()  # noqa: SIM905
EVIDENCE = ["ci_low", "ci_high", "control", "subject_kind", "headline"]
SCORECARD = [*COLUMNS, *EVIDENCE, "run_id", "origin"]
_VARIABLE, _NOTEBOOK = "TOMUTILS_RUN_ID", "TOMUTILS_NOTEBOOK"

Row = dict[str, Any]


def run_id() -> str:
    """That of the command that started this kernel, or else a new one."""
    new = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-{secrets.token_hex(2)}"
    return os.environ.get(_VARIABLE, new)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """The kernels started meanwhile get these environment variables."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def one_run() -> Iterator[str]:
    """The kernels started meanwhile share a `run_id`."""
    with variables(**{_VARIABLE: (shared := run_id())}):
        yield shared


def naming(notebook: Path) -> dict[str, str]:
    """The environment variable that tells a kernel which notebook it runs."""
    return {_NOTEBOOK: notebook.name}


def running_notebook() -> str:
    """Its file's name, if a `tomutils` command started this kernel."""
    return os.environ.get(_NOTEBOOK, "")


@contextmanager
def locked(out_dir: Path) -> Iterator[None]:
    """Hold this while writing into a run's folder."""
    with writing_to(out_dir, "out_dir"), FileLock(out_dir / ".scorecard.lock"):
        yield


def write_exhibit(out_dir: Path, stem: Path, contents: dict[str, bytes]) -> None:
    """`contents` are by suffix, and hold the record. The folder must be `locked`."""
    files = {stem.with_suffix(suffix): data for suffix, data in contents.items()}
    new = row_of(json.loads(contents[".json"]))
    write_together(files | {out_dir / "scorecard.csv": scorecard(out_dir, new)})
    for suffix in {".png", ".md", ".items.csv"} - set(contents):  # an earlier run's
        stem.with_suffix(suffix).unlink(missing_ok=True)


def scorecard(out_dir: Path, *new: Row) -> bytes:
    """A run's scorecard as CSV, with any `new` rows in place of the stored ones."""
    found = rows(out_dir) | {row["id"]: row for row in new}
    return to_csv(pd.DataFrame([found[name] for name in sorted(found)], columns=SCORECARD))


def rows(out_dir: Path) -> dict[str, Row]:
    """The scorecard's rows by id. A damaged record keeps the row that it last gave."""
    whole, kept = _read(out_dir)
    return {row["id"]: row for row in [*kept, *map(row_of, whole)]}


def records(out_dir: Path) -> list[dict]:
    """The records of a run's exhibits. Other JSON files in the folder are passed over."""
    return _read(out_dir)[0]


def _read(out_dir: Path) -> tuple[list[dict], list[Row]]:
    """The whole records, and the rows that the damaged ones last gave."""
    found = {path: _record(path) for path in sorted(out_dir.glob("*/[!.]*.json"))}
    others = [path for path, record in found.items() if not record]
    last, kept = _last_rows(out_dir) if others else [], []
    for path in others:
        name = f"{path.parent.name}.{path.stem}"
        own = [row for row in last if row.get("id") == name]
        if own or path.with_suffix(".csv").exists():
            kept += own
            warnings.warn(
                f"{path} is not a whole run record. Any row of {name} stays in the scorecard as "
                "it was. Run its notebook again to mend it.",
                stacklevel=1,
            )
    return list(filter(None, found.values())), kept


def _record(path: Path) -> dict | None:
    with suppress(OSError, ValueError):
        match record := json.loads(path.read_bytes()):
            case {"format": int(version), "scorecard": _} if version > FORMAT:
                problem = f"{path} is from a newer tomutils. Upgrade, or change out_dir."
                raise TomutilsError(problem)
            case {"format": int(), "scorecard": {"id": str()}}:
                return record
    return None


def row_of(record: dict) -> Row:
    run = record.get("run_id") or record.get("written", "")
    return record["scorecard"] | {"run_id": run, "origin": origin(record)}


def origin(record: dict) -> str:
    """Whether the answers behind an exhibit were stored or measured, and at which size."""
    if record["scorecard"].get("verdict") == "not run":
        return ""
    if "origin" in record:
        return record["origin"]
    if stored := record.get("measurements"):
        is_mixed = stored.get("live") or stored.get("changed_model")
        return f"{'stored and measured' if is_mixed else 'stored'}, size {stored['size']}"
    size = record.get("settings", {}).get("size")
    return f"measured, size {size}" if size else "measured"


def _last_rows(out_dir: Path) -> list[Row]:
    with suppress(OSError, ValueError):
        table = pd.read_csv(out_dir / "scorecard.csv", dtype=str, keep_default_na=False)
        return [
            {"run_id": "", "origin": ""} | row for row in table.map(restored).to_dict("records")
        ]
    return []
