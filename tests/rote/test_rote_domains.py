import json
import random

import numpy as np
import pandas as pd
import pytest

from tomutils import TomutilsError
from tomutils.rote import infer, read_steps
from tomutils.rote.episodes import draw_episodes
from tomutils.storage.files import DATA

MOVES = ["rock", "paper", "scissors"]


def drawn(rng):
    return {
        "mine": rng.randrange(3),
        "theirs": rng.choice(MOVES),
        "room": {"heat": rng.uniform(10, 30), "lamps": [rng.random() < 0.5, None]},
    }


RULES = {
    "a threshold within": lambda obs, before, t: "open" if obs["room"]["heat"] > 21 else "shut",
    "two fields together": lambda obs, before, t: (obs["mine"] + MOVES.index(obs["theirs"])) % 3,
    "the step before": lambda obs, before, t: before["theirs"] if t else "rock",
    "a cycle of six numbers": lambda obs, before, t: t % 6,
    "truth values": lambda obs, before, t: not obs["room"]["lamps"][0],
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_is_recovered_from_a_noisy_log(rule):
    rng = random.Random(0)
    seen = [drawn(rng) for _ in range(190)]
    truth = [rule(obs, seen[t - 1], t) for t, obs in enumerate(seen)]
    noisy = [rng.choice(truth) if rng.random() < 0.05 else action for action in truth[:150]]
    ensemble = infer([{"observation": o, "action": a} for o, a in zip(seen, noisy, strict=False)])
    hits = 0
    for obs, action in zip(seen[150:], truth[150:], strict=True):
        hits += ensemble.predict(obs) == action
        ensemble.observe(obs, action)
    assert hits >= 38 and not ensemble.failures


def test_random_actions_get_no_rule():
    rng = random.Random(0)
    steps = [{"observation": drawn(rng), "action": rng.choice(MOVES)} for _ in range(150)]
    assert "if " not in infer(steps).programs[0].source


def test_a_file_a_frame_and_a_list_agree():
    path = DATA / "examples/crossing.csv"
    steps = read_steps(path)
    assert steps[2] == {"observation": {"light": "green", "queue": 6}, "action": "wait"}
    assert infer(steps).programs == infer(pd.read_csv(path)).programs
    assert infer(steps).predict({"light": "red", "queue": np.int64(9)}) == "wait"


def read(tmp_path, text):
    (path := tmp_path / "log").write_text(text, encoding="utf-8")
    return read_steps(path)


def test_numbers_in_a_table_are_read_as_people_type_them(tmp_path):
    typed = ["3,75", ".5", "+3", "−2", "1e2", "4.0"]
    steps = read(tmp_path, "x;action\n" + "".join(f"{text};go\n" for text in typed))
    assert [step["observation"]["x"] for step in steps] == [3.75, 0.5, 3, -2, 100, 4]


def test_a_column_of_codes_stays_text(tmp_path):
    steps = read(tmp_path, "agent,action\n007,go\n123,wait")
    assert [step["observation"]["agent"] for step in steps] == ["007", "123"]


def test_json_keeps_its_own_types(tmp_path):
    seen = {"code": "123", "word": "true", "land": "NA", "text": "[1]", "n": 123}
    assert read(tmp_path, json.dumps(seen | {"action": "1"})) == [
        {"observation": seen, "action": "1"}
    ]


def test_a_cell_may_hold_the_word_action(tmp_path):
    assert read(tmp_path, "genre,action\naction,watch\ngenre,action\ndrama,action") == [
        {"observation": {"genre": "action"}, "action": "watch"},
        {"observation": {"genre": "drama"}, "action": "action"},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,x,action\n1,2,go", "row 2 has two different values for 'x'"),
        ("x,observation.x,action\n1,2,go", "row 2 has two different values for 'x'"),
        ('{"x": 1, "x": 2, "action": "go"}', "line 1 has two different values for 'x'"),
        ("x;action\n1,200;go", "row 2: x '1,200' may be a decimal or thousands"),
        ("x;action\n1.200,5;go", "row 2: x '1.200,5' has its digits in groups"),
        ("x,episode_id,action\n1,1,go\n1,2,go", "'episode_id' is not known"),
        ("x,episode,action\n1,a,go\n1,A,go", "row 3 begins a second episode"),
        ("x,action\n2,go\n(3.5),go", r"row 3: x '\(3.5\)' stands among numbers"),
        ("x,action\n1,go\n2,Go", "row 3: .*'go' and 'Go' may be one label or two"),
        ("participant.code,action\nab,go\ncd,go", "row 3 begins a second episode"),
    ],
)
def test_a_log_that_could_be_read_in_two_ways_is_refused(tmp_path, text, message):
    with pytest.raises(TomutilsError, match=message):
        read(tmp_path, text)


def test_steps_in_memory_lose_no_column_and_join_no_episodes():
    with pytest.raises(TomutilsError, match="Step 1 has two different values for 'x'"):
        infer(pd.DataFrame([[1, 2, "go"], [3, 4, "wait"]], columns=["x", "x", "action"]))
    for step in ({"x": 1, "action": "go"}, draw_episodes(1, 0)[0].steps[0]):
        with pytest.raises(TomutilsError, match="'episode_id' is not known"):
            infer([step | {"episode_id": n} for n in (1, 2)])


def test_a_logs_text_stays_text_in_its_program():
    text, action = "'): raise\n\"\\", "'\nimport os"
    steps = [{text: text, "action": action}, {text: "x", "action": "b"}] * 9
    random.Random(0).shuffle(steps)
    assert infer(steps).predict({text: text}) == action


def test_plain_functions_are_weighed_by_their_matches():
    steps = [{"observation": {"n": n}, "action": "odd" if n % 2 else "even"} for n in range(4)]

    def parity(obs):
        return ["even", "odd"][obs["n"] % 2]

    ensemble = infer(steps, [lambda obs: "even", parity, lambda obs: obs["m"]], epsilon=0.1)
    assert ensemble.weights.tolist() == pytest.approx([81 / 82, 1 / 82])
    assert str(ensemble.programs[0]).startswith("def parity(obs):")
    assert "KeyError('m')" in str(ensemble.failures[0])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"x": 1, "action": "a"}, "has 1. List those that were possible"),
        ({"x": 1}, 'Step 2 needs an "action"'),
        ({"x": 1, "action": ["b"]}, "Step 2: an action is text or a number"),
        ({"x": {1}, "action": "b"}, "Step 2: an observation must be an object that JSON"),
        ({"x": "." * 20_000, "action": "b"}, "over 10,000 characters"),
        ({"x": 1, "action": "b", "episode": 2}, "Step 2 begins a second episode"),
    ],
)
def test_a_bad_log_names_its_step(second, message):
    with pytest.raises(TomutilsError, match=message):
        infer([{"x": 0, "action": "a", "episode": 1}, second])


def test_actions_that_were_never_taken_may_be_listed():
    assert infer([{"x": 0, "action": "a"}] * 3, actions=["a", "b"]).predict({"x": 1}) == "a"
