"""Tests on fresh pairs, against one plain patch at a time, and the stories with a swapped drink."""

from dataclasses import replace

import pandas as pd
import pytest
from test_lookback_study import POINTER, study  # noqa: F401

from tomutils.engine import score
from tomutils.lookback import CausalToM, Story, fresh
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.lookback.swaps import Swap, Swaps

PATCHES = {
    "pointer": fresh.Fixed(POINTER, 1),
    "payload": fresh.Fixed(replace(POINTER, patch={"LAST": "answer_payload"}, control=None), 2),
}


@pytest.fixture
def solving(study, monkeypatch):  # noqa: F811
    """The study, whose subject answers every unpatched prompt but those about tea."""
    sweep = study.lesson.layer_sweep

    def layer_sweep(*args):
        rows = sweep(*args)
        for row in rows:
            if side := {fresh.UNPATCHED: "original", fresh.DONOR: "counterfactual"}.get(
                row["series"]
            ):
                row["said"] = row[side].replace("tea", "wrong")
        return rows

    monkeypatch.setattr(study.lesson, "layer_sweep", layer_sweep)
    return study


def test_every_patch_gets_the_same_solved_draws_and_each_place_half_of_them(solving):
    found = fresh.trials(solving, PATCHES, ["first", "second"], 24, "fresh")
    patched = found[found.kept & (found.series == FULL)]
    assert patched.groupby(["patch", "layer", "case"]).size().tolist() == [12] * 4
    assert (patched.groupby("pair").original_text.nunique() == 1).all()
    assert set(found.patch[found.series == CONTROL]) == {"pointer"}
    about_tea = (found[["original", "counterfactual"]] == "tea").any(axis=1) & (
        found.series == FULL
    )
    assert set(found.pair[about_tea]) == set(found.pair[~found.kept]) != set()
    swept = solving.sweep_one(solving.subjects[0], POINTER).trials
    assert not set(swept.original_text) & set(found.original_text)


def test_a_fresh_trial_is_the_patch_that_the_experiment_states(solving):
    found, subject = fresh.trials(solving, PATCHES, ["first"], 2, "fresh"), solving.subjects[0]
    draw = next(d for d in CausalToM().draws(subject, "fresh", 0) if d.i == 0)
    for name, (experiment, layer, _) in PATCHES.items():
        pair = experiment.pair(subject, draw)
        (alone,) = score(subject.model, [experiment.run(pair, layer, 4)], [[pair.expected]])
        row = found[(found.patch == name) & (found.series == FULL)].iloc[0]
        assert row.expected_logp == pytest.approx(alone.logp[pair.expected], abs=1e-4)


def test_a_subject_under_the_gate_gets_no_verdict_and_no_layer_is_not_run(solving):
    found = fresh.trials(solving, PATCHES, ["first", "second"], 24, "fresh")
    fresh.save(solving, "false_belief", "", found, fresh.lead(found, "pointer"), least_accuracy=1)
    nowhere = fresh.trials(solving, {"pointer": fresh.Fixed(POINTER, None)}, ["any"], 4, "fresh")
    fresh.save(solving, "fresh_pointer", "", nowhere, effect=fresh.lead(nowhere, "pointer"))
    rows = pd.read_csv(solving.settings.out_dir / "scorecard.csv", index_col="id")
    assert rows.verdict.tolist() == ["not run", "untestable"]
    assert "the gate is 100%" in rows.note["lookback.false_belief"]


def test_only_an_unseen_swap_leaves_a_false_belief(study):  # noqa: F811
    story = Story(("Amy", "Ben"), ("jar", "cup"), ("tea", "milk"))
    swaps = [Swap(story, is_seen, asked) for asked in ("belief", "reality") for is_seen in (0, 1)]
    assert [swap.answer for swap in swaps] == ["tea", "milk", "milk", "milk"]
    assert (
        "with tea. Then Ben empties the jar and fills it with milk. Amy cannot see" in swaps[0].text
    )
    encoded = Swaps().prompted(study.subjects[0]).encode(swaps[1])
    sentence = "".join(encoded.prompt.pieces[at] for at in encoded.tokens("VIS"))
    assert sentence.strip() == "Amy can see what Ben does."
