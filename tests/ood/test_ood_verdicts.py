"""Verdicts on made-up scores, whose AUCs are known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp
from sklearn.metrics import roc_auc_score

from tomutils.ood import (
    ID,
    SIMULATION,
    Settings,
    Study,
    controls,
    exhibits,
    figures,
    gains,
    stress,
    tables,
)
from tomutils.ood.case import Case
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
    case = Case(subject, None)
    case.problem = ""
    case.scored, case.why_unscored, case.fault = sets.get, lambda _: "", lambda _: ""
    return case


@pytest.fixture
def finding(tmp_path, monkeypatch):
    """A function that gives the finding which an exhibit saves for some cases."""
    study = Study(Settings(tasks="PriceTag", released_folds=0, out_dir=tmp_path, size="quick"))
    saved = []
    monkeypatch.setattr(study.report, "save", lambda slug, table, found, **_: saved.append(found))

    def of(cases, exhibit, *args):
        monkeypatch.setattr(Study, "cases", cases)
        exhibit(study, *args)
        return saved.pop()

    return of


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
        ("abcd", (1, 1, 1), "reproduced, smaller", "not reproduced"),
        ("abcd", (0, 1, 1), "not reproduced", "reversed"),
        ("abcd", (0, -1, -1), "not reproduced", "untestable"),
    ],
    ids=["better", "no better", "random", "random, against flipped baselines"],
)
def test_the_two_main_claims(tasks, signals, in_distribution, under_shift, finding):
    cases = [case_of(name, signals) for name in tasks]
    assert finding(cases, exhibits.table_id_auc, table_of(cases, False)).verdict == in_distribution
    assert finding(cases, exhibits.table_ood_auc, table_of(cases, True)).verdict == under_shift


def test_a_tuned_subject_has_no_vote_beside_pretrained_ones(finding):
    cases = [*(case_of(name, (3, 1, 1)) for name in "abc"), case_of("d", (0, 1, 1), "stand-in")]
    found = finding(cases, exhibits.table_id_auc, table_of(cases, False))
    assert (found.verdict, found.subject_kind) == ("reproduced", "pretrained")


def test_the_chart_has_the_papers_gain_for_the_same_shift_and_rival():
    trials = tables.scores([case_of("a", (3, 1, 1))], shifted=True)
    trials = trials.replace({"task": {"a": "IOI"}, "setting": {"one": "Chinese names"}})
    chart = gains.beside_paper(gains.table(trials, [SIMULATION], [CONFIDENCE, PROBE]))
    known = chart.dropna(subset="published").set_index("against").published
    assert known.to_dict() == pytest.approx({CONFIDENCE: 0.997 - 0.767, PROBE: 0.997 - 0.607})
    assert len(chart) == 6 and len(figures.gains("", chart).axes[0].get_yticks()) == 3


def test_a_mean_gains_interval_is_over_shifts_and_not_over_prompts():
    """Simulation is far ahead on one task's shifts and far behind on the other's."""
    trials = tables.scores([case_of("a", (3, 0, 0)), case_of("b", (1, 3, 3))], shifted=True)
    by_hand = [
        roc_auc_score(rows.correct, rows[SIMULATION]) - roc_auc_score(rows.correct, rows[PROBE])
        for _, rows in trials.groupby(["task", "setting"])
    ]
    (lead,) = gains.judged(trials, SIMULATION, [PROBE])["effect"].values()
    assert lead[1:3] == pytest.approx(ttest_1samp(by_hand, 0).confidence_interval())
    assert lead.low < 0 < lead.value and lead.n == 4


def test_a_pupil_learns_a_linear_teacher():
    points = np.random.default_rng(0).normal(size=(300, 5))

    def teacher(rows):
        return points[rows] @ [1, -2, 0, 0, 3]

    pupil = distil(teacher, lambda rows: points[rows], range(200))
    assert pupil(range(200, 300)) == pytest.approx(teacher(range(200, 300)), abs=0.1)


def test_a_degenerate_shift_leaves_the_claim_untested(finding):
    cases = [case_of(name, (3, 1, 1)) for name in "abcd"]
    cases[0].fault = lambda setting: "all alike" * (setting == "two")
    found = finding(cases, exhibits.table_ood_auc, table_of(cases, True))
    assert found.verdict == "untestable" and "all alike" in found.note
    assert finding(cases, exhibits.table_id_auc, table_of(cases, False)).verdict == "reproduced"


@pytest.mark.parametrize(("fault", "verdict"), [("", "reproduced"), ("all alike", "untestable")])
def test_a_degenerate_arm_leaves_the_further_claims_untested(fault, verdict, finding, monkeypatch):
    def arm(signals, right):
        case = case_of("a", signals)
        sample = SimpleNamespace(accuracy=right / 10, answers=[1] * 10, fault=lambda _: fault)
        scored = case.scored(ID)
        return case, sample, scored.assign(**{stress.FIRST_CONFIDENCE: scored[CONFIDENCE]})

    found = {"first": arm((3, 3, 1), 9), "second": arm((3, 1, 1), 2)}
    case = found["first"][0]
    case.fault = lambda setting: fault * (setting == "one")
    rising = np.linspace(0.5, 1, 12)
    tried = pd.DataFrame({"task": "a", "setting": "one", "n": 200, "iia": rising, "auc": rising})
    tried.loc[0, "auc"] = 0.6
    tried = tried.assign(subject="toy", token="last", low=rising, high=rising)
    monkeypatch.setattr(
        controls, "sites", lambda cases: tried.assign(iia_low=rising, iia_high=rising)
    )
    monkeypatch.setattr(tables, "counts", lambda sample: {})
    given_to = {
        stress.model_scale: found,
        stress.shift_strength: found,
        exhibits.fig_iia_vs_auc: [case],
    }
    for exhibit, given in given_to.items():
        saved = finding([case], exhibit, given)
        assert saved.verdict == verdict and fault in saved.note
