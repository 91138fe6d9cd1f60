"""Run each main notebook alone, on a tiny model, in an environment that lacks tomutils.

The first installs it through its setup cell, from the git URL of this clone's last commit.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import toys
from nbformat.v4 import new_code_cell

from scripts.link import with_source
from tomutils.commands import runner
from tomutils.install import KEPT
from tomutils.storage.files import CHECKOUT

MAIN = ["00", "01", "02", "03", "04", "05", "06"]
OVERRULED = r"pyvene \S+ has requirement ipywidgets"  # see tomutils/install.py
SMALL: dict[str, object] = {
    **dict.fromkeys(["model", "tuned_base", "largest_model", "middle_model"], "toy"),
    **{"tune_steps": 2, "n_questions": 8, "layers": [1, 2], "rounds": 4, "tabular_episodes": 2},
    **{"episodes": 3, "cloning_steps": 2, "program_tokens": 4, "reasoning_tokens": 2},
}
BEFORE = """
import sys
from importlib import metadata

import ipywidgets, matplotlib.pyplot, numpy, pandas, PIL.Image, psutil, requests

_owners = metadata.packages_distributions()
_loaded = {own: metadata.version(own) for name in [*sys.modules] for own in _owners.get(name, [])}
"""
AFTER = """
import sys
from importlib import metadata

import tomutils

assert tomutils.__file__.startswith(sys.prefix), tomutils.__file__
_replaced = [name for name, version in _loaded.items() if metadata.version(name) != version]
assert not _replaced, f"The kernel would need a restart, as pip replaced {_replaced}"
"""


def copy_alone(path: Path, folder: Path) -> None:
    """With small settings, and a check that pip replaces nothing that a kernel has in use."""
    notebook, names = nbformat.read(path, as_version=4), runner.declared([path])
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source += "".join(f"\n{name} = {SMALL[name]!r}" for name in names if name in SMALL)
    setup = next(cell for cell in notebook.cells if cell.cell_type == "code")
    setup.source = with_source(setup.source, CHECKOUT.as_uri())
    notebook.cells = [new_code_cell(BEFORE), *notebook.cells, new_code_cell(AFTER)]
    nbformat.write(notebook, folder / path.name)


def main(prefix: Path, folder: Path, names: list[str]) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"TOMUTILS_CACHE": str(folder / "cache"), "TOMUTILS_SOURCE": ""}
    environment |= {"HF_HUB_OFFLINE": "1", "JUPYTER_PREFER_ENV_PATH": "1"}

    def call(program: str, *arguments: str | Path, may_fail: bool = False) -> list[str]:
        command = [prefix / "bin/python", "-m", program, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode and not may_fail:
            sys.exit(done.stdout + done.stderr)
        return done.stdout.splitlines()

    toys.save(toys.model("llama", max_position_embeddings=8192), folder / "toy")
    before = call("pip", "freeze")
    for path in runner.find(names):
        started = time.monotonic()
        copy_alone(path, folder)
        call("jupyter", "execute", path.name)
        print(f"Finished {path.stem} in {time.monotonic() - started:.0f} s", flush=True)
    replaced = sorted(set(before) - set(call("pip", "freeze")))
    print("pip replaced:", *replaced)
    if lost := [line for line in replaced if line.partition("==")[0] in KEPT]:
        sys.exit(f"The setup cell should have kept {lost}.")
    complaints = call("pip", "check", may_fail=True)
    if faults := [line for line in complaints if not re.match(OVERRULED, line)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).absolute(), Path(scratch), sys.argv[2:] or MAIN)
