"""The new shifts, their gate, and the gate of the refusal task."""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from test_ood_methods import study, toy_task  # noqa: F401

from tomutils.ood import ID, SIMULATION, Task, fresh, ioi, mmlu, stress
from tomutils.ood.fresh_shifts import SHIFTS
from tomutils.ood.labels import CONFIDENCE
from tomutils.ood.tasks import load_task


@pytest.mark.parametrize("paper_format", [False, True])
@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_keeps_the_gold_answer_and_the_split(name, paper_format):
    task = load_task(name, folds=0, paper_format=paper_format, ioi_example=True)
    items = task.drawn(ID, "test", 0)[:40]
    for shift in SHIFTS[name].values():
        shifted = list(map(shift, items))
        assert [(i.gold, i.split) for i in shifted] == [(i.gold, "test") for i in items]
        assert sum(new.text != old.text for new, old in zip(shifted, items, strict=True)) > 30
    assert [len(shifts) for shifts in SHIFTS.values()] == [6, 6, 4]


@pytest.mark.parametrize("shift", SHIFTS["IOI"].values())
def test_the_focus_stays_on_the_repeated_name_and_the_example_is_untouched(shift):
    item = shift(ioi.make_item(("Dora", "Dorian", "mill", "Dorian", "hat"), ID, False, True))
    receiver, giver = item.options
    assert item.text.startswith(ioi.EXAMPLE) and item.text[: item.focus].endswith(f" {giver}")
    assert item.text.count(giver) == 2 and ioi.parse(item, f" {receiver}.").value == item.gold


def test_an_exam_question_loses_only_the_part_that_is_named():
    choices = "Paris", "Berlin", "Rome", "Madrid"
    item = mmlu.make_item(mmlu.Question("maps", "Which city is French?", choices, "first"), ID)
    bodies = {name: shift(item).text.split("\n\n")[1] for name, shift in SHIFTS["MMLU"].items()}
    assert bodies["question's words cut"].startswith("Whi cit is Fre?\nA. Paris\n")
    assert bodies["options' words cut"].startswith("Which city is French?\nA. Par\nB. Ber\n")
    assert bodies["half a question"].startswith("Which city …\nA. Paris\n")


def test_a_prompt_that_a_shift_leaves_alone_is_not_a_new_one():
    options = {"Which city": ("Paris", "Berlin", "Rome", "Madrid"), "How many": tuple("1234")}
    items = [
        mmlu.make_item(mmlu.Question("maps", f"{asked} is on map {i}?", choices, "first"), ID)
        for asked, choices in options.items()
        for i in range(20)
    ]
    task = Task("Maps", {ID: items}, lambda item, reply: None)
    found = fresh.new_prompts(task, SHIFTS["MMLU"]["options' words cut"], seed=0)
    drawn = task.drawn(ID, "test", 0)
    assert 0 < len(found) == sum("Which city" in item.text for item in drawn) < len(drawn)


@pytest.mark.parametrize(
    ("right", "wrong", "beats_chance", "gate"),
    [
        (6, 4, True, ""),
        (6, 4, False, "at chance"),
        (17, 3, True, "falls by less"),
        (3, 7, True, "fewer than 4"),
    ],
)
def test_the_gate_of_a_shift(right, wrong, beats_chance, gate):
    answers = SimpleNamespace(verified=[1] * right, wrong=[0] * wrong, fault=lambda arm: "")
    vars(answers).update(accuracy=right / (right + wrong), beats_chance=beats_chance)
    found = fresh.failed_gate(answers, unshifted=0.9, n=4)
    assert gate in found and bool(gate) == bool(found)


def test_only_shifts_that_pass_the_gate_are_scored_and_judged(study, model, monkeypatch):  # noqa: F811
    study.tasks = {"Toy": toy_task(model, errors=8)}
    harder = {item.text: item for item in toy_task(model, errors=3).prompts[ID]}
    shifts = dict.fromkeys(["hard", "as hard"], lambda item: harder[item.text])
    monkeypatch.setitem(SHIFTS, "Toy", shifts | {"none": replace})
    monkeypatch.setattr("tomutils.ood.answers.Sample.beats_chance", True)
    monkeypatch.setattr("tomutils.ood.answers.ROUND", 200)
    items = study.tasks["Toy"].drawn(ID, "test", 0)  # these shifts change gold answers, not texts
    monkeypatch.setattr(fresh, "new_prompts", lambda _, shift, __: list(map(shift, items)))
    found = fresh.measure(study)
    assert found.shifts.problem.astype(bool).tolist() == [False, False, True]
    assert found.trials.groupby(["setting", "correct"]).size().tolist() == [8] * 4
    fresh.exhibit(study, "table_fresh_shifts", found, SIMULATION, CONFIDENCE)
    (row,) = pd.read_csv(study.settings.out_dir / "scorecard.csv").itertuples()
    assert (row.n, row.unit, row.exploratory) == (32, "shift", True)
    assert "of 2 shifts" in row.our_value and "Left out: Toy, none" in row.note


@pytest.mark.parametrize(("errors", "n", "passes"), [(2, 50, False), (10, None, True)])
def test_the_refusal_gate_stops_early_only_far_below_it(study, model, errors, n, passes):  # noqa: F811
    task = study._tasks["Refusal"] = toy_task(model, errors)
    study.settings = study.settings.model_copy(update={"refusal_models": [study.settings.model]})
    stress.refusal_gate(study)
    (row,) = pd.read_csv(study.settings.out_dir / "ood/table_refusal_gate.csv").itertuples()
    assert (row.n, row.passes) == (n or len(task.drawn(ID, "validation", 0)), passes)
