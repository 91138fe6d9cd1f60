"""A researcher edits one cell, and the saved table follows. The model is tiny and random."""

import cells
import pandas as pd
import pytest
import toys

from scripts import lessons
from tomutils.lookback import TextStory, pairs

SMALL = {"live": True, "dtype": "float32", "tune_steps": 1, "tuning_seeds": 1}
SMALL |= {"n_pairs": 12, "model_pairs": 12, "train_pairs": 0, "layers": [1, 2], "shots": 0}
SMALL |= {"n_questions": 12, "variant_questions": 1, "variant_steps": 2, "direct_questions": 1}
SMALL |= {"reasoned_questions": 1, "thought_tokens": 2, "episodes": 4, "rounds": 6}
SMALL |= {"model_episodes": 2, "programs": 1, "written_programs": 1, "program_tokens": 2}
SMALL |= {"cloning_steps": 1, "cloning_episodes": 2, "goals": 1}

IN_MY_WORDS = """
from tomutils.lookback import TextStory


def retold(d):
    who, what, drinks = d.other.characters, d.other.containers, d.other.states
    story = " ".join(f"{who[k]} pours {drinks[k]} into a {what[k]}." for k in (0, 1))
    question = f"What does {who[d.j]} believe the {what[d.j]} contains?"
    return TextStory(story, question, drinks[d.j], choices=drinks)


pointer = replace(pointer, counterfactual=retold, expected=lambda d: d.story.states[d.j])
"""


def test_each_lesson_is_what_its_notebooks_cells_say():
    stale = [path for path, text in lessons.written().items() if path.read_text("utf-8") != text]
    assert not stale, "Run: make describe"


@pytest.fixture
def saved(tmp_path):
    """Runs an exhibit's cells with `old` replaced by `new`, and returns its table and items."""
    toy = str(toys.save(toys.model("llama", max_position_embeddings=8192), tmp_path / "toy"))
    models = dict.fromkeys(["model", "tuned_base", "middle_model", "reasoning_model"], toy)

    def run(exhibit, old="", new="", **settings):
        code = cells.code_for(exhibit)
        assert not old or sum(old in cell for cell in code) == 1
        given = SMALL | models | settings | {"out_dir": tmp_path / "out"}
        cells.run(cells.with_settings([cell.replace(old, new) for cell in code], given), {})
        stem = tmp_path / "out" / exhibit.replace(".", "/")
        items = stem.with_suffix(".items.csv")
        return pd.read_csv(stem.with_suffix(".csv")), items.exists() and pd.read_csv(items)

    return run


@pytest.fixture
def asked_to_solve(monkeypatch):
    """The pairs put to the filter, which here passes every other one."""
    asked = []

    def solved(subject, experiment, drawn):
        asked.extend(drawn)
        return drawn[::2]

    monkeypatch.setattr(pairs, "_solved", solved)
    return asked


def test_a_counterfactual_in_ones_own_words_is_filtered_and_gets_controls_and_intervals(
    saved, asked_to_solve
):
    usual, _ = saved("lookback.answer_pointer", tuned_base="none")
    asked_to_solve.clear()
    last_line = "# generated stories, or those of stories_file\n)"
    table, items = saved(
        "lookback.answer_pointer", last_line, last_line + IN_MY_WORDS, tuned_base="none"
    )
    assert all(isinstance(pair.counterfactual.question, TextStory) for pair in asked_to_solve)
    patched = items[items.series == "full residual"].counterfactual_text.dropna()
    assert patched.str.contains(" pours ").all()
    assert patched.tolist() == [pair.counterfactual.text for pair in asked_to_solve[:24:2]]
    assert set(table.series) == {"full residual", "control donor"}
    assert (table.low < table.high).all() and not table.equals(usual)


def test_logit_difference_in_place_of_iia(saved, asked_to_solve):
    difference = "return logp[pair.expected] - logp[pair.original.question.answer]"
    usual, _ = saved("lookback.answer_pointer", tuned_base="none")
    table, items = saved(
        "lookback.answer_pointer", "return said == pair.expected", difference, tuned_base="none"
    )
    assert "iia" in usual and "iia" not in table
    means = items[items.series == "full residual"].groupby("layer").hit.mean()
    curve = table[table.series == "full residual"].effect
    assert curve.tolist() == pytest.approx(means.tolist()) and items.hit.min() < 0


def test_another_prior(saved):
    """A prior that is all but sure of the first option makes every policy choose that."""
    sure = "return 1.0 if hypothesis == question.hypotheses[0] else 1e-200"
    usual, _ = saved("bip.table_main")
    table, items = saved("bip.table_main", "return 1.0", sure)
    planned = items[items.policy.str.contains("Rational|guided")]
    assert set(planned.choice) == {"a"} and not table.equals(usual)


def test_another_wording_of_the_game(saved):
    usual, _ = saved("games.table_prompting")
    reworded, _ = saved("games.table_prompting", "You play a game with", "Beat")
    assert (reworded.value - usual.value).abs().max() > 0.01
    pd.testing.assert_frame_equal(saved("games.table_prompting")[0], usual, rtol=1e-3)


def test_another_weighting_of_programs(saved):
    """With the likelihood turned over, the programs that fit worst are trusted most."""
    usual, _ = saved("rote.fig_scripted_accuracy")
    table, _ = saved("rote.fig_scripted_accuracy", "steps_logp.cumsum()", "-steps_logp.cumsum()")
    searched = usual.method.str.contains("search")
    assert table[searched].accuracy.mean() < usual[searched].accuracy.mean()
