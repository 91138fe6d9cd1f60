import gzip
import json
import random

import cells
import pandas as pd
import pytest
import toys
from ipywidgets import HBox

from tomutils.errors import TomutilsError
from tomutils.rote import household, infer, partnr, read_steps
from tomutils.rote.baselines import RepeatLast
from tomutils.rote.recorder import TASKS, Recorder, read_play
from tomutils.rote.rules import decision_lists
from tomutils.rote.sandbox import Script
from tomutils.rote.world import World


def click(recorder, n):
    rng = random.Random(0)
    actions = [rng.randrange(6) for _ in range(n)]
    for action in actions:
        recorder.buttons[action].click()
    return actions


def test_every_click_is_saved_and_reads_back(tmp_path):
    actions = click(Recorder(tmp_path / "my play", seed=0), 33)
    (episode,), short = read_play(tmp_path / "my play")
    assert [step["action"] for step in episode.steps] == actions[:30]
    assert [step["action"] for step in read_steps(tmp_path / "my play" / short[0])] == actions[30:]
    worlds = [World.seen_in(step["observation"]) for step in episode.steps]
    assert [w.after(a) for w, a in zip(worlds[:-1], actions, strict=False)] == worlds[1:]


def test_a_second_sitting_overwrites_nothing_and_play_ends_after_ten_tasks(tmp_path):
    click(Recorder(tmp_path, seed=0), 30)
    click(Recorder(tmp_path, seed=0), 310)
    episodes, short = read_play(tmp_path)
    assert (len(episodes), short, {e.task for e in episodes}) == (10, [], set(TASKS))
    further = Recorder(tmp_path)
    assert "Task 1 of 10" in further.text.value
    click(further, 30)
    assert len(read_play(tmp_path)[0]) == 11


def test_a_new_recorder_goes_on_where_the_last_one_stopped(tmp_path):
    first = Recorder(tmp_path, seed=0)
    actions = click(first, 42)[30:]
    second = Recorder(tmp_path, seed=1)
    assert (second.text.value, second.view.value) == (first.text.value, first.view.value)
    actions += click(second, 18)
    episodes, short = read_play(tmp_path)
    assert not short and actions in [[step["action"] for step in e.steps] for e in episodes]
    assert "That task is finished" in second.text.value


def test_the_file_is_named_before_the_first_move(tmp_path):
    recorder = Recorder(tmp_path, seed=0)
    at_first = recorder.text.value
    click(recorder, 1)
    (path,) = tmp_path.iterdir()
    assert str(path) in at_first


def test_no_message_can_push_the_buttons_away(tmp_path):
    """All that is above or left of them has a fixed size."""
    recorder = Recorder(tmp_path, seed=0)
    board, text = recorder.children
    assert isinstance(recorder, HBox) and text is recorder.text and board.layout.flex == "0 0 300px"
    view, pad, _ = board.children
    assert (view.width, view.height) == ("280", "280")
    assert list(pad.children) == list(recorder.buttons.values())


def test_undo_takes_moves_back_into_a_finished_task(tmp_path):
    recorder = Recorder(tmp_path, seed=0)
    actions = click(recorder, 31)
    for _ in range(2):
        recorder.back.click()
    (path,) = tmp_path.iterdir()
    assert [step["action"] for step in read_steps(path)] == actions[:29]
    assert "Task 1 of 10, move 30 of 30" in recorder.text.value


def test_a_move_that_cannot_be_saved_is_not_made(tmp_path):
    (tmp_path / "play").write_text("a file")
    recorder = Recorder(tmp_path / "play")
    click(recorder, 1)
    assert "not saved" in recorder.text.value
    with pytest.raises(TomutilsError, match="not a folder"):
        read_play(tmp_path / "play")
    (tmp_path / "play").unlink()
    click(recorder, 1)
    assert "move 2 of 30" in recorder.text.value


def records(actions=("Navigate", "Pick", "Navigate", "Pick", "Navigate", "Place", "Done")):
    return [
        {
            "curr_graph": f"kitchen: table\ncup {i}: table",
            "agent_state": f"Walking {i}" if tool == "Navigate" else f"Standing {i}",
            "agent_action": [tool, "cup", None],
            "instruction": "Wash the SECRET cup",
            "tool_list": ["Navigate", "Pick", "Place", "Clean"],
        }
        for i, tool in enumerate(actions)
    ]


def test_partnr_logs_read_alike_however_they_are_saved(tmp_path):
    text = json.dumps(records())
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "b.json.gz").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "c.JSON").write_text(text.replace('["Pick", "cup", null]', '{"0": "Pick[cup]"}'))
    (tmp_path / "d.json").write_text(json.dumps(records()[:2]))
    (tmp_path / "._a.json.gz").write_bytes(b"\0")
    logs, short = partnr.read_logs(tmp_path)
    assert [log.steps for log in logs] == [logs[0].steps] * 3 and short == ["d.json"]
    assert logs[0].task == "interacting with objects"
    assert list(partnr.setting_of(logs).names) == ["Clean", "Done", "Navigate", "Pick", "Place"]
    assert "SECRET" not in str(logs[0].steps)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(json.dumps(records()).encode())[:-9], "Cannot read"),
        (b"{}", "JSON list"),
        (json.dumps([*records()[:2], {}]).encode(), "step 3 lacks 'curr_graph'"),
        (json.dumps(records(["Pick", 3])).encode(), "step 2: agent_action"),
    ],
    ids=["cut", "no list", "no field", "no tool"],
)
def test_a_bad_log_is_refused_by_name_and_step(tmp_path, data, message):
    (tmp_path / "a.json.gz").write_bytes(data)
    with pytest.raises(TomutilsError, match=message) as caught:
        partnr.read_logs(tmp_path)
    assert "a.json.gz" in str(caught.value)


def test_a_method_sees_the_state_before_the_scored_action_and_nothing_later():
    seen = []

    class Spy(RepeatLast):
        def probabilities(self, observation):
            seen.append((len(self.steps), observation["agent_state"]))
            return {"Place": 0.5, "Pick": 0.5}

    assert partnr.evaluate({"spy": Spy}, [partnr.log_of("a", records())]).accuracy[0] == 0.5
    assert seen == [(5, "Standing 5")]


def test_rule_lists_fit_a_log_and_keep_its_text_as_text():
    steps = partnr.log_of("a", records()).evidence
    for step in steps:
        step["observation"]["agent_state"] = {"it's\n": f"\"'\\{step['action']}"}
    ensemble = infer(steps, decision_lists, actions=["Navigate", "Pick"], rejuvenate=False)
    assert [ensemble.predict(step["observation"]) for step in steps] == [s["action"] for s in steps]
    assert ensemble.failures == []


def test_the_household_agent_knows_a_containers_items_only_after_opening_it():
    for log in household.draw_logs(10, 0):
        opened = set()
        for step in log.steps[:-1]:
            known = step["observation"]["scene_graph"]["objects"]
            assert {n for n in known if not n.endswith(("table", "desk", "sofa"))} == opened
            if step["action"] == "Open":
                opened.add(step["observation"]["agent_state"]["at"])


def test_given_files_the_exhibits_that_need_them_appear(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    click(Recorder(tmp_path / "play", seed=0), 60)  # random clicks, standing in for a person
    (tmp_path / "logs").mkdir()
    for name in "ab":
        (tmp_path / "logs" / f"{name}.json").write_text(json.dumps(records()))
    toy = toys.save(toys.model("llama", max_position_embeddings=8192), tmp_path / "toy")
    settings = {"model": toy, "episodes": 2, "out_dir": "out", "cloning_steps": 2}
    settings |= {"play_dir": "play", "partnr_dir": "logs", "program_tokens": 4}
    slugs = "human_accuracy", "human_per_task", "partnr_accuracy", "partnr_clusters"
    for slug in slugs:
        cells.run(cells.with_settings(cells.code_for(f"rote.fig_{slug}"), settings), {})
    scorecard = pd.read_csv(tmp_path / "out/scorecard.csv")
    assert len(scorecard) == 4 and "not run" not in set(scorecard.verdict)
    for slug in slugs:
        assert (tmp_path / f"out/rote/fig_{slug}.png").exists()


def test_the_authors_layout_is_read_into_furniture_and_objects(tmp_path):
    house = "Furniture:\nkitchen_1: table_3, sink_4\nhall_1: \n\n"
    house += "The following furnitures have a faucet: sink_4\nObjects:\n"
    objects = ["No objects found yet", "cup_0: table_3", "cup_0: sink_4. States: clean: True"]
    log = [
        record | {"curr_graph": {"0": house + seen, "1": ""}, "agent_state": {"0": "Walking"}}
        for record, seen in zip(records(["navigate", "Pick", "Clean"]), objects, strict=True)
    ]
    for episode, steps in ("episode_7", log), ("episode_8", log[:2]):
        (tmp_path / episode).mkdir()
        (tmp_path / episode / "agent_0.json.gz").write_bytes(
            gzip.compress(json.dumps(steps).encode())
        )
    (found,), short = partnr.read_logs(tmp_path)
    assert (found.name, short) == ("episode_7/agent_0.json.gz", ["episode_8/agent_0.json.gz"])
    graphs = [step["observation"]["scene_graph"] for step in found.steps]
    assert graphs[0]["furniture"] == {"kitchen_1": ["table_3", "sink_4"], "hall_1": []}
    assert [g["objects"] for g in graphs] == [{}, {"cup_0": ["table_3"]}, {"cup_0": ["sink_4"]}]
    assert graphs[2]["notes"][-1] == "cup_0: clean: True"
    first = found.steps[0]
    assert (first["action"], first["observation"]["agent_state"]) == ("Navigate", "Walking")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": ["Navigate", "pick"]}, "Step 2 has the action 'Pick'"),
        ({"actions": ["Navigate", "Pick", "Pick"]}, "all different"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"proposer": lambda *_: None}, "must return a list"),
        ({"proposer": lambda *_: [3]}, "gave 3, which is no program"),
    ],
)
def test_inference_in_another_world_checks_what_it_is_given(options, message):
    given = {"proposer": decision_lists, "actions": ["Navigate", "Pick"]} | options
    with pytest.raises(TomutilsError, match=message):
        infer(partnr.log_of("a", records()).evidence, **given)


def test_a_household_script_may_use_the_status_as_it_is_shown_and_tools_in_any_case():
    (log,) = household.draw_logs(1, seed=0)
    setting = partnr.setting_of([log])
    source = 'act("close" if obs["open"] and obs["agent_state"]["open"] else "NAVIGATE")'
    script = Script(source, tuple(setting.names), setting.helpers, unpacked=setting.unpacked)
    seen = [step["observation"] for step in log.steps]
    expected = ["Close" if own["agent_state"]["open"] else "Navigate" for own in seen]
    assert script.run(seen)[0] == expected
    assert len(set(expected)) == 2
