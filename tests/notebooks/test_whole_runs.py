"""Whole notebooks on a tiny random model, with no download at hand."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib

import nbformat
import pandas as pd
import psutil
import pytest
import toys

from tomutils.commands import runner
from tomutils.redraw import figure_ids, redraw
from tomutils.report import exercises
from tomutils.rote.data.episodes import draw_episodes
from tomutils.settings.papers import sized
from tomutils.storage.files import DATA

pytestmark = pytest.mark.slow

# A proxy that refuses stands in for a machine without a connection.
OFFLINE = {"HF_HUB_OFFLINE": "1", "TOMUTILS_MIRROR": "", "https_proxy": "http://127.0.0.1:9"}
PAPERS = {"01": "lookback", "02": "ood", "03": "bip", "04": "games", "05": "rote"}
SMALL = {"tune_steps": 1, "emergence_steps": 1, "n_questions": 8, "layers": "[1,2]", "rounds": 4}
SMALL |= {"tabular_episodes": 2, "bot_rounds": 1, "episodes": 3, "cloning_steps": 2}
SMALL |= {"program_tokens": 4, "reasoning_tokens": 2}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.save(toys.model("llama", max_position_embeddings=8192), tmp_path / "toy <b>")
    roles = ("model", "tuned_base", "other_models", "largest_model", "middle_model")
    return dict.fromkeys(roles, "toy <b>")


def start(notebooks, out, settings, **environment):
    names = runner.declared(runner.find(notebooks))
    flags = [part for n, v in settings.items() if n in names for part in ("-p", n, str(v))]
    return psutil.Popen(
        [sys.executable, "-m", "tomutils", "run", *notebooks, "--out", str(out), *flags],
        env=os.environ | OFFLINE | {"no_proxy": "", "OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    for process in processes:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors[-2000:]


def with_solutions(path, folder):
    """A copy of the notebook that goes on to run the code of its folded solutions."""
    notebook = nbformat.read(path, as_version=4)
    solutions = re.findall(r"```python\n(.*?)```", notebook.cells[-2].source, re.DOTALL)
    notebook.cells += map(nbformat.v4.new_code_cell, solutions)
    nbformat.write(notebook, folder / path.name)
    return path.name


def test_local_models_that_solve_nothing_run_offline_and_say_so(toy, tmp_path):
    out = tmp_path / "my results"
    settings = toy | SMALL | {"use_cache": "false", "tasks": "PriceTag,IOI,RAVEL,MMLU,Refusal"}
    names = [with_solutions(path, tmp_path) for path in runner.find([])]
    halves = [n for n in names if n < "03"], [n for n in names if n >= "03"]
    finish(*(start(half, out.name, settings) for half in halves))
    executed = "".join(path.read_text() for path in out.glob("notebooks/*.ipynb"))
    marked = set(re.findall(rf"Exercise (\S+) {exercises.RIGHT}", executed))
    assert marked == set(tomllib.loads((DATA / "exercises.toml").read_text()))
    scorecard = pd.read_csv(out / "scorecard.csv", index_col="id")
    assert len(scorecard) == 33 + 16 + 23 + 16 + 24 + 5
    unsolved = scorecard[scorecard.index.str.match("lookback|ood")]
    assert set(unsolved.verdict) == {"measured", "inconclusive", "not run"}
    passed = scorecard.index[scorecard.verdict.isin(["reproduced", "shown on a stand-in"])]
    assert set(passed) <= {"synthesis.table_closing_the_gap"}  # which needs no model
    assert "generated questions (stand-in)" in scorecard.model["bip.table_main"]
    assert set(scorecard.verdict[["bip.table_shortcuts", "bip.table_muma"]]) == {"not run"}
    assert "too few pairs" in scorecard.our_value["lookback.answer_pointer"]
    assert "generated prompts (stand-in)" in scorecard.model["ood.table_task_data"]
    assert "TOMUTILS_MIRROR" in scorecard.note["lookback.bigtom_answer_pointer"]
    assert pd.read_csv(out / "lookback/answer_pointer.csv").iia.isna().all()
    drawn = {f"{path.parent.name}.{path.stem}" for path in out.glob("*/*.png")}
    assert {name for name in figure_ids(out) if redraw(name, out).axes} == drawn


def test_the_large_sizes_run_with_stand_in_models_and_own_data(toy, tmp_path):
    """Their switches stay as they are, and their counts are cut to those of size quick."""
    steps = draw_episodes(1, 0)[0].steps[:12]
    (tmp_path / "walk.jsonl").write_text("\n".join(map(json.dumps, steps)))
    own = {
        f"{kind}_file": DATA / f"examples/{kind}.csv" for kind in ("stories", "questions", "games")
    }
    own["trajectories"] = "walk.jsonl"
    for number, paper in PAPERS.items():
        runs = []
        for size, data in (("gpu", own), ("paper", {})):
            quick, large = sized(paper, "quick"), sized(paper, size)
            counts = {n: min(v, large[n]) for n, v in quick.items() if type(v) is int}
            models = {name: "toy <b>" for name, v in large.items() if name.endswith("model") and v}
            settings = counts | toy | models | SMALL | data | {"size": size}
            if size == "paper" and paper in ("lookback", "ood"):
                settings["tuned_base"] = "none"
            runs.append(start([number], size, settings))
        finish(*runs)

    gpu, paper = (pd.read_csv(f"{size}/scorecard.csv", index_col="id") for size in ("gpu", "paper"))
    assert set(gpu.index) == {*paper.index, "rote.fig_own_trajectories"}
    assert paper.verdict["games.table_reasoning_model"] == "measured"
    record = json.loads((tmp_path / "paper/bip/table_main.json").read_text())
    assert (record["settings"]["size"], record["settings"]["paper_format"]) == ("paper", True)
    subjects = pd.read_csv("paper/lookback/answer_pointer.csv").subject
    assert set(subjects) == {"toy <b>, pretrained, 0-shot"}
    assert "your stories" in gpu.our_value["lookback.answer_pointer"]
    assert gpu.n["bip.table_main"] == 2 and "your questions" in gpu.model["bip.table_main"]
    assert set(pd.read_csv("gpu/games/table_prompting.csv").game) == {"teamwork"}


def tables(run):
    return {path.name: pd.read_csv(path) for path in sorted(run.glob("*/*.csv"))}


def test_a_killed_run_resumes_to_the_same_tables_beside_another_on_its_cache(toy, tmp_path):
    """The undisturbed run has a cache of its own, so it also shows that a seed fixes the tables."""
    settings = toy | SMALL | {"dtype": "float32"}
    whole = start(["04"], "whole", settings, TOMUTILS_CACHE="apart", PYTHONHASHSEED="1")
    for sign in ("fig_rps_always_rock.json", "fig_prompts.json"):
        doomed = start(["04"], "resumed", settings)
        while not (tmp_path / "resumed/games" / sign).exists():
            assert doomed.poll() is None
            time.sleep(0.02)
        time.sleep(0.3)  # into the next experiment
        for process in [*doomed.children(recursive=True), doomed]:
            process.send_signal(signal.SIGKILL)
        doomed.communicate()
    assert not (tmp_path / "resumed/games/fig_action_names.json").exists()
    finish(whole, *(start(["04"], out, settings) for out in ("resumed", "sharing")))

    expected = tables(tmp_path / "whole")
    for out in ("resumed", "sharing"):
        found = tables(tmp_path / out)
        assert found.keys() == expected.keys()
        for name, table in expected.items():
            pd.testing.assert_frame_equal(found[name], table, rtol=1e-4, obj=name)
