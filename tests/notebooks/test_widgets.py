"""Every widget, in a kernel, on the ipywidgets that is installed and on Colab's."""

import os
import subprocess
import sys
from importlib import metadata

import nbformat
import pytest
from nbclient import NotebookClient

from tomutils.storage.files import CHECKOUT

COLAB = "7.7.1"
CELLS = [
    """
import ipywidgets
import toys
from tomutils.games import CLASSICAL, play_against, play_yourself
from tomutils.lookback.patcher import try_a_patch
from tomutils.report import try_it
from tomutils.rote import Recorder

def send(widget, **data):  # as the page would
    widget._handle_msg({"content": {"data": data}, "buffers": []})

def click(label):
    for button in (own for own in made if getattr(own, "description", "") == label):
        send(button, method="custom", content={"event": "click"})

made = []
ipywidgets.Widget.on_widget_constructed(made.append)
print(ipywidgets.__version__)
""",
    'try_it(lambda text: print(text.upper()), "an example")',
    'play_yourself("rps", "tit_for_tat", 1)',
    'play_against(CLASSICAL["Tabular"], 1)',
    'try_a_patch(toys.model("llama"), lambda *asked: {"Got": str(asked[2:])}, "ab", "cde", 1)',
    'Recorder("play", seed=0)',
    """
box = next(own for own in made if isinstance(own, ipywidgets.Textarea))
send(box, method="update", state={"value": "my own"})
for label in ("Try it", "Paper", "Patch", "up", "up", "undo"):
    click(label)
""",
]


@pytest.mark.slow
@pytest.mark.parametrize("version", sorted({COLAB, metadata.version("ipywidgets")}))
def test_every_widget_is_drawn_and_answers_a_click(version, tmp_path):
    if version != metadata.version("ipywidgets"):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
        subprocess.run([*pip, f"ipywidgets=={version}", "ipython_genutils"], check=True)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    folders = tmp_path, CHECKOUT, CHECKOUT / "tests"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    NotebookClient(notebook).execute(cwd=tmp_path, env=environment)

    first, *drawn, last = (cell.outputs for cell in notebook.cells)
    assert first[-1].text == f"{version}\n" and last == []
    assert all("application/vnd.jupyter.widget-view+json" in own[-1].data for own in drawn)
    (page,) = notebook.metadata.widgets.values()
    models = page["state"].values()
    shown = " ".join(str(own["state"].get("value", own["state"].get("outputs"))) for own in models)
    for part in ("MY OWN", "Round 1: you played Paper", "<th>regret</th>", "move 2 of 30"):
        assert part in shown
    assert "It predicted" in shown and "Got: “(1, " in shown
    (picture,) = (own for own in models if own["model_name"] == "ImageModel")
    assert picture["buffers"][0]["data"].startswith("iVBORw0KGgo")  # a PNG


def test_no_other_module_makes_a_widget():
    paths = [*CHECKOUT.glob("tomutils/**/*.py"), *CHECKOUT.glob("notebooks/*.ipynb")]
    makers = {path.stem for path in paths if b"import ipywidgets" in path.read_bytes()}
    assert makers == {"display", "board", "patcher", "recorder"}
