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
