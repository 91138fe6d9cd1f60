import pytest

from tomutils import TomutilsError, bip
from tomutils.bip import generated
from tomutils.bip.facts import question_of

WARD = [
    ("containers", "ward", "locker"),
    ("containers", "pharmacy", "locker", "first drawer", "second drawer"),
    ("holds", "ward locker", "tapes"),
    ("starts", "ward"),
    ("closes", "locker"),
    ("walks", "second drawer"),
    ("option_wants", "Tape"),
    ("option_wants", "gauze"),
]


def facts_of(question):
    for place in question.apartment.places:
        yield "containers" if place.is_container else "surfaces", place.room, place.name
        yield from (("holds", place.name, item) for item in place.items)
    yield "starts", question.start
    for visit in question.visits:
        yield "closes" if visit.closed else "opens" if visit.opened else "walks", visit.target
    if question.stated:
        yield "if_not_in", question.stated.goal, question.stated.ruled_out
    for option in question.options:
        kind = "option_in" if option.inside else "option_not_in"
        yield (kind, option.goal, option.place) if option.place else ("option_wants", option.goal)


def test_facts_give_the_posterior_that_the_text_gives():
    for item in generated.questions(70, 0):
        from_text = bip.answer(item.question.text).posterior
        assert bip.answer(list(facts_of(item.question))).posterior == pytest.approx(from_text)


def test_a_short_name_means_the_place_in_this_room_and_a_walk_enters_its_room():
    visits = [(visit.target, visit.closed) for visit in question_of(WARD).visits]
    assert visits == [("ward locker", True), ("pharmacy", False), ("pharmacy second drawer", False)]
    assert bip.answer(WARD).posterior["b"] > 0.99


@pytest.mark.parametrize(
    ("at", "fact", "message"),
    [
        (5, ("walks", "drawer"), "could mean the pharmacy first drawer or"),
        (5, ("opens", "safe"), "'opens', 'safe'.*there is no safe"),
        (5, ("grabs", "tape"), "begins with one of"),
        (5, "walks drawer", "a tuple of texts"),
        (5, ("walks", None), "a tuple of texts"),
        (2, ("holds", "locker"), "holds takes: place; item"),
        (3, ("walks", "ward"), "starts must come first"),
        (7, ("option_wants", "tapes"), "two goals, or a belief and its opposite"),
    ],
)
def test_a_bad_fact_is_named(at, fact, message):
    with pytest.raises(TomutilsError, match=message):
        bip.answer([*WARD[:at], fact, *WARD[at + 1 :]])
