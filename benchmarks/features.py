"""Time each use in benchmarks/uses on a small and a large input, and write features.csv."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.uses import all_uses
from benchmarks.whole import CHECKOUT, NOW, RELEASE, checkout_of, save

RESULTS = Path(__file__).with_name("features.csv")
# These have targets, so the release is timed too.
COMPARED = [
    "answer", "match_two_functions", "optimal_return", "score_log", "infer_in_the_grid",
    "bootstrap", "help_text", "compare", "redraw", "load_and_score",
    "score_with_another_architecture", "generate_with_another_architecture",
]  # fmt: skip


def measure(name: str, checkout: Path) -> dict[str, float]:
    """In a new process and an empty folder, with today's benchmark and the checkout's tomutils."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "benchmarks").symlink_to(CHECKOUT / "benchmarks")
        printed = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.uses", name, str(time.time())],
            cwd=scratch,
            env=os.environ | {"TOMUTILS_CACHE": f"{scratch}/cache", "PYTHONPATH": str(checkout)},
        )
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    uses = all_uses()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="uses or interfaces to time (default: all)")
    parser.add_argument("--revision", choices=[RELEASE, NOW], help="time one side alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - {*uses, *(use.interface for use in uses.values())}:
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(uses)}")
    for revision in [arguments.revision] if arguments.revision else [NOW, RELEASE]:
        with checkout_of(revision) as checkout:
            for name, use in uses.items():
                is_chosen = not arguments.only or {name, use.interface} & {*arguments.only}
                if is_chosen and (revision == NOW or name in COMPARED):
                    row = {"interface": use.interface, "use": name, "revision": revision}
                    sizes = {"unit": use.unit, "small": use.small, "large": use.large}
                    found = {**row, **sizes, **measure(name, checkout)}
                    save(found, RESULTS, ["interface", "use", "revision"])
                    print(*found.values(), sep="\t", flush=True)


if __name__ == "__main__":
    main()
