"""The shared rule, on hand-worked cases."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from tomutils.errors import TomutilsError
from tomutils.report import stats
from tomutils.report.findings import VERDICTS, claims
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import Claim, Evidence, claim_of, decide, degenerate, judged
from tomutils.storage.files import CHECKOUT

PAPERS = "lookback", "ood", "bip", "games", "rote", "synthesis"
CLAIM = Claim("a lead", control="a rival", paper_effect=0.4, unit="pair")
OURS = CLAIM._replace(paper_effect=None)


def between(low, high, n=20):
    return Estimate((low + high) / 2, low, high, n)


FULL, SMALL, NONE, WIDE, BACK = (
    between(*ends) for ends in [(0.2, 0.6), (0.1, 0.3), (-0.1, 0.1), (-0.2, 0.6), (-0.3, -0.1)]
)


@pytest.mark.parametrize(
    ("effects", "verdict", "ours"),
    [
        ([FULL], "reproduced", "supported"),
        ([SMALL], "reproduced, smaller", "supported"),
        ([NONE], "not reproduced", "unsupported"),
        ([WIDE], "underpowered", "unsupported"),
        ([BACK], "reversed", "unsupported"),
        ([FULL, SMALL], "reproduced, smaller", "supported"),
        ([FULL, WIDE], "underpowered", "unsupported"),
        ([WIDE, NONE], "not reproduced", "unsupported"),
        ([FULL, stats.mean([1])], "untestable", "untestable"),
        ([], "untestable", "untestable"),
    ],
)
def test_the_rule(effects, verdict, ours):
    assert [decide(claim, Evidence(effects))[0] for claim in (CLAIM, OURS)] == [verdict, ours]


def test_an_underpowered_claim_names_the_sample_that_would_decide():
    # The standard error is 0.8 / 3.92, and must shrink to 0.4 / 2.8: by 1 / 0.7, so 20 / 0.49.
    assert "about 41 would decide" in decide(CLAIM, Evidence([WIDE]))[1]
    narrow = Evidence([Estimate(0.2, -0.01, 0.41, 20)])
    assert "about 30 would decide" in decide(Claim("lead", paper_effect=0.4), narrow)[1]
    assert "about 41 would decide" in decide(OURS._replace(negligible=0.4), Evidence([WIDE]))[1]
    assert decide(OURS._replace(negligible=0.4), Evidence([NONE])) == ("unsupported", "")
    few = decide(CLAIM._replace(needs=21), Evidence([FULL]))
    assert few == ("underpowered", "the claim needs a sample of 21, and has 20")


@pytest.mark.parametrize(
    ("side", "effect", "verdict"),
    [
        ("above", FULL, "underpowered"),
        ("above", between(0.05, 0.2), "not reproduced"),  # short of the threshold, but no reversal
        ("below", NONE, "reproduced"),
        ("below", between(0.3, 0.5), "reversed"),
        ("within", NONE, "reproduced"),
        ("within", between(-0.5, -0.3), "reversed"),
        ("within", between(-0.4, 0.1), "underpowered"),
    ],
)
def test_a_threshold_on_each_side(side, effect, verdict):
    paper = 0.4 if side == "above" else 0.0
    claim = CLAIM._replace(threshold=0.25, side=side, paper_effect=paper)
    assert decide(claim, Evidence([effect]))[0] == verdict


def test_a_control_that_passes_too_is_a_failed_gate():
    assert decide(CLAIM, Evidence([FULL], [NONE]))[0] == "reproduced"
    assert decide(CLAIM, Evidence([FULL], [SMALL])) == ("untestable", "its control passes too")


def test_tuning_runs_widen_the_interval_and_do_not_vote():
    def over(*values):
        first, *others = (
            Evidence([between(v - 0.1, v + 0.1)], kind="tuned stand-in") for v in values
        )
        return judged(CLAIM, Evidence(first.effects, kind=first.kind, seeds=others), "", 20, "m")

    assert over(0.4).verdict == over(0.4, 0.4).verdict == "underpowered"
    assert (over(0.4, 0.4, 0.4).verdict, over(0.4, 0.4, 0.4).ci_low) == (
        "reproduced",
        pytest.approx(0.3),
    )
    spread = ttest_1samp([0.3, 0.4, 0.5], 0).confidence_interval().high - 0.4
    assert over(0.3, 0.4, 0.5).ci_low == pytest.approx(0.4 - np.hypot(0.1, spread))
    assert over(0.15, 0.4, 0.65).verdict == "underpowered"  # though each run alone would pass
    faulty = Evidence([FULL], seeds=[Evidence([FULL], faults=["it guesses"])])
    assert decide(CLAIM, faulty) == ("untestable", "it guesses")


def test_rivals_that_fare_differently_are_reported_apart():
    found = judged(CLAIM, Evidence({"a": FULL, "b": NONE}), "", 20, "m")
    assert (found.effect, found.ci_low, found.paper_effect, found.unit) == (0, -0.1, 0.4, "pair")
    assert "a, 0.40 [0.20, 0.60]: reproduced; b, 0.00 [-0.10, 0.10]: not reproduced" in found.note


def test_newcombes_interval_is_that_of_his_worked_examples():
    """Newcombe (1998), Statistics in Medicine 17: 56/70 against 48/80, and 10/10 against 0/20."""
    for (a, m, b, n), ends in {
        (56, 70, 48, 80): (0.0524, 0.3339),
        (10, 10, 0, 20): (0.6791, 1),
    }.items():
        found = stats.share_difference(pd.Series(np.arange(m) < a), pd.Series(np.arange(n) < b))
        assert (found.low, found.high) == pytest.approx(ends, abs=1e-4)


def test_few_clusters_get_students_interval():
    values = np.random.default_rng(0).random((8, 5))
    found = stats.clustered_mean(values.ravel(), np.repeat(range(8), 5))
    assert found[1:3] == pytest.approx(ttest_1samp(values.mean(axis=1), 0).confidence_interval())


def test_an_arm_is_degenerate_beyond_nine_in_ten_alike_or_one_in_ten_unreadable():
    balanced = "ab" * 10
    assert not degenerate("arm", "a" * 18 + "bb", balanced)
    assert degenerate("arm", "a" * 19 + "b", balanced) == "19 of 20 answers are “a” (arm)"
    assert not degenerate("arm", "a" * 20, "a" * 20)
    assert not degenerate("arm", [*balanced[2:], None, None], balanced)
    assert "3 of 20" in degenerate("arm", pd.Series([*balanced[3:], None, None, None]), balanced)


@pytest.mark.parametrize("effect", [FULL, BACK])
def test_a_failed_gate_leaves_no_verdict_and_is_named(effect):
    found = judged(CLAIM, Evidence([effect], [NONE], "pretrained", ["", "it guesses"]), "", 20, "m")
    assert (found.verdict, found.note) == ("untestable", "Untestable: it guesses.")
    assert (found.ci_low, found.ci_high) == (effect.low, effect.high)
    assert (found.control, found.subject_kind) == ("a rival: 0.00 [-0.10, 0.10]", "pretrained")


@pytest.mark.parametrize("paper", PAPERS)
def test_a_paper_has_three_to_five_headlines_and_each_rule_is_whole(paper):
    table = claims(paper)
    ruled = table.dropna(subset="quantity")
    assert 3 <= table.headline.count() == ruled.headline.count() <= 5
    assert ruled[["control", "unit"]].notna().all(axis=None)
    assert ruled.paper_effect[ruled.numbered.notna()].notna().all()


def test_an_exhibit_without_a_rule_cannot_be_judged():
    with pytest.raises(TomutilsError, match="timeline"):
        claim_of("lookback.timeline")


def test_the_published_scorecard_leads_with_headlines_and_names_each_rival():
    rows = pd.read_csv(CHECKOUT / "figures/scorecard.csv")
    assert rows.headline.is_monotonic_decreasing and set(rows.verdict) <= set(VERDICTS)
    decided = rows[~rows.verdict.isin(["measured", "not run"])]
    assert len(decided) and decided[["control", "unit"]].notna().all(axis=None)
