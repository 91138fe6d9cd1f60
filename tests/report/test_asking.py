import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from transformers.utils import logging

from tomutils import engine, progress
from tomutils.report import asking, try_it


def test_the_readers_text_is_answered_at_a_click_and_not_before(monkeypatch):
    shown, asked = [], []
    monkeypatch.setattr(asking, "display", shown.append)
    try_it(asked.append, "an example")
    box, button, _ = shown[0].children
    assert box.value == "an example" and asked == []
    for box.value in (" my <own>\n", "  "):
        button.click()
    assert asked == ["my <own>"]


def test_an_interrupted_cell_shows_one_line():
    cell = "from tomutils.progress import progress\nwith progress('x', 1): raise KeyboardInterrupt"
    try:
        with capture_output(display=False) as shown:
            result = InteractiveShell.instance().run_cell(cell)
    finally:
        InteractiveShell.clear_instance()
    assert isinstance(result.error_in_exec, KeyboardInterrupt)
    assert shown.stdout.strip() == progress.STOPPED


def test_loading_draws_no_widget_and_leaves_transformers_as_it_was(checkpoint, monkeypatch):
    monkeypatch.setattr(logging, "_tqdm_active", True)
    monkeypatch.setattr(logging.tqdm_lib, "tqdm", lambda *a, **k: pytest.fail("a widget"))
    engine.load_model(checkpoint, device="cpu")
    assert logging.set_tqdm_hook(None) is None
