import pandas as pd
import pytest

from tomutils.bip import tables
from tomutils.report import verdicts


def answers(policy, correct, **columns):
    numbers = range(len(correct))
    rows = {"policy": policy, "question": numbers, "episode": numbers, "correct": correct}
    return pd.DataFrame(rows | columns)


def test_a_gain_pairs_by_question_whatever_the_order():
    ours, theirs = answers("a", [1, 0] * 10), answers("b", [1, 0] * 10)
    in_order = tables.gain(pd.concat([ours, theirs]), "a", "b")
    assert tables.gain(pd.concat([ours, theirs[::-1]]), "a", "b") == in_order
    assert in_order.value == 0 and in_order.high < 0.2


def test_a_gain_counts_only_questions_that_both_answered():
    trials = pd.concat([answers("a", [1, 1, 0, 0]), answers("b", [0, 1, 0, 1])[:3]])
    gain = tables.gain(trials, "a", "b")
    assert (gain.value, gain.n) == (pytest.approx(1 / 3), 3)


def test_a_question_is_paired_within_its_theme():
    ours = [answers("a", [1] * 10, theme="sea"), answers("a", [0] * 10, theme="sky")]
    theirs = [part.assign(policy="b") for part in reversed(ours)]
    gain = tables.gain(pd.concat([*ours, *theirs]), "a", "b")
    assert (gain.value, gain.n) == (0, 20) and gain.high < 0.2


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ("abab", "abba", "reproduced"),
        ("abab", "aaaa", "untestable"),
        ("abba", "baba", "untestable"),
        ("abba", "abab", "reversed"),
    ],
    ids=["better", "a constant rival", "no better than a guess", "worse"],
)
def test_a_gain_needs_a_working_rival_and_must_beat_a_guess(ours, theirs, verdict):
    right = list("abab" * 20)
    arms = [
        answers(name, (pd.Series(said) == right) * 1.0, choice=said, answer=right)
        for name, said in (("ours", list(ours * 20)), ("theirs", list(theirs * 20)))
    ]
    evidence = tables.evidence(pd.concat(arms), ("ours", "theirs"))
    assert verdicts.judged("bip.table_main", evidence, "", 80, "").verdict == verdict


@pytest.mark.parametrize(
    ("runs", "verdict"),
    [
        (["abab"] * 3, "reproduced"),
        (["abab", "abab", "abba"], "underpowered"),
        (["abab"], "untestable"),
    ],
)
def test_a_gain_is_judged_over_the_tuning_runs(runs, verdict):
    def arm(policy, said, run):
        right = [float(a == b) for a, b in zip(said * 100, "abab" * 100, strict=True)]
        return answers(policy, right, choice=list(said * 100), answer=list("abab" * 100), run=run)

    tuned = [arm("guided", said, run) for run, said in enumerate(runs, 1)]
    trials = pd.concat([arm("alone", "abba", 0), *tuned])
    evidence = tables.evidence(trials, ("guided", "alone"))
    assert verdicts.judged("bip.table_larger_models", evidence, "", 400, "").verdict == verdict
    assert tables.worded_gains(trials, ("guided", "alone")).count("+50 [") == runs.count("abab")
