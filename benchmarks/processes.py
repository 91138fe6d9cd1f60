"""Each measurement gets a process of its own, so that its memory and kernels are its own."""

import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil


def one_at_a_time() -> ProcessPoolExecutor:
    """The processes are forked from one that has only imported the libraries."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.tools", "tomutils.rote", "tomutils.bip"])
    return ProcessPoolExecutor(1, context, max_tasks_per_child=1)


def peak_mb() -> int:
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


@contextmanager
def watching_children(every: float = 1.0) -> Iterator[list[int]]:
    """Readings of the MB that all descendants hold. On Linux, a shared page counts once."""
    readings, is_over = [0], Event()

    def watch() -> None:
        while not is_over.wait(every):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory = child.memory_full_info()
                    total += getattr(memory, "pss", memory.rss)
            readings.append(round(total / 1e6))

    Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        is_over.set()
