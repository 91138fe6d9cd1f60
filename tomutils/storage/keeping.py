"""Keep results that were made under other settings than a new run's."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from tomutils.storage import runs
from tomutils.storage.files import write_together

EARLIER = "earlier"  # the folder, within a run's, of results that newer ones replaced
SUFFIXES = (".csv", ".items.csv", ".png", ".md", ".json")
Conditions = Mapping[str, Any]


def conditions(record: Mapping[str, Any]) -> Conditions:
    """Where a record's measurements came from, and the settings that bear on its numbers."""
    stored, settings = record.get("measurements"), record.get("settings", {})
    values = {"measurements": "stored" if stored else "measured"}
    values |= {name: value for name, value in settings.items() if name not in ("live", "use_cache")}
    return values | ({"size": stored["size"]} if stored else {})


def differing(one: Conditions, other: Conditions) -> list[str]:
    """The settings that both have, with unequal values. Each notebook has its own parameters."""
    return [name for name in one if name in other and one[name] != other[name]]


def free_folder(usual: Path, planned: Sequence[tuple[str, Conditions]]) -> Path:
    """The first of `usual`, `usual`-2, ... that has no result of these papers under other settings.

    `planned` has a paper's name and the conditions for each notebook that is about to run.
    """

    def is_free(folder: Path) -> bool:
        return not any(
            record["scorecard"]["id"].startswith(f"{paper}.")
            and differing(conditions(record), wanted)
            for record in runs.records(folder)
            for paper, wanted in planned
        )

    folders = (usual.with_name(f"{usual.name}-{n}") if n > 1 else usual for n in count(1))
    return next(filter(is_free, folders))


def usual_folder(out_dir: Path) -> Path:
    """`out_dir` without its number: runs/quick for runs/quick-2. Other folders are unchanged."""
    numbered = re.fullmatch(r"(quick|cpu|gpu|paper)-\d+", out_dir.name)
    return out_dir.with_name(numbered[1]) if numbered and out_dir.parent.name == "runs" else out_dir


def set_aside(out_dir: Path, stem: Path, new: Mapping[str, Any]) -> Path | None:
    """Copy the exhibit at `stem` if the record `new` has other settings. Returns the copy's folder.

    That folder is a run like any other, named after the `run_id` of the exhibit.
    """
    with suppress(FileNotFoundError, ValueError):  # a damaged record gives no settings to go by
        old = json.loads(stem.with_suffix(".json").read_bytes())
        if stem.with_suffix(".csv").exists() and differing(conditions(old), conditions(new)):
            folder = out_dir / EARLIER / re.sub(r"[^\w-]", "", runs.row_of(old)["run_id"])
            notebook = out_dir / "notebooks" / old.get("notebook", "")
            paths = filter(Path.is_file, [*map(stem.with_suffix, SUFFIXES), notebook])
            copies = {folder / path.relative_to(out_dir): path.read_bytes() for path in paths}
            write_together(copies)
            write_together({folder / "scorecard.csv": runs.scorecard(folder)})
            return folder
    return None


def set_notebook_aside(executed: Path, parameters: Mapping[str, Any]) -> None:
    """Copy a run's `executed` notebook if papermill gave it other parameters than these."""
    with suppress(FileNotFoundError, ValueError, KeyError):
        old = json.loads(data := executed.read_bytes())["metadata"]["papermill"]
        if old["parameters"] | {"out_dir": ""} != {**parameters, "out_dir": ""}:
            folder = executed.parents[1] / EARLIER / re.sub(r"[^\w-]", "", old["start_time"][:19])
            write_together({folder / "notebooks" / executed.name: data})
