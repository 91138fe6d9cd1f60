"""Simulated episodes as text in the style of MMToM-QA."""

from collections.abc import Sequence

from tomutils.household.apartment import Apartment, Hypothesis, Option, Place, Visit

_MEASURES = {"chips": "bag of chips", "wine": "bottle of wine"}


def one(item: str) -> str:
    return f"{'an' if item[0] in 'aeiou' else 'a'} {_MEASURES.get(item, item)}"


def listed(phrases: Sequence[str]) -> str:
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
