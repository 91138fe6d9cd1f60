"""The shared rule, on hand-worked cases and on results that are known to be null."""

import numpy as np
import pandas as pd
import pytest

from tomutils.errors import TomutilsError
from tomutils.report import stats
from tomutils.report.findings import claims
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import Claim, Evidence, claim_of, decide, degenerate, judged
from tomutils.storage.files import CHECKOUT

PAPERS = "lookback", "ood", "bip", "games", "rote", "synthesis"
STATED = [f"{paper}.{slug}" for paper in PAPERS for slug in claims(paper).threshold.dropna().index]
CLAIM = Claim("a share", 0.5, "a sham", 20)
HIGH, LOW, WIDE = (Estimate(v, v - w, v + w, 20) for v, w in ((0.8, 0.1), (0.2, 0.1), (0.6, 0.3)))


@pytest.mark.parametrize(
    ("effects", "controls", "verdict", "cause"),
    [
        ([HIGH], [LOW], "reproduced", ""),
        ([HIGH], [WIDE], "reproduced", ""),
        ([HIGH, WIDE], [LOW], "inconclusive", "includes the threshold"),
        ([HIGH, LOW], [LOW], "not reproduced", ""),
        ([HIGH], [HIGH], "inconclusive", "does not fail"),
        ([HIGH], [WIDE._replace(value=0.75)], "inconclusive", "does not fail"),
        ([HIGH], [], "inconclusive", "not measured"),
        ([HIGH], [stats.share([])], "inconclusive", "not measured"),
        ([HIGH._replace(n=19)], [LOW], "inconclusive", "needs a sample of 20, and has 19"),
        ([LOW._replace(n=19)], [LOW], "inconclusive", "needs a sample"),
        ([HIGH._replace(low=np.nan, high=np.nan)], [LOW], "inconclusive", "no interval"),
        ([], [], "inconclusive", "has 0"),
    ],
)
def test_the_rule(effects, controls, verdict, cause):
    found = decide(CLAIM, Evidence(effects, controls, "pretrained"))
    assert found[0] == verdict and cause in found[1] and bool(cause) == bool(found[1])


def test_an_effect_too_small_to_matter_is_excluded():
    tiny = Evidence([Estimate(0.5, 0.49, 0.51, 20)], [LOW], "pretrained")
    assert decide(CLAIM, tiny)[0] == "inconclusive"
    assert decide(CLAIM._replace(negligible=0.02), tiny)[0] == "not reproduced"


def test_a_stand_in_has_its_own_verdict_and_a_tuned_one_needs_three_seeds():
    yes, no = (Evidence([effect], [LOW], "tuned stand-in") for effect in (HIGH, LOW))

    def verdict(first, *seeds):
        return decide(CLAIM, Evidence(first.effects, first.controls, first.kind, seeds=seeds))[0]

    assert verdict(yes, yes, yes) == "shown on a stand-in"
    assert verdict(no, no, no) == "not reproduced"
    for runs in ([yes], [yes, yes], [yes, yes, no], [yes, yes, yes, no], [no, no, yes]):
        assert verdict(*runs) == "inconclusive"
    assert decide(CLAIM, Evidence([HIGH], [LOW], "stand-in"))[0] == "shown on a stand-in"


def test_a_pretrained_subjects_tuning_runs_must_agree_and_the_cause_is_named():
    yes, uncontrolled = (
        Evidence([HIGH], [LOW], "pretrained"),
        Evidence([HIGH], [HIGH], "pretrained"),
    )
    assert decide(CLAIM, Evidence([HIGH], [LOW], "pretrained", seeds=[yes, yes]))[0] == "reproduced"
    verdict, cause = decide(CLAIM, Evidence([HIGH], [LOW], "pretrained", seeds=[yes, uncontrolled]))
    assert verdict == "inconclusive" and "2 of 3" in cause and "control does not fail" in cause


def test_an_arm_is_degenerate_beyond_nine_in_ten_alike_or_one_in_ten_unreadable():
    balanced = "ab" * 10
    assert not degenerate("arm", "a" * 18 + "bb", balanced)
    assert degenerate("arm", "a" * 19 + "b", balanced) == "19 of 20 answers are “a” (arm)"
    assert not degenerate("arm", "a" * 20, "a" * 20)
    assert not degenerate("arm", [*balanced[2:], None, None], balanced)
    assert "3 of 20" in degenerate("arm", pd.Series([*balanced[3:], None, None, None]), balanced)


@pytest.mark.parametrize("effect", [HIGH, LOW])
def test_a_fault_leaves_no_verdict_and_is_named(effect):
    found = judged(CLAIM, Evidence([effect], [LOW], "pretrained", ["", "it guesses"]), "", 20, "m")
    assert (found.verdict, found.note) == ("inconclusive", "Inconclusive because it guesses.")
    assert (found.ci_low, found.ci_high) == (effect.low, effect.high)
    assert (found.control, found.subject_kind) == ("a sham: 0.20 [0.10, 0.30]", "pretrained")


@pytest.mark.parametrize("exhibit", STATED)
def test_no_stated_claim_is_passed_by_a_null_result(exhibit):
    """The subject is no different from its control, at whatever level both lie."""
    claim, rng = claim_of(exhibit), np.random.default_rng(0)
    n = max(claim.needs, 40)
    labels = np.resize([0, 1], n)
    nulls = rng.random(n), np.zeros(n), np.ones(n), labels == rng.permutation(labels)
    for null in (own.astype(float) for own in nulls):
        for offset in (0, -null.mean()):  # as a level, and as a difference
            effect, control = (stats.mean(own + offset) for own in (null, rng.permutation(null)))
            verdict, _ = decide(claim, Evidence([effect], [control], "pretrained"))
            assert verdict in ("inconclusive", "not reproduced")


@pytest.mark.parametrize("paper", PAPERS)
def test_a_paper_has_three_to_five_headlines_and_each_rule_is_whole(paper):
    table = claims(paper)
    ruled = table.dropna(subset="threshold")
    assert 3 <= table.headline.count() == ruled.headline.count() <= 5
    assert ruled[["quantity", "control", "needs"]].notna().all(axis=None)


def test_an_exhibit_without_a_rule_cannot_be_judged():
    with pytest.raises(TomutilsError, match="timeline"):
        claim_of("lookback.timeline")


def test_exchanging_the_sides_cancels_a_steady_difference():
    ours, theirs = pd.Series(np.full(10, 3.0)), pd.Series(np.ones(10))
    assert stats.paired_difference(ours, theirs).value == 2
    assert stats.paired_difference(ours, theirs, shuffled=True).value == 0


def test_every_published_verdict_on_a_claim_names_its_control():
    rows = pd.read_csv(CHECKOUT / "figures/scorecard.csv")
    decided = rows[rows.verdict.str.contains("reproduced|stand-in")]
    assert len(decided) and decided.id[decided.control.isna()].tolist() == []
