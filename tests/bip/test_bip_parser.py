import json
import random
from collections import Counter, defaultdict

import pytest

from tomutils import TomutilsError, bip
from tomutils.bip import benchmark, generated
from tomutils.bip.scene import read_scene
from tomutils.bip.story import read_story
from tomutils.errors import MissingDownloadError
from tomutils.household import simulator
from tomutils.household.apartment import Hypothesis, Option
from tomutils.storage.downloads import fetch

KITCHEN = "The kitchen has four cabinets, a fridge, a stove, a microwave, and a kitchen table. "
SCENE = (
    "The apartment consists of a bedroom, kitchen, living room, and bathroom. \n"
    "In the bedroom, there is a cabinet and a sofa, with a book placed on the sofa. \n"
    f"{KITCHEN}The fridge holds an apple and a bottle of wine. The stove holds a salmon. \n"
    "The living room features a desk. \nThe bathroom has a cabinet, which is currently empty. "
)
GOALS = (
    "Which one of the following statements is more likely to be true? "
    "(a) Ann has been trying to get an apple. (b) Ann has been trying to get a salmon. "
    "Please respond with either a or b."
)
STORY = "Ann is in the kitchen. She opens the fridge and closes it."


def text(scene=SCENE, story=STORY, asking=GOALS):
    return (
        f"What's inside the apartment: {scene}\nActions taken by Ann: {story}\nQuestion: {asking}"
    )


def contents(scene):
    places = read_scene(scene).places
    return {p.name.replace(" kitchen cabinet", ""): sorted(p.items) for p in places if p.items}


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("The fridge holds two wine glasses and wine.", {"fridge": ["wine", "wine glass"]}),
        ("Inside the refrigerator, you'll find a dishbowl.", {"fridge": ["dish bowl"]}),
        (
            "The fridge holds an apple, and a plate is in the stove.",
            {"fridge": ["apple"], "stove": ["plate"]},
        ),
        (
            "The fridge holds an apple, a book, and a plate, and a salmon is in the stove.",
            {"fridge": ["apple", "book", "plate"], "stove": ["salmon"]},
        ),
        (
            "A plate is in the stove, and the fourth and second cabinets are empty.",
            {"stove": ["plate"]},
        ),
        (
            "The stove and 2nd cabinet each contain a plate.",
            {"second": ["plate"], "stove": ["plate"]},
        ),
        (
            "The first and third cabinets hold an apple and a book, respectively.",
            {"first": ["apple"], "third": ["book"]},
        ),
        (
            "The first cabinet, from left to right, holds a book, the second an apple.",
            {"first": ["book"], "second": ["apple"]},
        ),
        (
            "The second through third cabinets hold chips.",
            {"second": ["chips"], "third": ["chips"]},
        ),
        ("The cabinets are empty, except the third one, which holds a book.", {"third": ["book"]}),
        ("The stove holds a book. A plate is also stored there.", {"stove": ["book", "plate"]}),
        (
            "The first kitchen table has a book, while the second one holds a plate.",
            {"kitchen table": ["book", "plate"]},
        ),
        ("The fridge holds two bananas and a soup tin.", {"fridge": ["banana", "soup tin"]}),
    ],
)
def test_scene_sentences(sentence, expected):
    assert contents(KITCHEN + sentence) == expected


def test_a_bare_cabinet_belongs_to_its_room_and_only_it_is_filled():
    scene = "In the bedroom, there are two desks and a cabinet filled with a book. "
    scene += "The bathroom has a cabinet. The cabinet holds an apple."
    assert contents(scene) == {"bedroom cabinet": ["book"], "bathroom cabinet": ["apple"]}


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("She approaches the fridge and is about to open it.", "fridge 0"),
        ("She opens the fridge.", "fridge 1"),
        ("Ann's next destination is the fridge, which she cautiously opens.", "fridge 1"),
        ("She walks to the fridge. She opens it, then shuts it.", "fridge 2"),
        (
            "She opens the fridge, closes it, and is on the verge of opening the stove.",
            "fridge 2, stove 0",
        ),
        ("She opens and closes the fridge before heading towards the stove.", "fridge 2, stove 0"),
        ("She opens and closes the fridge. She does the same with the stove.", "fridge 2, stove 2"),
        ("She goes to the fridge, opens and closes it, as well as the stove.", "fridge 2, stove 2"),
        (
            "She approaches the third, first, and 4th kitchen cabinets, opening and closing each.",
            "third 2, first 2, fourth 2",
        ),
        (
            "She opens and closes the stove, then moves to the fridge, repeating the process.",
            "stove 2, fridge 2",
        ),
        ("She heads to the bathroom and approaches a cabinet.", "bathroom 0, bathroom cabinet 0"),
        ("She walks towards the cabinet.", "bedroom 0, bedroom cabinet 0"),
        ("Concluding her kitchen tour, Ann walks towards the wine glass.", "wine glass 0"),
    ],
)
def test_story_sentences(sentence, expected):
    """0 is approached, 1 opened, and 2 closed again."""
    start, visits = read_story(f"Ann is in the kitchen. {sentence}", "Ann", read_scene(SCENE))
    found = ", ".join(f"{visit.target} {visit.opened + visit.closed}" for visit in visits)
    assert (start, found.replace(" kitchen cabinet", "")) == ("kitchen", expected)


def test_a_stated_belief_binds_only_the_goal_that_it_names():
    asking = "If Ann think there isn't a salmon inside the cabinet, w" + GOALS[1:]
    hypotheses = bip.parse(text(asking=asking)).hypotheses
    assert hypotheses == [Hypothesis("apple"), Hypothesis("salmon", "bedroom cabinet")]


@pytest.mark.parametrize(
    ("part", "sentence"),
    [
        ("scene", "The fridge does not hold a salmon."),
        ("scene", "A cat sleeps."),
        ("scene", "There is an apple."),
        ("scene", "The first and second cabinets hold a book, respectively."),
        ("scene", "The kitchen has 100000 cabinets."),
        ("story", "She juggles three torches."),
        ("story", "She never opens the stove."),
        ("story", "She nearly opens the stove."),
        ("story", "She grabs the apple."),
        ("story", "She walks to the dishwasher."),
        ("story", "She walks to the ninth kitchen cabinet."),
        ("story", "She continues."),
    ],
)
def test_an_unreadable_sentence_is_named(part, sentence):
    with pytest.raises(TomutilsError) as error:
        bip.answer(text(**{part: f"{SCENE if part == 'scene' else STORY} {sentence}"}))
    assert f'"{sentence}"' in str(error.value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "three parts"),
        (None, "text, not NoneType"),
        ("x" * 30_000, "at most 20,000"),
        (text(story=""), "actions are missing"),
        (text(story="She opens the fridge."), "starting room"),
        (text(asking="Where is it?"), "Where is it"),
        (text(asking=GOALS.replace("a salmon", "an apple")), "two goals"),
        (text(asking="If it rains, w" + GOALS[1:]), "condition"),
    ],
)
def test_a_malformed_question_is_refused(given, message):
    with pytest.raises(TomutilsError, match=message):
        bip.answer(given)


@pytest.mark.parametrize("name", ["Al", "S", "Zoë", "Mary Jo", "O'Neil"])
def test_any_name_will_do(name):
    story = "Ann is in the kitchen. Also, Ann opens the fridge. She shuts it."
    assert bip.answer(text(story=story).replace("Ann", name)).choice == "b"


def test_text_as_people_paste_it_reads_like_clean_text():
    clean = bip.parse(text())
    messy = "\ufeff " + text().replace("'", "’").replace("\n", "\r\n\r\n").replace(". ", ".\xa0 ")
    found = bip.parse(messy + "\n")
    assert (found.apartment, found.visits) == (clean.apartment, clean.visits)
    assert found.options == clean.options == (Option("apple"), Option("salmon"))


@pytest.mark.parametrize("steps", [0, 30])
def test_narrated_episodes_are_read_back_exactly(steps):
    rng = random.Random(steps)
    for _ in range(25):
        episode = simulator.draw_episode(rng, steps=steps)
        apartment = read_scene(generated.scene_text(episode.apartment))
        assert set(apartment.places) == set(episode.apartment.places)
        story = generated.story_text("Ann", episode.start, episode.visits)
        assert read_story(story, "Ann", apartment) == (episode.start, episode.visits)


def test_generated_questions_depend_on_the_seed_alone():
    assert generated.questions(7, 1) == generated.questions(7, 1) != generated.questions(7, 2)


@pytest.fixture
def mmtom():
    try:
        return benchmark.load()
    except MissingDownloadError as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_the_benchmark_parses_in_agreement_with_its_type_codes(mmtom):
    assert Counter(item.split for item in mmtom) == {"development": 201, "held out": 399}
    for item in mmtom:
        question, first = item.question, item.question.options[0]
        assert bool(first.place) == item.type.startswith("1")
        assert bool(question.stated) == (item.type == "2.1")
        assert question.visits[-1].closed or item.type != "2.3"
        if item.type in ("1.1", "1.2"):
            assert (question.visits[-1].target, question.visits[-1].opened) == (first.place, False)
            holds = first.goal in question.apartment.containers[first.place].items
            untold = item.number == 31  # its text never says what the fridge holds
            assert holds == (item.type == "1.1" and not untold)


@pytest.mark.slow
def test_retellings_of_one_episode_give_one_apartment(mmtom):
    """The benchmark's own retellings differ in about a dozen questions."""
    tellings = defaultdict(Counter)
    for item in mmtom:
        facts = {(p.name, thing) for p in item.question.apartment.places for thing in p.items}
        tellings[item.episode][frozenset(facts)] += 1
    assert sum(own.total() - max(own.values()) for own in tellings.values()) <= 12


@pytest.mark.slow
def test_the_model_free_planner_meets_its_target_from_the_text_alone(mmtom):
    rows = map(json.loads, fetch("mmtom_questions").read_text(encoding="utf-8").splitlines())
    right = [bip.answer(r["question"]).choice == r["answer"] for r in rows if r["episode"] % 3]
    assert sum(right) / len(right) >= 0.95


@pytest.mark.parametrize(
    "condition",
    [
        "Ann doesn't think there is an apple in the fridge",
        "Ann does not believe that there's an apple inside the fridge",
        "she thinks there are no apples inside of the fridge",
        "Ann thinks there isn't any apple in the fridge in the kitchen",
        "Ann thinks that the apple is not in the fridge",
        "Ann doesn't think the apple is in the fridge",
    ],
)
def test_each_way_to_rule_out_a_place_reads_alike(condition):
    question = bip.parse(text(asking=f"If {condition}, w{GOALS[1:]}"))
    assert question.stated == Hypothesis("apple", "fridge")


def test_a_doubt_is_the_opposite_of_a_belief():
    asking = "Which of the following is more likely? (a) She doesn't think the apple is in the "
    asking += "stove. (b) Ann thinks there is an apple in the stove."
    expected = Option("apple", "stove", False), Option("apple", "stove", True)
    assert bip.parse(text(asking=asking)).options == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Please", "(c) Ann has been trying to get a book. Please", r"an option \(c\)"),
        ("Please", "Ann has been trying to get a book. Please", "is not one item"),
        ("(b) Ann", "(b) Bob", "about 'Bob', but the actions are Ann's"),
        ("(b) Ann", "(b) Ann's son", 'about "Ann\'s son"'),
        ("(b) Ann", "(b) Ann thinks that Bob", "about 'Ann thinks that Bob'"),
        ("a salmon", "no bananas", "is not one item"),
        ("Which", "If Bob thinks there isn't an apple in the fridge, which", "about 'Bob'"),
        ("Which", "If Ann never thinks there isn't an apple in the fridge, which", "never"),
        ("Which", "If Ann doesn't think there isn't an apple in the fridge, which", "negations"),
        ("Which", "If Ann thinks there is an apple in the fridge, which", "does not fit"),
    ],
)
def test_a_question_that_the_planner_cannot_weigh_is_refused(old, new, message):
    with pytest.raises(TomutilsError, match=message):
        bip.answer(text(asking=GOALS.replace(old, new)))


def test_a_name_that_ends_like_an_adverb_is_not_skipped():
    for sentence in ("Emily opens the stove.", "Then Emily cautiously opens the stove."):
        with pytest.raises(TomutilsError, match="Emily is not the person acting"):
            bip.parse(text(story=f"{STORY} {sentence}"))
    adverb = bip.parse(text(story=f"{STORY} Cautiously, she opens the stove."))
    assert adverb.visits[-1].target == "stove"
