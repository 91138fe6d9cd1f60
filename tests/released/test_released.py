"""What commit ee156cf released keeps working. Never regenerate its samples from later code."""

import json
import operator
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import stored
import surface

from tomutils import grid, runner
from tomutils.exhibits import Finding, Report
from tomutils.parameters import read_parameters
from tomutils.redraw import redraw
from tomutils.rote.recorder import read_play

RELEASE = Path(__file__).parent / "ee156cf"
SURFACE = json.loads((RELEASE / "surface.json").read_text())


def test_every_module_still_imports():
    assert all(map(import_module, SURFACE["modules"]))


def accepts_old_calls(old, new):
    """Old arguments keep their places and defaults, and each new one has a default."""
    placed = next((i for i, word in enumerate(old) if word.startswith("*")), len(old))

    def same(before, now):
        return before in (now, now.partition("=")[0])

    return (
        len(new) >= placed
        and all(map(same, old[:placed], new))
        and all(any(same(before, now) for now in new) for before in old)
        and all(now in old or "=" in now or now.startswith("*") for now in new)
    )


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("a, b=1, *, c=2, d=3", True),
        ("a=0, b=1, *, c=2", True),
        ("b=1, a, *, c=2", False),
        ("a, b=2, *, c=2", False),
        ("a, b=1, *, c=2, d", False),
        ("a, b=1", False),
    ],
)
def test_a_broken_signature_would_be_noticed(new, expected):
    assert accepts_old_calls(["a", "b=1", "*", "c=2"], new.split(", ")) == expected


def test_every_name_takes_its_old_arguments():
    for path, old in SURFACE["names"].items():
        module, _, dotted = path.partition(":")
        name, _, member = dotted.partition(".")
        value = surface.imported(module, name)
        value = operator.attrgetter(member)(value) if member else value
        if old is not None:
            assert accepts_old_calls(old.split(", ") if old else [], surface.arguments(value)), path


def test_every_flag_remains():
    for command, flags in SURFACE["flags"].items():
        assert set(flags) <= set(surface.flags()[command])


@pytest.mark.parametrize("stem", SURFACE["parameters"])
def test_every_notebook_parameter_keeps_its_default(stem):
    (path,) = runner.find([stem])
    now = surface.parameters(path)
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
    for size, values in SURFACE["sizes"][paper].items():
        common = {"seed": 0, "device": "auto", "dtype": "auto", "use_cache": True}
        common |= {"size": size, "out_dir": tmp_path}
        found = read_parameters(paper, size=size, out_dir=tmp_path, **dict.fromkeys(values))
        assert vars(found) == values | common | REFERENCE_RUN.get((paper, size), {})
        # None has always meant the size's value, so the absence of a model is named as "none".
        absent = {n: "none" for n in REFERENCE_RUN.get((paper, size), {}) if values[n] is None}
        named = read_parameters(paper, size=size, out_dir=tmp_path, **values | absent)
        assert vars(named) == values | common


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


def test_a_former_path_is_the_very_module():
    from tomutils.bip import planner as exported
    from tomutils.bip.method import planner

    assert import_module("tomutils.bip.planner") is planner is exported
    assert planner.__spec__.name == "tomutils.bip.method.planner"
    with pytest.raises(ImportError):
        import_module("tomutils.bip.planer")
