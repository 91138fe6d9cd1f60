"""One notebook's use of its paper's stored measurements."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from tomutils.storage import downloads, reference, runs
from tomutils.storage.reference import Manifest, Row

_VARIABLE = "TOMUTILS_ORDER"


class Verdict(NamedTuple):
    """The result of measuring a stored item again."""

    key: str
    value: Any
    gap: float  # the largest difference between numbers, or infinite if anything else differs
    tolerance: float
    is_settled: bool  # whether `gap` was measured with near-ties decided as they were stored
    where: str  # the precision and the device

    @property
    def agrees(self) -> bool:
        return self.gap <= self.tolerance


class Order(BaseModel):
    """What a command wants of the notebooks that it starts. They answer through `journal`."""

    aim: Literal["record", "verify"]
    manifest: Manifest | None = None  # to record under
    chosen: set[str] = set()  # the keys to verify
    device: str = "cpu"  # where models run, whatever a notebook's parameter says
    journal: Path = Path()

    @contextmanager
    def given(self) -> Iterator[None]:
        """Pass this order to the kernels started within the block, with an empty journal."""
        with TemporaryDirectory() as folder:
            self.journal, path = Path(folder), Path(folder, "order.json")
            path.write_text(self.model_dump_json(), encoding="utf-8")
            with runs.variables(**{_VARIABLE: str(path)}):
                yield

    def note(self, **entry: object) -> None:
        """Append `entry` to this process's file in the journal."""
        with (self.journal / f"{os.getpid()}.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def asked_by(self, notebook: Path) -> list[str]:
        """The keys that a notebook was served."""
        return self.notes(f"asked by {notebook.name}")

    def notes(self, name: str) -> list[Any]:
        """The lists noted under `name`, joined. A line that is still being written is left out."""
        texts = [path.read_text(encoding="utf-8") for path in self.journal.glob("*.jsonl")]
        lines = [line for text in texts for line in text.split("\n")[:-1]]
        return [item for line in lines for item in json.loads(line).get(name, ())]


def current_order() -> Order | None:
    path = os.environ.get(_VARIABLE)
    return Order.model_validate_json(Path(path).read_bytes()) if path else None


@dataclass(eq=False, repr=False)
class Replay:
    """Serves a notebook its stored measurements, and tracks which were served or measured."""

    manifest: Manifest
    rows: dict[str, Row]
    order: Order | None = None
    is_paused: bool = False  # while paused, every request is measured, and none is kept here
    served: set[str] = field(default_factory=set)
    measured: set[str] = field(default_factory=set)  # the keys that were asked for but not stored
    is_bypassed: bool = False  # whether a model that the user changed has answered for itself
    trials: list[dict[str, Any]] | None = None  # if a list, it collects the served trials as text
    _claims: str = ""  # the digests of the claims under test
    _stamps: list[str] | None = None  # while any is, the `claims` of each item that is served

    def __deepcopy__(self, memo: dict) -> "Replay":
        return self

    @property
    def aim(self) -> str:
        return self.order.aim if self.order else ""

    @property
    def device(self) -> str:
        return self.order.device if self.order else "cpu"

    @contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        before, self.is_paused = self.is_paused, is_paused
        try:
            yield
        finally:
            self.is_paused = before

    @contextmanager
    def under(self, claims: Iterable[str]) -> Iterator[list[str]]:
        """Stamp what the block records with `claims`, and list the stamps of what it is served."""
        self._claims, self._stamps = " ".join(claims), []
        try:
            yield self._stamps
        finally:
            self._claims, self._stamps = "", None

    def add(self, rows: list[Row]) -> None:
        if self._claims and self.aim == "record":
            rows = [row._replace(claims=self._claims) for row in rows]
        replaced = [row.key for row in rows if row.key in self.rows]
        self.rows |= {row.key: row for row in rows}
        self.measured |= {row.key for row in rows}
        if self.order:
            self.order.note(new=rows, replaced=replaced)

    def serve(self, keys: list[str]) -> list[Any]:
        """The stored values of `keys`, which are noted as served."""
        new = set(keys) - self.served
        self.served |= new
        if self._stamps is not None:
            rows = map(self.rows.__getitem__, keys)  # of which some only describe a model
            self._stamps += (r.claims for r in rows if r.check != "never" or r.kind == "time")
        if new and self.order:
            asked = {f"asked by {runs.running_notebook()}": sorted(new)}
            self.order.note(**asked, downloads=sorted(downloads.needed))
        return [json.loads(self.rows[key].value) for key in keys]


def manifest_for(paper: str, notebook: str) -> Manifest:
    """The manifest of a notebook's stored run, or of the run that is being recorded."""
    order = current_order()
    return (order and order.manifest) or reference.read_manifest(paper).of(notebook)


def replay_for(paper: str, manifest: Manifest) -> Replay:
    """The measurements that go with `manifest`, once the data sets that they need are at hand."""
    order = current_order()
    if order and order.manifest:
        return Replay(manifest, reference.known_rows(paper), order)
    for name in manifest.downloads:
        downloads.fetch(name)
    return Replay(manifest, reference.read_rows(paper), order)
