"""Subjects that have no skill, put through each paper's own evidence. Few may pass any claim."""

import numpy as np
import pandas as pd
import pytest

from tomutils.bip import tables as bip_tables
from tomutils.games import tables as games_tables
from tomutils.lookback import fresh
from tomutils.lookback import verdicts as lookback_verdicts
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.lookback.pairs import Selection
from tomutils.lookback.sweeps import Sweep
from tomutils.ood import gains
from tomutils.report import stats
from tomutils.report.findings import claims
from tomutils.report.verdicts import Evidence, claim_of, decide
from tomutils.rote import tables as rote_tables

PAPERS = "lookback", "ood", "bip", "games", "rote", "synthesis"
STATED = [f"{paper}.{slug}" for paper in PAPERS for slug in claims(paper).quantity.dropna().index]
PASSES = "reproduced", "reproduced, smaller", "supported"
SUBJECTS = 60


def assert_few_pass(exhibit, evidence_of, subjects=SUBJECTS):
    rng, claim = np.random.default_rng(0), claim_of(exhibit)
    verdicts = [decide(claim, evidence_of(rng))[0] for _ in range(subjects)]
    assert np.isin(verdicts, PASSES).mean() <= 0.05


@pytest.mark.parametrize("units", [3, 16])
@pytest.mark.parametrize("exhibit", STATED)
def test_an_effect_that_is_just_at_the_threshold(exhibit, units):
    threshold = claim_of(exhibit).threshold
    assert_few_pass(
        exhibit, lambda rng: Evidence(stats.mean(rng.normal(threshold, 0.1, units))), 200
    )


def patched(answer, n, series, layers):
    """Trials of a subject that gives `answer(expected places)` after any patch but at layer 0."""
    expected = np.resize([1, 2], n)
    said = {(s, at): answer(expected) if at else 3 - expected for s in series for at in layers}
    trials = pd.concat(
        pd.DataFrame(
            {"series": s, "layer": at, "pair": range(n), "hit": places == expected}
        ).assign(
            said_place=[f"option {k}" for k in places],
            expected_place=[f"option {k}" for k in expected],
        )
        for (s, at), places in said.items()
    )
    return trials.assign(expected_logp=0.0).reset_index(drop=True)


ANSWERS = {
    "a coin": lambda rng: lambda expected: rng.integers(1, 3, len(expected)),
    "the last drink": lambda rng: lambda expected: np.full(len(expected), 2),
}


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
@pytest.mark.parametrize(
    ("exhibit", "series"), [("answer_pointer", [FULL, CONTROL]), ("character_oi", [FULL])]
)
def test_a_model_that_any_patch_confuses(exhibit, series, answer):
    def evidence(rng):
        trials = patched(answer(rng), 20, series, range(4))
        trials = trials[(trials.series == FULL) | (trials.layer == 1)]
        sweep = Sweep("null", 5, False, Selection([None] * 20), trials)
        return lookback_verdicts.has_window.read(sweep)[0]

    assert_few_pass(f"lookback.{exhibit}", evidence, 40)


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_a_model_that_only_the_real_donor_confuses(answer):
    def evidence(rng):
        trials = patched(answer(rng), 160, [FULL], [1]).assign(kept=True, patch="pointer")
        unmoved = trials.assign(series=CONTROL, hit=False)
        return Evidence(fresh.lead(pd.concat([trials, unmoved]), "pointer"))

    assert_few_pass("lookback.fresh_pointer", evidence)


@pytest.mark.parametrize("rivals_signal", [0, -1], ids=["blind rival", "flipped rival"])
def test_a_random_score_under_shift(rivals_signal, monkeypatch):
    monkeypatch.setattr("tomutils.ood.metrics.RESAMPLES", 1)  # only the shifts are resampled

    def evidence(rng):
        correct = np.resize([True, False], 160)
        names = {"task": "t", "subject": "s", "setting": np.repeat(list("abcd"), 40), "prompt": "p"}
        scores = {"null": rng.random(160), "rival": rng.normal(rivals_signal * correct)}
        trials = pd.DataFrame(names | scores | {"fold": 0, "correct": correct})
        found = gains.judged(trials, "null", ["rival"])
        return Evidence(found["effect"], faults=found["faults"])

    assert_few_pass("ood.table_fresh_shifts", evidence, 40)


def test_a_shuffled_guide_whose_runs_help_or_harm_by_luck():
    def evidence(rng):
        answers = np.resize(["a", "b"], 200)

        def policy(name, run, accuracy):
            correct = rng.random(200) < accuracy
            facts = {"policy": name, "run": run, "question": range(200), "answer": answers}
            choice = np.where(correct, answers, np.roll(answers, 1))
            return pd.DataFrame(
                facts
                | {"episode": np.arange(200) // 10, "correct": 1.0 * correct, "choice": choice}
            )

        runs = [policy("guided", run, rng.normal(0.7, 0.1)) for run in (1, 2, 3)]
        return bip_tables.evidence(pd.concat([policy("large", 0, 0.7), *runs]), ("guided", "large"))

    assert_few_pass("bip.table_strong", evidence, 40)


@pytest.mark.parametrize("exhibit", ["table_tit_for_tat", "table_long_context"])
def test_random_moves_beside_perfect_predictions(exhibit):
    def evidence(rng):
        def played(regrets):
            facts = {
                "game": "rps",
                "partner": "p",
                "episode": range(16),
                "spread": 2,
                "accuracy": 1.0,
            }
            return pd.DataFrame(facts | {"regret": regrets.mean(axis=1), "tom_regret": 0.0})

        null, dice = (played(rng.integers(0, 3, (16, 40))) for _ in range(2))
        margins = games_tables.between(null, played(np.zeros((16, 40))), dice)
        assert margins["losing to the tabular learner"].low > 0
        return Evidence(margins, faults=[games_tables.unskilled(null)])

    assert_few_pass(f"games.{exhibit}", evidence)


def test_random_moves_do_not_settle_on_a_wrong_one():
    def evidence(rng):
        null, dice = (rng.multinomial(50, [1 / 3] * 3, 16)[:, ::2].max(axis=1) for _ in range(2))
        return Evidence(stats.paired_difference(pd.Series(null / 50), pd.Series(dice / 50)))

    assert_few_pass("games.fig_rps_always_rock", evidence, 200)


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_predictor_of_actions_that_has_watched_nothing(is_constant):
    def evidence(rng):
        actual = rng.integers(0, 6, 300)
        facts = {"protocol": "multi-step", "episode": np.arange(300) // 10, "actual": actual}
        guesses = {
            "null": rng.integers(0, 1 if is_constant else 6, 300),
            "rival": rng.integers(0, 6, 300),
        }
        trials = pd.concat(
            pd.DataFrame(
                facts | {"method": name, "predicted": said, "accuracy": 1.0 * (said == actual)}
            )
            for name, said in guesses.items()
        )
        return rote_tables.evidence(trials, "null", ["rival"])

    assert_few_pass("rote.fig_scripted_accuracy", evidence, 40)
