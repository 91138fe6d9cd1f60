"""A question as a list of facts, in any world that has rooms, containers and items."""

from collections.abc import Sequence
from dataclasses import replace

from tomutils.errors import TomutilsError
from tomutils.household.apartment import (
    Apartment,
    Hypothesis,
    Option,
    Place,
    Question,
    Route,
    Visit,
)
from tomutils.household.words import singular
from tomutils.storage.fields import shown

Fact = Sequence[str]  # its kind, and then its names
MOST_FACTS = 2000
# The names that each kind of fact takes. A last name that ends in dots may be repeated.
KINDS = {
    "containers": ("room", "container..."),
    "surfaces": ("room", "surface..."),
    "holds": ("place", "item..."),
    "starts": ("room",),
    "walks": ("room, place or item",),
    "opens": ("container",),
    "closes": ("container",),
    "if_not_in": ("item", "container"),
    "option_wants": ("item",),
    "option_in": ("item", "container"),
    "option_not_in": ("item", "container"),
}


def question_of(facts: Sequence[Fact]) -> Question:
    """The question that `facts` describe. The layout may come at any point among them."""
    if len(facts) > MOST_FACTS:
        raise TomutilsError(f"A question has at most {MOST_FACTS:,} facts.")
    world = _World()
    for read_fact in (world.lay_out, world.fill, world.act):
        world.room = ""
        for fact in facts:
            try:
                read_fact(*_checked(fact))
            except TomutilsError as fault:
                raise TomutilsError(f"Cannot read the fact {shown(fact)}: {fault}.") from None
    if not world.start:
        raise TomutilsError("Nothing says in which room the person starts.")
    options = world.options
    if len(options) != 2 or not options[0].is_rival_of(options[1]):
        raise TomutilsError(
            f"The options must be two goals, or a belief and its opposite: {options}."
        )
    places, text = tuple(world.places.values()), "; ".join(map(written, facts))
    scene = " ".join(f"The {p.name} holds {', '.join(sorted(p.items))}." for p in places if p.items)
    apartment, visits = Apartment(tuple(world.rooms), places), tuple(world.visits)
    return Question(
        text, scene, apartment, world.start, visits, (options[0], options[1]), world.stated
    )


def written(fact: Fact) -> str:
    """A fact as text, such as "holds(fridge, apple)"."""
    return f"{fact[0]}({', '.join(fact[1:])})"


def _checked(fact: Fact) -> list[str]:
    is_text = isinstance(fact, list | tuple) and all(isinstance(p, str) and p.strip() for p in fact)
    if not (is_text and fact and fact[0] in KINDS):
        raise TomutilsError(
            f"a fact is a tuple of texts that begins with one of {', '.join(KINDS)}"
        )
    kind, *names = fact
    wanted = KINDS[kind]
    if len(names) != len(wanted) and not (wanted[-1].endswith("...") and len(names) > len(wanted)):
        raise TomutilsError(f"{kind} takes: {'; '.join(wanted)}")
    return [kind, *(" ".join(name.casefold().split()) for name in names)]


class _World(Route):
    def __init__(self) -> None:
        super().__init__()
        self.rooms: dict[str, None] = {}
        self.places: dict[str, Place] = {}
        self.items: dict[str, str] = {}  # the first spelling of each
        self.options: list[Option] = []
        self.stated: Hypothesis | None = None

    def lay_out(self, kind: str, room: str, *names: str) -> None:
        if kind in ("containers", "surfaces", "starts"):
            self.rooms[room] = None
            for name in names:
                full_name = name if room in name else f"{room} {name}"
                self.places[full_name] = Place(full_name, room, kind == "containers")

    def fill(self, kind: str, name: str, *items: str) -> None:
        if name in self.rooms and kind != "holds":
            self.room = name
        elif kind == "holds":
            place = self._place(name)
            self.places[place.name] = replace(place, items=place.items | {*map(self._item, items)})

    def act(self, kind: str, name: str, *others: str) -> None:
        if kind == "starts":
            self.start, self.room = self.start or name, self.room or name
        elif kind in ("walks", "opens", "closes") and not self.start:
            raise TomutilsError("the room in which the person starts must come first")
        elif kind == "walks" and name in self.rooms:
            self.enter(name)
        elif kind == "walks" and singular(name) in self.items:
            self.visits.append(Visit(self._item(name)))
        elif kind in ("walks", "opens", "closes"):
            opened = kind != "walks"
            self.approach(self._place(name, must_open=opened), opened, closed=kind == "closes")
        elif kind == "option_wants":
            self.options.append(Option(self._item(name)))
        elif kind in ("option_in", "option_not_in", "if_not_in"):
            item, place = self._item(name), self._place(others[0], must_open=True).name
            if kind == "if_not_in":
                self.stated = Hypothesis(item, place)
            else:
                self.options.append(Option(item, place, kind == "option_in"))

    def _item(self, name: str) -> str:
        return self.items.setdefault(singular(name), name)

    def _place(self, name: str, must_open: bool = False) -> Place:
        """The place that `name` means.

        Part of a name is enough if only one place, or only one in this room, has those words.
        """
        words = {*name.split()}
        fitting = [
            place for full_name, place in self.places.items() if words <= {*full_name.split()}
        ]
        exact = [p for p in fitting if p.name in (name, f"{self.room} {name}")]
        fitting = exact or [place for place in fitting if place.room == self.room] or fitting
        if len(fitting) != 1:
            candidates = " or the ".join(place.name for place in fitting)
            raise TomutilsError(
                f"it could mean the {candidates}" if candidates else f"there is no {name}"
            )
        if must_open and not fitting[0].is_container:
            raise TomutilsError(f"the {name} is no container")
        return fitting[0]
