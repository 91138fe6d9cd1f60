import subprocess
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from scripts.publish import publish
from tomutils import TomutilsError
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding
from tomutils.storage.files import CHECKOUT


def finished_run(root, code="x", printed="tea"):
    run = root / "run"
    for folder in (root / "notebooks", run / "notebooks"):
        folder.mkdir(parents=True)
    nbformat.write(new_notebook(cells=[new_code_cell("x")]), root / "notebooks/01.ipynb")
    outputs = [new_output("stream", name="stderr", text="50%|"), new_output("stream", text=printed)]
    injected = new_code_cell("size = 'cpu'", metadata={"tags": ["injected-parameters"]})
    cells = [injected, new_code_cell(code, outputs=outputs)]
    nbformat.write(new_notebook(cells=cells), run / "notebooks/01.ipynb")
    report = Report("lookback", SimpleNamespace(out_dir=run, size="cpu"))
    table = pd.DataFrame({"n": [7]})
    report.save("behaviour", table, Finding("measured", "0.5", 7, "toy"), items=table)
    return run


def test_outputs_are_stored_without_debris(tmp_path):
    publish(finished_run(tmp_path), tmp_path)
    (cell,) = nbformat.read(tmp_path / "notebooks/01.ipynb", 4).cells
    assert [output.text for output in cell.outputs] == ["tea"]
    assert (tmp_path / "figures/lookback/behaviour.csv").read_text() == "n\n7\n"
    assert not list(tmp_path.glob("figures/*/*.items.csv"))


def test_a_run_of_other_code_is_refused(tmp_path):
    with pytest.raises(TomutilsError, match="has changed since the run"):
        publish(finished_run(tmp_path, code="y"), tmp_path)


def test_a_local_path_is_refused(tmp_path):
    with pytest.raises(TomutilsError, match="a path of this machine"):
        publish(finished_run(tmp_path, printed=str(tmp_path / "runs")), tmp_path)
    assert not (tmp_path / "figures").exists()


def test_a_run_of_some_notebooks_leaves_the_others(tmp_path):
    earlier = Report("ood", SimpleNamespace(out_dir=tmp_path / "figures", size="cpu"))
    earlier.save("table_controls", pd.DataFrame({"n": [3]}), Finding("measured", "0.1", 3, "old"))
    run = finished_run(tmp_path)
    nbformat.write(new_notebook(), tmp_path / "notebooks/02.ipynb")
    publish(run, tmp_path)
    rows = pd.read_csv(tmp_path / "figures/scorecard.csv")
    assert list(rows.id) == ["lookback.behaviour", "ood.table_controls"]


def test_an_unfinished_run_is_refused(tmp_path):
    run = finished_run(tmp_path)
    (run / "notebooks/02.unfinished.ipynb").touch()
    with pytest.raises(TomutilsError, match="did not finish"):
        publish(run, tmp_path)


def test_a_clone_is_light():
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=CHECKOUT, capture_output=True, text=True)
    if listed.returncode or not listed.stdout:
        pytest.skip("This is no git checkout.")
    tracked = [CHECKOUT / name for name in listed.stdout.split("\0") if name]
    assert sum(path.stat().st_size for path in tracked if path.exists()) < 56 * 2**20
