"""Time `make run` and `make test` in this checkout, and in a clone of the released commit."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.processes import watching_children

CHECKOUT = Path(__file__).parents[1]
RESULTS = Path(__file__).with_name("whole.csv")
RELEASE, NOW = "5447c40", "now"
TARGETS = ["run", "test"]


@contextmanager
def checkout_of(revision: str) -> Iterator[Path]:
    """A clone at `revision` that shares this checkout's packages, or this checkout for "now"."""
    if revision == NOW:
        yield CHECKOUT
        return
    with TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", CHECKOUT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", revision], check=True)
        Path(folder, ".venv").symlink_to(CHECKOUT / ".venv")
        yield Path(folder)


def measure(target: str, checkout: Path) -> dict[str, int]:
    """The seconds and the peak memory of one `make`, from an empty result cache."""
    with TemporaryDirectory() as scratch:
        empty = {"TOMUTILS_CACHE": scratch, "MYPY_CACHE_DIR": f"{scratch}/mypy"}
        environment = os.environ | empty | {"PYTHONPATH": str(checkout)}
        command = ["make", "--old-file=.venv/installed", target, f"ARGS=--out {scratch}/run"]
        with watching_children() as readings:
            started = time.monotonic()
            status = subprocess.run(command, cwd=checkout, env=environment).returncode
            seconds = time.monotonic() - started
    return {"seconds": round(seconds), "peak_mb": max(readings), "exit_status": status}


def save(row: dict, path: Path, keys: list[str]) -> None:
    """Put the row in place of any with the same `keys`, and keep the file's other rows."""
    earlier = [pd.read_csv(path, dtype={"revision": str})] if path.exists() else []
    table = pd.concat([*earlier, pd.DataFrame([row])]).drop_duplicates(keys, keep="last")
    table.sort_values(keys).round(3).to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TARGETS, help="time one target, and keep the other rows")
    parser.add_argument("--revision", choices=[RELEASE, NOW], help="likewise, one side")
    arguments = parser.parse_args()
    for target in [arguments.only] if arguments.only else TARGETS:
        for revision in [arguments.revision] if arguments.revision else [RELEASE, NOW]:
            with checkout_of(revision) as checkout:
                row = {"target": target, "revision": revision} | measure(target, checkout)
            print(row, flush=True)
            save(row, RESULTS, ["target", "revision"])


if __name__ == "__main__":
    main()
