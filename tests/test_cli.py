import os
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import toys
from nbformat.v4 import new_code_cell, new_notebook

from tomutils.cli import main
from tomutils.files import NOTEBOOKS

FIRST = NOTEBOOKS / "01_lookback_localization.ipynb"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "modle", "x"], "Did you mean 'model'"),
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


@pytest.mark.slow
def test_plain_papermill_refuses_a_typo():
    command = [sys.executable, "-m", "papermill", FIRST, "out.ipynb", "-p", "modle", "x"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "Unknown parameter 'modle'. Did you mean 'model'?" in done.stderr


@pytest.mark.slow
def test_local_models_that_solve_nothing_run_offline_and_say_so(tmp_path):
    """Every notebook, on a random model, with no download at hand."""
    toy = toys.save(toys.model("llama"), tmp_path / "toy <b>")
    settings = {"model": toy, "tuned_base": toy, "other_models": toy, "tune_steps": 1}
    settings |= {"emergence_steps": 1, "n_questions": 8, "use_cache": "false", "layers": "[1,2]"}
    settings |= {"largest_model": toy, "tasks": "PriceTag,IOI,RAVEL,MMLU,Refusal"}
    settings |= {"middle_model": toy, "rounds": 4, "tabular_episodes": 2, "bot_rounds": 1}
    settings |= {"episodes": 3, "cloning_steps": 2, "program_tokens": 4}
    flags = [part for name, value in settings.items() for part in ("-p", name, str(value))]
    program = "import sys; from tomutils.cli import main; sys.exit(main())"
    # A proxy that refuses stands in for a machine without a connection.
    offline = {"HF_HUB_OFFLINE": "1", "TOMUTILS_MIRROR": "", "https_proxy": "http://127.0.0.1:9"}
    done = subprocess.run(
        [sys.executable, "-c", program, "run", "--out", "my results", *flags],
        env=os.environ | offline | {"no_proxy": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    scorecard = pd.read_csv(tmp_path / "my results" / "scorecard.csv", index_col="id")
    assert len(scorecard) == 31 + 13 + 17 + 14 + 19
    unsolved = scorecard[scorecard.index.str.match("lookback|ood")]
    assert set(unsolved.verdict) == {"measured", "inconclusive", "not run"}
    assert "generated questions (stand-in)" in scorecard.model["bip.table_main"]
    assert set(scorecard.verdict[["bip.table_shortcuts", "bip.table_muma"]]) == {"not run"}
    assert "too few pairs" in scorecard.our_value["lookback.answer_pointer"]
    assert "generated prompts (stand-in)" in scorecard.model["ood.table_task_data"]
    assert "TOMUTILS_MIRROR" in scorecard.note["lookback.bigtom_answer_pointer"]
    assert pd.read_csv(tmp_path / "my results/lookback/answer_pointer.csv").iia.isna().all()
