"""Hold the engine to plain hooks on a CUDA card, and time it beside other tools.

It needs no network, and ends within eight minutes. The exit status is 1 if the engine disagrees,
fails, or was not checked.
"""

import argparse
import csv
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RESULTS = Path(__file__).with_name("gpu.csv")
SECONDS = 450
COLUMNS = [
    *["model", "precision", "task", "peer", "result", "error", "tolerance"],
    *["engine_seconds", "peer_seconds", "speedup", "target", "note"],
    *["card", "torch", "transformers"],
]


class OutOfTime(BaseException):
    """Not an Exception, so that no library handles it."""


@contextmanager
def stopping_after(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise OutOfTime

    usual = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 5)  # and again, should a finaliser swallow it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def write(path: Path, rows: list[dict]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def run(chosen: list[str] | None, out: Path) -> str | None:
    """What went wrong, if anything did. `out` is written again after each row."""
    try:  # here, so that the time counts
        import torch

        from benchmarks import gpu_rows
        from benchmarks.random_models import SHAPES
    except ModuleNotFoundError as error:
        return f"{error}. docs/performance.md lists the packages that this needs."
    if unknown := sorted(set(chosen or ()) - set(SHAPES)):
        return f"Unknown model {unknown[0]!r}. Choose from: {', '.join(SHAPES)}."
    if not torch.cuda.is_available():
        return "torch finds no CUDA card. For a CPU, run: make bench"
    names, machine = [name for name in SHAPES if name in (chosen or SHAPES)], gpu_rows.machine()
    if machine["card"] == gpu_rows.SIMULATED and out.resolve() == RESULTS.resolve():
        out = Path(tempfile.mkdtemp(), out.name)  # that file is for a real card
    out.parent.mkdir(parents=True, exist_ok=True)
    print(f"Card: {machine['card']}. Writing to {out}", flush=True)
    rows, is_checked = list[dict](), False

    def add(row: dict) -> None:
        rows.append(row | machine)
        write(out, rows)
        print(", ".join(f"{name}={row[name]}" for name in COLUMNS if name in row), flush=True)

    try:
        for row in gpu_rows.checked(names):
            add(row)
        is_checked = any(row["result"] != gpu_rows.SKIPPED for row in rows)
        for row in gpu_rows.timed(names):
            add(row)
    except OutOfTime:
        add({"task": "the rest", "result": gpu_rows.SKIPPED, "note": "the time ran out"})
    if bad := [row for row in rows if row.get("result") in (gpu_rows.DISAGREES, gpu_rows.BROKEN)]:
        return "\n".join("{result}: {task}, {model} in {precision}".format(**row) for row in bad)
    return None if is_checked else "The checks did not finish, or no model fits the card."


def main(arguments: list[str] | None = None) -> str | None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", metavar="NAME", help="by default, all that fit")
    parser.add_argument("--out", type=Path, default=RESULTS, help="by default benchmarks/gpu.csv")
    options = parser.parse_args(arguments)
    with stopping_after(SECONDS):
        return run(options.models, options.out)


if __name__ == "__main__":
    sys.exit(main())
