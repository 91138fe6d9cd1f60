"""Run a grid of notebooks, models and seeds on Dask, and merge the scorecards."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from tomutils.commands import grid
from tomutils.commands.grid import FAILED, Outcome
from tomutils.errors import TomutilsError
from tomutils.storage.cells import to_csv
from tomutils.storage.files import write_together

CONNECT_SECONDS = 15
POLL_SECONDS = 0.5
PATIENCE = "10 minutes"  # without a worker, unless Dask's own setting for that is given
NO_SCHEDULER = "The Dask scheduler has gone. Start one and rerun; finished work is kept."


def run(
    notebooks: Sequence[Path],
    values: dict[str, str],
    models: Sequence[str] | None = None,
    seeds: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Run the notebooks for every model and seed, and write scorecard.csv and jobs.csv."""
    if workers is not None and workers < 1:
        raise TomutilsError("--workers must be at least 1.")
    _dask()
    patience = _patience()
    root, jobs = grid.plan(notebooks, values, models, seeds)
    waiting = [job for job in jobs if job.missing()]
    print(f"{len(waiting)} of {len(jobs)} jobs have work to do.", flush=True)
    outcomes = {job: job.kept() for job in jobs if job not in waiting}

    def save() -> None:
        table = pd.DataFrame(
            [row for part in outcomes.values() for row in part], columns=Outcome._fields
        )
        files = {"scorecard.csv": grid.merged_scorecard(root), "jobs.csv": table}
        write_together({root / name: to_csv(part) for name, part in files.items()}, "--out")

    if waiting:
        with _client(min(workers or 1, len(waiting)), scheduler) as client:
            futures = {client.submit(job.run, pure=False): job for job in waiting}
            try:
                for future in _as_completed(client, futures, patience):
                    job = futures[future]
                    outcomes[job] = _outcomes(future, job)
                    for row in outcomes[job]:
                        print(f"{row.run} {row.notebook}: {row.status}. {row.error}", flush=True)
                    save()
            except TomutilsError as error:
                outcomes |= {job: _failed(job, str(error)) for job in jobs if job not in outcomes}
                save()
                raise
    save()
    print(f"Results are in {root}; start with scorecard.csv.")
    if failed := sum(row.status == FAILED for part in outcomes.values() for row in part):
        raise TomutilsError(f"Failed notebooks: {failed}. See jobs.csv; a rerun tries only those.")


def _as_completed(client: Any, futures: Iterable[Any], patience: float) -> Iterator[Any]:
    """Yield each future as it finishes, and give up after `patience` seconds with no worker.

    Dask's own would wait for ever once the last worker has gone, as at a cluster's walltime.
    """
    pending, last_seen, alone = list(futures), None, False
    while pending:
        time.sleep(POLL_SECONDS)
        for future in [future for future in pending if future.done()]:
            if future.cancelled():
                raise TomutilsError(NO_SCHEDULER)
            pending.remove(future)
            yield future
        if not pending or _has_workers(client):
            last_seen, alone = time.monotonic(), False
        elif not alone:
            alone = True
            lost = f"No worker is left. Waiting {patience / 60:.3g} minutes for another."
            print(lost if last_seen else "Waiting for the scheduler's first worker.", flush=True)
        elif last_seen and time.monotonic() - last_seen > patience:
            raise TomutilsError(
                "The scheduler's workers are gone, as happens at a cluster's walltime, and none "
                "replaced them. Start more and rerun; finished work is kept."
            )


def _has_workers(client: Any) -> bool:
    with suppress(OSError, RuntimeError):
        if client.status == "running":
            return bool(client.nthreads())
    raise TomutilsError(NO_SCHEDULER)


def _patience() -> float:
    """The seconds to wait for a new worker once the last has gone."""
    import dask.config
    from dask.utils import parse_timedelta

    timeout = dask.config.get("distributed.scheduler.no-workers-timeout", None)
    try:
        return parse_timedelta(PATIENCE if timeout is None else timeout)
    except (KeyError, ValueError, IndexError):
        raise TomutilsError(
            f"Dask's no-workers-timeout must be a time such as 30m or 12h, not {timeout!r}."
        ) from None


def _outcomes(future: Any, job: grid.Job) -> list[Outcome]:
    try:
        return future.result()
    except _dask().KilledWorker:
        return _failed(job, "Each worker that tried it died, as from lack of memory or walltime.")
    except Exception as error:
        return _failed(job, f"{type(error).__name__}: {error}")


def _failed(job: grid.Job, reason: str) -> list[Outcome]:
    return job.kept() + [job.outcome(path, FAILED, reason) for path in job.missing()]


def _dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise TomutilsError('A sweep needs Dask. Run: pip install "dask[distributed]"') from None
    return distributed


@contextmanager
def _client(workers: int, scheduler: str | None) -> Iterator[Any]:
    distributed = _dask()
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise TomutilsError(
                f"No Dask scheduler answers at {scheduler} ({error}). Start one, or leave out "
                "--scheduler to run here."
            ) from None
        yield client


def _local_cluster(workers: int) -> Any:
    """A Dask cluster on loopback alone, whose workers share out the machine's cores.

    Dask itself would give each job one core.
    """
    import dask.config
    from dask.system import CPU_COUNT

    cores = os.environ.get("OMP_NUM_THREADS") or str(max(1, CPU_COUNT // workers))
    threads = {f"{library}_NUM_THREADS": cores for library in ("OMP", "MKL", "OPENBLAS")}
    dask.config.set({"distributed.nanny.pre-spawn-environ": threads})
    return _dask().LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
