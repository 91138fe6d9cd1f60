import re
from dataclasses import replace

import pytest
import torch
import toys

from tomutils import TomutilsError, bip
from tomutils.bip import benchmark, planner, schema
from tomutils.bip.schema import LESSONS, Reading
from tomutils.engine.constrained import Constraint

WARD = Reading(
    (
        "The ward's locker holds tape, and the pharmacy has two drawers and a shelf.",
        "Lee shuts the locker and goes to drawer two.",
        "Tape or gauze?",
    ),
    "ward (locker); pharmacy (2 drawers, shelf).",
    (
        "is_in(tape, locker).",
        "starts(ward); closes(locker); walks(second drawer).",
        "option_wants(tape); option_wants(gauze).",
    ),
)


@pytest.fixture(scope="module")
def model():
    return toys.model("llama", max_position_embeddings=8192)


def is_allowed(model, grammar, reply):
    ids, scores = model.tokenizer(f" {reply}\n")["input_ids"], torch.zeros(len(model.tokenizer))
    constraint, wanted = Constraint(model, grammar), [*ids, model.tokenizer.eos_token_id]
    return all(constraint.allowed(scores.clone(), ids[:n])[t] == 0 for n, t in enumerate(wanted))


def test_a_reading_means_what_its_facts_do():
    facts = [
        ("containers", "ward", "locker"),
        ("containers", "pharmacy", "first drawer", "second drawer"),
        ("surfaces", "pharmacy", "shelf"),
        ("holds", "locker", "tape"),
        ("starts", "ward"),
        ("closes", "locker"),
        ("walks", "second drawer"),
        ("option_wants", "tape"),
        ("option_wants", "gauze"),
    ]
    (found,) = planner.answers([WARD.question])
    assert found.choice == "b" and found.posterior == pytest.approx(bip.answer(facts).posterior)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("starts(ward); says(lee).", "someone speaks"),
        ("takes(tape).", "something is taken"),
        ("walks(lock", "split it"),
        ("starts(ward); opens(safe).", "it does not name the safe"),
        ("starts(ward); closes(locker); walks(drawer 2); is_in(pen, safe).", "there is no safe"),
        ("starts(ward); closes(locker); opens(drawer).", "could mean the first pharmacy drawer"),
        ("starts(ward); walks(second drawer).", "passed over what is opened"),
        ("starts(ward); closes(locker).", "passed over the drawer"),
        ("starts(ward); is_in(gauze, shelf).", "an item that it does not name"),
    ],
)
def test_a_sentence_that_cannot_be_used_is_quoted(reply, cause):
    reading = replace(WARD, replies=(WARD.replies[0], reply, WARD.replies[2]))
    with pytest.raises(TomutilsError, match=f'sentence "Lee shuts the locker .*".*{cause}'):
        _ = reading.question


@pytest.mark.parametrize(
    ("sentence", "reply", "cause"),
    [
        ("Lee knows that the shelf is bare.", "layout.", '"knows"'),
        ("Lee did not open the locker.", "opens(locker).", '"not"'),
        ("Some gauze lies on the shelf.", "layout.", "passed over an item"),
        ("If he thinks that the locker has no tape, which is it?", "nothing.", "what it denies"),
    ],
)
def test_a_sentence_that_says_more_than_its_facts_is_quoted(sentence, reply, cause):
    sentences = (*WARD.sentences[:2], sentence, WARD.sentences[2])
    reading = Reading(sentences, WARD.rooms, (*WARD.replies[:2], reply, WARD.replies[2]))
    with pytest.raises(TomutilsError, match=f"{re.escape(sentence)}.*{cause}"):
        _ = reading.question


def test_beliefs_that_have_changed_places_are_refused():
    sentences = (*WARD.sentences[:2], "Does he think (a) the locker has tape, or (b) it has not?")
    right = ["option_in(tape, locker)", "option_not_in(tape, locker)"]

    def asked(options):
        return Reading(sentences, WARD.rooms, (*WARD.replies[:2], "; ".join(options) + "."))

    assert [option.inside for option in asked(right).question.options] == [True, False]
    with pytest.raises(TomutilsError, match="taken it for the other"):
        _ = asked(right[::-1]).question


def test_numbers_and_measures_change_no_name(model):
    reply = "starts(ward); closes(locker); walks(drawer two)."
    grammar = schema.facts_grammar(WARD.sentences[1], " ".join(WARD.sentences), WARD.rooms)
    assert is_allowed(model, grammar, reply)
    replies = ("is_in(box of tape, locker).", reply, WARD.replies[2])
    assert replace(WARD, replies=replies).question == WARD.question


def test_the_lessons_keep_to_the_schema(model):
    for lesson in LESSONS["rooms"].split("\nStory: ")[1:]:
        story, rooms = lesson.strip().split("\nRooms: ")
        assert is_allowed(model, schema.rooms_grammar(story), rooms)
    for lesson in LESSONS["facts"].split("\nRooms: ")[1:]:
        rooms, *lines = lesson.strip().splitlines()
        for sentence, said in zip(lines[::2], lines[1::2], strict=True):
            grammar = schema.facts_grammar(sentence, " ".join([rooms, *lines[::2]]), rooms)
            assert is_allowed(model, grammar, said.removeprefix("Facts: "))


@pytest.mark.parametrize("reply", ["is_in(salt, locker).", "walks(safe).", "opens(third drawer)."])
def test_the_schema_forbids_what_is_invented(model, reply):
    grammar = schema.facts_grammar(WARD.sentences[1], " ".join(WARD.sentences), WARD.rooms)
    assert is_allowed(model, grammar, WARD.replies[1]) and not is_allowed(model, grammar, reply)


@pytest.mark.parametrize(
    ("sentence", "reply", "fits"),
    [
        ("Is it (a) tape or (b) gauze?", "option_wants(tape); option_wants(gauze).", True),
        ("Is it (a) tape or (b) gauze?", "option_wants(tape).", False),
        ("Is it (a) tape or (b) gauze?", "option_in(tape, locker); option_wants(gauze).", False),
        ("A) It isn't there.", "option_not_in(tape, locker).", True),
    ],
)
def test_a_sentence_has_the_options_that_it_marks(model, sentence, reply, fits):
    text = f"{WARD.sentences[0]} {sentence}"
    assert is_allowed(model, schema.facts_grammar(sentence, text, WARD.rooms), reply) == fits
    assert not is_allowed(model, schema.facts_grammar(WARD.sentences[0], text, WARD.rooms), reply)


def test_only_furniture_counts_and_only_once_and_in_rooms(model):
    assert not is_allowed(model, schema.rooms_grammar(WARD.sentences[0]), "locker (tape).")
    loose = replace(WARD, rooms="ward (locker, tape); pharmacy (2 drawers, shelf, drawer).")
    assert loose.question == WARD.question
    replies = ("is_in(drawers, pharmacy drawer); is_in(tape, locker).", *WARD.replies[1:])
    assert replace(WARD, replies=replies).question == WARD.question
    assert str(loose).startswith("Rooms: ward (locker); pharmacy (drawer x2, shelf).")


def test_furniture_that_only_a_fact_names_is_added():
    replies = ("is_in(tape, ward locker).", *WARD.replies[1:])
    overlooked = replace(WARD, rooms="pharmacy (2 drawers, shelf).", replies=replies)
    assert set(overlooked.question.apartment.places) == set(WARD.question.apartment.places)


def test_a_reading_that_leaves_out_a_room_is_refused():
    sentences, replies = (
        ("The bathroom has a cabinet.", *WARD.sentences),
        ("layout.", *WARD.replies),
    )
    with pytest.raises(TomutilsError, match="left out the bathroom"):
        _ = Reading(sentences, WARD.rooms, replies).question
    whole = Reading(sentences, f"bathroom (cabinet); {WARD.rooms}", replies)
    assert whole.question.apartment.rooms == ("bathroom", "ward", "pharmacy")


def test_a_reader_may_be_given_by_name(model, tmp_path):
    text, folder = "Lee opens the shed chest.", toys.save(model, tmp_path / "reader")
    assert bip.read([text], str(folder)) == bip.read([text], model)
    with pytest.raises(TomutilsError, match=r"Cannot read|Nothing says"):
        bip.answer(text, reader=folder)


def test_a_random_reader_is_shown_and_refused(model, capsys):
    with pytest.raises(TomutilsError, match=r"Cannot read|Nothing says"):
        bip.answer("Lee opens the shed chest. Does he want (a) a rake or (b) a hoe?", reader=model)
    assert "Rooms:" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("One text.", "a list of texts"),
        ([" "], "empty"),
        (["Go on. " * 3000], "20,000"),
        (["Zed scans the pod. Why?"], 'begins "Zed scans the pod." It names no room'),
    ],
)
def test_bad_texts_are_refused_before_any_reading(texts, cause, model):
    with pytest.raises(TomutilsError, match=cause):
        bip.read(texts, model)


def test_no_retelling_is_in_the_benchmarks_phrasing_or_in_the_lessons():
    held_out, tried = bip.retold.load(99), bip.retold.load(99, benchmark.DEVELOPMENT)
    assert len(held_out) == 24 and (held_out.unreadable != "").sum() == 6
    assert not set(held_out.original) & set(tried.original)
    taught = {line for lesson in LESSONS.values() for line in lesson.splitlines() if line}
    for row in held_out.itertuples():
        assert row.unreadable in row.text and not any(line in row.text for line in taught)
        with pytest.raises(TomutilsError):
            bip.answer(row.text)
