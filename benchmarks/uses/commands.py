"""Each `tomutils` command, as a process of its own."""

import shutil
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.uses import Call, use

NOTEBOOKS = ["01", "01a", "01b", "02", "02a", "03", "04", "04a", "05", "06"]
EXHIBIT = "synthesis.table_closing_the_gap"  # no model plays its episodes
FIGURES = Path(__file__).resolve().parents[2] / "figures"


def command(*arguments: object) -> Call:
    line = [sys.executable, "-m", "tomutils", *map(str, arguments)]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)


@use("calls", 1, 1)
def help_text(n: int, seed: int) -> Call:
    return command("--help")


@use("notebooks", 1)
def help_on_parameters(n: int, seed: int) -> Call:
    return command("run", *NOTEBOOKS[:n], "--help")


@use("copies", 1, 1)
def copy(n: int, seed: int) -> Call:
    return command("copy", f"copied {seed}")


@use("episodes", 2)
def run_an_exhibit(n: int, seed: int) -> Call:
    return command("run", EXHIBIT, "-p", "episodes", n, "--out", f"run {seed}")


@use("exhibits", 2)
def compare(n: int, seed: int) -> Call:
    """Two copies of some published exhibits. They have no items, so only figures are overlaid."""
    runs = [Path(f"{name} {seed}") for name in ("run", "twin")]
    for run, record in product(runs, sorted(FIGURES.glob("lookback/*.json"))[:n]):
        (run / "lookback").mkdir(parents=True, exist_ok=True)
        for path in record.parent.glob(f"{record.stem}.*"):
            shutil.copy(path, run / "lookback")
    return command("compare", *runs, "--out", f"compared {seed}")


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
