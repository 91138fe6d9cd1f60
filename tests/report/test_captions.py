"""A caption gives the numbers of its exhibit, on the scale that its words name."""

import pandas as pd
import pytest

from tomutils.bip import tables as bip_tables
from tomutils.ood import ID, SIMULATION
from tomutils.ood import readings as ood_readings
from tomutils.ood.labels import AT_ANSWER, CONFIDENCE
from tomutils.report.findings import claims
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import Claim, Evidence, decide, judged
from tomutils.rote import tables as rote_tables
from tomutils.storage.files import DATA
from tomutils.synthesis import readings as synthesis_readings
from tomutils.synthesis.labels import BEST, COPY, HISTORY, PREDICTION


def about(value, width=0.1):
    return Estimate(value, value - width, value + width, 400)


def found(exhibit, effects, control):
    return judged(exhibit, Evidence(effects, [control], "pretrained"), "", 400, "m")


def test_a_learner_that_always_plays_paper_has_a_share_of_one():
    row = found("games.fig_rps_always_rock", [about(0.2)], about(1, 0))
    assert row.control == "the tabular learner's share of Paper: 1.00 [1.00, 1.00]"
    assert row.verdict == "reproduced" and (row.ci_low, row.ci_high) == pytest.approx((0.1, 0.3))


def test_a_correlation_and_its_bound_keep_their_signs():
    row = found("rote.stat_repetition", [about(0.33), about(0.48, 0.2)], about(0.93, 0.03))
    assert row.control.endswith("repeated-action rate: 0.93 [0.90, 0.96]")
    assert row.note == "Inconclusive because an interval includes the threshold, ±0.5."
    assert (row.ci_low, row.ci_high) == pytest.approx((0.28, 0.68))


def test_a_rise_with_model_size_is_given_as_a_rise():
    row = found("ood.table_model_scale", [about(0.12)], about(0.43))
    assert row.note == "Inconclusive because an interval includes the threshold, 0.05."
    assert (row.ci_low, row.ci_high) == pytest.approx((0.02, 0.22))


@pytest.mark.parametrize(
    ("side", "effect", "control", "verdict"),
    [
        ("below", 0.2, 0.9, "reproduced"),
        ("below", 0.2, 0.3, "inconclusive"),
        ("below", 0.45, 0.9, "inconclusive"),
        ("below", 0.7, 0.9, "not reproduced"),
        ("within", 0.2, 0.9, "reproduced"),
        ("within", -0.2, -0.9, "reproduced"),
        ("within", 0.2, -0.3, "inconclusive"),
        ("within", -0.45, 0.9, "inconclusive"),
        ("within", -0.7, 0.9, "not reproduced"),
        ("within", 0.7, 0.9, "not reproduced"),
    ],
)
def test_a_claim_may_lie_below_its_threshold_or_within_it(side, effect, control, verdict):
    claim = Claim("a quantity", 0.5, "a sham", 20, side=side)
    assert decide(claim, Evidence([about(effect)], [about(control)], "pretrained"))[0] == verdict


def test_a_gain_in_points_has_its_control_in_points():
    rows = {"episode": range(8), "correct": 1.0, "choice": "a", "answer": "a"}
    trials = pd.concat(pd.DataFrame(rows).assign(policy=name) for name in "pq")
    row = judged("bip.table_main", bip_tables.evidence(trials, ("p", "q")), "", 8, "m")
    assert row.control.startswith("the gain of a guess in its place: -50 [")


def test_every_diamond_of_the_paper_is_a_value_of_the_caption():
    for row in pd.read_csv(DATA / "rote_published.csv").itertuples():
        assert f"{row.accuracy:.2f}" in claims("rote").paper_value[row.slug], row


def test_methods_are_set_side_by_side_on_the_same_episodes():
    rows = [("model", "a", 0.7), ("table", "a", 0.8), ("table", "b", 0.2)]
    trials = pd.DataFrame(rows, [0, 0, 1], ["method", "episode", "accuracy"])
    table = rote_tables.means(rote_tables.shared(trials), ["method"])
    assert (table.accuracy.tolist(), table.n.tolist()) == ([0.7, 0.8], [1, 1])


def test_a_mean_auc_says_how_many_shifts_it_covers():
    aucs = {SIMULATION: [0.9, 0.7], CONFIDENCE: [0.8, 0.8], AT_ANSWER: [0.5, 0.6]}
    table = pd.DataFrame(aucs).assign(task="t", setting=["a", "b"])
    table = table.melt(["task", "setting"], var_name="method", value_name="auc")
    assert "1 of 2 shifts. Over all 2, its mean AUC is 0.80" in ood_readings.main(table)


def test_an_auc_that_no_shift_changes_is_not_said_to_change():
    rows = [("easy", ID, 0.9), ("easy", "a", 0.9), ("easy", "b", 0.9)]
    rows += [("hard", ID, 0.6), ("hard", "a", 0.6)]
    table = pd.DataFrame(rows, columns=["task", "setting", "auc"]).assign(features=SIMULATION)
    assert "from 0.80 to 0.80" in ood_readings.location_auc(table)


def test_the_reading_of_the_patches_names_no_layer_beside_the_verdicts():
    rises = {PREDICTION: [0.6, 0.0], BEST: [0.0, -0.01], COPY: [0.02, 0.0]}
    table = pd.DataFrame(rises).assign(site=HISTORY, layer=[6, 9])
    table = table.melt(["site", "layer"], var_name="outcome", value_name="rise")
    assert synthesis_readings.prediction_used(table) == (
        "Depending on the layer, patching the rounds played moves the prediction by +0.00 to "
        "+0.60. It moves the choice of the best reply by -0.01 to +0.00, and that of the "
        "partner's own move by +0.00 to +0.02."
    )
