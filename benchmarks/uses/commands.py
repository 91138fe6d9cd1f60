"""Each `tomutils` command, as a process of its own."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.uses import Call, use

NOTEBOOKS = ["01", "01a", "01b", "02", "02a", "03", "04", "04a", "05", "06"]
EXHIBIT = "games.table_six_games"  # its items are the tabular learner's, so they need no model
FIGURES = Path(__file__).resolve().parents[2] / "figures"


def command(*arguments: object) -> Call:
    line = [sys.executable, "-m", "tomutils", *map(str, arguments)]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)


def _run(episodes: int, out: str) -> Call:
    return command("run", EXHIBIT, "-p", "tabular_episodes", episodes, "--out", out)


@use("notebooks", 1)
def help_text(n: int, seed: int) -> Call:
    return command("run", *NOTEBOOKS[:n], "--help")


@use("copies", 1, 1)
def copy(n: int, seed: int) -> Call:
    return command("copy", f"copied {seed}")


@use("episodes", 10)
def run_an_exhibit(n: int, seed: int) -> Call:
    return _run(n, f"run {seed}")


@use("episodes", 10)
def compare(n: int, seed: int) -> Call:
    _run(n, f"run {seed}")()
    twin = shutil.copytree(f"run {seed}", f"twin {seed}")
    return command("compare", f"run {seed}", twin, "--out", f"compared {seed}")


@use("figures", 1)
def redraw(n: int, seed: int) -> Call:
    ids = [f"lookback.{path.stem}" for path in sorted(FIGURES.glob("lookback/*.png"))]
    return command("redraw", FIGURES, *ids[:n], "--out", f"redrawn {seed}")


@use("items", 4)
def verify(n: int, seed: int) -> Call:
    return command("verify", "01a", "--small", "--items", n, "--seed", seed)


@use("seeds", 1)
def sweep(n: int, seed: int) -> Call:
    """Of a notebook that does nothing, so that the time is all the sweep's."""
    from nbformat import v4, write

    cell = v4.new_code_cell("seed = 0\nout_dir = None", metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    write(v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel}), "idle.ipynb")
    return command("sweep", "idle.ipynb", "--seeds", *range(n), "--out", f"sweep {seed}")
