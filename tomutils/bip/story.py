"""Read "Actions taken by ..." into a starting room and visits."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tomutils.errors import TomutilsError
from tomutils.household.apartment import Apartment, Route, Visit
from tomutils.household.words import Token, cabinet_name, scan, sentences, singular, unreadable

# An adverb says how something was done, unless it doubts that it was.
_MANNER = re.compile(
    r"(?!near|hard|bare|scarce|rare|possib|probab|supposed|alleged|unsucc)\w{3,}ly"
)
# Emily and Sally end like adverbs, but have a capital within a sentence, or stand before a verb.
_PERSON = re.compile(
    r"(?<=[\w,;] )[A-Z][a-z]{2,}ly\b|^[A-Z][a-z]{2,}ly(?=,? (?:then|and)\b| \w+s\b)"
)


def read_story(text: str, name: str, apartment: Apartment) -> tuple[str, tuple[Visit, ...]]:
    story = _Story(apartment)
    for sentence in sentences(text):
        story.read(list(tokens_of(sentence, name, apartment)), sentence)
    if not story.start:
        raise TomutilsError(f"The actions are missing. Begin them with '{name} is in the ...'.")
    return story.start, tuple(story.visits)


def tokens_of(sentence: str, name: str, apartment: Apartment) -> Iterator[Token]:
    """A sentence's tokens, less fillers. A numbered cabinet is one token, such as "3 cabinet"."""
    apartment_items = {item for place in apartment.places for item in place.items}
    nameless = re.sub(rf"(?<!\w){re.escape(name)}('s)?(?!\w)", "they", sentence)
    tokens = [*scan(nameless, "story"), Token("end", "")]
    at = 0
    while (token := tokens[at]).kind != "end":
        at += 1
        if token.kind == "ordinal":
            # In "the first, third and fourth kitchen cabinets", the noun comes at the end.
            list_kinds = ("ordinal", "comma", "filler")
            noun = next(later for later in tokens[at:] if later.kind not in list_kinds)
            if noun.value.endswith("cabinet"):
                yield Token("container", f"{token.value} {noun.value}")
                at += tokens[at] == noun
            elif tokens[at - 2].value == "the":  # "the fourth one", but not "she first walks"
                yield Token("container", f"{token.value} cabinet")
                at += tokens[at] == Token("count", "1")
        elif token.kind == "unknown" and singular(token.value) in apartment_items:
            yield Token("item", singular(token.value))
        elif token.kind == "unknown" and _MANNER.fullmatch(token.value):
            if token.value.capitalize() in _PERSON.findall(nameless):
                raise unreadable(sentence, f"{token.value.capitalize()} is not the person acting")
        elif token.kind in ("unknown", "count"):
            raise unreadable(sentence, f"the word {token.value!r} is not known here")
        elif token.kind not in ("filler", "comma", "break"):
            yield token


def container_named(phrase: str, room: str, apartment: Apartment, sentence: str) -> str:
    """The full name of the container that `phrase` means to someone standing in `room`."""
    digits, _, noun = phrase.partition(" ") if phrase[0].isdigit() else ("", "", phrase)
    number, containers = int(digits) if digits else None, apartment.containers
    if noun != "cabinet":
        owner = noun.removesuffix(" cabinet")
        fitting = [noun if owner == noun else cabinet_name(owner, number)]
    elif cabinet_name(room, number) in containers:
        fitting = [cabinet_name(room, number)]
    else:  # MMToM-QA calls a cabinet plain "cabinet" only outside the kitchen and the bathroom
        rooms = [r for r in apartment.rooms if number or r not in ("kitchen", "bathroom")]
        fitting = [cabinet_name(r, number) for r in rooms]
    fitting = [name for name in fitting if name in containers]
    if len(fitting) != 1:
        problem = f"it could mean the {' or the '.join(fitting)}" if fitting else None
        raise unreadable(sentence, problem or f"the apartment has no such {noun}")
    return fitting[0]


class _Story(Route):
    def __init__(self, apartment: Apartment) -> None:
        super().__init__()
        self.apartment = apartment
        self.group: list[int] = []  # the visits that "it" or "each" would refer to

    def read(self, tokens: list[Token], sentence: str) -> None:
        if all(token.kind in ("walk", "it") for token in tokens):
            raise unreadable(sentence, "it names no place and no action")
        opening = closing = listing = False
        for at, (kind, value) in enumerate(tokens):
            if not self.start and kind not in ("room", "walk"):
                raise unreadable(sentence, "the person's starting room must come first")
            if kind in ("open", "close", "same"):
                verbs = ("open", "close", "same")
                following = next((t.kind for t in tokens[at:] if t.kind not in verbs), "")
                if following != "container":  # "opens it", not "opens the fridge"
                    self._mark(kind, sentence)
                opening, closing = opening or kind != "close", kind != "open"
            elif kind in ("walk", "about"):
                opening = closing = False
            elif kind == "room":
                if value not in self.apartment.rooms:
                    raise unreadable(sentence, f"the apartment has no {value}")
                self.enter(value)
            elif kind == "container":
                name = container_named(value, self.room, self.apartment, sentence)
                self.approach(self.apartment.containers[name], opening, closing)
                self.group = self.group if listing else []
                self.group.append(len(self.visits) - 1)
            elif kind in ("item", "surface"):
                self.visits.append(Visit(value))
                self.group = []
            listing = kind == "container"

    def _mark(self, verb: str, sentence: str) -> None:
        """Record that the containers last mentioned were opened, or opened and closed."""
        if not self.group:
            raise unreadable(sentence, "it is not clear which container is meant")
        for index in self.group:
            visit = self.visits[index]
            self.visits[index] = replace(visit, opened=True, closed=visit.closed or verb != "open")
