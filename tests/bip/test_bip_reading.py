import json

import pytest
import servers
import torch
import toys

from tomutils import TomutilsError, bip
from tomutils.bip import benchmark, reading
from tomutils.bip.reading import GRAMMAR, PROMPTS, Reading
from tomutils.engine.constrained import Constraint
from tomutils.models import Endpoint

GOALS = {"a": ["", "wants", "tape"], "b": ["", "wants", "gauze"], "ruled_out": []}
FURNITURE = [
    ["locker", "ward", "container"],
    ["first drawer", "pharmacy", "container"],
    ["second drawer", "pharmacy", "container"],
    ["shelf", "pharmacy", "surface"],
]
WARD = {
    "rooms": ["ward", "pharmacy"],
    "furniture": FURNITURE,
    "items": [["tape", "locker"]],
    "start": "ward",
    "actions": [["", "closes", "locker"], ["", "walks", "second drawer"]],
    "question": GOALS,
}
FACTS = [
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


@pytest.fixture(scope="module")
def model():
    return toys.model("llama", max_position_embeddings=8192)


def twice(**changes):
    """A reading whose second reply has these changes."""
    return Reading((json.dumps(WARD), json.dumps(WARD | changes)))


def is_allowed(model, reply):
    ids, scores = model.tokenizer(reply)["input_ids"], torch.zeros(len(model.tokenizer))
    constraint, wanted = Constraint(model, GRAMMAR), [*ids, model.tokenizer.eos_token_id]
    return all(constraint.allowed(scores.clone(), ids[:n])[t] == 0 for n, t in enumerate(wanted))


def test_a_served_reader_is_asked_twice_and_its_episode_comes_with_the_answer():
    said = f"Here it is:\n```json\n{json.dumps(WARD)}\n```"
    with servers.faulty(lambda body: (200, said)) as (url, seen):
        found = bip.answer("Lee's story.", reader=Endpoint(url, "m", use_cache=False))
    assert found.choice == "b" and found.posterior == pytest.approx(bip.answer(FACTS).posterior)
    assert found.episode.model_dump(mode="json") == WARD
    assert bip.answer(found.episode.facts()).posterior == found.posterior
    first, second = (body["messages"] for body in seen)
    assert first[0] != second[0] and first[-1]["content"] == second[-1]["content"] == "Lee's story."


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"rooms": ["ward", "pharmacy", "hall"]}, "the rooms"),
        ({"furniture": FURNITURE[:1] + FURNITURE[2:]}, "the furniture"),
        ({"furniture": FURNITURE[:3]}, "the furniture"),
        ({"items": [["tape", "shelf"]]}, "where the items are"),
        ({"start": "pharmacy"}, "where the person starts"),
        ({"actions": WARD["actions"][:1]}, "what the person does"),
        ({"actions": [["", "walks", "locker"], WARD["actions"][1]]}, "what the person does"),
        ({"question": GOALS | {"a": GOALS["b"], "b": GOALS["a"]}}, "the options"),
        ({"question": GOALS | {"ruled_out": [["", "tape", "locker"]]}}, "what is ruled out"),
    ],
)
def test_readings_that_differ_are_refused_with_the_part(changes, part):
    with pytest.raises(TomutilsError, match=f"differ in {part}"):
        _ = twice(**changes).question


@pytest.mark.parametrize(
    "changes",
    [
        {"furniture": FURNITURE[::-1]},
        {
            "items": [["Tapes", "ward locker"], ["pen", "shelf"]],
            "question": GOALS | {"a": ["", "wants", "tapes"]},
        },
        {"items": [["tape", "locker"]], "furniture": [*FURNITURE, ["tape", "locker", "surface"]]},
        {"actions": [["", "opens", "locker"], ["", "sees", "tape"], *WARD["actions"]]},
    ],
)
def test_what_cannot_bear_on_the_answer_may_differ(changes):
    agreed = twice(**changes)
    for replies in (agreed.replies, agreed.replies[::-1]):
        (found,) = bip.planner.answers([Reading(replies).question])
        assert found.posterior == pytest.approx(bip.answer(FACTS).posterior)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": [["Kim calls out", "says", "kim"]]}, 'cannot model "Kim calls out"'),
        ({"actions": [["Lee pockets it", "takes", "tape"]]}, 'cannot model "Lee pockets it"'),
        ({"actions": [["", "opens", "safe"]]}, "there is no safe"),
        ({"actions": [["", "flies", "ward"]]}, "no whole episode. actions.0.1"),
        ({"items": [["roll of tape", "locker"]]}, '"tape" and "roll of tape" one item'),
    ],
)
def test_one_unusable_reading_is_enough_to_refuse(changes, cause):
    with pytest.raises(TomutilsError, match=cause):
        _ = twice(**changes).question


def test_the_examples_keep_to_the_schema_and_are_no_test_texts(model):
    splits = benchmark.HELD_OUT, benchmark.DEVELOPMENT
    texts = {text for split in splits for text in reading.stories(99, split).text}
    for story, episode in (pair for prompt in PROMPTS.values() for pair in prompt["examples"]):
        assert is_allowed(model, episode) and story not in texts
    assert not is_allowed(model, json.dumps(WARD | {"actions": [["", "flies", "ward"]]}))


def test_every_story_has_a_clear_answer_or_a_sentence_that_cannot_be_used():
    held_out = reading.stories(99)
    assert len(held_out) == 46 and (held_out.unreadable != "").sum() == 6
    for row in held_out.itertuples():
        assert row.unreadable in row.text
        assert row.unreadable or max(bip.answer(row.facts).posterior.values()) > 0.6


def test_a_random_reader_is_shown_and_refused_and_may_be_given_by_name(model, tmp_path, capsys):
    folder = toys.save(model, tmp_path / "reader")
    with pytest.raises(TomutilsError, match="no whole episode"):
        bip.answer("Lee opens the chest.", reader=folder)
    assert capsys.readouterr().out.strip() == str(bip.read(["Lee opens the chest."], model)[0])


@pytest.mark.parametrize(
    ("texts", "cause"),
    [("One text.", "a list of texts"), ([" "], "empty"), (["Go on. " * 3000], "20,000")],
)
def test_bad_texts_are_refused_before_any_reading(texts, cause, model):
    with pytest.raises(TomutilsError, match=cause):
        bip.read(texts, model)
