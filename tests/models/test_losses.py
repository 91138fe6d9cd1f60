import importlib
import sys
import threading
from functools import partial

import cells
import pytest
import safetensors.torch
import torch
import toys

from tomutils.engine.edits import edit_key
from tomutils.models import tuning

CELL = """
import functools
import numpy as np
import torch
from tomutils.models import tuning

SCALE, SHIFTS, WORDS = 2.0, np.zeros(5000), {"a", "b"}

@functools.cache
def helper(n):
    return 1 if n < 2 else helper(n - 1)

class Penalty:
    def __init__(self, size):
        self.size = size

    @property
    def twice(self):
        return 2 * self.size

def make(weights, penalty):
    @torch.enable_grad()
    def loss(model, batch, power=1):
        total = sum([SCALE * helper(3) for word in WORDS]) + SHIFTS.sum() + penalty.twice
        return total * weights.sum() * tuning.answer_loss(model, batch) ** power
    return loss

loss = make(torch.ones(3), Penalty(0.25))
"""


def key_of_cell(code, file="cell 1"):
    names = {"__name__": "__main__"}
    exec(compile(code, file, "exec"), names)
    return edit_key("mine", names["loss"])


def test_a_loss_that_is_defined_again_unchanged_keeps_its_key():
    assert key_of_cell(CELL) == key_of_cell(f"# a remark\nunused = 1\n{CELL}", "cell 2") != []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total * weights", "total / weights"),
        ("power=1", "power=2"),
        ("= 2.0", "= 3.0"),
        ("return 1 if", "return 5 if"),
        ("2 * self.size", "3 * self.size"),
        ("Penalty(0.25)", "Penalty(0.5)"),
        ("torch.ones(3)", "torch.zeros(3)"),
        ("loss = make", "SHIFTS[2501] = 1\nloss = make"),
        ('"a", "b"', '"a", "c"'),
    ],
)
def test_all_that_a_loss_reads_or_calls_is_in_its_key(old, new):
    assert key_of_cell(CELL.replace(old, new)) != key_of_cell(CELL)


@pytest.mark.parametrize(
    "code",
    ["import mine\nloss = lambda *both: mine.f()", "def loss():\n from mine import f\n return f()"],
)
def test_a_module_of_the_users_is_followed(code, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    keys = []
    for value in ("1", "1", "200"):
        (tmp_path / "mine.py").write_text(f"def f(): return {value}")
        importlib.invalidate_caches()
        keys.append(key_of_cell(code))
        del sys.modules["mine"]
    assert keys[0] == keys[1] != keys[2]


def test_a_model_that_a_loss_closes_over_is_in_its_key():
    def key(teacher):
        return edit_key("distil", lambda model, batch: tuning.answer_loss(teacher, batch))

    assert key(toys.model("llama")) == key(toys.model("llama")) != key(toys.model("llama", seed=1))


def test_a_loss_that_cannot_be_read_is_never_taken_for_an_earlier_one():
    lock = threading.Lock()
    assert edit_key("mine", lambda: lock) != edit_key("mine", lambda: lock)


def test_our_losses_keep_their_stored_keys_until_they_change():
    """After a change to one of them that alters no result, update KNOWN_BY_NAME."""
    assert edit_key("answers", tuning.answer_loss) == []
    names = cells.defined_in("03b", "preference_loss")
    game_loss = cells.defined_in("04a", "game_loss")["game_loss"]
    for weight in (0, 0.3, 2.0):
        ours = partial(names["preference_loss"], beta=0.5, weight=weight)
        assert edit_key(f"preferences 0.5 {weight}", ours) == []
        assert edit_key(f"games {weight}", partial(game_loss, return_weight=weight)) == []
    assert edit_key("games 0", partial(game_loss, return_weight=2.0)) != []
    names["logsigmoid"] = torch.tanh
    assert edit_key("preferences 0.5 2.0", ours) != []


def test_a_changed_loss_under_the_same_name_is_tuned_again(checkpoint):
    def adapter(loss):
        objective = tuning.Objective("mine", loss)
        batches = [[("Amy has", "tea")]]
        folder = tuning.tune(str(checkpoint), batches, seed=0, objective=objective, dtype="float32")
        weights = safetensors.torch.load_file(folder / tuning.WEIGHTS)
        return torch.cat([own.flatten() for name, own in weights.items() if "lora_B" in name])

    down = adapter(lambda model, batch: tuning.answer_loss(model, batch))
    up = adapter(lambda model, batch: -tuning.answer_loss(model, batch))
    assert down.any() and torch.equal(up, -down)
