import csv
import math
from dataclasses import replace
from itertools import islice

import pytest

from tomutils.bip import ITEMS, Step, controls, generated, planner, policies, training
from tomutils.bip.prompts import Wording
from tomutils.errors import TomutilsError
from tomutils.storage.files import DATA

NAMES, CUES = Wording(), Wording(cues="tested")
BELIEF = "fridge", "first kitchen cabinet", "third kitchen cabinet", "bedroom"
ACTIONS = "fridge", "stove", "first kitchen cabinet", "second kitchen cabinet", "bedroom", "apple"
STEP = Step("apple", "kitchen", BELIEF, False, ACTIONS, ("fridge",), ())


def preferred(policy, step):
    (logp,) = policy([step])
    assert sum(map(math.exp, logp.values())) == pytest.approx(1)
    return [action for action in logp if logp[action] == max(logp.values())]


def test_cues_replace_the_belief_and_nothing_else():
    named, cued = (wording.prompt(STEP).splitlines() for wording in (NAMES, CUES))
    assert cued.pop(2) == "belief (it could be with the): milk, spices A C, pillows"
    assert cued == named[:2] + named[3:]
    assert CUES.answer("third kitchen cabinet") == "kitchen cabinet C"
    with pytest.raises(TomutilsError, match="locker"):
        CUES.prompt(replace(STEP, belief=("locker",)))


def test_a_tested_cue_shares_no_word_with_a_place_an_item_or_a_taught_cue():
    with (DATA / "bip_cues.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    tested = " ".join(row["tested"] for row in rows).split()
    others = " ".join([*ITEMS, *(f"{row['place']} {row['taught']}" for row in rows)])
    assert len(set(tested)) == len(tested)
    assert not set(tested) & set(others.replace("|", " ").split())


def test_a_guide_is_taught_varied_cues_and_the_same_ones_each_time():
    steps = list(islice(training.expert_steps("tests", 0), 40))
    text, again = (" ".join(map(Wording(cues="taught").prompt, steps)) for _ in range(2))
    assert text == again and "butter" in text and "yogurt" in text and "milk" not in text


def test_the_controls_by_hand():
    assert preferred(controls.copying(NAMES), STEP) == ["fridge", ACTIONS[2], "bedroom"]
    assert preferred(controls.copying(CUES), STEP) == list(ACTIONS)
    assert preferred(controls.unknowing(), STEP) == ["fridge", "stove", ACTIONS[2], "bedroom"]
    assert preferred(controls.unknowing(), replace(STEP, seen=True)) == ["apple"]


def test_with_cues_copying_can_only_guess():
    questions = [item.question for item in generated.questions(21, 0)]
    found = planner.answers(questions, controls.copying(CUES))
    assert [answer.posterior["a"] for answer in found] == pytest.approx([0.5] * 21)


def test_a_floor_bounds_the_ratio_of_guidance():
    def fixed(p):
        return lambda steps: [{"x": math.log(p), "y": math.log1p(-p)}]

    step = replace(STEP, actions=("x", "y"))
    three = fixed(0.5), fixed(0.01), fixed(1e-12)
    raw, floored = (math.exp(policies.guided(*three, f)([step])[0]["x"]) for f in (0, 0.01))
    assert raw == pytest.approx(1)
    assert floored == pytest.approx(2 / (2 + 1 / 1.01))
    with pytest.raises(TomutilsError, match="floor"):
        policies.guided(*three, -1)
