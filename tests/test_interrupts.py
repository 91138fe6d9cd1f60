"""Interrupts, as a real kernel gets them."""

import re
import sys

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

from tomutils.commands import runner
from tomutils.interrupts import STOPPED

WITHIN_TORCH = """
import sys, threading, time

def tell():
    while "torch.nn" not in sys.modules:
        time.sleep(0.001)
    print("now", flush=True)

threading.Thread(target=tell).start()
from tomutils.engine import load_model
finished = True
"""
WAIT = "import time\n\ndef wait(*_, **__):\n    print('now', flush=True)\n    time.sleep(100)\n"


@pytest.fixture(scope="module")
def run():
    """Runs a cell, interrupts it when it prints "now", and gives the lines of its error."""
    manager, client = start_new_kernel()

    def run(cell):
        lines = []

        def heard(message):
            if "now" in message["content"].get("text", "").split():
                manager.interrupt_kernel()
            lines.extend(message["content"].get("traceback", []))

        client.execute_interactive(cell, output_hook=heard, stop_on_error=False, timeout=300)
        return lines

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_an_interrupt_within_the_import_of_torch_stops_the_cell_and_harms_nothing(run):
    assert run(WITHIN_TORCH) == [STOPPED]
    assert run("assert 'finished' not in globals() and sys.gettrace() is None") == []
    assert run("from tomutils.engine import load_model\nimport torch\ntorch.nn.Linear(1, 1)") == []


@pytest.mark.slow
def test_an_interrupt_while_a_model_loads_shows_one_line(run, checkpoint):
    load = f"from tomutils import engine\nengine.load_model({str(checkpoint)!r}, device='cpu')"
    slowed = "with mock.patch('transformers.AutoModelForCausalLM.from_pretrained', wait):"
    assert run(f"{WAIT}from unittest import mock\n{slowed} exec({load!r})") == [STOPPED]
    assert run(load) == []


@pytest.mark.slow
def test_interrupted_play_shows_one_line_and_the_users_own_code_its_traceback(run):
    assert run(f"{WAIT}from tomutils.games import match\nmatch(wait)") == [STOPPED]
    own = run("wait()")
    assert len(own) > 1 and "KeyboardInterrupt" in own[-1]


@pytest.mark.slow
def test_a_later_interrupt_stops_an_import_that_never_ends(run, tmp_path):
    (tmp_path / "endless.py").write_text(f"{WAIT}print('now', flush=True)\ntime.sleep(2)\nwait()")
    cell = "import sys, tomutils\ntomutils.interrupts.PATIENCE = 0\n"
    assert run(f"{cell}sys.path.append({str(tmp_path)!r})\nimport endless") == [STOPPED]
    assert run("assert 'endless' not in sys.modules") == []


@pytest.mark.parametrize("path", runner.find([]), ids=lambda path: path.stem)
def test_a_notebook_imports_tomutils_before_any_other_library(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    imported = re.findall(r'(?m)^(?:import |from |import_module\(")(\w+)', "\n".join(cells))
    assert next(name for name in imported if name not in sys.stdlib_module_names) == "tomutils"
