"""Random apartments, and a person who searches one without knowing where things are."""

import random
from dataclasses import dataclass

from tomutils.household.apartment import Apartment, Hypothesis, Place, Visit
from tomutils.household.words import ITEMS, ROOMS, cabinet_name

DETOUR = 0.3  # how much less attractive a place is for being in another room


@dataclass(frozen=True)
class Episode:
    """One simulated search. `truth` is the searcher's real goal and initial belief."""

    apartment: Apartment
    start: str
    truth: Hypothesis
    visits: tuple[Visit, ...]  # the last is the walk to the goal


def draw_apartment(rng: random.Random, cabinets: int | None = None) -> Apartment:
    """A random apartment like MMToM-QA's, with `cabinets` in the kitchen, or else 4 or 8."""
    numbers = range(1, (cabinets or rng.choice([4, 8])) + 1)
    kitchen = [cabinet_name("kitchen", number) for number in numbers]
    kitchen += ["fridge", "stove", "microwave", *["dishwasher"] * rng.randint(0, 1)]
    containers = dict.fromkeys(kitchen, "kitchen")
    for room in (rng.choice(["bedroom", "living room"]), "bathroom"):
        containers[cabinet_name(room, None)] = room
    surfaces = {"kitchen table": "kitchen"}
    for room in ("bedroom", "living room"):
        kinds = rng.sample(["coffee table", "desk", "sofa"], rng.randint(1, 3))
        surfaces |= {f"{room} {kind}": room for kind in kinds}

    def stock(counts: list[int]) -> frozenset[str]:
        return frozenset(rng.sample(ITEMS, rng.choice(counts)))

    places = [Place(name, room, True, stock([0, 0, 1, 2, 3])) for name, room in containers.items()]
    places += [Place(name, room, False, stock([0, 0, 1, 2])) for name, room in surfaces.items()]
    return Apartment(tuple(rng.sample(ROOMS, len(ROOMS))), tuple(places))


def search(
    rng: random.Random, apartment: Apartment, start: str, truth: Hypothesis
) -> tuple[Visit, ...] | None:
    """A person's whole search, or None if it fails.

    They have a private hunch about each place, set off for the most attractive one that they have
    not seen, and keep to that plan unless the goal comes into view on the way.
    """
    hunch = {p: rng.lognormvariate(0, 0.7) for p in apartment.places if p.name != truth.ruled_out}
    room, visits = start, list[Visit]()
    plan: Place | None = None
    while True:
        in_view = apartment.surfaces(room)
        if any(truth.goal in place.items for place in in_view):
            return (*visits, Visit(truth.goal))
        hunch = {place: weight for place, weight in hunch.items() if place not in in_view}
        if not hunch:
            return None
        if plan is None or plan not in hunch:
            appeal = {p: weight * (1 if p.room == room else DETOUR) for p, weight in hunch.items()}
            plan = max(appeal, key=appeal.__getitem__)
        if plan.room != room:
            room = plan.room
            visits.append(Visit(room))
        elif truth.goal in plan.items:
            return (*visits, Visit(plan.name, opened=True), Visit(truth.goal))
        else:
            visits.append(Visit(plan.name, opened=True, closed=True))
            del hunch[plan]


def draw_episode(rng: random.Random, doubts: bool = False, steps: int = 0) -> Episode:
    """A successful search of more than `steps` walks. With `doubts`, a container is ruled out."""
    while True:
        apartment = draw_apartment(rng, cabinets=steps if steps > 8 else None)
        goal, start = rng.choice(ITEMS), rng.choice(ROOMS)
        if steps:  # a goal with one copy makes a long search likely
            apartment = _hide(goal, rng.choice(list(apartment.containers)), apartment)
        truth = Hypothesis(goal, rng.choice(list(apartment.containers)) if doubts else None)
        visits = search(rng, apartment, start, truth)
        if visits and len(visits) > steps:
            return Episode(apartment, start, truth, visits)


def _hide(item: str, container: str, apartment: Apartment) -> Apartment:
    """The apartment with `item` in `container` and nowhere else."""
    places = []
    for p in apartment.places:
        items = p.items | {item} if p.name == container else p.items - {item}
        places.append(Place(p.name, p.room, p.is_container, items))
    return Apartment(apartment.rooms, tuple(places))
