"""The `tomutils` command."""

import argparse
import logging
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from tomutils import __version__, files
from tomutils.errors import TomutilsError, unknown
from tomutils.parameters import SIZES, convert, default_out_dir


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    values = dict(args.parameters or [])
    flags = {"size": args.size, "out_dir": args.out}
    values |= {name: value for name, value in flags.items() if value is not None}
    try:
        _run(_find(args.notebooks), values)
    except TomutilsError as error:
        print(f"tomutils: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tomutils: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tomutils")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run notebooks through papermill", allow_abbrev=False)
    run.add_argument(
        "notebooks", nargs="*", metavar="NOTEBOOK", help="a number, name or path (default: all)"
    )
    run.add_argument("--size", metavar="S", help=f"{', '.join(SIZES)} (default: quick)")
    run.add_argument("--out", metavar="DIR", help="where results go (default: runs/<size>)")
    run.add_argument(
        "-p",
        dest="parameters",
        nargs=2,
        action="append",
        metavar=("NAME", "VALUE"),
        help="set a parameter in each notebook that has it",
    )
    return parser


def _find(names: Sequence[str]) -> list[Path]:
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


def _declared(notebook: Path) -> list[str]:
    try:
        return list(papermill.inspect_notebook(str(notebook)))
    except ValueError as error:
        raise TomutilsError(f"{notebook} is not a readable notebook: {error}") from error


def _run(notebooks: list[Path], values: dict[str, str]) -> None:
    declared = {notebook: _declared(notebook) for notebook in notebooks}
    convert(values, dict.fromkeys(name for names in declared.values() for name in names))
    # The notebooks convert the text again, as they must under plain papermill.
    size = values.get("size", "quick")
    out_dir = Path(values.setdefault("out_dir", str(default_out_dir(size)))).expanduser()
    files.check_writable(out_dir / "notebooks")
    for notebook, names in declared.items():
        print(f"Running {notebook.stem} at size {size}", flush=True)
        started = time.monotonic()
        own = {name: value for name, value in values.items() if name in names}
        _execute(notebook, own, out_dir / "notebooks" / notebook.name)
        print(f"\rFinished {notebook.stem} in {time.monotonic() - started:.0f} s", flush=True)
    print(f"Results are in {out_dir}; start with scorecard.csv.")


def _execute(notebook: Path, parameters: dict[str, Any], target: Path) -> None:
    """Only a finished notebook replaces `target`; any other is left beside it."""
    draft = target.with_suffix(".unfinished.ipynb")
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        with files.writing_to(target.parent, "--out"), TemporaryDirectory() as sockets:
            executed = papermill.execute_notebook(
                str(notebook),
                str(draft),
                parameters,
                kernel_name="python3",
                progress_bar=False,
                log_output=True,
                stderr_file=sys.stderr,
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
