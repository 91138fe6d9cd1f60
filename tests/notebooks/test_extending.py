"""A user's own parameter, exhibit and paper, with no change to the package."""

import json
import re

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell

from tomutils.cli import main
from tomutils.commands import runner
from tomutils.storage.files import CHECKOUT

pytestmark = pytest.mark.slow


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Notebook 01b, as far as its `study`."""
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.read(runner.find(["01b"])[0], as_version=4)
    del notebook.cells[4:]
    return notebook


def test_the_sixth_paper_of_the_docs_runs(copied, checkpoint):
    text = (CHECKOUT / "docs/development.md").read_text(encoding="utf-8")
    copied.cells = list(map(new_code_cell, re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    copied.cells[0].metadata.tags = ["parameters"]
    nbformat.write(copied, "sums.ipynb")
    assert main(["run", "sums.ipynb", "-p", "n_sums", "20", "-p", "model", str(checkpoint)]) == 0
    (row,) = pd.read_csv("runs/quick/scorecard.csv").itertuples()
    assert (row.id, row.n) == ("sums.table_doubles", 20) and row.claim.startswith("The model")
    assert main(["run", "sums.ipynb", "-p", "n_sums", "0"]) == 1


def test_a_copied_notebook_gains_parameters_and_a_curve(copied, checkpoint, tmp_path):
    copied.cells[2].source += "\nn_extra = 3\ntitle = 'Mine'"
    (original,) = runner.find(["01b"])
    cells = nbformat.read(original, as_version=4).cells[4:]
    first = next(i for i, cell in enumerate(cells) if "save_curves" in cell.source)
    copied.cells += cells[: first + 1]
    copied.cells[-1].source = re.sub(r'(save_curves\(\s*)"\w+"', r'\1"mine"', cells[first].source)
    nbformat.write(copied, "mine.ipynb")
    given = {"tuned_base": checkpoint, "tune_steps": 1, "layers": 1, "n_extra": 5, "title": 2024}
    given["live"] = True
    flags = [part for name, value in given.items() for part in ("-p", name, str(value))]
    assert main(["run", "mine.ipynb", *flags]) == 0
    settings = json.loads((tmp_path / "runs/quick/lookback/mine.json").read_text())["settings"]
    assert (settings["n_extra"], settings["title"]) == (5, "2024")
    assert (tmp_path / "runs/quick/lookback/mine.png").exists()
