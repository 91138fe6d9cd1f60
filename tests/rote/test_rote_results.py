from itertools import repeat

import numpy as np
import pandas as pd
import pytest
from test_rote_inference import STEPS, teacher_forced
from test_rote_scripts import script

from tomutils.rote import (
    LEFT,
    RIGHT,
    by_count,
    cloning,
    draw_episodes,
    from_prior,
    protocols,
    tables,
)
from tomutils.rote.baselines import RepeatLast
from tomutils.rote.episodes import Episode
from tomutils.rote.methods import rote, rote_on
from tomutils.rote.world import NAMES

EPISODES = [Episode(name, "t", STEPS) for name in "ab"]


def test_a_curve_equals_inference_from_scratch_at_each_count():
    episodes = draw_episodes(4, 0, "curves")
    pools = [list(from_prior(episode.evidence, 5, i)) for i, episode in enumerate(episodes)]
    pools[0][0] = script("jump()")
    curves = by_count(episodes, {"m": pools}).set_index(["programs", "k"]).sort_index()
    assert curves.accuracy.nunique() > 3
    for n in (1, 2, 5):
        for k in (1, 10):
            method = rote_on(episodes, [pool[:n] for pool in pools], seed=0, top_k=k)
            slow = tables.per_episode(protocols.evaluate(method, episodes, label="m"), "m")
            assert curves.loc[(n, str(k))].accuracy.tolist() == pytest.approx(slow.tolist())


def test_a_spare_joins_only_for_a_weak_program():
    good = script('until_blocked("left")\nuntil_blocked("right")')
    pools = {"m": [[script('act("left")'), script('act("stay")')]]}
    curve = by_count(EPISODES[:1], pools, {"m": [[good]]}).query("k == '10'")
    assert curve.accuracy.tolist() == pytest.approx([0.4, 1])


def test_running_through_at_once_scores_as_step_by_step_does_when_a_program_fails_late():
    late = script('until_blocked("left")\nuntil_blocked("right")\nassert obs["time"] < 21')
    method = rote([late, script('act("left")')], seed=0)
    slow = teacher_forced(method(EPISODES[0].evidence), EPISODES[0].future[:10])
    rows = protocols.evaluate(method, EPISODES[:1]).query("protocol == 'multi-step'")
    assert rows.accuracy.tolist() == slow and 0.5 < np.mean(slow) < 1


def test_only_the_protocol_with_feedback_tells_a_baseline_the_true_actions():
    episode = Episode("a", "t", STEPS, elsewhere=STEPS)  # llrrrrllll, after 19 steps that end on l
    rows = protocols.evaluate(RepeatLast, [episode], [protocols.NEW_LAYOUT, protocols.FEEDBACK])
    predicted = rows.groupby("protocol").predicted.agg(list)
    last, actions = STEPS[18]["action"], [step["action"] for step in STEPS]
    assert predicted[protocols.MULTI] == predicted[protocols.NEW_LAYOUT] == [last] * 10
    assert predicted[protocols.FEEDBACK] == [last, *actions[:9]]


def test_feedback_reweighs_the_programs_and_leaves_them_frozen_for_the_other_protocols():
    def walking(action):
        return [step | {"action": action} for step in STEPS]

    episode = Episode("a", "t", walking(LEFT), elsewhere=walking(RIGHT), observed=2)
    method = rote([lambda seen: LEFT, lambda seen: RIGHT], seed=0)
    rows = protocols.evaluate(method, [episode], [protocols.FEEDBACK, protocols.NEW_LAYOUT])
    accuracy = rows.groupby("protocol").accuracy.agg(list)
    assert accuracy[protocols.NEW_LAYOUT] == [0] * 10
    assert accuracy[protocols.FEEDBACK] == [0, 0, 0.5] + [1] * 7


def test_with_a_column_agent_intervals_are_over_agents():
    scores = {"ours": [1, 1, 1, 0.5], "theirs": [0, 0.5, 1, 0.5]}
    trials = pd.concat(
        pd.DataFrame({"method": name, "episode": list("abcd"), "accuracy": accuracy})
        for name, accuracy in scores.items()
    )
    by_agent = trials.assign(agent=list("xxxy") * 2)
    assert tables.lead(trials, "ours", "theirs")[::3] == (0.375, 4)
    assert tables.lead(by_agent, "ours", "theirs")[::3] == (0.25, 2)
    assert tables.means(by_agent, ["method"]).accuracy.tolist() == [0.75, 0.5]


def test_the_papers_cloning_sees_the_room_and_no_action():
    seen = STEPS[0]["observation"]
    picture, ((x, y),) = cloning.frame(seen, LEFT), seen["agent_locations"]
    assert (picture == cloning.frame(seen, RIGHT)).all()
    assert picture[:, y, x].min() >= 0.75 and picture[:, 0, 0] == pytest.approx([0.5] * 3, abs=0.01)
    episodes = draw_episodes(3, 0, "training", {"left": lambda now: repeat(LEFT)})
    clone = cloning.Clone(STEPS[:3], cloning.on_frames(episodes, 40, 0))
    chances = clone.probabilities(seen)
    assert max(chances, key=chances.get) == LEFT


def test_chance_is_never_shown_as_the_score_of_no_program():
    methods = {"none": rote([script("jump()")], seed=0), "repeat": RepeatLast}
    trials = pd.concat(protocols.evaluate(m, EPISODES, label=name) for name, m in methods.items())
    assert tables.told(tables.accuracy(trials, "none")) == "no program ran"
    assert tables.means(trials, ["method"]).accuracy.isna().tolist() == [True, False]
    assert "cannot be compared" in tables.compared(trials, "none", "repeat")
    moves = tables.move_by_move(trials[trials.episode == "a"]).set_index("method")
    assert set(moves.loc["none"]) == {"-"}
    assert moves.loc["repeat"].tolist() == [NAMES[STEPS[18]["action"]]] * 10
    assert moves.loc["Actual"].tolist() == [NAMES[step["action"]] for step in STEPS[19:29]]


@pytest.mark.parametrize(("start", "each", "at"), [(100, 0, 49), (100, 3, None), (1, 0, 1)])
def test_a_method_breaks_even_where_its_line_meets_the_rivals(start, each, at):
    costs = {"programs": (start, each), "asking": (3, 2), "other": (0, 1)}
    rows = [(name, n, a + b * n) for name, (a, b) in costs.items() for n in range(31)]
    table = pd.DataFrame(rows, columns=["method", "predictions", "seconds"])
    found = tables.breaking_even(table, "programs", "asking").dropna(subset="breaks_even_at")
    expected = {"programs": at, "asking": at} if at else {}
    assert found.groupby("method").breaks_even_at.first().to_dict() == expected


def test_times_are_averaged_geometrically():
    times = pd.DataFrame({"method": "m", "predictions": 0, "seconds": [0.1, 1, 10]})
    (row,) = tables.durations(times).itertuples()
    assert row.seconds == pytest.approx(1) and row.low == pytest.approx(1 / row.high)
