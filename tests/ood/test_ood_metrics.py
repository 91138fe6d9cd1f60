import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from tomutils.ood import metrics, shortcuts


def frame(correct, folds=1, **columns):
    n = len(correct)
    base = {"correct": np.array(correct, dtype=bool), "prompt": [f"p{i}" for i in range(n)]}
    return pd.DataFrame(base | {"fold": np.arange(n) % folds} | columns)


def test_auc_by_hand():
    scored = frame([1, 1, 1, 0, 0], s=[0.9, 0.7, 0.4, 0.6, 0.4])
    assert metrics.auc_table(scored, ["s"]).auc[0] == pytest.approx(4.5 / 6)


def test_auc_is_the_mean_of_scikit_learns_over_folds():
    scored = frame([1] * 30 + [0] * 30, 3, s=np.random.default_rng(0).integers(0, 5, 60))
    each = [roc_auc_score(fold.correct, fold.s) for _, fold in scored.groupby("fold")]
    row = metrics.auc_table(scored, ["s"]).iloc[0]
    assert (row.auc, row.fold_sd) == pytest.approx((np.mean(each), np.std(each, ddof=1)))


def test_the_interval_has_the_analytic_width_under_chance():
    scored = frame([1] * 200 + [0] * 200, s=np.random.default_rng(0).random(400))
    _, low, high = metrics.interval(metrics.resampled_auc(scored, ["s"]).s)
    mann_whitney_sd = (401 / (12 * 200 * 200)) ** 0.5
    assert high - low == pytest.approx(2 * 1.96 * mann_whitney_sd, rel=0.12)


def test_differences_are_paired():
    s = np.random.default_rng(0).random(40)
    draws = metrics.resampled_auc(frame([1, 0] * 20, s=s, t=2 * s), ["s", "t"])
    assert metrics.interval(draws.s - draws.t) == (0, 0, 0)


def test_a_score_that_only_knows_the_reply_is_at_chance_within_a_reply():
    scored = frame([1, 1, 1, 0, 1, 0, 0, 0], value=list("aaaabbbb"), s=[1, 1, 1, 1, 0, 0, 0, 0])
    assert metrics.resampled_auc(scored, ["s"]).s[0] == pytest.approx(0.75)
    assert metrics.resampled_auc(scored, ["s"], within="value").s[0] == pytest.approx(0.5)


def test_a_missing_probe_has_no_auc():
    assert metrics.auc_table(frame([1, 0] * 3, s=np.nan), ["s"]).auc.isna().all()


def test_brier_and_calibration_error():
    correct, p, weight = np.array([1, 0, 1, 0]), np.array([0.85, 0.85, 0.15, 0.15]), np.ones(4)
    assert metrics.calibration_error(correct, p, weight) == pytest.approx(0.35)
    weight = np.array([17, 3, 3, 17])  # now 85% of the first pair are right, and 15% of the second
    assert metrics.calibration_error(correct, p, weight) == pytest.approx(0)
    expected = brier_score_loss(correct, p, sample_weight=weight)
    assert metrics.brier(correct, p, weight) == pytest.approx(expected)


def test_rescaling_a_useless_score_gives_the_natural_accuracy():
    validation = frame([1, 0] * 20, s=0.3, weight=[0.9, 0.1] * 20)
    assert metrics.platt(validation, "s", np.array([0.3]))[0] == pytest.approx(0.9, abs=0.01)


def test_selective_risk_by_hand():
    correct, scores = np.array([True, True, False, False]), np.array([0.9, 0.5, 0.5, 0.1])
    risk = metrics.selective_risk(correct, scores, np.ones(4), np.array([0.25, 0.5, 1]))
    assert risk == pytest.approx([0, 0.25, 0.5])  # at a half, one of the two tied answers is kept
    weight = np.array([0.9, 0.9, 0.1, 0.1])
    assert metrics.selective_risk(correct, scores, weight, np.ones(1)) == pytest.approx([0.1])


def test_a_planted_shortcut_is_found_and_an_absent_one_is_not():
    correct = [1] * 30 + [0] * 30
    scored = frame(correct, 3, gold=["No" if c else "Yes" for c in correct], value="No")
    found = shortcuts.shortcut_scores(scored)
    assert metrics.auc(correct, found["the gold answer alone"]) == 1
    assert metrics.auc(correct, found["the reply alone"]) == 0.5
