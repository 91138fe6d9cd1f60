"""What a language model may write about a text in ordinary English, and what that then means."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tomutils.bip.data.facts import Fact, question_of, written
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Place, Question
from tomutils.household.words import ordinal, singular
from tomutils.storage.files import DATA

LESSONS = tomllib.loads((DATA / "bip_reading.toml").read_text(encoding="utf-8"))
# The planner has no place for these. A model that is offered them need not force them into a fact.
BEYOND = {
    "says": "someone speaks",
    "takes": "something is taken or moved",
    "other": "someone else acts, or something else happens",
}
_FILLERS = {"a", "an", "and", "the", "of", "in", "on", "it", "its", "with", "there", "that", "is"}


@dataclass(frozen=True)
class Reading:
    """What a model made of a text. It stops at a sentence that the planner cannot use."""

    sentences: tuple[str, ...]
    rooms: str  # such as "hall (shelf); study (3 drawers, safe)."
    replies: tuple[str, ...]  # for each sentence, such as "starts(hall); walks(safe)."

    def __str__(self) -> str:
        pairs = zip(self.sentences, self.replies, strict=False)
        return "\n".join(
            [f"Rooms: {self.rooms}", *(f"{said}\n    {facts}" for said, facts in pairs)]
        )

    @property
    def question(self) -> Question:
        """An error quotes the first sentence that cannot be used."""
        if not self.rooms.endswith("."):
            raise TomutilsError(
                f'Cannot read the rooms and furniture of the text that begins "{self.sentences[0]}"'
            )
        facts: list[Fact] = [
            ("containers" if place.is_container else "surfaces", place.room, place.name)
            for place in places_in(self.rooms)
        ]
        sources = ["the rooms"] * len(facts)
        for sentence, reply in zip(self.sentences, self.replies, strict=False):
            source = f'the sentence "{sentence}"'
            if cause := fault_of(reply):
                raise TomutilsError(f"Cannot read {source}: {cause}.")
            for kind, listed in _calls(reply):
                fact = ("holds", *listed[::-1]) if kind == "is_in" else (kind, *listed)
                facts.append(fact)
                sources.append(f"{source}, taken as {written((kind, *listed))}")
        return question_of(facts, sources)


def fault_of(reply: str) -> str:
    """Why a sentence with this reply is of no use to the planner, if it is not."""
    if not reply.endswith("."):
        return "it tells of too much at once, so split it"
    causes = [BEYOND[kind] for kind, _ in _calls(reply) if kind in BEYOND]
    return f"{causes[0]}, and the planner knows only one person who searches" if causes else ""


def places_in(rooms: str) -> list[Place]:
    """A count becomes numbered places, such as "second study drawer"."""
    places = {}
    for room, things in _calls(rooms):
        for thing in things:
            count, kind = re.findall(r"^(?:(\d+) )?(.*)", thing)[0]
            kind = singular(kind) if count else kind
            whole = kind if room in kind else f"{room} {kind}"
            numbered = [f"{ordinal(n + 1)} {whole}" for n in range(int(count or 1))]
            must_open = singular(kind.split()[-1]) not in LESSONS["surfaces"].split()
            for name in numbered if numbered[1:] else [whole]:
                places[name] = Place(name, room, must_open)
    return list(places.values())


def rooms_grammar(text: str) -> str:
    """In Lark. Names are made of the text's own words.

    It is all one terminal, since the lexer cannot back out of a space that might go on a name.
    """
    return (
        'start: ROOMS\nROOMS: " " ROOM ("; " ROOM)* "." "\\n"\n'
        'ROOM: NAME " (" THING (", " THING)* ")"\n'
        'THING: (/[1-9][0-9]?/ " ")? NAME\n'
        f'NAME: WORD (" " WORD)?\nWORD: {_any_of(words_of(text))}'
    )


def facts_grammar(text: str, rooms: str) -> str:
    """In Lark. A place has a name that fits it alone, or else a word that is in no place's name.

    That word gives an error. Without it, a place that `rooms` lacks would be taken for another.
    """
    places = places_in(rooms)
    short = [place.name.replace(f"{place.room} ", "", 1) for place in places]
    names = [place.name for place in places] + [s for s, n in Counter(short).items() if n == 1]
    unplaced = words_of(text) - words_of(" ".join(names))
    return f"""start: FACTS
FACTS: " " (FACT ("; " FACT)* | "layout" | "nothing") "." "\\n"
FACT: ("is_in(" | "if_not_in(" | "option_in(" | "option_not_in(") ITEM ", " PLACE ")"
    | "starts(" ROOM ")" | "walks(" (ROOM | PLACE) ")" | ("opens(" | "closes(") PLACE ")"
    | ("option_wants(" | {_any_of(f"{kind}(" for kind in BEYOND)}) ITEM ")"
ROOM: {_any_of(place.room for place in places)}
PLACE: {_any_of([*names, *unplaced])}
ITEM: WORD (" " "of "? WORD)?
WORD: {_any_of(words_of(text))}"""


def _calls(reply: str) -> list[tuple[str, list[str]]]:
    found = re.findall(r"(\w[^;(]*?) ?\((.*?)\)", reply)
    return [(name, listed.split(", ")) for name, listed in found]


def words_of(text: str) -> set[str]:
    words = set(re.findall(r"[^\W\d_]+(?:-[^\W\d_]+)*", text.lower())) - _FILLERS
    return {word for word in words | set(map(singular, words)) if word[1:]}


def _any_of(names: Iterable[str]) -> str:
    return " | ".join(json.dumps(name, ensure_ascii=False) for name in sorted(set(names)))
