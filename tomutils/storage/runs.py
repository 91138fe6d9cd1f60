"""A run's folder: the records of its exhibits, and the scorecard that sums them up."""

import json
import os
import secrets
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from tomutils.errors import TomutilsError
from tomutils.storage.cells import restored, to_csv
from tomutils.storage.files import data_rows, write_together, writing_to

FORMAT = 1  # of the record, and of the files that it describes
COLUMNS = "id claim paper_value paper_source our_value n model verdict note".split()  # noqa: SIM905
EVIDENCE = ["ci_low", "ci_high", "control", "subject_kind", "headline"]
SIZE = ["effect", "paper_effect", "unit", "exploratory"]
SCORECARD = [*COLUMNS, *EVIDENCE, "run_id", "origin", *SIZE]
_VARIABLE, _NOTEBOOK = "TOMUTILS_RUN_ID", "TOMUTILS_NOTEBOOK"

Row = dict[str, Any]


def run_id() -> str:
    """The run id of the command that started this kernel, or else a new id."""
    new = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-{secrets.token_hex(2)}"
    return os.environ.get(_VARIABLE, new)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables within the block, for the kernels that it starts."""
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
    """Yield a `run_id` that all kernels started within the block share."""
    with variables(**{_VARIABLE: (shared_id := run_id())}):
        yield shared_id


def naming(notebook: Path) -> dict[str, str]:
    """The environment variable that tells a kernel which notebook it runs."""
    return {_NOTEBOOK: notebook.name}


def running_notebook() -> str:
    """The notebook's file name if a `tomutils` command started this kernel, or else ""."""
    return os.environ.get(_NOTEBOOK, "")


@contextmanager
def locked(out_dir: Path) -> Iterator[None]:
    """Lock a run's folder. Hold the lock while writing into it."""
    with writing_to(out_dir, "out_dir"), FileLock(out_dir / ".scorecard.lock"):
        yield


def write_exhibit(out_dir: Path, stem: Path, contents: dict[str, bytes]) -> None:
    """Write an exhibit's files, by suffix, and the scorecard.

    `contents` must include the record, and the folder must be `locked`.
    """
    files = {stem.with_suffix(suffix): data for suffix, data in contents.items()}
    new = row_of(json.loads(contents[".json"]))
    write_together(files | {out_dir / "scorecard.csv": scorecard(out_dir, new)})
    for suffix in {".png", ".md", ".items.csv"} - set(contents):  # an earlier run's
        stem.with_suffix(suffix).unlink(missing_ok=True)


def scorecard(out_dir: Path, *new: Row) -> bytes:
    """A run's scorecard as CSV, with any `new` rows in place of the stored ones."""
    by_id = rows(out_dir) | {row["id"]: row for row in new}
    return to_csv(pd.DataFrame(in_reading_order(by_id.values()), columns=SCORECARD))


def in_reading_order(scorecard_rows: Iterable[Row]) -> list[Row]:
    """Every paper's headline claims, then the papers' numbered exhibits, and then all others."""
    stated = {
        f"{paper['paper']}.{row['slug']}": row
        for paper in data_rows("papers.csv")
        for row in data_rows(f"{paper['paper']}_claims.csv")
    }
    places = {name: place for place, name in enumerate(stated)}

    def rank(row: Row) -> tuple[int, int, str]:
        claim = stated.get(row["id"], {})
        group = 0 if claim.get("headline") else 1 if claim.get("numbered") else 2
        return group, places.get(row["id"], len(places)), row["id"]

    return sorted(scorecard_rows, key=rank)


def qualified_verdict(row: Row) -> str:
    """A row's verdict, and whether it is of a stand-in or exploratory."""
    remarks = ["on a stand-in"] * ("stand-in" in row.get("subject_kind", ""))
    if row.get("subject_kind"):
        remarks.append("exploratory" if row.get("exploratory", True) else "claim fixed beforehand")
    return row["verdict"] + f" ({', '.join(remarks)})" * bool(remarks)


def effects(row: Row) -> str:
    """A sentence with a row's effect beside the paper's, or "" if it has none."""
    if row.get("effect") is None:
        return ""
    ours = "{effect:+.2f} [{ci_low:+.2f}, {ci_high:+.2f}], resampling each {unit}".format(**row)
    papers = (
        "" if row["paper_effect"] is None else f"; the size sought is {row['paper_effect']:+.2f}"
    )
    return f"Our effect is {ours}{papers}."


def rows(out_dir: Path) -> dict[str, Row]:
    """The scorecard's rows by id. A damaged record keeps the row that it last gave."""
    intact, kept = _read(out_dir)
    return {row["id"]: row for row in [*kept, *map(row_of, intact)]}


def records(out_dir: Path) -> list[dict]:
    """The records of a run's exhibits. Other JSON files in the folder are passed over."""
    return _read(out_dir)[0]


def _read(out_dir: Path) -> tuple[list[dict], list[Row]]:
    """The intact records, and the scorecard rows that the damaged records last gave."""
    by_path = {path: _record(path) for path in sorted(out_dir.glob("*/[!.]*.json"))}
    unread = [path for path, record in by_path.items() if not record]
    last_rows, kept = _last_rows(out_dir) if unread else [], []
    for path in unread:
        name = f"{path.parent.name}.{path.stem}"
        exhibit_rows = [row for row in last_rows if row.get("id") == name]
        if exhibit_rows or path.with_suffix(".csv").exists():
            kept += exhibit_rows
            warnings.warn(
                f"{path} is not a whole run record. Any row of {name} stays in the scorecard as "
                "it was. Run its notebook again to mend it.",
                stacklevel=1,
            )
    return list(filter(None, by_path.values())), kept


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
    """A record's scorecard row, with its run id and origin."""
    run = record.get("run_id") or record.get("written", "")
    return {"exploratory": True} | record["scorecard"] | {"run_id": run, "origin": origin(record)}


def origin(record: dict) -> str:
    """Where an exhibit's answers came from, such as "stored, size cpu". Blank if not run."""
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
