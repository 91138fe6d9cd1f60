"""Whole notebooks on a tiny random model, with no download at hand."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import cells
import nbformat
import pandas as pd
import psutil
import pytest
import t4
import toys

from tomutils import compare
from tomutils.bip.study import RESIDENT_BYTES
from tomutils.commands import runner
from tomutils.redraw import figure_ids, redraw
from tomutils.report import exercises
from tomutils.rote.episodes import draw_episodes
from tomutils.settings.papers import sized
from tomutils.start import costs
from tomutils.storage.files import DATA, NOTEBOOKS
from tomutils.storage.runs import records

pytestmark = pytest.mark.slow

# A proxy that refuses stands in for a machine without a connection.
OFFLINE = {"HF_HUB_OFFLINE": "1", "TOMUTILS_MIRROR": "", "https_proxy": "http://127.0.0.1:9"}
# The command, but it forks every kernel, as it otherwise does only for stored runs.
FORKING = """
from tomutils import cli
from tomutils.commands import runner
runner._is_light = lambda *_: True
raise SystemExit(cli.main())
"""
PAPERS = {"01": "lookback", "02": "ood", "03": "bip", "04": "games", "05": "rote"}
EVERY_PAPER = PAPERS | {"00": "start", "06": "synthesis"}
SMALL = {"tune_steps": 1, "emergence_steps": 1, "n_questions": 8, "layers": "[1,2]", "rounds": 4}
SMALL |= {"tabular_episodes": 2, "bot_rounds": 1, "episodes": 3, "cloning_steps": 2}
SMALL |= {"program_tokens": 4, "reasoning_tokens": 2, "n_patterns": 1, "planted_games": 2}
# The simulated device takes its time over every operator, so its runs are smaller still.
TOY_LAYERS = dict.fromkeys(EVERY_PAPER, 3) | dict.fromkeys(["03", "04", "05"], 1)
SMALLER = dict.fromkeys(["rounds", "long_rounds", "curriculum_rounds", "train_rounds"], 2)
SMALLER |= dict.fromkeys(["episodes", "rps_episodes", "tuning_seeds", "emergence_seeds"], 2)
SMALLER |= dict.fromkeys(["reasoning_points", "thought_tokens", "program_tokens"], 2)
SMALLER |= dict.fromkeys(["n_train", "n_validation", "n_test"], 10)
SMALLER |= dict.fromkeys(["n_pairs", "model_pairs", "emergence_pairs", "map_pairs"], 2)
SMALLER |= dict.fromkeys(["n_questions", "direct_questions", "probe_steps", "curve_pairs"], 2)
SMALLER |= {"programs": 1, "goals": 1, "answer_rounds": 1, "thought_rounds": 1}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.save(toys.model("llama", max_position_embeddings=8192), tmp_path / "toy <b>")
    roles = ("model", "tuned_base", "other_models", "largest_model", "middle_model")
    return dict.fromkeys(roles, "toy <b>")


def start(notebooks, out, settings, cwd=None, program=("-m", "tomutils"), **environment):
    names = runner.declared(runner.find(notebooks))
    flags = [part for n, v in settings.items() if n in names for part in ("-p", n, str(v))]
    return psutil.Popen(
        [sys.executable, *program, "run", *notebooks, "--out", str(out), *flags],
        env=os.environ | OFFLINE | {"no_proxy": "", "OMP_NUM_THREADS": "1"} | environment,
        cwd=cwd,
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
    return folder / path.name


def cut(paper, size):
    """The size's switches and models stay as they are, and its counts are cut to those of quick."""
    quick, large = sized(paper, "quick"), sized(paper, size)
    counts = {n: min(v, large[n]) for n, v in quick.items() if type(v) is int and v}
    return counts | SMALL | {"size": size}


def test_every_notebook_at_size_gpu_on_a_simulated_t4(tmp_path, monkeypatch):
    """One test, since each worker that got a part of it would run all the notebooks again."""
    run_on_a_t4(tmp_path)
    check_that_models_which_solve_nothing_say_so(tmp_path / "my results")
    check_that_keys_tell_items_apart(tmp_path / "my results")
    monkeypatch.chdir(tmp_path / "configs")
    for path in runner.find([]):
        check_that_it_stays_whole_on_the_card(path, tmp_path / "logs")
    for path in runner.find([])[1:]:  # an exercise of notebook 00 asks for a second copy
        check_that_no_model_is_held_twice_or_after_its_last_use(path, tmp_path / "logs")


def run_on_a_t4(folder):
    t4.save_configs(folder / "configs")
    for layers in set(TOY_LAYERS.values()):
        t4.save_toys(folder / str(layers), folder / "configs", layers)
    environment = t4.environment(folder / "logs") | {"TOMUTILS_CACHE": str(folder / "cache")}

    def run(number):
        home, own = folder / str(TOY_LAYERS[number]), NOTEBOOKS.glob(f"{number}*.ipynb")
        names = [str(with_solutions(path, home)) for path in sorted(own)]
        settings = cut(EVERY_PAPER[number], "gpu") | SMALLER | {"use_cache": "false"}
        finish(start(names, "../my results", settings, home, ("-c", FORKING), **environment))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, EVERY_PAPER))


def check_that_keys_tell_items_apart(out):
    """A weighted sample was chosen by its outcome, so two models' are not paired."""
    for record in records(out):
        name = record["scorecard"]["id"]
        if (
            path := out / f"{name.replace('.', '/')}.items.csv"
        ).exists() and path.read_text().strip():
            items, keys = pd.read_csv(path), compare.keys_of(record)
            if {*items} & {*compare.OUTCOMES} and "weight" not in items and len(items):
                assert keys and not items.duplicated([*keys.groups, *keys.item]).any(), name


def check_that_models_which_solve_nothing_say_so(out):
    executed = "".join(path.read_text() for path in out.glob("notebooks/*.ipynb"))
    marked = set(re.findall(rf"Exercise (\S+) {exercises.RIGHT}", executed))
    assert marked == set(tomllib.loads((DATA / "exercises.toml").read_text()))
    scorecard = pd.read_csv(out / "scorecard.csv", index_col="id")
    assert len(scorecard) == 39 + 21 + 23 + 18 + 25 + 8
    unsolved = scorecard[scorecard.index.str.match("lookback|ood")]
    assert set(unsolved.verdict) == {"measured", "untestable", "not run"}
    passed = scorecard.index[scorecard.verdict.str.match("reproduced|supported")]
    assert set(passed) <= {"synthesis.table_closing_the_gap"}  # which needs no model
    assert "generated questions (stand-in)" in scorecard.model["bip.table_main"]
    assert set(scorecard.verdict[["bip.table_shortcuts", "bip.table_muma"]]) == {"not run"}
    assert "too few pairs" in scorecard.our_value["lookback.answer_pointer"]
    assert "generated prompts (stand-in)" in scorecard.model["ood.table_task_data"]
    assert "TOMUTILS_MIRROR" in scorecard.note["lookback.bigtom_answer_pointer"]
    assert pd.read_csv(out / "lookback/answer_pointer.csv").iia.isna().all()
    drawn = {f"{path.parent.name}.{path.stem}" for path in out.glob("*/*.png")}
    assert {name for name in figure_ids(out) if redraw(name, out).axes} == drawn


def check_that_it_stays_whole_on_the_card(path, logs):
    """What it really held is charged at the real models' sizes, with the work of its stage."""
    number = path.stem.partition("_")[0]
    shapes = {name: costs.shape_of(name) for name in t4.SHAPES}
    listed = list(costs.stages(number, sized(EVERY_PAPER[number[:2]], "gpu")))
    peaks = pd.read_csv(DATA / "costs.csv", dtype={"notebook": str}).query("size == 'quick'")
    process = 1e9 * peaks.set_index("notebook").peak_gb.get(number, 1)
    moments = t4.moments(logs, path)
    assert moments
    for moment in moments:
        assert all(model.places in (["cuda"], ["cpu"]) for model in moment.held), moment
        on_card = [model for model in moment.held if model.places == ["cuda"]]
        on_host = sum(model.bytes for model in moment.held if model not in on_card)
        checkpoint = 2 * shapes[moment.held[-1].name].n_weights  # the large ones are in 16 bits
        assert process + on_host + checkpoint < t4.MAIN_MEMORY
        if number == "00":  # it prices the others, and has no stages of its own
            assert sum(model.bytes for model in on_card) < t4.CARD / 2
            continue
        covering = [stage for stage in listed if t4.covers(stage, on_card, moment.tuning, shapes)]
        assert covering, f"data/memory.csv has no stage that holds {moment}"
        working = max(
            stage.working_bytes(shapes[model.name], model.itemsize)
            for stage in covering[:1]
            for model in (on_card[-1:] if moment.tuning else on_card)
        )
        assert sum(model.bytes for model in on_card) + working < t4.CARD, moment


def check_that_no_model_is_held_twice_or_after_its_last_use(path, logs):
    subjects = [sized("ood", "gpu")[role] for role in ("model", "fallback_model")]

    def is_cached(model):
        """Paper 3 keeps its last few small models, even while it loads one again to tune it."""
        return path.stem.startswith("03") and model.bytes < RESIDENT_BYTES

    def is_kept(model):
        """Paper 2 keeps its tasks' subjects, which are idle only since they solve nothing here."""
        if path.stem.startswith("02"):
            return model.name in subjects or bool(model.source[1])
        return is_cached(model)

    for moment in t4.moments(logs, path):
        *others, last = moment.held
        if last.places == ["cuda"] and not (last.is_tuning or is_cached(last)):
            assert last.source not in [model.source for model in others], moment
        assert all(map(is_kept, moment.idle)), moment


def test_sizes_quick_and_paper_run_with_stand_in_models_and_own_data(toy, tmp_path, monkeypatch):
    for name, value in (OFFLINE | {"no_proxy": ""}).items():
        monkeypatch.setenv(name, value)
    steps = draw_episodes(1, 0)[0].steps[:12]
    (tmp_path / "walk.jsonl").write_text("\n".join(map(json.dumps, steps)))
    own = {
        f"{kind}_file": DATA / f"examples/{kind}.csv" for kind in ("stories", "questions", "games")
    }
    own["trajectories"] = "walk.jsonl"
    for number, paper in PAPERS.items():
        names = runner.declared(runner.find([number]))
        for size, data in (("quick", own), ("paper", {})):
            named = sized(paper, size).items()
            models = {name: "toy <b>" for name, v in named if name.endswith("model") and v}
            settings = cut(paper, size) | toy | models | data
            if size == "paper" and paper in ("lookback", "ood"):
                settings["tuned_base"] = "none"
            taken = {name: settings[name] for name in names if name in settings}
            cells.run(cells.with_settings(cells.code_of(number), taken | {"out_dir": size}), {})

    quick, paper = (
        pd.read_csv(f"{size}/scorecard.csv", index_col="id") for size in ("quick", "paper")
    )
    assert set(quick.index) == {*paper.index, "rote.fig_own_trajectories"}
    assert paper.verdict["games.table_reasoning_model"] == "measured"
    record = json.loads((tmp_path / "paper/bip/table_main.json").read_text())
    assert (record["settings"]["size"], record["settings"]["paper_format"]) == ("paper", True)
    subjects = pd.read_csv("paper/lookback/answer_pointer.csv").subject
    assert set(subjects) == {"toy <b>, pretrained, 0-shot"}
    assert "your stories" in quick.our_value["lookback.answer_pointer"]
    assert quick.n["bip.table_main"] == 2 and "your questions" in quick.model["bip.table_main"]
    assert set(pd.read_csv("quick/games/table_prompting.csv").game) == {"teamwork"}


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
