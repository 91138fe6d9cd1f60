import pytest

from tomutils.bip import muma, social
from tomutils.bip.social import Event, Spot

TALK = (
    'Ann walked into the kitchen and asked, "Where is the remote control?" Then Bo, opening the '
    'fridge, replied, "I found a remote control inside the microwave in the kitchen." {}'
)
FOUND = "Ann walked to the microwave, opened it and grabbed the remote control."
MISLED = (
    "Ann opened the microwave without finding the remote control. She went to the livingroom, "
    "approached the remote control and picked up the remote control."
)
MOVED = (
    "Ann grabbed a mug and placed it on the kitchen table. Later, Bo grabbed the mug that Ann had "
    "placed on the kitchen table, walked to the dishwasher, opened it and put the mug inside."
)
AIMS = [
    "Bo has been trying to help Ann",
    "Bo has been trying to prevent Ann from finding it",
    "Bo was indifferent",
]


def item(story, condition, options, most="MOST"):
    lines = [f"{letter}) {option}" for letter, option in zip("ABC", options, strict=True)]
    asking = f"Given the above interaction, {condition}, which is {most} likely?"
    return muma.Item(1, 1, "t", "A", story, "\n".join([asking, *lines]))


def test_events_are_read_with_their_places():
    table, washer = Spot("kitchen table", "kitchen"), Spot("dishwasher", "kitchen")
    assert social.read_events(MOVED) == [
        Event("Ann", "takes", "mug"),
        Event("Ann", "puts", "mug", table),
        Event("Bo", "takes", "mug"),
        Event("Bo", "looks", "", washer),
        Event("Bo", "puts", "mug", washer),
    ]
    *_, told, looked, taken = social.read_events(TALK.format(MISLED))
    assert (told.who, told.does, told.spot) == ("Bo", "tells", Spot("microwave", "kitchen"))
    assert (looked.does, taken.spot) == ("looks", Spot(room="living room"))


@pytest.mark.parametrize(("deeds", "most", "least"), [(FOUND, "A", "B"), (MISLED, "B", "A")])
def test_the_aim_follows_from_what_the_asker_found(deeds, most, least):
    knows = "assuming that Bo knows what is inside the microwave"
    asked = [item(TALK.format(deeds), knows, AIMS, way) for way in ("MOST", "LEAST")]
    assert list(map(social.answer, asked)) == [most, least]
    assert social.options_alone(asked[0]) == "AB"


def test_the_posterior_of_a_hand_worked_case():
    asked = item(TALK.format(""), "if Bo has been trying to hinder Ann", AIMS)
    minds = social.posterior(asked)
    assert minds["hinder", True] == pytest.approx(0.1 * 0.01 / (0.1 * 0.01 + 0.9 * 0.99 / 9))
    assert minds["help", True] == 0


def test_a_belief_is_about_both_the_item_and_the_place():
    things = ["a toy inside the microwave", "a remote control inside the stove"]
    things.append("a remote control inside the microwave")
    options = [f"Bo believed that there was {thing}" for thing in things]
    assert social.answer(item(TALK.format(""), "if Bo has been trying to help Ann", options)) == "C"


@pytest.mark.parametrize(("wish", "expected"), [("dishwasher", "B"), ("fridge", "AB")])
def test_a_helper_moves_a_thing_to_where_they_think_it_is_wanted(wish, expected):
    options = [
        "Bo believed that Ann placed the mug at her desired location: he moved it to help Ann",
        f"Bo believed that Ann wants to place the mug inside the {wish}: he moved it to help Ann",
        "Bo believed that Ann wants to place the mug inside the dishwasher: he meant to hinder Ann",
    ]
    assert social.answer(item(MOVED, "based on the actions", options)) == expected


def test_tied_letters_share_the_credit():
    asked = [item(MOVED, "", AIMS)] * 4
    assert muma.trials("p", asked, ["A", "AB", "BC", ""]).correct.tolist() == [1, 0.5, 0, 1 / 3]
