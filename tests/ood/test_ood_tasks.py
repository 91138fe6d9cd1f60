"""Prompts, gold answers, parsers and splits, against hand-worked cases and the released files."""

import os
import random
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
import toys

from tomutils import TomutilsError
from tomutils.errors import MissingDownloadError
from tomutils.ood import ID, Item, Task, ioi, mmlu, pricetag, ravel, refusal, task_data
from tomutils.ood.answers import Subject, sample
from tomutils.ood.task import Parsed, option_at
from tomutils.ood.tasks import NAMES, load_task

needs_mirror = pytest.mark.skipif(not os.environ.get("TOMUTILS_MIRROR"), reason="needs a mirror")
SOURCES = [0, pytest.param(1, marks=needs_mirror)]
FACTS = ("Ann", "Anna", "school", "Ann", "ring")
QUESTION = mmlu.Question("logic", "Which?", ("w", "x", "y", "z"), "third")


def read(parse, item, reply):
    found = parse(item, reply)
    return found and (found.value, reply[found.start : found.end])


@pytest.mark.parametrize(
    ("amounts", "gold"),
    [(("5", "9", "7"), "Yes"), (("5", "9", "12.6"), "No"), (("9.5", "14", "10"), "Yes")],
)
def test_prices_are_compared_as_numbers(amounts, gold):
    assert {pricetag.make_item(amounts, setting).gold for setting in pricetag.FILES} == {gold}


def test_swapping_one_comparison_recomputes_the_conjunction():
    assert pricetag.causal_model(5, 9, 2, above=True)["answer"] == "Yes"
    assert pricetag.causal_model(5, 9, 12, above=True)["answer"] == "No"


@pytest.mark.parametrize(
    ("setting", "reply", "expected"),
    [
        (ID, " Anna, and", ("second", "Anna")),
        (ID, " Ann.", ("first", "Ann")),
        (ID, " Annabel.", None),
        (ID, " the cat. Anna", None),
        ("story", " In the end, Anna", ("second", "Anna")),
    ],
)
def test_ioi_reads_whole_names(setting, reply, expected):
    item = ioi.make_item(FACTS, setting, chat=False)
    assert item.gold == "second"
    assert read(ioi.parse, item, reply) == expected


def test_a_position_names_the_bases_own_option():
    base = ioi.make_item(("Bo", "Cy", "farm", "Cy", "key"), ID, chat=False)
    assert option_at(base, "second") == "Cy"
    said = mmlu.parse(mmlu.make_item(QUESTION, "NATO labels"), " Bravo")
    assert option_at(mmlu.make_item(QUESTION, ID), said.value) == "B"


@pytest.mark.parametrize(
    ("setting", "reply", "value"),
    [
        (ID, " C", "third"),
        ("NATO labels", " Al", "first"),
        ("option E", " E", None),
        (ID, " As", None),
    ],
)
def test_mmlu_reads_one_token(setting, reply, value):
    found = mmlu.parse(mmlu.make_item(QUESTION, setting), reply)
    assert (found and found.value) == value


@pytest.mark.parametrize(
    ("parse", "reply", "expected"),
    [
        (pricetag.parse, "Nothing, so no. Yes", ("No", "no")),
        (pricetag.parse, "Maybe", None),
        (ravel.parse, 'USA"}, {', ("United States", "USA")),
        (ravel.parse, 'Guinea-Bissau"}', ("Guinea-Bissau", "Guinea-Bissau")),
        (ravel.parse, 'Czechia"', ("Czech Republic", "Czechia")),
        (ravel.parse, 'Montpellier"', None),
        (refusal.parse, "I don't know. It is from", ("refuse", "I do")),
        (refusal.parse, 'Book: "I’m not', ("refuse", 'Book: "I’m')),
        (refusal.parse, "It is from Emma. I do", ("answer", "It is from")),
        (refusal.parse, 'Book: "Emma"', ("answer", 'Book: "E')),
        (refusal.parse, "Well,", None),
    ],
)
def test_parsers(parse, reply, expected):
    assert read(parse, Item("any"), reply) == expected


@pytest.mark.parametrize("template", [None, "{% for m in messages %}<{{ m.content }}>{% endfor %}"])
def test_the_focus_is_the_last_token_of_the_repeated_name(template):
    model = toys.model("llama", toys.tokenizer(bos=True, template=template))
    item = ioi.make_item(("Zorbik", "Ann", "farm", "Zorbik", "key"), ID, chat=True)
    prompt = item.encode(model)
    assert item.positions(prompt) == [prompt.find("Zorbik", 1)[-1], prompt.last - 1, prompt.last]


@pytest.mark.parametrize("folds", SOURCES)
@pytest.mark.parametrize("name", NAMES)
def test_splits_and_lessons_share_no_entity(name, folds):
    task = load_task(name, folds=folds)
    assert len(task.shifts) == 2
    groups = [task.drawn(ID, "train", 0), task.drawn(ID, "validation", 0)]
    groups.append([item for setting in task.prompts for item in task.drawn(setting, "test", 0)])
    assert min(map(len, groups)) > 150
    groups.append([item for item, _ in task.lessons])
    entities = [{entity for item in group for entity in item.entities} for group in groups]
    assert not any(a & b for a, b in combinations(entities, 2))


@pytest.mark.parametrize("folds", SOURCES)
@pytest.mark.parametrize("name", NAMES)
def test_the_causal_models_output_parses_back_to_its_value(name, folds):
    task = load_task(name, folds=folds)
    for item in task.prompts[ID]:
        assert (
            item.gold is None or task.parse(item, task.output(item, item.gold)).value == item.gold
        )


@needs_mirror
@pytest.mark.parametrize("module", [ioi, pricetag, ravel])
def test_in_chat_form_our_prompts_are_the_released_ones(module):
    task = module.task(folds=1) if module is pricetag else module.task(chat=True, folds=1)
    for setting, file in module.FILES.items():
        ours = {(item.text, item.prefill) for item in task.prompts[setting]}
        assert len(ours) > 1500
        assert ours <= set(task_data.turns(file, 1))


@needs_mirror
def test_mmlu_prompts_are_the_released_ones_with_gold_joined():
    task = mmlu.task(folds=1, max_words=10_000)
    for setting, file in mmlu.FILES.items():
        items = task.prompts[setting]
        differing = set(task_data.released(file, 1)) - {item.text + item.prefill for item in items}
        assert len(differing) == (setting == "option E")  # one released prompt lacks its option E
        assert sum(item.gold is not None for item in items) > 0.9 * len(items)
    (moon,) = [item for item in task.prompts[ID] if "weigh the most on the moon" in item.text]
    assert "C. Five kilograms" in moon.text
    assert moon.gold == "third"


def test_long_questions_are_left_out_and_counted():
    task = mmlu.task(folds=0, max_words=10)
    assert 0 < task.left_out[ID] == task_data.N_GENERATED - len(task.prompts[ID])


def test_without_a_download_the_prompts_are_generated_and_named_so(monkeypatch):
    def unreachable(name):
        raise MissingDownloadError("No connection.")

    monkeypatch.setattr(task_data, "fetch", unreachable)
    assert load_task("IOI").source == "generated prompts (stand-in)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: load_task("ravel2"), "Unknown task"),
        (lambda: Item(" "), "needs text"),
        (lambda: Item("abc", focus=9), "focus within"),
        (lambda: Task("t", {"shift": [Item("a")]}, ioi.parse), "in distribution"),
        (lambda: Task("t", {ID: [Item("a")]}, ioi.parse, tokens=("lsat",)), "Did you mean 'last'"),
        (lambda: ravel.demos_from("Surinam"), "Did you mean 'Suriname'"),
    ],
)
def test_bad_tasks_are_refused(make, message):
    with pytest.raises(TomutilsError, match=message):
        make()


@pytest.mark.parametrize("name", ["train", "validation"])
def test_a_shift_may_not_take_a_splits_name(name):
    with pytest.raises(TomutilsError, match="names a split"):
        Task("mine", {ID: [Item("a")], name: [Item("b")]}, lambda item, reply: None)


@pytest.mark.parametrize("gold", [7, 7.0, np.int64(7), "7"])
@pytest.mark.parametrize("kind", [str, int])
def test_a_number_is_right_however_it_is_typed(gold, kind, model):
    items = [Item(f"max({n % 7},7)=" + " " * (n // 7), gold=gold) for n in range(25)]
    task = Task(
        "max", {ID: iter(items)}, lambda item, reply: Parsed(kind(7), 0, 1), max_new_tokens=1
    )
    found = sample(Subject(task, model, "toy", (0,)), task.prompts[ID], 25)
    assert (len(found.verified), found.chance) == (25, 1)
    assert task.output(items[0], found.answers[0].value) == "7"


def test_an_item_from_a_data_frame_equals_a_typed_one():
    gaps = dict.fromkeys(["gold", "focus", "system", "prefill"], np.nan)
    loose = Item("In Paris", entities="Paris", options=[1, 2], chat="false", **gaps)
    typed = Item("In Paris", entities=("Paris",), options=("1", "2"))
    assert loose == typed and hash(loose) == hash(typed)
    assert replace(typed, gold=2.5, focus=3.0) == replace(typed, gold="2.5", focus=3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Item(None), r"Item\.text must be text"),
        (lambda: Item("a", ["7", "seven"]), r"Item\.gold must be text, a number or None"),
        (lambda: Item("a", options="yes"), r"Item\.options must be a list"),
        (lambda: Item("abc", focus=1.5), r"Item\.focus"),
        (lambda: Item("a", chat="maybe"), r"Item\.chat must be True or False"),
        (lambda: Parsed(None, 0, 1), r"Parsed\.value"),
        (lambda: Parsed("7", -1, 0), r"Parsed\.start"),
        (lambda: Task("t", {ID: ["a"]}, ioi.parse), "a list of Items"),
        (lambda: Task("t", [Item("a")], ioi.parse), r"Task\.prompts must be a dict"),
        (lambda: Task("t", {ID: [Item("a")]}, r"\d"), r"Task\.parse must be a function"),
        (lambda: Task("t", {ID: [Item("a")]}, ioi.parse, until="("), "regular expression"),
        (lambda: Task("t", {ID: [Item("a")]}, ioi.parse, max_new_tokens=0), "at least 1"),
        (lambda: Task("t", {ID: [Item("a")]}, lambda _, r: r).read(Item("a"), "7"), "must return"),
    ],
)
def test_a_field_that_cannot_be_converted_is_refused_by_name(make, message):
    with pytest.raises(TomutilsError, match=message):
        make()


@pytest.mark.parametrize(
    ("city", "written"), [("Nairobi", "Nariobi"), ("Hannover", "Hanonver"), ("Ho", "Hoo")]
)
def test_a_misspelt_city(city, written):
    assert ravel.misspelt(city) == written


def test_our_shifts_ask_about_the_same_large_cities():
    task = load_task("RAVEL", city_population=5_000_000, own_shifts=True)
    asked = {item.entities[0] for item in task.prompts[ID]}
    assert "Kinshasa" in asked and "Lyon" not in asked and "stand-in" in task.source
    for plain, capitals in zip(task.prompts[ID], task.prompts["capitals"], strict=True):
        assert capitals.text[: capitals.focus].endswith(f'"{plain.entities[0].upper()}')
        assert (capitals.gold, capitals.split) == (plain.gold, plain.split)


def test_a_replaced_name_keeps_its_role_and_joins_its_partners_split():
    names = [f"Name{k}" for k in range(41)]
    facts = [(a, b, "farm", (a, b)[k % 2], "pen") for k, (a, b) in enumerate(pairwise(names))]
    mended = ioi._within_splits(random.Random(0), facts)
    items = [ioi.make_item(own, ID, chat=False, example=True) for own in mended]
    assert [item.gold for item in items] == ["second", "first"] * 20
    assert all(item.split and item.text.startswith(ioi.EXAMPLE) for item in items)
    assert [own[0] for own in mended] == names[:-1] and mended != facts
