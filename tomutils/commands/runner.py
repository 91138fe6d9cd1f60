"""Finding the notebooks, and running them through papermill."""

import logging
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from tomutils.commands.parameters import Parameters, as_written, checked
from tomutils.errors import TomutilsError, unknown
from tomutils.settings.base import default_out_dir
from tomutils.settings.kinds import SIZES
from tomutils.storage import files, index, runs

SOLUTION = re.compile(r"\s*<details><summary>Solution</summary>.*?</details>", re.DOTALL)


def find(names: Sequence[str]) -> list[Path]:
    """Notebooks by path, by full name, by number ("1", "01a") or by the name after the number."""
    shipped = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("[0-9]*.ipynb"))}
    aliases: dict[str, Path] = {}
    for stem, path in shipped.items():
        number, _, title = stem.partition("_")
        aliases |= dict.fromkeys([stem, path.name, number, number.removeprefix("0"), title], path)
    found = []
    for name in names:
        if name.endswith(".ipynb") and Path(name).is_file():
            found.append(Path(name))
        elif name in aliases:
            found.append(aliases[name])
        else:
            raise unknown("notebook", name, shipped)
    return found or list(shipped.values())


def copy_to(folder: Path, *, solutions: bool = True) -> None:
    """A file that is already there is never replaced, as it may hold edits."""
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
    return list(dict.fromkeys(name for path in notebooks for name in Parameters.of(path).cell))


def run(notebooks: Sequence[Path], values: dict[str, str]) -> None:
    chosen = checked(notebooks, values)
    size = chosen.get("size", "quick")
    out_dir = Path(chosen.get("out_dir") or default_out_dir(size)).expanduser()
    values["out_dir"] = str(out_dir)
    files.check_writable(out_dir / "notebooks")
    with runs.one_run() as run_id:
        try:
            for notebook in dict.fromkeys(notebooks):
                own = Parameters.of(notebook).cell.get("size", {}).get("default", "").strip("\"'")
                at = own if own in SIZES and "size" not in chosen else size
                print(f"Running {notebook.stem} at size {at}", flush=True)
                started = time.monotonic()
                with runs.running(notebook):
                    execute(notebook, values, out_dir / "notebooks" / notebook.name, sys.stderr)
                seconds = time.monotonic() - started
                print(f"\rFinished {notebook.stem} in {seconds:.0f} s", flush=True)
        finally:
            ours = _tell_of_other_runs(out_dir, run_id)
            if ours:
                index.write(out_dir)
    if ours:
        print(f"Results are in {out_dir}; start with index.html.")
    else:
        print(f"No exhibit was saved. The output is in the notebooks in {out_dir / 'notebooks'}.")


def _tell_of_other_runs(out_dir: Path, run_id: str) -> int:
    """Gives the number of the scorecard's rows that this run made."""
    makers = [row["run_id"] for row in runs.rows(out_dir).values()]
    if 0 < (ours := makers.count(run_id)) < len(makers):
        print(f"This run made {ours} of the scorecard's {len(makers)} rows: run_id {run_id}.")
    return ours


def execute(
    notebook: Path, values: dict[str, str], target: Path, log: TextIO, cwd: Path | None = None
) -> None:
    """Only a finished notebook replaces `target`; any other is left beside it."""
    parameters = Parameters.of(notebook).passed(values)
    draft = target.with_suffix(".unfinished.ipynb")
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        with files.writing_to(target.parent, "--out"), TemporaryDirectory() as sockets:
            executed = papermill.execute_notebook(
                as_written(notebook),
                as_written(draft),
                parameters,
                kernel_name="python3",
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
