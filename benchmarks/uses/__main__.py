"""Time one use in this process, and print its figures as JSON."""

import json
import sys
import time

from benchmarks.processes import peak_mb, watching_children
from benchmarks.uses import Call, Use, all_uses


def seconds_of(call: Call) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def of_calls(use: Use, launched: float) -> dict[str, float]:
    """The first call includes Python's start and the imports. Later ones get new inputs."""
    use.prepare(use.small, 1)()
    return {
        "first_seconds": time.time() - launched,
        "small_seconds": seconds_of(use.prepare(use.small, 2)),
        "large_seconds": seconds_of(use.prepare(use.large, 3)),
        "peak_mb": peak_mb(),
        "imports_torch": bool({"torch", "transformers"} & sys.modules.keys()),
    }


def of_commands(use: Use) -> dict[str, float]:
    small_seconds, large = seconds_of(use.prepare(use.small, 2)), use.prepare(use.large, 3)
    with watching_children(every=min(1, small_seconds / 5)) as readings:
        large_seconds = seconds_of(large)
    seconds = {"small_seconds": small_seconds, "large_seconds": large_seconds}
    return {"first_seconds": small_seconds, **seconds, "peak_mb": max(readings)}


if __name__ == "__main__":
    name, launched = sys.argv[1:]
    chosen = all_uses()[name]
    is_command = chosen.interface in ("commands", "notebooks")
    print(json.dumps(of_commands(chosen) if is_command else of_calls(chosen, float(launched))))
