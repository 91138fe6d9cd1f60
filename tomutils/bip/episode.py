"""The JSON form of a story and its question, which a language model writes from English."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tomutils.bip.facts import Fact, question_of
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Question
from tomutils.household.words import singular

Name = Annotated[str, Field(min_length=1, max_length=60)]
Words = Annotated[str, Field(max_length=300)]  # of the story: a small model errs less if it quotes
Wanting = tuple[Words, Literal["wants"], Name]
Believing = tuple[Words, Literal["thinks in", "thinks not in"], Name, Name]  # item, container
KINDS = {"container": "containers", "surface": "surfaces"}
KINDS |= {"thinks in": "option_in", "thinks not in": "option_not_in"}
# Seeing follows from the first three. The planner cannot model the last three.
Deed = Literal["walks", "opens", "closes", "sees", "says", "takes", "someone else"]
MODELLED = "walks", "opens", "closes"


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class GoalQuestion(_Part):
    """Which of two items does the person want?"""

    a: Wanting
    b: Wanting
    ruled_out: list[tuple[Words, Name, Name]] = Field(max_length=1)  # an item, and a container

    def facts(self) -> list[Fact]:
        stated = [("if_not_in", item, place) for _, item, place in self.ruled_out]
        return [*stated, ("option_wants", self.a[2]), ("option_wants", self.b[2])]


class BeliefQuestion(_Part):
    """Does the person think that the item which they want is in a container?"""

    a: Believing
    b: Believing

    def facts(self) -> list[Fact]:
        return [(KINDS[kind], item, place) for _, kind, item, place in (self.a, self.b)]


class Episode(_Part):
    """A story of one person's search, and the question about it."""

    rooms: list[Name]
    furniture: list[tuple[Name, Name, Literal["container", "surface"]]]  # its name, and its room
    items: list[tuple[Name, Name]]  # an item, and where it is
    start: Name
    actions: list[tuple[Words, Deed, Name]]
    question: GoalQuestion | BeliefQuestion

    def facts(self) -> list[Fact]:
        """The episode as a list of facts, which `answer` also takes."""
        # An item that is also listed as furniture, with its place for a room, is only an item.
        furniture = [piece for piece in self.furniture if piece[:2] not in self.items]
        return [
            *((KINDS[kind], room, name) for name, room, kind in furniture),
            *(("holds", place, item) for item, place in self.items),
            *(("starts", room) for room in (self.start, *self.rooms)),  # the rest only add rooms
            *((deed, name) for _, deed, name in self.actions if deed in MODELLED),
            *self.question.facts(),
        ]

    def checked(self) -> Question:
        """The question for the planner, or an error that says what it cannot use."""
        for event, deed, _ in self.actions:
            if deed not in (*MODELLED, "sees"):
                raise TomutilsError(
                    f'The planner cannot model "{event}". It knows only of one person who walks, '
                    "opens and closes."
                )
        question = question_of(self.facts())
        held = {item for place in question.apartment.places for item in place.items}
        for goal in sorted({option.goal for option in question.options} - held):
            for item in sorted(held):
                words, others = ({*map(singular, name.split())} for name in (goal, item))
                if words <= others or others <= words:
                    raise TomutilsError(f'Are "{goal}" and "{item}" one item? Give it one name.')
        return question


def differences(first: Question, second: Question) -> list[str]:
    """The parts in which two questions differ, apart from what cannot bear on the answer."""
    ours, theirs = _parts(first), _parts(second)
    return [part for part in ours if ours[part] != theirs[part]]


def _parts(question: Question) -> dict[str, object]:
    goals, places = {option.goal for option in question.options}, question.apartment.places
    visits, stated = question.visits, question.stated
    return {
        "the rooms": set(question.apartment.rooms),
        "the furniture": {p.name if p.is_container else p.room for p in places},
        "where the items are": {
            (p.name, singular(item)) for p in places for item in p.items & goals
        },
        "where the person starts": question.start,
        "what the person does": (
            [(visit.target, visit.opened) for visit in visits],
            [visit.closed for visit in visits[-1:]],
        ),
        "the options": [(singular(o.goal), o.place, o.inside) for o in question.options],
        "what is ruled out": stated and (singular(stated.goal), stated.ruled_out),
    }
