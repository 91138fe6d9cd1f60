"""From trials to verdicts, and the choice of layers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tomutils.lookback import bigtom, figures, verdicts
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.lookback.mediation import reaches_last_token
from tomutils.lookback.pairs import Selection
from tomutils.lookback.sweeps import Sweep, near_edges, tables

CLAIM = verdicts.USUAL._replace(paper_effect=1.0)


def sweep_of(hits, n=20, tuned=False, **series):
    """At each layer, the first so many pairs are hits, and the others name the other drink."""
    rows = [
        {"series": name, "pair": pair, "layer": layer, "hit": pair < count, "expected_logp": 0.0}
        | {"expected_place": f"option {1 + pair % 2}"}
        | {"said_place": f"option {1 + (pair + (pair >= count)) % 2}"}
        for name, counts in (series or {FULL: hits}).items()
        for layer, count in enumerate(counts)
        for pair in range(n)
    ]
    label, depth = "tuned" if tuned else "pretrained", 1 + rows[-1]["layer"]
    return Sweep(label, depth, tuned, Selection([None] * n), pd.DataFrame(rows))


def verdict_of(*sweeps):
    return verdicts.finding(sweeps, verdicts.has_window, CLAIM).verdict


@pytest.mark.parametrize(
    ("hits", "n", "verdict"),
    [
        ([0, 20, 0, 0], 20, "reproduced"),
        ([0, 17, 0, 0], 20, "reproduced, smaller"),
        ([34, 40, 0, 0], 40, "untestable"),
        ([0, 10, 0, 0], 20, "not reproduced"),
        ([0, 0, 0, 20], 20, "not reproduced"),
        ([0, 9, 0, 0], 9, "untestable"),
    ],
)
def test_the_window_rule(hits, n, verdict):
    assert verdict_of(sweep_of(hits, n)) == verdict


def test_a_control_donor_that_works_too_leaves_no_signal():
    for control, verdict in (([0], "reproduced"), ([20], "not reproduced")):
        both = sweep_of(None, **{CONTROL: control, FULL: [0, 20, 0, 0]})
        assert verdict_of(both) == verdict


def test_the_best_of_many_noisy_layers_is_not_flattered():
    rng, flat, best, held_out = np.random.default_rng(0), sweep_of([0] * 30), [], []
    for _ in range(30):
        noise = replace(flat, trials=flat.trials.assign(hit=rng.random(600) < 0.5))
        assert verdict_of(noise) != "reproduced"
        best.append(noise.curve().iia.max())
        held_out.append(noise.held_out().hit.mean())
    assert np.mean(best) > 0.68 and np.mean(held_out) == pytest.approx(0.5, abs=0.1)


def test_further_pairs_count_at_the_layer_that_the_first_chose():
    first = sweep_of([0, 5, 20, 0])
    further = first.trials[first.trials.layer == 2].assign(pair=lambda t: t.pair + 20, hit=False)
    scored = replace(first, trials=pd.concat([first.trials, further])).held_out()
    assert (len(scored), set(scored.layer), scored.hit.sum()) == (40, {2}, 20)


def test_a_model_that_falls_back_on_one_drink_gets_no_verdict():
    half = sweep_of([0, 40, 0, 0], n=80)
    expected = half.trials.pair.lt(40).map({True: "option 1", False: "option 2"})
    half.trials = half.trials.assign(expected_place=expected, said_place="option 1")
    found = verdicts.finding([half], verdicts.has_window)
    assert found.verdict == "untestable" and "80 of 80 answers are “option 1”" in found.note


def test_skipped_layers_are_filled_in_where_the_curve_moves():
    trials = sweep_of([0] * 5 + [20] * 6 + [0] * 5).trials
    assert near_edges(trials[trials.layer % 3 == 0], 16) == [4, 5, 10, 11]
    assert near_edges(trials, 16) == []


def test_rules_that_compare_experiments():
    early, late, flat = (sweep_of(h) for h in ([0, 20, 0, 0], [0, 0, 20, 20], [0, 0, 0, 0]))

    def verdict(sweep, rule):
        return verdicts.judge(sweep, rule, CLAIM).verdict

    assert verdict(flat, verdicts.control_for([early])) == "reproduced"
    assert verdict(late, verdicts.control_for([early])) == "not reproduced"
    assert verdict(flat, verdicts.control_for([flat])) == "untestable"
    assert verdict(late, verdicts.needs_attention(FULL)) == "reproduced"
    assert verdict(sweep_of([20] * 4), verdicts.needs_attention(FULL)) == "not reproduced"
    experiments = {"a": [early], "b": [flat]}
    assert verdicts.joint_finding(experiments, ["a"], CLAIM).verdict == "reproduced"
    assert verdicts.joint_finding(experiments, ["a", "b"], CLAIM).verdict == "not reproduced"


def test_a_patch_is_not_judged_where_another_explains_it():
    question, pointer = sweep_of([0, 10, 20, 20, 0]), sweep_of([0, 0, 20, 0, 0])
    assert verdict_of(question) == "reproduced"
    assert verdict_of(bigtom.before_the_pointer(question, pointer)) == "not reproduced"
    assert pointer.layers_under(0.5) == {0, 1, 3, 4}
    assert set(question.judged_at(pointer.layers_under(0.5)).held_out().layer) == {3}


def test_other_models_are_judged_together_if_they_pass_the_gate():
    def model(name, hits, unsolved=0):
        return replace(sweep_of(hits), subject=name, selection=Selection([None] * 20, unsolved))

    able, unable = [model("A", [0, 20, 0, 0]), model("B", [0, 17, 0, 0])], model("C", [0] * 4, 20)
    found = verdicts.joint_finding({"a": [unable, *able]}, ["a"], CLAIM)
    assert (found.model, found.verdict) == ("A; B", "reproduced, smaller")
    assert "C: a: IIA 0.00" in found.note
    assert "Untestable: it solves 50% of the pairs" in found.note


def test_a_rule_of_ones_own_gives_the_verdict():
    found = verdicts.finding([sweep_of([0] * 4)], lambda sweep: ("reproduced", "I say so"))
    assert (found.verdict, found.our_value) == ("reproduced", "I say so")


def test_the_stand_in_speaks_only_when_the_pretrained_model_cannot():
    tuned, failing = sweep_of([0, 20, 0, 0], tuned=True), sweep_of([0, 0, 0, 0])
    found = verdicts.finding([failing, tuned], verdicts.has_window, CLAIM)
    assert (found.model, found.verdict) == ("pretrained", "not reproduced")
    assert found.note.startswith("tuned: IIA 1.00")
    for unable in (sweep_of([0, 0, 0, 0], n=3), replace(failing, caveat="it guesses")):
        assert verdicts.finding([unable, tuned], verdicts.has_window).model == "tuned"
    assert verdict_of(tuned) == "underpowered"
    assert verdict_of(replace(tuned, other_seeds=[tuned, tuned])) == "reproduced"


def test_a_map_is_described_and_layer_0_is_left_out():
    found = reaches_last_token(sweep_of(None, drink=[20, 20, 0, 0], last=[0, 0, 20, 20]))
    trail = "reaches the last token at layer 2 of 4, and lies before that at token drink (layer 1)"
    assert found == ("measured", trail)


def test_a_subject_without_pairs_gets_no_panel():
    unable = replace(sweep_of([0], tuned=True), selection=Selection())
    figure = figures.curves_figure("Title", tables([sweep_of([0, 20, 0, 0]), unable]))
    assert [ax.get_title().split()[0] for ax in figure.axes] == ["pretrained"]
