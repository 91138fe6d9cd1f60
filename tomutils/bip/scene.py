"""Read "What's inside the apartment" into rooms, places and items."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tomutils.household.apartment import Apartment, Place
from tomutils.household.words import Token, cabinet_name, scan, sentences, singular, unreadable

# A sentence becomes a string of these letters, and must split into the clauses below.
LETTERS = {
    "room": "R", "place": "P", "item": "I", "apartment": "A", "comma": ",", "and": "&",
    "break": ";", "holds": "h", "in": "n", "which": "w", "empty": "e", "respectively": "r",
}  # fmt: skip
MOST_SYMBOLS = 300
_PLACES, _STRICT_PLACES = r"P(?:[,&]*P)*", r"P+(?:&P|(?:,P)+,?&P)?"
_ITEMS, _STRICT_ITEMS = r"I(?:[,&]+I)*", r"I(?:&I|(?:,I)+,?&I)?(?:,?&I,)?"


def _clauses(items: str, holders: str) -> re.Pattern[str]:
    forms = [
        r"Ah?,?R(?:[,&]+R)*",  # The apartment consists of a bedroom and a kitchen
        rf"(?:nR,?|Rh){_PLACES}",  # In the bedroom, there is a sofa and a desk
        rf"(?:nR,?P|RhP|w?{holders})(?:nR)?,*h?{items},?r?n?",  # The fridge holds an apple inside
        rf"(?:nR,?|w)?{items},?n{holders}(?:nR)?,?r?",  # An apple is in the fridge
        rf"n{holders}(?:nR)?,?{items}",  # Inside the fridge, there is an apple
        rf"(?:nR,?|w)?{_PLACES}(?:nR)?,*(?:h?e)?",  # The fridge is empty; as is the stove
        rf"wh?(?:{items}n?|e)",  # ..., which holds an apple
    ]
    return re.compile("|".join(f"(?:{form})" for form in forms))


# Lists are first read strictly, as "x and y" or "x, y, and z". That finds two clauses in "It holds
# an apple, and a plate is in the stove", where a loose reading would find one list of two items.
_GRAMMARS = (
    _clauses(_STRICT_ITEMS, _STRICT_PLACES),
    _clauses(_ITEMS, _STRICT_PLACES),
    _clauses(_ITEMS, _PLACES),
)


class _Mention(NamedTuple):
    """A place as the sentence names it, before its room is known."""

    kind: str  # "container" or "surface"
    noun: str
    number: int | None = None  # "the third cabinet"
    copies: int = 1  # "four cabinets"


def read_scene(text: str) -> Apartment:
    scene = _Scene()
    for sentence in sentences(text):
        symbols = list(_symbols(sentence, scene))
        if len(symbols) > MOST_SYMBOLS:
            raise unreadable(sentence, "it is too long")
        letters = "".join(letter for letter, _ in symbols)
        spans = next(filter(None, (_clause_spans(letters, grammar) for grammar in _GRAMMARS)), None)
        if spans is None:
            raise unreadable(sentence, "it does not say what a room or a place holds")
        for start, end in spans:
            scene.add(symbols[start:end], sentence)
    places = [Place(*key, frozenset(items)) for key, items in scene.items.items()]
    return Apartment(tuple(scene.rooms), tuple(places))


def _symbols(sentence: str, scene: "_Scene") -> Iterator[tuple[str, object]]:
    """Each symbol of the sentence: its letter in `LETTERS`, and the word or place it stands for."""
    tokens = [token for token in scan(sentence, "scene") if token.kind != "filler"]
    tokens += [Token("end", "")] * 2
    at, count, last_mention = 0, 0, scene.last_mention
    while (token := tokens[at]).kind != "end":
        at += 1
        if token.kind == "count":
            count = int(token.value) if token.value.isdigit() else 1
            continue
        if token.kind == "ordinal" and tokens[at].kind == "surface":
            continue  # a room's tables are all in view, so they count as one
        if (
            token.kind == "ordinal"
            and tokens[at].kind == "count"
            and _is_table(last_mention, tokens)
        ):
            at += 1
            yield "P", last_mention
        elif token.kind == "ordinal":
            numbers = [int(token.value)]
            if tokens[at].kind == "through" and tokens[at + 1].kind == "ordinal":
                numbers, at = list(range(numbers[0], int(tokens[at + 1].value) + 1)), at + 2
            noun = "cabinet"
            if tokens[at].value.endswith("cabinet") or tokens[at] == Token("count", "1"):
                noun, at = noun if tokens[at].kind == "count" else tokens[at].value, at + 1
            for number in numbers:
                yield "P", (last_mention := _Mention("container", noun, number))
        elif token.kind == "room" and tokens[at].kind in ("container", "surface"):
            continue  # "the kitchen sofa"
        elif token.kind in ("container", "surface"):
            yield "P", (last_mention := _Mention(token.kind, token.value, copies=count or 1))
        elif token.value == "the other" and tokens[at].kind in ("container", "surface"):
            continue
        elif token.kind == "other" and last_mention:  # "a book is on the other", "is stored there"
            yield from [("n", "")] * (token.value != "the other") + [("P", last_mention)]
        elif token.kind == "unknown" and count and token.value.isalpha():  # an item of the user's
            noun = token.value
            if tokens[at].kind == "unknown" and tokens[at].value.isalpha():
                noun, at = f"{noun} {tokens[at].value}", at + 1
            yield "I", singular(noun)
        elif token.kind in LETTERS:
            yield LETTERS[token.kind], token.value
        else:
            raise unreadable(sentence, f"the word {token.value!r} is not known here")
        count = 0
    scene.last_mention = last_mention


def _is_table(last_mention: _Mention | None, tokens: list[Token]) -> bool:
    """Whether "the second one" follows "the first table"."""
    numbered = any((a.kind, b.kind) == ("ordinal", "surface") for a, b in pairwise(tokens))
    return numbered and last_mention is not None and last_mention.kind == "surface"


def _clause_spans(letters: str, grammar: re.Pattern[str]) -> list[tuple[int, int]] | None:
    """The spans of the clauses, each as long as the rest of the sentence allows."""

    @cache
    def spans_from(start: int) -> list[tuple[int, int]] | None:
        while letters[start : start + 1] in (",", "&", ";"):
            start += 1
        if start == len(letters):
            return []
        for end in range(len(letters), start, -1):
            at_boundary = end == len(letters) or letters[end] in ",&;w"
            if at_boundary and grammar.fullmatch(letters, start, end):
                later_spans = spans_from(end)
                if later_spans is not None:
                    return [(start, end), *later_spans]
        return None

    return spans_from(0)


class _Scene:
    def __init__(self) -> None:
        self.rooms: dict[str, None] = {}
        self.items: dict[tuple[str, str, bool], set[str]] = {}  # by name, room and is_container
        self.room = ""
        self.last_mention: _Mention | None = None
        self.last_places: list[tuple[str, str, bool]] = []

    def add(self, clause: list[tuple[str, object]], sentence: str) -> None:
        rooms, items = ([str(v) for letter, v in clause if letter == wanted] for wanted in "RI")
        self.rooms |= dict.fromkeys(rooms)
        if clause[0][0] == "A":
            return
        self.room = rooms[0] if rooms else self.room
        mentions = [value for _, value in clause if isinstance(value, _Mention)]
        places = [key for mention in mentions for key in self._places(mention, sentence)]
        holders = places or self.last_places[-1:]
        self.last_places = holders
        if not holders:
            raise unreadable(sentence, "it names no place")
        in_order = any(letter == "r" for letter, _ in clause)
        if in_order and len(items) != len(holders):
            raise unreadable(sentence, "'respectively' needs one item for each place")
        for index, key in enumerate(holders):
            self.items.setdefault(key, set()).update([items[index]] if in_order else items)

    def _places(self, mention: _Mention, sentence: str) -> list[tuple[str, str, bool]]:
        kind, noun, number, count = mention
        room = noun.removesuffix("cabinet").strip() if noun.endswith("cabinet") else ""
        room = room or self.room
        if not room:
            raise unreadable(sentence, "no room has been named before it")
        self.rooms[room] = None
        if kind == "surface":
            tables = [key for key in self.items if key[1] == room and key[0].endswith("table")]
            if noun == "table" and tables:
                return tables[:1]
            return [(noun if noun.startswith(room) else f"{room} {noun}", room, False)]
        if not noun.endswith("cabinet"):
            return [next((key for key in self.items if key[0] == noun), (noun, room, True))]
        known = [key for key in self.items if key[1] == room and key[0].endswith("cabinet")]
        if number is None and count == 1:
            return known or [(cabinet_name(room, None), room, True)]
        numbers = [number] if number else range(1, count + 1)
        return [(cabinet_name(room, n), room, True) for n in numbers]
