"""Verdicts on made-up scores, whose AUCs are known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tomutils.ood import ID, SIMULATION, figures, sites, stress, tables, verdicts
from tomutils.ood.labels import CONFIDENCE, PROBE
from tomutils.ood.predictors import distil
from tomutils.ood.tables import auc_frame, auc_rows


def case_of(name, signals, label="pretrained"):
    """Each method's score is noise, plus its signal for a right answer."""
    rng, correct = np.random.default_rng(ord(name)), np.resize([True, False], 200)

    def made():
        facts = {"fold": 0, "prompt": name, "correct": correct, "weight": 0.5}
        methods = zip((SIMULATION, CONFIDENCE, PROBE), signals, strict=True)
        return pd.DataFrame(facts | {m: rng.normal(size=200) + k * correct for m, k in methods})

    sets = {setting: made() for setting in (ID, "one", "two")}
    task = SimpleNamespace(name=name, shifts=["one", "two"], source="")
    subject = SimpleNamespace(task=task, label=label)
    fine = dict.fromkeys(["why_unscored", "fault"], lambda setting: "")
    return SimpleNamespace(subject=subject, scored=sets.get, **fine)


def table_of(cases, shifted):
    rows = [
        tables.named(case, setting) | row
        for case, setting in tables.cells(cases, shifted=shifted)
        for row in auc_rows(case.scored(setting), None, "")
    ]
    return auc_frame(rows, "task", "setting", "subject")


@pytest.mark.parametrize(
    ("tasks", "signals", "in_distribution", "under_shift"),
    [
        ("abcd", (3, 1, 1), "reproduced", "reproduced"),
        ("abc", (3, 1, 1), "reproduced", "inconclusive"),
        ("abcd", (0, 1, 1), "not reproduced", "not reproduced"),
        ("abcd", (0, -1, -1), "not reproduced", "inconclusive"),
    ],
    ids=["better", "too few shifts", "random", "random, against flipped baselines"],
)
def test_the_two_main_claims(tasks, signals, in_distribution, under_shift):
    cases = [case_of(name, signals) for name in tasks]
    assert verdicts.in_distribution(table_of(cases, False), cases).verdict == in_distribution
    assert verdicts.under_shift(table_of(cases, True), cases).verdict == under_shift


def test_a_tuned_subject_has_no_vote_beside_pretrained_ones():
    cases = [*(case_of(name, (3, 1, 1)) for name in "abc"), case_of("d", (0, 1, 1), "stand-in")]
    found = verdicts.in_distribution(table_of(cases, False), cases)
    assert (found.verdict, found.subject_kind) == ("reproduced", "pretrained")


def test_the_chart_has_the_papers_value_for_the_same_shift_and_method():
    table = table_of([case_of("a", (3, 1, 1))], True).replace({"a": "IOI", "one": "story"})
    chart = tables.beside_paper(table)
    known = chart.dropna(subset="published")
    assert known[["setting", "method", "published"]].values.tolist() == [
        ["story", SIMULATION, 0.815]
    ]
    assert len(chart) == 6 and len(figures.main(chart).axes[0].get_xticks()) == 2


def test_a_pupil_learns_a_linear_teacher():
    points = np.random.default_rng(0).normal(size=(300, 5))

    def teacher(rows):
        return points[rows] @ [1, -2, 0, 0, 3]

    pupil = distil(teacher, lambda rows: points[rows], range(200))
    assert pupil(range(200, 300)) == pytest.approx(teacher(range(200, 300)), abs=0.1)


def test_a_degenerate_shift_leaves_the_claim_untested():
    cases = [case_of(name, (3, 1, 1)) for name in "abcd"]
    cases[0].fault = lambda setting: "all alike" * (setting == "two")
    found = verdicts.under_shift(table_of(cases, True), cases)
    assert found.verdict == "inconclusive" and "all alike" in found.note
    assert verdicts.in_distribution(table_of(cases, False), cases).verdict == "reproduced"


@pytest.mark.parametrize(("fault", "verdict"), [("", "reproduced"), ("all alike", "inconclusive")])
def test_a_degenerate_arm_leaves_the_further_claims_untested(fault, verdict):
    def arm(signals, right):
        case = case_of("a", signals)
        sample = SimpleNamespace(verified=[1] * right, answers=[1] * 10, fault=lambda _: fault)
        scored = case.scored(ID)
        return case, sample, scored.assign(**{stress.FIRST_CONFIDENCE: scored[CONFIDENCE]})

    found = {"first": arm((3, 3, 1), 9), "second": arm((3, 0, 1), 2)}
    case = found["first"][0]
    case.fault = lambda setting: fault * (setting == "one")
    rising = np.linspace(0.5, 1, 12)
    tried = pd.DataFrame({"task": "a", "setting": "one", "n": 200, "iia": rising, "auc": rising})
    tried.loc[0, "auc"] = 0.6
    findings = stress.scale_finding(found), stress.strength_finding(found, case)
    for finding in (*findings, sites.finding(tried, [case])):
        assert finding.verdict == verdict and fault in finding.note
