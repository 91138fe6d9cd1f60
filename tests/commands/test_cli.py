import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tomutils.cli import main
from tomutils.report import Finding, Report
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
    assert main(["run", "own.ipynb", "-p", "seed", "2"]) == 0
    (kept,) = tmp_path.glob("runs/quick/earlier/*/notebooks/own.ipynb")
    assert kept.read_bytes() == before != result.read_bytes()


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


def own_notebook(code):
    cells = [
        new_code_cell("out_dir = None", metadata={"tags": ["parameters"]}),
        new_code_cell(code),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), "own.ipynb")


@pytest.mark.slow
def test_a_run_uses_its_own_python_whatever_kernel_is_called_python3(tmp_path, monkeypatch):
    (folder := tmp_path / "jupyter/kernels/python3").mkdir(parents=True)
    gone = {"argv": ["/gone/python", "{connection_file}"], "display_name": "", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(gone))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    own_notebook(f"import sys\nassert sys.executable == {sys.executable!r}")
    assert main(["run", "own.ipynb"]) == 0


@pytest.mark.slow
def test_a_second_run_of_a_notebook_into_one_folder_is_told_of_the_first(tmp_path):
    own_notebook(
        "import subprocess, sys\n"
        "command = [sys.executable, '-m', 'tomutils', 'run', 'own.ipynb']\n"
        "second = subprocess.run(command, capture_output=True, text=True, timeout=100)\n"
        "assert second.returncode and 'Another run is writing own into' in second.stderr"
    )
    assert main(["run", "own.ipynb"]) == 0


def test_rows_that_another_run_replaced_meanwhile_are_put_down_to_it(monkeypatch, capsys):
    def saves(notebook, values, *rest, **options):
        settings = SimpleNamespace(out_dir=Path(values["out_dir"]))
        Report("own", settings).save("a", None, Finding("measured", "", 1, "toy"))
        monkeypatch.setenv("TOMUTILS_RUN_ID", "theirs")
        Report("own", settings).save("a", None, Finding("measured", "", 1, "toy"))

    own_notebook("")
    monkeypatch.setattr("tomutils.commands.runner.execute", saves)
    assert main(["run", "own.ipynb"]) == 0
    printed = capsys.readouterr().out
    assert "Another run wrote into runs/quick meanwhile: run_id theirs" in printed
    assert "No exhibit was saved" not in printed
