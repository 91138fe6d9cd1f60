"""What commit ee156cf released keeps working. Never regenerate its samples from later code."""

import argparse
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import stored

from tomutils import cli
from tomutils.commands import grid, runner
from tomutils.commands.parameters import Parameters
from tomutils.redraw import redraw
from tomutils.report import Finding, Report
from tomutils.rote.recorder import read_play
from tomutils.settings.papers import settings_of

RELEASE = Path(__file__).parent / "ee156cf"
SURFACE = json.loads((RELEASE / "surface.json").read_text())


def test_every_flag_remains():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, flags in SURFACE["flags"].items():
        actions = commands.choices[command]._actions
        now = {f"{flag} {a.nargs}" for a in actions for flag in a.option_strings or [a.dest]}
        assert set(flags) <= now


@pytest.mark.parametrize("stem", SURFACE["parameters"])
def test_every_notebook_parameter_keeps_its_default(stem):
    (path,) = runner.find([stem])
    now = {name: written["default"] for name, written in Parameters.of(path).cell.items()}
    assert SURFACE["parameters"][stem].items() <= (now | {"size": '"quick"'}).items()
    assert now["size"] in ('"quick"', "None")  # which mean the same


# Size cpu is the reference run, which follows the evidence that its claims need.
REFERENCE_RUN = {
    ("lookback", "cpu"): {
        "model": "HuggingFaceTB/SmolLM3-3B", "shots": 12, "n_questions": 60, "model_pairs": 20,
        "bigtom_stories": 140, "bigtom_pairs": 40,
    },
    ("ood", "cpu"): {
        "model": "HuggingFaceTB/SmolLM2-360M", "fallback_model": "HuggingFaceTB/SmolLM3-3B",
        "other_models": ["HuggingFaceTB/SmolLM2-135M"], "tasks": ["IOI", "RAVEL", "MMLU"],
        "mmlu_words": 28, "fallback_prompts": 420, "n_train": 900, "n_validation": 300,
        "n_test": 1500, "n_scored": 45, "n_swaps": 64, "dimensions": [4, 64, 256],
        "search_steps": 12, "das_steps": 40, "demo_countries": ["Vietnam", "Germany", "Suriname"],
    },
    ("bip", "cpu"): {
        "n_questions": 399, "thought_tokens": 512, "plan_questions": 6, "muma_episodes": 15,
    },
    ("games", "cpu"): {
        "episodes": 16, "rps_episodes": 18, "short_episodes": 6, "thought_rounds": 10,
        "thought_tokens": 128, "reasoning_tokens": 6144, "long_rounds": 200,
        "reasoning_model": "HuggingFaceTB/SmolLM3-3B",
        "curriculum_rounds": 20, "tune_steps": 48, "train_rounds": 12,
    },
    ("rote", "cpu"): {
        "model": "HuggingFaceTB/SmolLM3-3B", "episodes": 50, "model_episodes": 30,
        "other_models": ["HuggingFaceTB/SmolLM2-360M-Instruct"], "timed_episodes": 3,
        "written_programs": 10, "program_tokens": 200, "programs": 10,
    },
}  # fmt: skip


@pytest.mark.parametrize("paper", SURFACE["sizes"])
def test_every_size_keeps_its_values(paper, tmp_path):
    def read(**given):
        return settings_of(paper).from_notebook(given).declared()

    for size, values in SURFACE["sizes"][paper].items():
        common = {"seed": 0, "device": "auto", "dtype": "auto", "use_cache": True}
        common |= {"size": size, "out_dir": tmp_path}
        found = read(size=size, out_dir=tmp_path, **dict.fromkeys(values))
        assert found == values | common | REFERENCE_RUN.get((paper, size), {})
        # None has always meant the size's value, so the absence of a model is named as "none".
        absent = {n: "none" for n in REFERENCE_RUN.get((paper, size), {}) if values[n] is None}
        named = read(size=size, out_dir=tmp_path, **values | absent)
        assert named == values | common


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "stored/cache"))
    return shutil.copytree(RELEASE / "stored", tmp_path / "stored")


def test_every_cache_answers_without_running_the_model(samples, monkeypatch):
    def computed(*args, **kwargs):
        pytest.fail("A stored value was computed again.")

    version, expected = json.loads((samples / "values.json").read_text())
    monkeypatch.setattr("transformers.__version__", version)  # which is part of every key
    monkeypatch.setattr("torch.addmm", computed)  # which every layer of GPT-2 calls
    assert stored.measure(samples, computed) == expected


def test_a_sweep_finds_its_folder_and_its_run_can_be_redrawn_and_added_to(samples):
    (folder,) = (path.parent for path in samples.glob("sweep/*/job.json"))
    assert [job.folder for job in stored.sweep_jobs(samples / "sweep")] == [folder.resolve()]
    (line, *_) = redraw("lookback.answer_pointer", folder).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 0.25], [1, 0.75]]
    report = Report("lookback", SimpleNamespace(out_dir=folder))
    report.save("behaviour", pd.DataFrame({"a": [1]}), Finding("measured", "new", 1, "toy"))
    assert list(grid.merged_scorecard(samples / "sweep").our_value) == ["=1", "new"]


def test_recorded_play_opens(samples):
    (episode,), short = read_play(samples / "play")
    assert [step["action"] for step in episode.steps] == [step % 6 for step in range(30)]
    assert not short
