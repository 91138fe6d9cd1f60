import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tomutils.cli import main
from tomutils.storage.files import NOTEBOOKS

FIRST = NOTEBOOKS / "01_lookback_localization.ipynb"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "modle", "x"], "Did you mean 'model'"),
        (["-p", "modle_name", "x"], "Did you mean 'model'?\n"),
        (["-p", "MODEL", "x"], "Did you mean 'model'"),
        (["-p", "random_seed", "1"], "Did you mean 'seed'"),
        (["--size", "huge"], "Choose from: quick, cpu, gpu, paper"),
        (["01_lookback_localisation"], "Did you mean '01_lookback_localization'"),
        (["1", "-p", "n_pairs", "many"], "n_pairs must be a whole number"),
        (["01", "-p", "map_pairs", "3"], "Unknown parameter 'map_pairs'"),
    ],
)
def test_bad_arguments_fail_before_anything_runs(arguments, message, capsys, tmp_path):
    assert main(["run", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_failed_run_keeps_the_earlier_notebook(tmp_path, capsys):
    cells = [new_code_cell("seed = 0", metadata={"tags": ["parameters"]})]
    cells += [new_code_cell("out_dir = None", metadata={}), new_code_cell("1 / (1 - int(seed))")]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), "own.ipynb")
    assert main(["run", "own.ipynb"]) == 0
    result = tmp_path / "runs/quick/notebooks/own.ipynb"
    before = result.read_bytes()
    assert main(["run", "own.ipynb", "-p", "seed", "1"]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert result.read_bytes() == before


SAVING = """
from pathlib import Path
from types import SimpleNamespace
from tomutils.report import Finding, Report
for slug in "abc"[: int(seed)]:
    report = Report("own", SimpleNamespace(out_dir=Path(out_dir)))
    report.save(slug, None, Finding("measured", "", 1, "toy"))
assert int(seed) != 1
"""


@pytest.mark.slow
def test_a_run_says_truly_what_it_left_in_the_folder_as_named(tmp_path, capsys):
    cells = [new_code_cell("seed = 0\nout_dir = None", metadata={"tags": ["parameters"]})]
    cells += [new_code_cell(SAVING, metadata={})]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), "{own}.ipynb")
    command, out = ["run", "{own}.ipynb", "--out", "run_{size}}"], tmp_path / "run_{size}}"

    assert main(command) == 0
    assert "scorecard" not in capsys.readouterr().out
    assert (out / "notebooks/{own}.ipynb").exists()
    assert main([*command, "-p", "seed", "3"]) == 0
    assert "start with index.html" in capsys.readouterr().out
    assert main([*command, "-p", "seed", "1"]) == 1
    a, b, c = pd.read_csv(out / "scorecard.csv").run_id
    assert a != b == c
    assert f"made 1 of the scorecard's 3 rows: run_id {a}" in capsys.readouterr().out


@pytest.mark.slow
def test_plain_papermill_refuses_a_typo():
    command = [sys.executable, "-m", "papermill", FIRST, "out.ipynb", "-p", "modle", "x"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "Unknown parameter 'modle'. Did you mean 'model'?" in done.stderr


def test_help_gives_a_notebooks_parameters_without_loading_torch():
    command = [sys.executable, "-X", "importtime", "-m", "tomutils", "run", "01", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    expected = (
        "n_pairs (a whole number of at least 1) test pairs for a layer curve 12 | 80 | 80 | 80"
    )
    assert expected in " ".join(done.stdout.split())
    assert "map_pairs" not in done.stdout and " torch" not in done.stderr
