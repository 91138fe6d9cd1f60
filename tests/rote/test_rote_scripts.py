import pytest
from test_rote_programs import SEEN
from test_rote_world import room

from tomutils.rote import ProgramError, Script, sandbox
from tomutils.rote.domains import GRID, MOST_CHARACTERS, grid_account, log_account, log_setting
from tomutils.rote.world import ACTIONS, NAMES


def script(source):
    return Script(source, ACTIONS, GRID.helpers, NAMES)


def played(program, world, length):
    steps, memory = [], None
    for _ in range(length):
        (action,), memory = program.run([world.observation()], memory)
        steps.append({"observation": world.observation(), "action": action})
        world = world.after(action)
    return steps


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('act("down", 2)\nact("stay")', "ddsdds"),
        ('until_blocked("left")\nuntil_blocked("down")\nact("stay")', "llddss"),
        ('act("up" if blocked("left") else "left")', "lluu"),
        ('go_to(block(2))\nact("interact")\ngo_to(5, 5)\nact("stay", 9)', "rridds"),
        ('start = here()\nact("down")\ngo_to(start)\nact("stay")', "dusdus"),
        ('go_to((2, 1))\nact("stay")', "uuls"),
        ('go_to(0, 0)\nact("stay")', "ss"),
    ],
)
def test_scripts_do_what_was_worked_by_hand(source, expected):
    steps = played(script(source), room((3, 3)), len(expected))
    assert "".join(NAMES[step["action"]][0] for step in steps) == expected
    at_once, _ = script(source).run([step["observation"] for step in steps])
    assert at_once == [step["action"] for step in steps]


def test_a_way_leads_round_a_wall():
    steps = played(script("go_to(5, 3)"), room((3, 3), walls=[(4, 3), (4, 2)]), 4)
    assert [NAMES[step["action"]] for step in steps] == ["down", "right", "right", "up"]


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("act(", "syntax error"),
        ("import numpy", "unsupported feature"),
        ("jump()", "crash"),
        ("go_to(block(99))", "crash"),
        ("while True: pass", "time-out"),
        ("while True: x = 1", "time-out"),
        ("while True: go_to(here())", "time-out"),
        ("while True:\n    try: jump()\n    except NameError: pass", "crash"),
        ("x = [0] * 10**9", "out of memory"),
        ("x = 1", "no action"),
        ('act("north")', "no action"),
        ("act(2)", "no action"),
        ("_acted()", "no action"),
    ],
)
def test_a_failure_is_named_and_always_in_the_same_words(source, kind, monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.2)
    messages = set()
    for _ in range(2):
        with pytest.raises(ProgramError) as caught:
            script(source).run(SEEN)
        messages.add(str(caught.value))
    assert caught.value.kind == kind and len(messages) == 1, messages
    assert script('act("left")').run(SEEN)[0] == [2, 2, 2]


def test_a_script_reaches_no_file_environment_or_screen(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SOME_SETTING", "left")
    (own := tmp_path / "own.txt").write_text("left")
    sources = [
        f"act(open({str(own)!r}).read())",
        f"open({str(own)!r}, 'w').write('x'); act('up')",
        f"import pathlib; pathlib.Path({str(own)!r}).unlink(); act('up')",
        "import os; act(os.getenv('SOME_SETTING'))",
        "import socket; act('up')",
    ]
    for source in sources:
        for before in ("", "act('up')\n"):
            with pytest.raises(ProgramError):
                played(script(before + source), room((3, 3)), 2)
    assert own.read_text() == "left"
    played(script("while True: print('hello'); act('up')"), room((3, 3)), 2)
    assert "hello" not in capfd.readouterr().out


def test_a_long_log_is_within_the_limits():
    assert Script("act(obs['x'])", (0, 1)).run([{"x": 0}, {"x": 1}] * 500)[0] == [0, 1] * 500


def test_every_example_of_a_prompt_runs():
    world = room((3, 3), [(1, 1), (2, 1), (3, 1), (2, 2), (4, 3), (5, 4)])
    for _, source in GRID.examples:
        assert len({step["action"] for step in played(script(source), world, 12)}) > 1
    seen = {"fuel": 1, "sky": "sun", "light": "red", "cars": 1}
    words = ("fill", "swim", "honk")
    given = [Script(source, words).run([seen])[0] for _, source in log_setting(words).examples]
    assert given == [[word] for word in words]


def test_the_account_of_a_path_says_why_each_run_ended():
    source = 'until_blocked("left")\nact("down")\ngo_to(block(2))\nact("interact")\nact("up", 9)'
    assert grid_account(played(script(source), room((3, 2)), 9)) == (
        "left until blocked; down 1 step; right until blocked, to block 2; "
        "interact, lifting block 2; up ..."
    )


def test_the_account_of_a_log_is_a_tally_or_else_its_latest_steps():
    steps = [{"observation": {"a": t % 2, "b": t % 3}, "action": "xyz"[t % 3]} for t in range(30)]
    assert log_account(steps).endswith(
        "b=0 -> x (10 of 10)\nb=1 -> y (10 of 10)\nb=2 -> z (10 of 10)"
    )
    told = log_account([{"observation": {"t": t}, "action": "x"} for t in range(1000)])
    assert told.endswith("t=998 -> x\nt=999 -> x") and len(told) < 1.2 * MOST_CHARACTERS


def test_only_a_loop_that_cannot_change_is_stopped_early(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 1e6)
    with pytest.raises(ProgramError, match="it loops"):
        script('é = 0\nwhile(é == 0):\n    if obs["time"] < 0: act("up")').run(SEEN)
    counting = script('n = 0\nwhile n < 5000: n += 1\nwhile n: act("up")')
    assert counting.run(SEEN)[0] == script('act("up")').run(SEEN)[0]
