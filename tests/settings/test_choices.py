"""What a notebook's parameters make it run. No model is loaded."""

import pytest

from tomutils import TomutilsError
from tomutils.cli import main
from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.storage import keeping

STORED = runner.find([])[1:]


def planned(notebook, **values):
    return Parameters.of(runner.find([notebook])[0]).planned(values)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_size_cpu_is_the_stored_run_measured_again(path):
    stored, measured = (planned(path.stem, **values) for values in ({}, {"size": "cpu"}))
    assert stored.summary()[0] == "Stored measurements, at size cpu."
    assert keeping.differing(stored.conditions(), measured.conditions()) == ["measurements"]
    assert Parameters.of(path).cell["size"]["default"] == "None"


def test_a_papers_stored_notebooks_can_share_a_folder():
    plans = [planned(path.stem) for path in STORED]
    pairs = [(a, b) for a in plans for b in plans if a.stored_under == b.stored_under]
    assert not any(keeping.differing(a.conditions(), b.conditions()) for a, b in pairs)


@pytest.mark.parametrize(
    "values",
    [{"device": "cpu"}, {"use_cache": "false"}, {"seed": "0"}, {"n_pairs": "80"}, {"out_dir": "x"}],
)
def test_a_setting_that_changes_no_measurement_keeps_the_stored_run(values):
    assert planned("01", **values).conditions() == planned("01").conditions()


def test_a_count_that_no_model_sees_changes_only_itself():
    usual, other = planned("04").conditions(), planned("04", tabular_episodes="7").conditions()
    assert other == {**usual, "tabular_episodes": 7}


@pytest.mark.parametrize(
    "values",
    [
        {"seed": "1"},
        {"n_pairs": "8"},
        {"dtype": "bfloat16"},
        {"tuned_base": "none"},
        {"layers": "3"},
    ],
)
def test_any_other_setting_alone_is_refused(values):
    with pytest.raises(TomutilsError, match=f"{next(iter(values))} = .* needs new measurements"):
        planned("01", **values)


def test_the_refusal_names_only_the_notebooks_own_models():
    with pytest.raises(TomutilsError, match=r"counts and models \(SmolLM3-3B, SmolLM2-135M\)"):
        planned("01b", seed="1")


def test_the_refusal_comes_before_any_notebook_and_prices_both_ways_on(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "00", "04", "-p", "seed", "1"]) == 1
    same, quick = capsys.readouterr().err.split("\n- ")[1:]
    assert all(part in same for part in ("--size cpu", "SmolLM3-3B", "about 4 hours"))
    assert all(part in quick for part in ("-p live true", "SmolLM2-135M", "about 2 minutes"))
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("values", "size", "model", "n_pairs"),
    [
        ({"live": "true"}, "quick", None, 12),
        ({"model": "me/mine"}, "quick", "me/mine", 12),
        ({"stories_file": "mine.csv"}, "quick", None, 12),
        ({"size": "cpu"}, "cpu", "HuggingFaceTB/SmolLM3-3B", 80),
    ],
)
def test_a_choice_measures_and_then_the_seed_changes_only_itself(values, size, model, n_pairs):
    plan = planned("01", **values)
    assert (plan.model, plan.n_pairs) == (model, n_pairs)
    how, models, counts = plan.summary()
    assert how == f"Measuring, at size {size}." and f"n_pairs {n_pairs}," in counts
    assert f"model {(model or 'none').split('/')[-1]};" in models
    assert planned("01", **values, seed="1").conditions() == {**plan.conditions(), "seed": 1}
