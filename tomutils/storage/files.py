"""Where files live, and how they are written without harming earlier ones."""

import csv
import errno
import os
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tomutils.errors import TomutilsError

CHECKOUT = Path(__file__).resolve().parents[2]
_BUNDLED = CHECKOUT / "tomutils" / "bundled"  # where a wheel keeps the checkout's folders
DATA = (_BUNDLED if _BUNDLED.exists() else CHECKOUT) / "data"
NOTEBOOKS = DATA.with_name("notebooks")


def data_rows(name: str) -> list[dict[str, str]]:
    """The rows of a CSV file in data/, or [] if there is none."""
    path = DATA / name
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def cache_dir() -> Path:
    """The folder of cached results and tuned adapters."""
    if chosen := os.environ.get("TOMUTILS_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tomutils"


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return any(sign in str(error) for sign in ("disk is full", "No space left on device"))


@contextmanager
def writing_to(place: Path, setting: str) -> Iterator[None]:
    """Turn a failed write into an error that names the `setting` that moves `place`."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if is_disk_full(error):
            problem = f"The disk holding {place} is full. Free some space"
        else:
            reason = getattr(error, "strerror", None) or error
            problem = f"Cannot write to {place} ({reason}). Fix that"
        raise TomutilsError(
            f"{problem} or point {setting} elsewhere, then rerun; finished work is kept."
        ) from error


def check_writable(out_dir: Path) -> None:
    """Raise if `out_dir` cannot be written to, before any work is done."""
    with writing_to(out_dir, "out_dir"):
        out_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=out_dir, buffering=0) as probe:
            probe.write(b"probe")


def write_together(contents: Mapping[Path, bytes], setting: str = "out_dir") -> None:
    """Write every file in full before any of them replaces its earlier version."""
    drafts = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex}") for path in contents}
    try:
        for path, draft in drafts.items():
            with writing_to(path.parent, setting):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            with writing_to(path, setting):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()
