import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import toys
from scipy.special import expit

from tomutils import TomutilsError, engine
from tomutils.ood import Item, fit_predictor, fitting, load_predictor, portable

PROMPTS = [
    f"{a} takes the {b} {n}" for a in ("Amy", "Ben") for b in ("jar", "tea") for n in range(30)
]
PATTERN = r"\w"


def answers_of(model):
    """A random model's own answers, of which every third is made wrong."""
    reading = portable.Reading(known=(), pattern=PATTERN, max_new_tokens=4)
    replies = engine.generate(model, PROMPTS, max_new_tokens=8)
    found = [reading.parse(Item("x"), reply) for reply in replies]
    return [own.value.lower() if own and n % 3 else "#" for n, own in enumerate(found)]


@pytest.fixture
def fitted(checkpoint, tmp_path):
    model = engine.load_model(checkpoint)
    predictor = fit_predictor(model, PROMPTS, answers_of(model), pattern=PATTERN, steps=1)
    predictor.save(path := tmp_path / "errors.safetensors")
    return predictor, path


def test_a_saved_predictor_gives_the_same_probabilities(fitted):
    predictor, path = fitted
    before, after = (own.predict(PROMPTS[:5]) for own in (predictor, load_predictor(path)))
    assert list(before) == ["prompt", "reply", "answer", "p_error"]
    assert np.allclose(before.p_error, after.p_error) and before.p_error.between(0, 1).all()
    assert load_predictor(path).quality == predictor.quality
    assert predictor.predict([]).empty
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()[portable.KEY])["format"] == 1


def test_another_model_and_a_bad_file_are_refused(fitted, tmp_path):
    _, path = fitted
    with pytest.raises(TomutilsError, match="computes something else"):
        load_predictor(path, toys.model("llama", seed=1))
    data = path.read_bytes()
    newer = data.replace(rb"\"format\":1", rb"\"format\":2")
    for spoilt, message in ((data[:-9], "not a whole error"), (newer, "from a newer tomutils")):
        (other := tmp_path / f"{len(spoilt)}.bin").write_bytes(spoilt)
        with pytest.raises(TomutilsError, match=message):
            load_predictor(other)


def test_calibration_recovers_known_probabilities():
    rng = np.random.default_rng(0)
    seen = rng.normal([-1, -4], [0.5, 3], (50_000, 2))
    wrong = rng.random(50_000) < expit(-2 + seen @ [0, -0.5])
    coefficients, quality = fitting._calibrated(seen, wrong)
    assert coefficients == pytest.approx([-2, 0, -0.5], abs=0.15)
    assert quality["auc_of_confidence"] == pytest.approx(0.5, abs=0.03) and quality["auc"] > 0.75
    assert quality["brier"] < quality["brier_of_constant"]


@pytest.mark.parametrize(
    ("reply", "pattern", "value"),
    [
        (" new york, USA", None, "New York"),
        (" Newark is", None, "Newark"),
        ('"12."', None, "12"),
        ("12.5 km", None, "12.5"),
        ("-12", None, "-12"),
        ("−12", None, "−12"),
        (" .12 of", None, ".12"),
        ("12\u202f000 km", None, "12\u202f000"),
        ("...", None, None),
        ("I say: 12", r": (\d+)", "12"),
    ],
)
def test_the_answer_in_a_reply(reply, pattern, value):
    reading = portable.Reading(known=("New", "New York", "12"), pattern=pattern, max_new_tokens=4)
    found = reading.parse(Item("x"), reply)
    assert (found and found.value) == value


@pytest.mark.parametrize(
    ("reply", "right", "is_right"),
    [
        (" 2,787.", "2787", True),
        ("2787", "2,787", True),
        ("$1,234,567.50 in all", "$1234567.5", True),
        ("2,787 kg", "2787 kg", True),
        ("−3", "-3", True),
        ("+.5", "0.5", True),
        ("100.0", "100", True),
        ("10", "100", False),
        ("−3", "3", False),
        ("2,787,000", "2787", False),
        ("2.787", "2787", False),
        ("27,87", "2787", False),
        ("1.10.2", "1.1.2", False),
        ("1" * 30 + "2", "1" * 31, False),
    ],
)
def test_numbers_are_compared_as_numbers(reply, right, is_right):
    reading = portable.Reading(known=(right,), max_new_tokens=9)
    assert (reading.as_known(reading.parse(Item("x"), reply).value) == right) == is_right


def test_commas_in_right_answers_are_no_errors(model, monkeypatch):
    """The model is made to write each answer with a comma, and a wrong one to every third."""
    right = {prompt: 2000 + n for n, prompt in enumerate(PROMPTS)}

    def ask(subject, items):
        for answer in usual(subject, items):
            number = right[answer.item.text]
            text = f" {number + 5000 * (number % 3 == 0):,}"
            trace = replace(answer.trace, text=text)
            yield replace(answer, trace=trace, parsed=subject.task.read(answer.item, text))

    def check(name, *halves):
        assert sum(len(half.wrong) for half in halves) == 40
        assert {a.value for half in halves for a in half.verified} >= {"2,000", "2,002"}
        raise StopIteration

    usual = fitting.ask
    monkeypatch.setattr(fitting, "ask", ask)
    monkeypatch.setattr(fitting, "_check", check)
    with pytest.raises(StopIteration):
        fit_predictor(model, PROMPTS, map(str, right.values()))
    assert portable.with_commas("1234567 kg") == "1,234,567 kg"


@pytest.mark.parametrize(
    ("prompts", "answers", "message"),
    [
        (PROMPTS, ["a"], "120 prompts, but 1 answers"),
        (PROMPTS[:9], ["a"] * 9, "not 9"),
        (["p", "p"], ["a", "b"], "'p' has two answers"),
        (PROMPTS, [None] * 120, "answers must be a list of texts"),
        (PROMPTS, ["never"] * 120, "answers 0 of 120 rightly"),
    ],
)
def test_what_cannot_be_fitted_is_explained(model, prompts, answers, message):
    with pytest.raises(TomutilsError, match=message):
        fit_predictor(model, prompts, answers)
