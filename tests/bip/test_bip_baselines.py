import numpy as np
import pytest
import toys

from tomutils import TomutilsError
from tomutils.bip import Settings, Study, baselines, generated
from tomutils.bip.policies import Actor
from tomutils.models.backends import LocalBackend
from tomutils.models.replies import Reply

TWO = "Which? (a) Tea is in it. (b) Jam is. Please respond with either a or b."
THREE = "Which?\nA) tea\nB) jam\nC) oil"


@pytest.fixture(scope="module")
def model():
    return toys.model("llama", max_position_embeddings=8192)


def test_options_move_and_their_letters_stay():
    swapped = "Which? (a) Jam is. (b) Tea is in it. Please respond with either a or b."
    assert [baselines.rotated(TWO, "ab", by) for by in (0, 1)] == [TWO, swapped]
    assert baselines.rotated(THREE, "ABC", 2) == "Which?\nA) oil\nB) tea\nC) jam"
    with pytest.raises(TomutilsError, match="Cannot find the options a, b in 'Tea or jam"):
        baselines.rotated("Tea or jam?", "ab", 1)


@pytest.mark.parametrize(
    ("text", "letters", "chances", "letter"),
    [
        (TWO, "ab", [[0.7, 0.3], [0.9, 0.1]], "b"),  # "a" both times, but more so for jam
        (TWO, "ab", [[0.9, 0.1], [0.9, 0.1]], ""),
        (TWO, "ab", [[0.9, 0.1], None], ""),
        (THREE, "ABC", [[0.6, 0.1, 0.3], [0.6, 0.3, 0.1], [0.8, 0.1, 0.1]], "C"),
    ],
)
def test_a_liking_for_one_letter_cancels_out(text, letters, chances, letter, monkeypatch):
    found = [None if row is None else np.array(row) for row in chances]
    monkeypatch.setattr(baselines, "_chances", lambda *_: found)
    assert baselines.in_every_order(None, [text], letters) == [letter]


def test_a_thought_is_read_at_its_end_and_scores_as_a_guess_if_cut_off(
    model, monkeypatch, tmp_path
):
    said = [
        Reply("(a) Ann wants tea.\n\n**Answer:** b"),
        Reply("(b) Ann wants jam. But statement (a) is likelier."),
        Reply("Answer: a", cut_off=True),
    ]

    def scored(model, texts, leads, letters):
        assert leads == [f"{said[1].text}\n\nThe answer is"]
        return [np.array([0.8, 0.2])]

    monkeypatch.setattr(LocalBackend, "ask", lambda _, asked: [said[r.thread] for r in asked])
    monkeypatch.setattr(baselines, "_chances", scored)
    study = Study(Settings(out_dir=tmp_path))
    found = study.ask(Actor("toy", lambda: model), generated.questions(3, 0), thinking=True)
    assert list(found.choice) == ["b", "a", ""] and found.correct[2] == 0.5
    assert list(found.unreadable) == [False, False, True]


def test_own_models_also_reason_and_read_unless_others_are_named():
    own = Settings(size="cpu", model="mine", middle_model="my middle")
    assert (own.reader_model, own.reasoning_model) == ("mine", "my middle")
    assert Settings(middle_model="my middle", reasoning_model="third").reasoning_model == "third"
    assert Settings(size="cpu").reader_model == "HuggingFaceTB/SmolLM3-3B"
