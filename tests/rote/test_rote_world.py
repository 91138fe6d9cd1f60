import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tomutils.errors import TomutilsError
from tomutils.rote import infer, read_steps
from tomutils.rote.agents import AGENTS, a_star
from tomutils.rote.episodes import draw_episodes, read_episodes, run
from tomutils.rote.trajectories import checked_steps
from tomutils.rote.world import (
    COLOURS,
    DOWN,
    INTERACT,
    LEFT,
    RIGHT,
    STAY,
    UP,
    World,
    draw_world,
)

BORDER = {(x, y) for x in range(7) for y in range(7) if {x, y} & {0, 6}}


def room(agent, blocks=((3, 1), (4, 1), (5, 3)), walls=()):
    colours = (list(COLOURS.values()) * 2)[: len(blocks)]
    return World(frozenset(BORDER | set(walls)), agent, tuple(blocks), tuple(colours))


def letters(steps):
    return "".join(".rldui"[step["action"]] for step in steps)


def test_walls_stop_everyone_and_blocks_stop_only_a_carrier():
    world = room((2, 1))
    assert world.after(UP).agent == (2, 1)
    assert world.after(RIGHT).after(RIGHT).agent == (4, 1)
    assert world.after(INTERACT).carried == -1
    loaded = world.after(RIGHT).after(INTERACT)
    assert loaded.after(RIGHT).agent == (3, 1)
    assert loaded.observation()["agent_inventory_colors"] == [[0, 255, 0]]
    assert loaded.after(DOWN).after(INTERACT).after(LEFT).blocks == ((3, 2), (4, 1), (5, 3))


SEVEN = ((5, 1), (2, 5), (5, 2), (5, 3), (5, 4), (4, 1), (1, 2))  # the blue ones are 1 and 6


@pytest.mark.parametrize(
    ("agent", "world", "expected"),
    [
        ("left-right", room((2, 2), walls=[(4, 2)]), "lrrllrr"),
        ("up-down", room((2, 2)), "udddduuuu"),
        ("clockwise", room((3, 3)), "ulurrrddddlllluuuur"),
        ("counter-clockwise", room((4, 1)), "lllddddrrrruuuul"),
        ("L shape", room((3, 3)), "ddrrlluuuuddddrr"),
        ("snake", room((4, 4)), "rdllllurrrrul"),
        ("corner patrol", room((1, 2), blocks=[(3, 1)]), "urdrrurdddd"),
        ("block cycle", room((1, 3)), "ururrdrdlulu"),
        ("green to corner", room((2, 1)), "rillirrrr.."),
        ("pair blue", room((3, 5), SEVEN), "liuuui.."),
    ],
)
def test_scripts_follow_paths_worked_by_hand(agent, world, expected):
    assert letters(run(AGENTS[agent], world, len(expected))) == expected


def test_a_star_stays_when_there_is_no_path():
    shut_in = replace(room((1, 1), [(1, 1), (2, 1), (1, 2)]), carried=0)
    assert a_star(shut_in, (5, 5)) == STAY


def test_layouts_keep_to_the_papers_ranges():
    rng = random.Random(0)
    worlds = [draw_world(rng) for _ in range(300)]
    assert {len(w.blocks) for w in worlds} == {3, 4, 5, 6, 7}
    assert {len(w.walls - BORDER) for w in worlds} == {1, 2, 3, 4}
    for world in worlds:
        assert len({world.agent, *world.blocks} - world.walls) == len(world.blocks) + 1
        assert World.seen_in(world.observation()) == world


def test_episodes_are_not_degenerate_and_share_no_state():
    episodes = draw_episodes(40, 0)
    assert draw_episodes(13, 0) == episodes[:13]
    assert draw_episodes(1, 0, "training")[0].steps != episodes[0].steps
    for episode in episodes:
        assert len({str(s["observation"]["agent_locations"]) for s in episode.evidence}) >= 3
        start = World.seen_in(episode.elsewhere[0]["observation"])
        assert run(AGENTS[episode.task], start, 50) == episode.elsewhere
        assert episode.task != "pair blue" or INTERACT in [s["action"] for s in episode.steps]


def test_noise_replaces_about_its_share_of_actions():
    steps = run(lambda now: iter(lambda: STAY, None), room((2, 2)), 3000, noise=0.1)
    assert np.mean([step["action"] != STAY for step in steps]) == pytest.approx(0.5 / 6, abs=0.015)


STEPS = run(AGENTS["left-right"], room((2, 2)), 4)
LINES = [json.dumps(step) for step in STEPS]


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES).encode(),
        ("\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
        "\r".join(LINES).encode("utf-16"),
        json.dumps(STEPS, indent=2).encode(),
        "\n".join(line[:-1] + ', "note": "é"}' for line in LINES).encode(),
        "\n".join(LINES).replace('"action": 2', '"action": " Left"').encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "a.jsonl").write_bytes(data)
    assert read_steps(tmp_path / "a.jsonl") == STEPS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"action": 1}', '"action": 1', "is not JSON"),
        ('"action": 1', '"action": 6', "has the action 6"),
        ('"action": 1', '"action": true', "has the action True"),
        ('"action": 1', '"act": 1', "needs an"),
        ('"action": 1', '"action": 1, "format": 2', "Upgrade"),
        ('"block_colors"', '"colours"', "lacks 'block_colors'"),
        ('"agent_locations": [[2, 2]]', '"agent_locations": [2, 2]', "lists of 2"),
        ('"agent_locations": [[2, 2]]', '"agent_locations": [[2.5, 2]]', "lists of 2"),
        ('"agent_locations": [[2, 2]]', '"agent_locations": [[0, 2]]', "in a wall"),
        ('"agent_locations": [[2, 2]]', '"agent_locations": [[2, 2], [3, 3]]', "one agent"),
        ('"agent_inventory": [-1]', '"agent_inventory": [3]', "index of a block"),
        ("[0, 3], ", "", "whole border"),
    ],
)
def test_a_malformed_trajectory_is_refused_by_line(tmp_path, old, new, message):
    assert old in LINES[2]
    (tmp_path / "a.jsonl").write_text("\n".join([*LINES[:2], "", LINES[2].replace(old, new)]))
    with pytest.raises(TomutilsError, match=f"line 4.*{message}"):
        read_steps(tmp_path / "a.jsonl")


def test_steps_in_memory_are_checked_too_and_may_hold_arrays():
    arrays = [
        {
            "observation": {k: np.array(v) for k, v in s["observation"].items()},
            "action": np.int64(2),
        }
        for s in STEPS[:1]
    ]
    assert infer(arrays).programs == infer(STEPS[:1]).programs
    for steps, message in [([], "1 to 1,000"), ("a.jsonl", "read_steps"), ([*STEPS, 3], "Step 5")]:
        with pytest.raises(TomutilsError, match=message):
            infer(steps)


@pytest.mark.parametrize(
    "saved",
    [
        lambda: "\n".join(LINES).replace('"action"', '"Action"').replace("wall_l", "Wall L"),
        lambda: pd.DataFrame(STEPS).to_json(),
        lambda: pd.DataFrame(STEPS).to_csv(),
        lambda: pd.json_normalize(STEPS).rename(columns=str.upper).to_csv(sep=";"),
        lambda: json.dumps({"agent": "mine", "steps": STEPS}),
    ],
)
def test_a_trajectory_reads_alike_from_pandas_and_with_any_case(tmp_path, saved):
    (tmp_path / "a").write_text(saved())
    assert read_steps(tmp_path / "a") == STEPS


def test_time_that_starts_again_begins_another_episode(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(LINES * 2))
    assert [(e.name, e.steps) for e in read_episodes(path)] == [
        ("a.jsonl", STEPS),
        ("a.jsonl, episode 2", STEPS),
    ]
    with pytest.raises(TomutilsError, match=f"line {len(LINES) + 1} begins a second episode"):
        read_steps(path)
    with pytest.raises(TomutilsError, match=f"Step {len(LINES) + 1} begins a second episode"):
        checked_steps(STEPS * 2)


def test_steps_without_time_are_one_episode_unless_they_name_two():
    timeless = [s | {"observation": s["observation"] | {"time": 0}} for s in STEPS * 2]
    assert checked_steps(timeless) == timeless
    assert infer(pd.DataFrame(timeless)).programs == infer(timeless).programs
    with pytest.raises(TomutilsError, match="Step 3 begins a second episode"):
        checked_steps([step | {"episode": n // 2} for n, step in enumerate(timeless)])
    shuffled = [
        STEPS[0] | {"observation": STEPS[0]["observation"] | {"time": t}} for t in (0, 3, 2)
    ]
    with pytest.raises(TomutilsError, match="Step 3: time goes back from 3 to 2"):
        checked_steps(shuffled)


def test_a_time_beside_the_observation_counts_only_if_it_numbers_the_steps(tmp_path):
    seen = {name: value for name, value in STEPS[0]["observation"].items() if name != "time"}

    def lengths(*times):
        steps = [{"observation": seen, "action": 0, "time": time} for time in times]
        (tmp_path / "a").write_text(json.dumps(steps))
        return [len(episode.steps) for episode in read_episodes(tmp_path / "a")]

    assert lengths(0, 1, 2, 3, 0, 1, 2) == [4, 3]
    assert lengths(530, 412, 700, 0.4, "10:15:02", None) == [6]
