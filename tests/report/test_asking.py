import pytest
from transformers.utils import logging

from tomutils import engine
from tomutils.report import display, try_it


def test_the_readers_text_is_answered_at_a_click_and_not_before(monkeypatch):
    shown, asked = [], []
    monkeypatch.setattr(display, "display", shown.append)
    try_it(asked.append, "an example")
    box, button, _ = shown[-1].children
    assert box.value == "an example" and asked == []
    for box.value in (" my <own>\n", "  "):
        button.click()
    assert asked == ["my <own>"]


def test_loading_draws_no_widget_and_leaves_transformers_as_it_was(checkpoint, monkeypatch):
    monkeypatch.setattr(logging, "_tqdm_active", True)
    monkeypatch.setattr(logging.tqdm_lib, "tqdm", lambda *a, **k: pytest.fail("a widget"))
    engine.load_model(checkpoint, device="cpu")
    assert logging.set_tqdm_hook(None) is None
