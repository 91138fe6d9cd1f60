"""Questions about simulated episodes. The answer is what the simulated person had in mind."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from tomutils.bip.benchmark import TYPES, Item
from tomutils.bip.parser import parse
from tomutils.household.apartment import Apartment, Hypothesis, Option, Place, Visit
from tomutils.household.simulator import Episode, draw_episode
from tomutils.household.words import ITEMS

_MEASURES = {"chips": "bag of chips", "wine": "bottle of wine"}


def one(item: str) -> str:
    """The item with its article, such as "an apple" or "a bag of chips"."""
    return f"{'an' if item[0] in 'aeiou' else 'a'} {_MEASURES.get(item, item)}"


def listed(phrases: Sequence[str]) -> str:
    """The phrases joined as "x and y" or "x, y, and z"."""
    if len(phrases) <= 2:
        return " and ".join(phrases)
    return f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def scene_text(apartment: Apartment) -> str:
    lines = [f"The apartment consists of {listed([one(room) for room in apartment.rooms])}."]
    for room in apartment.rooms:
        places = [place for place in apartment.places if place.room == room]
        cabinets = [place for place in places if place.name.endswith("cabinet")]
        furniture = [one(_noun(place)) for place in places if place not in cabinets]
        if cabinets:
            furniture.insert(0, f"{len(cabinets)} cabinets" if cabinets[1:] else "a cabinet")
        contents = [
            f"The {_noun(place)} holds {listed([one(item) for item in sorted(place.items)])}."
            for place in places
            if place.items
        ]
        lines.append(" ".join([f"The {room} has {listed(furniture)}.", *contents]))
    return "\n".join(lines)


def story_text(name: str, start: str, visits: Sequence[Visit]) -> str:
    lines = [f"{name} is situated in the {start}."]
    for visit in visits:
        looking = ", opens it, and closes it" if visit.closed else " and opens it" * visit.opened
        lines.append(f"{name} walks towards the {visit.target}{looking}.")
    return " ".join(lines)


def asking_text(name: str, options: Sequence[Option], stated: Hypothesis | None) -> str:
    """The question's last part: any condition, and then options (a) and (b)."""

    def statement(option: Option) -> str:
        if not option.place:
            return f"{name} has been trying to get {one(option.goal)}"
        where = f"{'inside' if option.inside else 'not inside'} the {option.place}"
        return f"{name} thinks that the {_MEASURES.get(option.goal, option.goal)} is {where}"

    lead = "Which"
    if options[0].place:
        lead = f"If {statement(Option(options[0].goal))}, which"
    elif stated:
        lead = (
            f"If {name} thinks there isn't {one(stated.goal)} inside the {stated.ruled_out}, which"
        )
    a, b = map(statement, options)
    return (
        f"{lead} one of the following statements is more likely to be true? (a) {a}. (b) {b}. "
        "Please respond with either a or b."
    )


def _noun(place: Place) -> str:
    return place.name if place.room == "kitchen" else place.name.removeprefix(f"{place.room} ")


NAMES = ("Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana")
# Question types that have the wording shortcut's cue, but the opposite answer.
COUNTER_TYPES = {
    "1.4": "heads for a room in which one container is left to try",
    "1.5": "has just looked in a container, and found nothing",
    "2.5": "is said to rule a container out for the true goal, having seen the other",
}
# Every type that the shortcut gets right is paired with one that it gets wrong.
SHORTCUT_FREE = ("1.1", "1.4", "1.3", "1.5", "2.1", "2.5", "1.2", "1.4", "1.3", "1.5", "2.3", "2.4")

_Asked = tuple[Option, Option, Hypothesis | None]  # the right option, the wrong one, a condition


def questions(
    n: int, seed: int, types: Sequence[str] = tuple(TYPES), steps: int | None = None
) -> list[Item]:
    """`n` questions, of each of `types` in turn, about stories of `steps` walks if given."""
    rng = random.Random(f"questions {seed} {types} {steps}")
    return [_draw(rng, i, code, steps) for i, code in enumerate(islice(cycle(types), n))]


def _draw(rng: random.Random, number: int, code: str, steps: int | None) -> Item:
    while True:
        episode = draw_episode(rng, doubts=code in ("1.3", "2.5"), steps=steps or 1)
        visits = list(episode.visits[: steps or rng.randrange(1, len(episode.visits))])
        if code not in ("1.5", "2.3"):  # the story stops before the last container is opened
            visits[-1] = Visit(visits[-1].target)
        if options_and_condition := _ask(rng, code, replace(episode, visits=tuple(visits))):
            break
    right, wrong, stated = options_and_condition
    name, letter = rng.choice(NAMES), rng.choice("ab")
    options = (right, wrong) if letter == "a" else (wrong, right)
    text = (
        f"What's inside the apartment: {scene_text(episode.apartment)}\n"
        f"Actions taken by {name}: {story_text(name, episode.start, visits)}\n"
        f"Question: {asking_text(name, options, stated)}"
    )
    return Item(number, parse(text), letter, code, episode=number)


def _ask(rng: random.Random, code: str, story: Episode) -> _Asked | None:
    """The options and condition of a question of type `code`, or None if the story is unsuited."""
    goal, ruled_out, last = story.truth.goal, story.truth.ruled_out, story.visits[-1]
    containers = story.apartment.containers
    container = containers.get(last.target)
    targets = [story.start, *(v.target for v in story.visits)]
    seen_before = _items_seen(story, story.visits[:-1])
    if goal in _items_seen(story, story.visits):
        return None

    def belief(place: str, inside: bool) -> _Asked:
        return Option(goal, place, inside), Option(goal, place, not inside), None

    def rival(items: set[str], stated: Hypothesis | None = None) -> _Asked | None:
        return (Option(goal), Option(rng.choice(sorted(items))), stated) if items else None

    match code:
        case "1.1" | "1.2" if container and (goal in container.items) == (code == "1.1"):
            return belief(container.name, True)
        case "1.3" if container and ruled_out and container.room == containers[ruled_out].room:
            return belief(ruled_out, False)
        case "1.4" if not container:
            untried = [
                c for c in containers if containers[c].room == last.target and c not in targets
            ]
            no_surprise = last.target in targets[:-1] or not story.apartment.surfaces(last.target)
            return belief(untried[0], True) if len(untried) == 1 and no_surprise else None
        case "1.5" if container:
            return belief(container.name, False)
        case "2.1" if container:
            other = rng.choice([item for item in ITEMS if item != goal])
            return rival({other}, Hypothesis(other, container.name))
        case "2.2" | "2.4" if container and (goal in container.items) == (code == "2.2"):
            return rival(seen_before)
        case "2.3" if container:
            return rival(set(container.items) - seen_before)
        case "2.5":
            return rival(seen_before, story.truth)
    return None


def _items_seen(story: Episode, visits: Sequence[Visit]) -> set[str]:
    """The items that the person has seen after `visits`."""
    rooms = {story.start, *(visit.target for visit in visits)}
    opened = {visit.target for visit in visits if visit.opened}
    shown = [
        p
        for p in story.apartment.places
        if (p.name in opened if p.is_container else p.room in rooms)
    ]
    return {item for place in shown for item in place.items}
