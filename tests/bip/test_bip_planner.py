import math
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from test_bip_parser import GOALS, text

from tomutils import TomutilsError, bip
from tomutils.bip import baselines, benchmark, generated, muma, planner, study, tables
from tomutils.bip.lesson import FAR, SLIP
from tomutils.bip.prompts import THEMES, Wording, renaming
from tomutils.household import simulator
from tomutils.household.apartment import Hypothesis
from tomutils.report.verdicts import Evidence, claim_of, decide


def about(place, goal="salmon"):
    return (
        f"If Ann has been trying to get a {goal}, w{GOALS[1 : GOALS.index('(a)')]}"
        f"(a) Ann thinks that the {goal} is inside the {place}. "
        f"(b) Ann thinks that the {goal} is not inside the {place}."
    )


def test_a_hand_worked_posterior():
    # Here: 7 containers. Elsewhere: 2 cabinets and 2 rooms' surfaces. 11 actions in all.
    story = "Ann is in the kitchen. She walks towards the fridge."
    with_it = (1 + SLIP) / (7 + 4 * FAR + 11 * SLIP)
    without = (1 + SLIP) / (6 + 4 * FAR + 11 * SLIP)
    found = bip.answer(text(story=story, asking=about("stove")))
    assert found.posterior == pytest.approx(
        {"a": with_it / (with_it + without), "b": without / (with_it + without)}
    )
    assert found.choice == "b"


def test_closing_the_door_on_a_goal_refutes_it_but_opening_does_not():
    assert bip.answer(text()).posterior["b"] > 0.98
    opened = bip.answer(text(story="Ann is in the kitchen. She opens the fridge."))
    assert (opened.choice, opened.posterior["a"]) == ("a", 0.5)


def test_a_goal_on_a_surface_is_seen_from_anywhere_in_the_room():
    story = "Ann is in the bedroom. She walks to the kitchen."
    assert bip.answer(text(story=story, asking=GOALS.replace("an apple", "a book"))).choice == "b"


@pytest.mark.parametrize(("place", "inside"), [("fridge", 0), ("stove", 1)])
def test_looking_settles_a_belief_whatever_it_was(place, inside):
    story = f"Ann is in the kitchen. She opens the {place}."
    assert bip.answer(text(story=story, asking=about(place))).posterior["a"] == pytest.approx(
        inside
    )


def test_swapping_the_options_swaps_the_posterior():
    for item in generated.questions(24, 0, generated.SHORTCUT_FREE):
        swapped = replace(item.question, options=item.question.options[::-1])
        straight, turned = planner.answers([item.question, swapped])
        assert straight.posterior["a"] == pytest.approx(turned.posterior["b"], abs=1e-12)


def test_the_tracker_agrees_with_the_simulated_person():
    rng = random.Random(0)
    for _ in range(100):
        episode = simulator.draw_episode(rng, doubts=rng.random() < 0.5)
        mind = planner.Mind(episode.apartment, episode.start, episode.truth)
        for visit in episode.visits:
            step = mind.step(visit)
            assert step.seen == (visit.target == episode.truth.goal)
            assert step.seen or visit.target in (*step.belief, *step.belief_rooms)
            assert sum(map(math.exp, bip.rational([step])[0].values())) == pytest.approx(1)
            mind.update(visit)


def test_the_shortcut_is_at_chance_where_the_planner_is_not():
    items = generated.questions(240, 7, generated.SHORTCUT_FREE)
    chose_a = [baselines.shortcut(item.question) for item in items]
    assert study.trials("", items, chose_a).correct.mean() == 0.5
    assert np.mean([bip.answer(i.question.text).choice == i.answer for i in items]) >= 0.9


@pytest.mark.parametrize("steps", [2, 25])
def test_plans_have_the_length_asked_for(steps):
    assert {len(i.question.visits) for i in generated.questions(3, 0, ["2.4"], steps)} == {steps}


@pytest.mark.parametrize(
    "policy",
    [
        lambda steps: [],
        lambda steps: [{} for _ in steps],
        lambda steps: [dict.fromkeys(s.actions, math.nan) for s in steps],
    ],
)
def test_a_faulty_policy_is_refused(policy):
    with pytest.raises(TomutilsError, match="finite log-probability"):
        bip.answer(text(), policy=policy)


def test_video_frames_are_matched_to_decisions():
    story = "Ann is in the kitchen. She opens and closes the stove. She walks to the fridge."
    frames = [
        ["kitchentable"],
        [],
        ["stove"],
        ["stove", "salmon"],
        ["stove", "kitchencabinet"],
        ["fridge"],
    ]
    question = benchmark.aligned(
        bip.parse(text(story=story)), {str(i): f for i, f in enumerate(frames)}
    )
    assert [v.near for v in question.visits] == [("kitchen table",), ("stove", "kitchen cabinet")]
    assert "close to: kitchen table" in Wording().prompt(
        planner.track(question, Hypothesis("book"))[0][0]
    )


def test_samples_are_balanced_nested_and_held_out_first():
    items = generated.questions(70, 0)
    items = [replace(i, split=benchmark.DEVELOPMENT) if i.number < 21 else i for i in items]
    sample = benchmark.stratified(items, 14, seed=3)
    assert sorted(i.type for i in sample) == sorted([*benchmark.TYPES] * 2)
    assert {i.split for i in sample} == {benchmark.HELD_OUT}
    assert benchmark.stratified(items, 600, seed=3)[:14] == sample


def test_themes_rename_whole_names_and_the_castle_is_its_own():
    west = Wording("wild west")
    assert west.renamed("wine, wine glass, bathroom cabinet, bedroom cabinet") == (
        "whiskey, shot glass, washstand, bunk room supply cabinet"
    )
    assert west.answer("third kitchen cabinet") == "storage shelf C"
    assert len({tuple(renaming(theme).values()) for theme in THEMES}) == 5
    assert len(set(renaming("medieval castle").values())) == 28


def test_only_the_papers_format_shows_the_scene():
    step = planner.track(bip.parse(text()), Hypothesis("salmon"))[0][0]
    assert "The stove holds a salmon" in Wording(paper_format=True).prompt(step)
    assert Wording().prompt(step) == (
        "goal: salmon\nstate: in the kitchen\nbelief (where it could be): bedroom cabinet, "
        "kitchen cabinet A B C D, fridge, stove, microwave, bathroom cabinet, bedroom, "
        "living room\naction: walk to the"
    )


def results(policy, correct, types="aaab"):
    rows = pd.DataFrame({"policy": policy, "correct": correct, "type": list(types)})
    return rows.assign(question=rows.index, episode=rows.index)


def test_the_two_averages_differ_as_they_should():
    table = tables.accuracy(results("p", [1, 1, 1, 0])).set_index("questions").accuracy
    assert (table["by question"], table["by type"]) == (0.75, 0.5)


@pytest.mark.parametrize(("n", "verdict"), [(8, "underpowered"), (400, "reproduced")])
def test_agreement_on_a_few_questions_does_not_prove_a_match(n, verdict):
    both = pd.concat([results(name, [1] * n, "a" * n) for name in "pq"])
    evidence = Evidence([tables.gain(both, "p", "q")])
    assert decide(claim_of("bip.table_peft"), evidence)[0] == verdict


def test_muma_scores_the_act_under_each_option_and_honours_least():
    story = 'Al asked, "Where is it?" Bo said, "On the desk." Al found it.'
    asking = "Given the above interaction, if Bo helps, which is MOST likely?\nA) x\nB) y\nC) z"
    most = muma.Item(1, 1, "belief", "B", story, asking)
    assert most.hypotheses()[1] == (
        'Al asked, "Where is it?" Bo said, [...] Al found it.\n\nBo helps. y. So the reply was:',
        '"On the desk."',
    )
    least = replace(most, question=asking.replace("MOST", "LEAST"))
    assert muma.plan([most, least], lambda pairs: [-2, -1, -3] * 2) == ["B", "C"]


def test_a_muma_option_does_not_give_away_the_move():
    options = "\n".join(
        f"{x}) Bo believed {x}: she moved the cup to the desk to help Al." for x in "ABC"
    )
    item = muma.Item(
        1, 1, "", "A", "Al left a cup. Later, Bo took it. She left.", f"Which?\n{options}"
    )
    assert item.hypotheses()[0] == (
        "Al left a cup.\n\nBo believed A: she wants to help Al. So this happened:",
        "Later, Bo took it. She left.",
    )
