"""Stored runs share the cores, in kernels that are forked."""

import signal
import sys
import time

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

pytestmark = pytest.mark.slow

# The command, for which every notebook is one of ours.
PROGRAM = """
import signal
from tomutils import cli
from tomutils.commands import runner
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
runner._is_light = lambda *_: True
raise SystemExit(cli.main())
"""
WAIT = "import pathlib, time\npathlib.Path('waiting').touch()\ntime.sleep(100)"


def start(folder, *cells):
    for number, code in enumerate(cells):
        first = new_code_cell("out_dir = None", metadata={"tags": ["parameters"]})
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = new_notebook(cells=[first, new_code_cell(code)], metadata={"kernelspec": kernel})
        nbformat.write(notebook, folder / f"{number}.ipynb")
    names = [f"{number}.ipynb" for number in range(len(cells))]
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-c", PROGRAM, "run", *names]
        return psutil.Popen(command, cwd=folder, stdout=log, stderr=log)


def test_kernels_share_no_state_and_none_starts_after_a_failure(tmp_path):
    marks = "import sys\nsys.modules['torch'].mark = 1"
    process = start(tmp_path, marks, "import torch\ntorch.mark", "open('third', 'w')")
    assert process.wait(100) == 1
    lines = (tmp_path / "log").read_text().splitlines()
    assert "module 'torch' has no attribute 'mark'" in lines[-2]
    assert all(line.startswith(("Running", "Finished")) for line in filter(None, lines[:-2]))
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_leaves_no_process(tmp_path, number):
    process = start(tmp_path, WAIT, WAIT)
    while not (tmp_path / "waiting").exists():
        assert process.poll() is None
        time.sleep(0.05)
    children = process.children(recursive=True)
    process.send_signal(number)
    assert process.wait(30) == (130 if number == signal.SIGINT else -number)
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
