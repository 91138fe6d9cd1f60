import inspect
import math
import random
from collections import Counter

import pytest
from test_rote_world import room

from tomutils.errors import TomutilsError
from tomutils.rote import grammar, parts, sandbox
from tomutils.rote.episodes import draw_episodes
from tomutils.rote.machines import Machine
from tomutils.rote.programs import ProgramError
from tomutils.rote.sandbox import Sandboxed

SEEN = [room((2, 2)).observation()] * 3


def agent(body, before=""):
    head = "class FSMAgent:\n    def __init__(self, agents, blocks):\n        self.n = 0\n"
    return Sandboxed(f"{before}\n{head}    def act(self, obs):\n        {body}")


def played(text, world, length):
    machine, memory, letters = Machine(grammar.parse(text)), None, ""
    for _ in range(length):
        (action,), memory = machine.run([world.observation()], memory)
        world, letters = world.after(action), letters + ".rldui"[action]
    return letters


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("left turning back", "lrrrrllll"),
        ("up turning right", "urrrddddl"),
        ("right until 2 steps; stay until 1 step; left until start column; repeat", "rr.llrr.ll"),
        ("up until wall; right until 1 step; left until 1 step; repeat from 1", "urlrlrl"),
        ("go top right until there; stay; route horizontal", "rrru.."),
        ("go bottom right; route zigzag", "drdrdr."),
        ("go nearest green until there; interact until carrying; go start", "uridl."),
        ("go block 1; route horizontal around blocks", "rru."),
        ("go block 6", ".."),
    ],
)
def test_machines_do_what_was_worked_by_hand(text, expected):
    assert played(text, room((2, 2)), len(expected)) == expected


def test_a_machines_printed_python_does_the_same_in_the_sandbox():
    rng, episodes = random.Random(0), draw_episodes(10, 0, noise=0.2)
    for _ in range(80):
        machine = Machine(grammar.draw_plan(rng))
        seen = [step["observation"] for step in rng.choice(episodes).steps[:25]]
        printed = Sandboxed(machine.source, prelude=inspect.getsource(parts))
        assert printed.run(seen)[0] == machine.run(seen)[0], machine.source


def test_the_prior_sums_to_one_and_is_what_is_sampled():
    tables = [grammar.MOVES, grammar.TURNS, grammar.ROUTES, grammar.LENGTHS, grammar.loops(4)]
    for table in [*tables, *grammar.ENDINGS.values()]:
        assert sum(table.values()) == pytest.approx(1)
    rng = random.Random(0)
    drawn = Counter(grammar.draw_plan(rng) for _ in range(20_000))
    for plan, count in drawn.most_common(10):
        expected = 20_000 * math.exp(plan.log_prior)
        assert abs(count - expected) < 4 * math.sqrt(expected)
    assert all(grammar.parse(str(plan)) == plan for plan in list(drawn)[:2000])


@pytest.mark.parametrize(
    "text",
    ["", "fly", "left; right", "left until wall", "stay turning back", "left until there; repeat",
     "left until wall; repeat from 1", "go start; route scenic", "route vertical"],
)  # fmt: skip
def test_text_outside_the_grammar_is_refused(text):
    with pytest.raises(TomutilsError):
        grammar.parse(text)


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (agent("return ("), "syntax error"),
        (agent("return 0", "import numpy"), "unsupported feature"),
        (agent("return 0", "import heapq"), "unsupported feature"),
        (agent("yield 0"), "unsupported feature"),
        (agent("return max(obs, key=obs.get)"), "unsupported feature"),
        (agent("return 0", "import no_such_module"), "crash"),
        (agent("return obs['nothing']"), "crash"),
        (agent("return obs.position"), "crash"),
        (agent("return self.act(obs)"), "crash"),
        (Sandboxed("x = 1"), "crash"),
        (agent("while True: pass"), "time-out"),
        (agent("return len([0] * 10**9)"), "out of memory"),
        (agent("return 6"), "no action"),
        (agent("return True"), "no action"),
        (agent("return 'left'"), "no action"),
        (agent("pass"), "no action"),
        (agent("return a", "a = []\nfor _ in range(5000): a = [a]"), "no action"),
        (agent("return a", "a = {}\nfor _ in range(5000): a = {1: a}"), "no action"),
        (agent("return a", "a = []\nfor _ in range(40): a = [a, a]"), "no action"),
        (agent("return 'left', 10**5000"), "no action"),
    ],
)
def test_each_kind_of_failure_is_told_apart_and_spoils_nothing(program, kind, monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.3)
    with pytest.raises(ProgramError) as caught:
        program.run(SEEN)
    assert caught.value.kind == kind, caught.value
    assert agent("return 2").run(SEEN)[0] == [2, 2, 2]


def test_a_program_reaches_no_file_environment_or_screen(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SOME_SETTING", "1")
    (own := tmp_path / "own.txt").write_text("1")
    bodies = [
        f"return int(open({str(own)!r}).read())",
        f"return open({str(own)!r}, 'w').write('x')",
        f"import pathlib; pathlib.Path({str(own)!r}).unlink(); return 1",
        "import os; return int(os.getenv('SOME_SETTING'))",
        "import socket; return 1",
        "import subprocess; return 1",
    ]
    for body in bodies:
        with pytest.raises(ProgramError):
            agent(body).run(SEEN)
    assert own.read_text() == "1"
    assert agent("print('hello'); return 1").run(SEEN)[0] == [1, 1, 1]
    assert "hello" not in capfd.readouterr().out


def test_memory_is_a_snapshot_that_covers_globals_and_randomness():
    counting = agent("calls.append(1); return len(calls)", "calls = []")
    actions, memory = counting.run(SEEN)
    assert actions == [1, 2, 3]
    assert counting.run(SEEN[:1], memory)[0] == counting.run(SEEN[:1], memory)[0] == [4]
    guessing = agent("return random.randrange(6)", "import random")
    first, memory = guessing.run(SEEN)
    assert first + guessing.run(SEEN * 3, memory)[0] == guessing.run(SEEN * 4)[0]
