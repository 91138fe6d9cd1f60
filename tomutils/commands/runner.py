"""Finding the notebooks, and running them through papermill."""

import logging
import re
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import TextIO

import joblib
import nbformat
import papermill
import psutil
from filelock import FileLock, Timeout
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from tomutils.commands.kernels import Kernels
from tomutils.commands.parameters import Parameters, as_written, checked
from tomutils.errors import TomutilsError, unknown
from tomutils.settings import BaseSettings
from tomutils.storage import files, index, keeping, runs

SOLUTION = re.compile(r"\s*<details><summary>Solution</summary>.*?</details>", re.DOTALL)
LANE_BYTES = 1_500_000_000  # the most that a light notebook adds to the libraries
ONE_CORE = {"OMP_NUM_THREADS": "1"}
Plans = dict[Path, BaseSettings]  # the settings that each notebook will have


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, by full name, by number ("1", "01a") or by the name after the number."""
    shipped = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("[0-9]*.ipynb"))}
    aliases: dict[str, Path] = {}
    for stem, path in shipped.items():
        number, _, title = stem.partition("_")
        aliases |= dict.fromkeys([stem, path.name, number, number.removeprefix("0"), title], path)
    notebooks = []
    for name in names:
        if name.endswith(".ipynb") and Path(name).is_file():
            notebooks.append(Path(name))
        elif name in aliases:
            notebooks.append(aliases[name])
        else:
            raise unknown("notebook", name, shipped)
    return notebooks or list(shipped.values())


def copy_to(folder: Path, *, solutions: bool = True) -> None:
    """Copy our notebooks to `folder`. A file already there is kept, as it may hold edits."""
    shipped = find([])
    read = Path.read_bytes if solutions else _without_solutions
    new = {folder / path.name: read(path) for path in shipped if not (folder / path.name).exists()}
    files.write_together(new, "the folder")
    kept = len(shipped) - len(new)
    print(f"Copied {len(new)} notebooks to {folder}" + f", and kept the {kept} there" * bool(kept))


def _without_solutions(path: Path) -> bytes:
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = SOLUTION.sub("", cell.source)
    return (nbformat.writes(notebook) + "\n").encode()


def declared(notebooks: Sequence[Path]) -> list[str]:
    """The parameters that any of the notebooks has."""
    return list(dict.fromkeys(name for path in notebooks for name in Parameters.of(path).names))


def run(notebooks: Sequence[Path], values: dict[str, str]) -> None:
    """Run the notebooks with `values`. All parameters are checked before the first starts."""
    chosen = checked(notebooks, values)
    plans = {path: Parameters.of(path).planned(values) for path in notebooks}
    out_dir = Path(chosen.get("out_dir") or _default_folder(plans.values())).expanduser()
    values = values | {"out_dir": str(out_dir)}
    files.check_writable(out_dir / "notebooks")
    with _reserved(out_dir, plans), runs.one_run() as run_id:
        earlier_ids = _row_run_ids(out_dir)
        if sum(map(_is_light, plans, plans.values())) > 1:
            with runs.variables(**ONE_CORE):
                Kernels().preload()  # while any notebook before them runs
        try:
            for are_light, stretch in groupby(plans.items(), lambda pair: _is_light(*pair)):
                if len(stretch_plans := dict(stretch)) > 1 and are_light:
                    _run_side_by_side(stretch_plans, values)
                else:
                    _run_in_turn(stretch_plans, values, Kernels())
        finally:
            has_news = _tell_of_other_runs(out_dir, run_id, set(earlier_ids))
            if has_news:
                index.write(out_dir)
    if has_news:
        print(f"Results are in {out_dir}; start with index.html.")
    else:
        print(f"No exhibit was saved. The output is in the notebooks in {out_dir / 'notebooks'}.")


def _is_light(notebook: Path, plan: BaseSettings) -> bool:
    """Whether `notebook` is ours and analyses stored answers, so needs one core and no GPU."""
    return plan._stored is not None and notebook.resolve().parent == files.NOTEBOOKS


def _run_in_turn(plans: Plans, values: dict[str, str], kernels: Kernels) -> None:
    for notebook, plan in plans.items():
        summary = plan.summary() if plan.stored_under else []
        print("\n  ".join([f"Running {notebook.stem}.", *summary]) + "\n", end="", flush=True)
        started = time.monotonic()
        target = Path(values["out_dir"], "notebooks", notebook.name)
        if not plan.stored_under:  # its results may be in the executed notebook alone
            keeping.set_notebook_aside(target, Parameters.of(notebook).passed(values))
        execute(notebook, values, target, sys.stderr, kernels=kernels)
        seconds = time.monotonic() - started
        print(f"\rFinished {notebook.stem} in {seconds:.0f} s\n", end="", flush=True)


def _run_side_by_side(plans: Plans, values: dict[str, str]) -> None:
    """Run a notebook on each core, after its paper's earlier ones, whose results it may read.

    After a failure no further notebook starts, and those that are running finish.
    """
    papers = defaultdict[str, list[Path]](list)
    for notebook, plan in plans.items():
        papers[plan.stored_under].append(notebook)
    kernels, has_failed, started = Kernels(), Event(), list[Future]()

    def run_after(earlier: list[Future], notebook: Path) -> None:
        wait(earlier)
        if not has_failed.is_set():
            try:
                _run_in_turn({notebook: plans[notebook]}, values, kernels)
            except BaseException:
                has_failed.set()
                raise

    room = psutil.virtual_memory().available // LANE_BYTES
    lanes = max(1, min(len(papers), joblib.cpu_count(), room))
    with runs.variables(**ONE_CORE), ThreadPoolExecutor(lanes) as pool:
        kernels.preload()
        queues = defaultdict[str, list[Future]](list)
        # Each paper's first, then each one's second, and so on. The late appendices are short.
        for notebook in filter(None, chain(*zip_longest(*papers.values()))):
            queue = queues[plans[notebook].stored_under]
            queue.append(pool.submit(run_after, [*queue], notebook))
            started.append(queue[-1])
        try:
            wait(started)
        except KeyboardInterrupt:
            has_failed.set()
            kernels.kill()
            raise
    for notebook_run in started:
        notebook_run.result()


def _default_folder(plans: Collection[BaseSettings]) -> Path:
    usual = next(iter(plans)).out_dir
    folder = keeping.free_folder(usual, [(plan.stored_under, plan.conditions()) for plan in plans])
    if folder != usual:
        print(f"{usual} has results that were made under other settings, so these go to {folder}.")
    return folder


@contextmanager
def _reserved(out_dir: Path, notebooks: Iterable[Path]) -> Iterator[None]:
    """Lock each notebook in `out_dir`, as two runs there would replace each other's results."""
    with ExitStack() as locks:
        for notebook in notebooks:
            try:
                locks.enter_context(FileLock(out_dir / "notebooks" / f".{notebook.name}.lock", 0))
            except Timeout:
                raise TomutilsError(
                    f"Another run is writing {notebook.stem} into {out_dir}. Wait for it to end, "
                    "or give this one another --out."
                ) from None
        yield


def _row_run_ids(out_dir: Path) -> list[str]:
    """The run id of each row of the scorecard."""
    return [row["run_id"] for row in runs.rows(out_dir).values()]


def _tell_of_other_runs(out_dir: Path, run_id: str, earlier: set[str]) -> bool:
    """Print a note if other runs share the scorecard, and return whether it has gained any row.

    `earlier` holds the ids of the runs whose rows it had before this one began.
    """
    row_ids = _row_run_ids(out_dir)
    if rivals := set(row_ids) - earlier - {run_id}:
        print(f"Another run wrote into {out_dir} meanwhile: run_id {', '.join(sorted(rivals))}.")
    if (n_new := row_ids.count(run_id)) < len(row_ids) and (n_new or rivals):
        print(f"This run made {n_new} of the scorecard's {len(row_ids)} rows: run_id {run_id}.")
    return bool(n_new or rivals)


def execute(
    notebook: Path,
    values: dict[str, str],
    target: Path,
    log: TextIO,
    cwd: Path | None = None,
    kernels: Kernels | None = None,
) -> None:
    """Run `notebook`, and save it as `target` if it finishes, or beside `target` if it does not."""
    parameters = Parameters.of(notebook).passed(values)
    draft, kernels = target.with_suffix(".unfinished.ipynb"), kernels or Kernels()
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        with files.writing_to(target.parent, "--out"), TemporaryDirectory() as sockets:
            executed = papermill.execute_notebook(
                as_written(notebook),
                as_written(draft),
                parameters,
                kernel_name="python3",
                kernel_manager_class=kernels.manager(runs.naming(notebook)),
                request_save_on_cell_execute=False,
                # A forked kernel runs no exit handlers, and asking it to end can take seconds.
                shutdown_kernel="immediate" if kernels.is_forking else "graceful",
                progress_bar=False,
                log_output=True,
                stderr_file=log,
                resources={"metadata": {"path": str(cwd or Path.cwd())}},
                config=_private_kernel(sockets),
            )
    except papermill.PapermillExecutionError as error:
        if error.ename == TomutilsError.__name__:
            raise TomutilsError(error.evalue) from None
        raise TomutilsError(
            f"{error.ename}: {error.evalue}\nThe traceback is in {draft}."
        ) from None
    except DeadKernelError:
        raise TomutilsError(
            "The kernel died, most often from lack of memory. Use a smaller model or size, or "
            "close other programs, and rerun; finished items are kept."
        ) from None
    if any(cell.metadata.papermill.status != "completed" for cell in executed.cells):
        raise KeyboardInterrupt
    draft.replace(target)


def _private_kernel(folder: str) -> Config:
    """Talk to the kernel through sockets in `folder`, where possible, and open no TCP port."""
    config = Config()
    if sys.platform != "win32" and len(folder) < 80:  # a socket's path holds about 100 characters
        config.KernelManager.update(transport="ipc", ip=str(Path(folder) / "kernel"))
    return config
