"""Stories, token groups and the causal model, against cases worked by hand."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import toys

from tomutils import TomutilsError
from tomutils.lookback import Experiment, Question, Story, bigtom, causal_model, rev, seen
from tomutils.lookback.mediation import Mediation, row_labels
from tomutils.lookback.spans import AlignmentError
from tomutils.lookback.stories import VISIBILITIES, draw_story, words
from tomutils.lookback.subjects import Subject, as_pretrained, preamble, training_batches
from tomutils.lookback.tasks import Draw

STORY = Story(("Amy", "Ben"), ("jar", "cup"), ("tea", "milk"))
OTHER = Story(("Eva", "Tom"), ("pot", "tin"), ("gin", "rum"))
DRAW = Draw(STORY, OTHER, 0, 1)


@pytest.fixture(params=["bpe", "sentencepiece"])
def subject(request):
    return Subject(toys.model("llama", toys.tokenizer(request.param, bos=True)), "toy", preamble(1))


def text(encoded, positions):
    return "".join(encoded.prompt.pieces[at] for at in positions).split()


def test_who_knows_what():
    def answers(visibility):
        story = replace(STORY, visibility=visibility)
        return [story.ask(i, j).answer for i in (0, 1) for j in (0, 1)]

    assert answers("plain") == answers("blind") == ["tea", "unknown", "unknown", "milk"]
    assert answers("one-way") == ["tea", "milk", "unknown", "milk"]
    assert Question(STORY, "Eva", "jar").answer == "unknown"


@pytest.mark.parametrize(("visibility", "size"), list(itertools.product(VISIBILITIES, (2, 3))))
def test_the_causal_model_answers_every_question(visibility, size):
    story = draw_story(random.Random(0), visibility, size=size)
    for who, what in itertools.product((*story.characters, "Zed"), (*story.containers, "hat")):
        question = Question(story, who, what)
        assert causal_model(question)["answer_payload"] == question.answer


def test_no_test_word_is_seen_in_tuning_or_in_the_examples():
    seen_text = preamble(12) + " ".join(p + " " + a for b in training_batches(100, 0) for p, a in b)
    vocabulary = set(seen_text.replace(".", " ").split())
    for split in ("dev", "test"):
        assert not vocabulary & {word for kind in words(split).values() for word in kind}
    assert training_batches(5, 0) == training_batches(9, 0)[:5] != training_batches(5, 1)


def test_a_story_with_a_repeated_entity_is_refused():
    with pytest.raises(TomutilsError, match="different characters"):
        replace(STORY, containers=("jar", "jar"))


def test_rev_reverses_the_story_and_asks_the_same_words():
    assert rev(DRAW) == Question(
        Story(("Ben", "Amy"), ("cup", "jar"), ("gin", "rum")), "Amy", "jar"
    )


SOURCES = {"CHAR": "character_oi", "OBJ": "object_oi"}
QUERY = {"QCHAR": "query_character_oi", "QOBJ": "query_object_oi"}


@pytest.mark.parametrize(
    ("asked", "counterfactual", "patch", "frozen", "expected"),
    [
        ((0, 0), rev, {"LAST": "answer_pointer"}, {}, "milk"),
        ((0, 0), rev, {"LAST": "answer_payload"}, {}, "rum"),
        ((0, 0), lambda d: rev(d, ("milk", "tea")), {"STATE": "binding"}, {}, "milk"),
        ((0, 0), rev, SOURCES, {"STATE": "binding"}, "milk"),
        ((0, 0), rev, SOURCES, {}, "tea"),
        ((0, 1), rev, {"CHAR": "character_oi"}, {"OBJ": "object_oi", "STATE": "binding"}, "milk"),
        ((1, 0), rev, SOURCES, {"STATE": "binding", "QCHAR": "query_character_oi"}, "milk"),
        ((0, 1), rev, {"QCHAR": "query_character_oi"}, {}, "milk"),
        ((1, 0), rev, {"QOBJ": "query_object_oi"}, {}, "milk"),
        ((0, 0), rev, QUERY, {}, "milk"),
    ],
)
def test_expected_answers_are_the_papers(asked, counterfactual, patch, frozen, expected):
    experiment = Experiment(
        original=lambda d: d.story.ask(*asked),
        counterfactual=counterfactual,
        patch=patch,
        frozen=frozen,
    )
    assert experiment.predict(DRAW) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [("source", "milk"), ("payload", "milk"), ("address pointer", "milk"), ("address", "unknown")],
)
def test_expected_answers_for_visibility(variables, expected):
    experiment = Experiment(
        original=lambda d: seen(d.story, "blind"),
        counterfactual=lambda d: seen(d.other, "one-way"),
        patch={name: f"visibility_{name}" for name in variables.split()},
    )
    assert experiment.predict(DRAW) == expected


def test_token_groups_are_the_papers(subject):
    # "work" and "an" also occur in the template, and Ann is inside Anna.
    story = Story(("Anna", "Ann"), ("work", "an"), ("iced tea", "milk"), "one-way")
    encoded = subject.encode(story.ask(1, 0))
    expected = {
        "CHAR": "Anna Ann Anna takes Ann takes",
        "OBJ": "work and an and",
        "STATE": "iced tea. milk.",
        "QCHAR": "Ann believe",
        "QOBJ": "work contains",
        "VIS1": "Ann cannot see what Anna does.",
        "ACT2": "Then Ann takes an opaque an and fills it with milk.",
    }
    for group, words_in_it in expected.items():
        found = "".join(text(encoded, encoded.tokens(group)))
        # The toy SentencePiece tokenizer splits at spaces only, so "contains" drags on its "?".
        assert found.partition("?")[0] == words_in_it.replace(" ", "")
    assert encoded.tokens("QUES")[-1] == encoded.tokens("LAST")[0] == encoded.prompt.last


def test_entities_are_patched_by_word_and_frozen_as_declared(subject):
    experiment = Experiment(
        original=lambda d: d.story.ask(0, 1),
        counterfactual=rev,
        patch={"CHAR": "character_oi"},
        cumulative=True,
        frozen={"STATE": "binding"},
        frozen_below={"QOBJ": "query_object_oi"},
    )
    pair = experiment.pair(subject, DRAW)
    patch, frozen, below = experiment.run(pair, 1, 4).patches
    assert text(pair.original, patch.positions) == text(pair.counterfactual, patch.donor_positions)
    assert patch.positions != patch.donor_positions
    assert (patch.layers, frozen.layers, below.layers) == ((0, 1), (0, 1, 2, 3), (0, 1))
    assert frozen.donor is below.donor is None
    assert list(frozen.positions) == pair.original.tokens("STATE")


def test_spans_that_cannot_be_aligned_are_refused_by_name(subject):
    long = Draw(STORY, replace(OTHER, characters=("Bartholomew", "Tom")), 0, 1)
    experiment = Experiment(
        original=lambda d: d.story.ask(0, 0),
        counterfactual=lambda d: d.other.ask(0, 0),
        patch={"QCHAR": "query_character_oi"},
    )
    with pytest.raises(AlignmentError, match=r"QCHAR: 'Amy believe' has \d+ tokens"):
        experiment.pair(subject, long)
    with pytest.raises(AlignmentError, match="the counterfactual has no 'Amy'"):
        replace(experiment, patch={"CHAR": "character_oi"}).pair(subject, long)
    pair = replace(experiment, from_end=True).pair(subject, long)
    targets, sources = pair.aligned["QCHAR"]
    assert targets == pair.original.tokens("QCHAR")
    assert sources == pair.counterfactual.tokens("QCHAR")[-len(targets) :]


def test_a_maps_rows_are_named_by_role(model):
    subject, story = Subject(model, "toy"), draw_story(random.Random(0))
    experiment = Mediation(
        original=lambda s: s.ask(0, 0), counterfactual=lambda s: s.ask(0, 0), patch={}
    )
    labels = list(row_labels(experiment.pair(subject, story).counterfactual).values())
    assert labels[:3] == ["0 C1", "1 and", "2 C2"]
    with pytest.raises(AlignmentError, match="'iced tea' has several tokens"):
        experiment.pair(subject, replace(story, states=("iced tea", "milk")))


def test_a_bigtom_row_becomes_two_questions(subject):
    row = [""] * 19
    row[:3] = (
        "Ida cooks. She wants soup. It is hot. Ida thinks so. It cools.",
        "Ida sees it.",
        "Ida is out.",
    )
    row[5] = "Does Ida believe it is hot or cold?"
    row[8], row[11] = "Ida believes it is quite cold.", "Ida believes it is hot."
    (story,) = bigtom.parse([row])
    assert story.fb.text == (
        "Story: Ida cooks. She wants soup. It is hot. It cools. Ida is out.\n"
        "Question: Does Ida believe it is hot or cold?\nAnswer:"
    )
    assert (story.tb.answer, story.fb.answer) == story.tb.options == ("quite cold", "hot")
    encoded = subject.encode(story.tb.asked_of("Olu"))
    assert text(encoded, encoded.tokens("QCHAR")) == ["Olu", "believe"]


@pytest.mark.parametrize(("shots", "shown"), [(12, 2), (1, 1), (0, 0)])
def test_a_label_counts_the_examples_that_bigtom_shows(subject, shots, shown):
    prompted = bigtom.BigToM([]).prompted(as_pretrained(subject.model, shots))
    assert prompted.label.endswith(f", {shown}-shot")
    assert prompted.preamble.count("Answer:") == shown


def test_a_story_is_converted_field_by_field():
    typed = Story([" Amy", "Ben "], np.array(["jar", "cup"]), iter(["tea", "milk"]), math.nan)
    assert typed == STORY and hash(typed) == hash(STORY)
    assert replace(STORY, visibility="One way", states=[7, 8.0]).ask(0, np.int64(1)).answer == "8"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Story("Amy", "jar", "tin"), r"Story\.characters must be a list"),
        (lambda: replace(STORY, states={"tea", "milk"}), r"Story\.states must be a list"),
        (lambda: replace(STORY, states=("tea", math.nan)), r"Story\.states"),
        (lambda: replace(STORY, containers=("jar", " ")), r"Story\.containers"),
        (lambda: replace(STORY, states=("tea", "Unknown")), "A state cannot be called"),
        (lambda: STORY.ask(2, 0), "from 0 to 1"),
        (lambda: STORY.ask("Amy", 0), "character must be a whole number"),
        (lambda: Question(STORY, 0, 1), r"Question\.character must be a name"),
        (lambda: Question(STORY, "amy", "jar"), "has 'Amy', not 'amy'"),
    ],
)
def test_a_story_or_question_that_cannot_be_meant_is_refused(make, message):
    with pytest.raises(TomutilsError, match=message):
        make()
