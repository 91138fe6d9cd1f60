"""The files of the stored measurements. docs/reference.md describes them."""

import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.storage.files import DATA, write_together

FORMAT = 2  # version 1 lacks the column `claims`
MANIFEST, FINISHED, UNFINISHED = "manifest.json", "measurements.parquet", "unfinished.parquet"
TRAINED = "trained"  # the folder of the adapters and subspaces that are shipped
VARIABLE = "TOMUTILS_REFERENCE"
# Whether measuring again should give the same value. Training does not repeat exactly.
Check = Literal["exact", "retrained", "never"]


class Manifest(BaseModel):
    """What a paper's measurements were made with, apart from the `notebooks` that differ."""

    format: int = FORMAT
    size: str
    settings: dict[str, Any]
    models: list[str] = []
    downloads: list[str] = []  # data sets without which a notebook would ask other questions
    finished: str = ""
    versions: dict[str, str] = {}
    notebooks: dict[str, "Manifest"] = {}  # by number

    def of(self, notebook: str) -> "Manifest":
        """The manifest of the notebook with this number, or else the paper's."""
        return self.notebooks.get(notebook, self)


class Row(NamedTuple):
    """One stored measurement."""

    key: str
    kind: str
    model: str
    weights: int  # the size of the largest model that the measurement needs
    check: Check
    value: str  # JSON
    notebooks: str = ""  # the numbers of the notebooks that ask for the measurement
    claims: str = ""  # the digests of the claims that it was made to test


def root() -> Path:
    """The folder of the stored measurements."""
    return Path(os.environ.get(VARIABLE) or DATA / "reference").expanduser()


def read_manifest(paper: str) -> Manifest:
    path = root() / paper / MANIFEST
    try:
        written = json.loads(path.read_bytes())
        if written["format"] > FORMAT:
            raise TomutilsError(f"{path} is from a newer tomutils. Upgrade.")
        return Manifest.model_validate(written)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise unusable(path) from error


def read_rows(paper: str, name: str = FINISHED) -> dict[str, Row]:
    import pyarrow as pa  # imported here, so that the engine runs without pyarrow
    import pyarrow.parquet as pq

    path = root() / paper / name
    if name == UNFINISHED and not path.exists():
        return {}
    try:
        table = pq.read_table(path, page_checksum_verification=True)
        table = table.select(Row._fields if "claims" in table.column_names else Row._fields[:-1])
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise unusable(path) from error
    keys, *columns = (column.to_numpy().tolist() for column in table.columns)
    keys = list(map(bytes.hex, keys))
    return dict(zip(keys, map(Row, keys, *columns), strict=True))


def known_rows(paper: str) -> dict[str, Row]:
    """A paper's rows by key, finished or not, and the rows of models that other papers ship.

    A shipped model need not be tuned again.
    """
    known: dict[str, Row] = {}
    for path in sorted(root().glob(f"*/{FINISHED}"), key=lambda path: path.parent.name == paper):
        rows = read_rows(path.parent.name).values()
        known |= {row.key: row for row in rows if path.parent.name == paper or _is_shipped(row)}
    return known | read_rows(paper, UNFINISHED)


def _is_shipped(row: Row) -> bool:
    return row.kind == TRAINED and (root() / TRAINED / json.loads(row.value)).exists()


def write(paper: str, rows: Iterable[Row], manifest: Manifest | None = None) -> None:
    """Store a paper's rows. Without a `manifest` they are unfinished: no default run uses them."""
    import pyarrow as pa  # imported here, so that the engine runs without pyarrow
    import pyarrow.parquet as pq

    columns = list(zip(*sorted(rows, key=lambda row: (row.kind, row.model, row.key)), strict=True))
    keys, *others = columns or [()] * len(Row._fields)
    table = pa.table([pa.array(map(bytes.fromhex, keys), pa.binary(16)), *others], Row._fields)
    data = io.BytesIO()
    pq.write_table(table, data, compression="zstd", compression_level=15, write_page_checksum=True)
    files = {root() / paper / (FINISHED if manifest else UNFINISHED): data.getvalue()}
    if manifest:
        files[root() / paper / MANIFEST] = f"{manifest.model_dump_json(indent=2)}\n".encode()
    write_together(files, VARIABLE)


def unusable(path: Path) -> TomutilsError:
    """The error for a file of stored measurements that is damaged or missing."""
    state = "damaged" if path.exists() else "missing"
    return TomutilsError(
        f"The stored measurements' {path} is {state}. Restore it with git, or reinstall tomutils."
    )
