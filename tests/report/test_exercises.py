import numpy as np
import pytest

from tomutils import TomutilsError
from tomutils.report import check, exercises


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(exercises, "say", (lines := []).append)
    return lines


@pytest.mark.parametrize(
    ("name", "answer", "right"),
    [
        ("05.1", np.int64(4), True),
        ("05.1", 3, False),
        ("05.1", [4], False),
        ("05.1", None, False),
        ("05.2", 0.65, True),
        ("05.2", float("nan"), False),
        ("00.1", "(B)", True),
        ("01.2", ("Milk", "juice"), True),
        ("01.2", ["juice", "milk"], False),
        ("01.2", "milk, juice", True),
        ("01.2", "milk", False),
        ("03.2", lambda p: p.prod(axis=0) / p.prod(axis=0).sum(), True),
        ("03.2", lambda p: p.sum(axis=0) / p.sum(), False),
        ("03.2", 0.8, False),
    ],
)
def test_an_answer_is_marked(name, answer, right, said):
    check(name, answer)
    assert (exercises.RIGHT in said[0], exercises.WRONG in said[0]) == (right, not right)


def test_no_answer_gets_no_mark_and_a_wrong_function_sees_its_case(said):
    check("03.2", ...)
    assert not said
    check("03.2", lambda p: p[0])
    assert "should give [0.8, 0.2]" in said[0]
    with pytest.raises(TomutilsError, match="exercise"):
        check("5.1", 4)
