"""An apartment, what a person did in it, and the question asked about them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """A container, which hides its items until it is opened, or a surface, which shows them."""

    name: str  # unique in its apartment, such as "third kitchen cabinet" or "bedroom sofa"
    room: str
    is_container: bool
    items: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Apartment:
    rooms: tuple[str, ...]
    places: tuple[Place, ...]

    @property
    def containers(self) -> dict[str, Place]:
        return {place.name: place for place in self.places if place.is_container}

    def surfaces(self, room: str) -> list[Place]:
        return [place for place in self.places if place.room == room and not place.is_container]


@dataclass(frozen=True)
class Visit:
    """A walk to a room, a place or an item. A container may then be opened, and closed again."""

    target: str
    opened: bool = False
    closed: bool = False
    near: tuple[str, ...] = ()  # what the video shows close to the person as they set off


class Route:
    """The starting room and the visits of a person whose actions are being read."""

    def __init__(self) -> None:
        self.start = self.room = ""
        self.visits: list[Visit] = []

    def enter(self, room: str) -> None:
        if self.start and room != self.room:
            self.visits.append(Visit(room))
        self.start, self.room = self.start or room, room

    def approach(self, place: Place, opened: bool, closed: bool) -> None:
        self.enter(place.room)
        if self.visits and self.visits[-1].target == place.name and not self.visits[-1].closed:
            opened |= self.visits.pop().opened  # the person is already there
        self.visits.append(Visit(place.name, opened or closed, closed))


@dataclass(frozen=True)
class Hypothesis:
    """A goal, and an initial belief: it could be anywhere but in `ruled_out`."""

    goal: str
    ruled_out: str | None = None


@dataclass(frozen=True)
class Option:
    """A claim that the person wants `goal` and, given a `place`, thinks it is `inside` or not."""

    goal: str
    place: str | None = None
    inside: bool = True

    def is_rival_of(self, other: "Option") -> bool:
        """Whether the options are two goals, or a belief and its opposite."""
        if self.place:
            return other == Option(self.goal, self.place, not self.inside)
        return not other.place and other.goal != self.goal


@dataclass(frozen=True)
class Question:
    """All that a question's text says, without the answer or the benchmark's type code."""

    text: str
    scene: str
    apartment: Apartment
    start: str  # a room
    visits: tuple[Visit, ...]
    options: tuple[Option, Option]
    stated: Hypothesis | None = None  # from "If Ann thinks there isn't an apple inside the fridge"

    @property
    def hypotheses(self) -> list[Hypothesis]:
        """The goals and initial beliefs that the options leave open."""
        hypotheses = []
        for option in self.options:
            is_stated = self.stated and self.stated.goal == option.goal
            implied = Hypothesis(option.goal, None if option.inside else option.place)
            hypotheses.append(self.stated if self.stated and is_stated else implied)
        return hypotheses
