"""A language model's reading of ordinary English, turned into a question.

Here are the words that a text offers, the grammars that limit what the model may write, the checks
that its facts fit each sentence, and the `Reading` that holds the result.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tomutils.bip.facts import Fact, question_of, written
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Place, Question
from tomutils.household.words import NUMBERS, ORDINALS, ordinal, sentences, singular
from tomutils.storage.files import DATA

_NOUNS = tomllib.loads((DATA / "bip_furniture.toml").read_text(encoding="utf-8"))
_ROOMS, _CONTAINERS, _SURFACES = (
    set(map(singular, _NOUNS[kind].split())) for kind in ("rooms", "containers", "surfaces")
)
_FILLERS = {"a", "an", "and", "the", "of", "in", "on", "it", "its", "with", "there", "that", "is"}
_WORD = r"[^\W\d_]+(?:-[^\W\d_]+)*"
_NUMBER = "|".join(["[1-9][0-9]?", *NUMBERS])


def words_of(text: str) -> set[str]:
    """The text's words and their singulars, in lower case, without fillers or single letters."""
    words = set(re.findall(_WORD, text.lower())) - _FILLERS
    return {word for word in words | set(map(singular, words)) if word[1:]}


def rooms_in(text: str) -> set[str]:
    """The rooms that the text names, such as "hall", "dining room" or "guest bedroom"."""
    names = set()
    for before, noun in _word_pairs(text):
        if before and (noun == "room" or (noun in _ROOMS and before in _NOUNS["kinds"].split())):
            names.add(f"{before} {noun}")
        elif noun in _ROOMS:
            names.add(noun)
    return names


def furniture_in(text: str) -> set[str]:
    """The text's furniture as spelt, both alone and with the word before, as in "coffee table"."""
    pairs = [pair for pair in _word_pairs(text) if is_furniture(pair[1])]
    return {name.strip() for before, noun in pairs for name in (noun, f"{before} {noun}")}


def kind_of(name: str) -> str:
    """The last word of a name, in the singular: "table" for "coffee tables"."""
    return singular(name.split()[-1])


def is_furniture(name: str) -> bool:
    return kind_of(name) in _CONTAINERS | _SURFACES


def numbered_in(sentence: str, places: list[Place]) -> set[str]:
    """Names such as "cabinet 4" or "kitchen cabinet four", for each number in the sentence."""
    numbers = re.findall(rf"(?:number |#)?\b(?:{_NUMBER})\b", sentence.lower())
    kinds = [(p.room, p.name.split()[-1]) for p in places if p.name.startswith("first ")]
    return {f"{at}{kind} {n}" for room, kind in kinds for at in ("", f"{room} ") for n in numbers}


def with_ordinal(name: str) -> str:
    """A name from `numbered_in` with an ordinal, as in "fourth cabinet". Others are unchanged."""
    if not (match := re.fullmatch(rf"(.+?) (?:number |#)?({_NUMBER})", name)):
        return name
    kind, numeral = match.groups()
    number = int(numeral) if numeral.isdigit() else NUMBERS.index(numeral) + 1
    return f"{ordinal(number)} {kind}" if is_furniture(kind) else name


def place(name: str, room: str) -> Place:
    """The place called `name` in `room`. Its noun decides whether it is a container."""
    return Place(name, room, kind_of(name) in _CONTAINERS)


def _word_pairs(text: str) -> list[tuple[str, str]]:
    """A (word before, word) pair per word. The first is "" if it cannot be part of a name."""
    words = re.findall(rf"{_WORD}|\S", text.lower())
    not_in_names = {*_FILLERS, *NUMBERS, *ORDINALS, *_NOUNS["pointers"].split()}
    before = ["" if word in not_in_names or not word[1:] else word for word in words]
    return list(zip(["", *before], words, strict=False))


Call = tuple[str, list[str]]  # such as ("is_in", ["tape", "locker"])
MARK, DENIAL = re.compile(r"(?i)(?<![^\s(])[ab]\)"), re.compile(r"\b(?:not|no)\b|n['\u2019]t\b")
_WORDS = {
    name: re.compile(rf"(?i)\b(?:{'|'.join(listed.split())})\b")
    for name, listed in tomllib.loads((DATA / "bip_doubts.toml").read_text("utf-8")).items()
}
_ACTIONS = ("walks", "opens", "closes")


def item_of(name: str) -> str:
    """An item's name without words of measure: "wine" for "bottle of wine"."""
    return " ".join(_WORDS["measures"].sub("", name).split()) or name


def doubts(sentences: Sequence[str], facts: Sequence[list[Call]]) -> dict[str, str]:
    """A map from each sentence whose facts may not be what it says to the reason for doubt."""
    option_items = {
        _item_words(names[0]) for calls in facts for kind, names in calls if "option" in kind
    }
    reasons, last_place = {}, ""  # `last_place` is what "it" may mean
    for sentence, calls in zip(sentences, facts, strict=False):
        if sentence.endswith("?") or any(kind.startswith(("option", "if")) for kind, _ in calls):
            causes = [*_question_doubts(sentence, calls)]
        else:
            causes = [
                *_item_doubts(sentence, calls, option_items),
                *_action_doubts(sentence, calls, last_place),
            ]
            if word := _WORDS["beyond"].search(sentence) or DENIAL.search(sentence):
                causes.insert(0, f'the planner has no place for what "{word[0]}" adds')
        if causes:
            reasons[sentence] = causes[0]
        last_place = [last_place, *(names[0] for kind, names in calls if kind in _ACTIONS)][-1]
    return reasons


def _question_doubts(sentence: str, calls: list[Call]) -> Iterator[str]:
    """Reasons to doubt the facts read from a question or its options, judged by their denials."""
    lead, *marked = MARK.split(sentence)
    kinds = [kind for kind, _ in calls]
    options = [kind for kind in kinds if kind.startswith("option")]
    if DENIAL.search(lead) and (marked or not options) and "if_not_in" not in kinds:
        yield "the reader passed over what it denies"
    for option_text, kind in zip(marked, options, strict=False):
        if kind != "option_wants" and bool(DENIAL.search(option_text)) != (kind == "option_not_in"):
            yield 'one option should say "not", and the reader may have taken it for the other'


def _item_doubts(
    sentence: str, calls: list[Call], option_items: set[frozenset[str]]
) -> Iterator[str]:
    """Reasons to doubt where the options' items were placed. No other item changes the answer."""
    placed = {_item_words(names[0]) for kind, names in calls if kind == "is_in"}
    words = words_of(sentence)
    for item in sorted(option_items, key=sorted):
        if item in placed and not item & words:
            yield "the reader found an item that it does not name"
        elif (
            item <= words
            and furniture_in(sentence)
            and not any(item <= placed_item for placed_item in placed)
        ):
            yield "the reader passed over an item in it"


def _action_doubts(sentence: str, calls: list[Call], last_place: str) -> Iterator[str]:
    """Reasons to doubt the walks, openings and closings read from a sentence."""
    visited = [names[0] for kind, names in calls if kind in _ACTIONS and is_furniture(names[0])]
    named = {singular(noun) for noun in furniture_in(sentence) if " " not in noun}
    numbers = words_of(sentence) & {*ORDINALS, *NUMBERS}
    for name in visited:
        is_counted = numbers and name.split()[0] in ORDINALS
        if named and kind_of(name) not in named and name != last_place and not is_counted:
            yield f"it does not name the {name}"
    if _WORDS["opening"].search(sentence) and not {"opens", "closes"} & {k for k, _ in calls}:
        yield "the reader passed over what is opened"
    if visited and not _WORDS["describing"].search(sentence):
        used = {kind_of(name) for _, names in calls for name in names}
        for noun in sorted(named - used):
            if place(noun, "").is_container:
                yield f"the reader passed over the {noun}"


def _item_words(item: str) -> frozenset[str]:
    return frozenset(map(singular, item_of(item).split()))


LESSONS = tomllib.loads((DATA / "bip_reading.toml").read_text(encoding="utf-8"))
# Events that the planner cannot use. A model that may name them need not force them into a fact.
BEYOND = {
    "says": "someone speaks",
    "takes": "something is taken or moved",
    "other": "someone else acts, or something else happens",
}
_OF_ITEMS = ("is_in", "if_not_in", "option_wants", "option_in", "option_not_in")


@dataclass(frozen=True)
class Reading:
    """What a model made of a text. It stops at a sentence that the planner cannot use."""

    sentences: tuple[str, ...]
    rooms: str  # such as "hall (shelf); study (3 drawers, safe)."
    replies: tuple[str, ...]  # for each sentence, such as "starts(hall); walks(safe)."

    def __str__(self) -> str:
        rooms = "; ".join(
            f"{room} ({', '.join(f'{kind} x{n}' if n > 1 else kind for kind, n in counts.items())})"
            for room, counts in _furniture_by_room(self.rooms).items()
        )
        pairs = zip(self.sentences, self.replies, strict=False)
        return "\n".join(
            [f"Rooms: {rooms}.", *(f"{sentence}\n    {facts}" for sentence, facts in pairs)]
        )

    @property
    def question(self) -> Question:
        """The question that the facts describe. An error quotes the first unusable sentence."""
        if not self.rooms.endswith("."):
            raise TomutilsError(
                f'Cannot read the rooms and furniture of the text that begins "{self.sentences[0]}"'
            )
        kinds = {True: "containers", False: "surfaces"}
        facts: list[Fact] = [(kinds[p.is_container], p.room, p.name) for p in self._places()]
        sources = ["the rooms"] * len(facts)
        for sentence, reply in zip(self.sentences, self.replies, strict=False):
            source = f'the sentence "{sentence}"'
            if cause := fault_of(reply):
                raise TomutilsError(f"Cannot read {source}: {cause}.")
            for kind, raw_names in _calls(reply):
                if kind == "is_in" and raw_names[1].endswith(singular(raw_names[0])):
                    continue  # "a desk is in the study desk" only repeats the layout
                names = [item_of(raw_names[0]), *raw_names[1:]] if kind in _OF_ITEMS else raw_names
                facts.append(("holds", *names[::-1]) if kind == "is_in" else (kind, *names))
                sources.append(f"{source}, taken as {written((kind, *raw_names))}")
        if doubted := doubts(self.sentences, list(map(_calls, self.replies))):
            faults = (
                f'Cannot read the sentence "{doubted_sentence}": {why}.'
                for doubted_sentence, why in doubted.items()
            )
            raise TomutilsError(" ".join(faults))
        question = question_of(facts, sources)
        for room in sorted(rooms_in(" ".join(self.sentences))):
            if not any(f" {known}".endswith(f" {room}") for known in question.apartment.rooms):
                raise TomutilsError(
                    f"Cannot read the text: the reader left out the {room}, and every room can "
                    "change the answer. Give it a sentence of its own, with its furniture."
                )
        return question

    def _places(self) -> list[Place]:
        """The places in the list of rooms, and any that only a fact names, with its room."""
        places = places_in(self.rooms)
        unlisted = _unlisted_places(" ".join(self.sentences), places)
        named = {name for reply in self.replies for _, names in _calls(reply) for name in names}
        return places + [unlisted[name] for name in sorted(named & set(unlisted))]


def fault_of(reply: str) -> str:
    """Why the planner cannot use the sentence that got this reply, or "" if it can."""
    if not reply.endswith("."):
        return "the reader did not come to an end, so reword or split it"
    causes = [BEYOND[kind] for kind, _ in _calls(reply) if kind in BEYOND]
    return f"{causes[0]}, and the planner knows only one person who searches" if causes else ""


def places_in(rooms: str) -> list[Place]:
    """The places in a list of rooms. A count numbers them, as in "second study drawer"."""
    places = []
    for room, counts in _furniture_by_room(rooms).items():
        for kind, count in counts.items():
            numbers = [f"{ordinal(n + 1)} " for n in range(count)] if count > 1 else [""]
            places += [place(f"{number}{room} {kind}", room) for number in numbers]
    return places


def _furniture_by_room(rooms: str) -> dict[str, dict[str, int]]:
    """Each room's furniture with its counts, without repeats or things that are not furniture."""
    listed: dict[str, dict[str, int]] = {}
    for room, things in _calls(rooms):
        counts: dict[str, int] = {}
        for thing in filter(is_furniture, things):
            count, kind = re.findall(r"^(?:(\d+) )?(.*)", thing)[0]
            counts.setdefault(singular(kind).removeprefix(f"{room} "), int(count or 1))
        listed.setdefault(room, counts)
    return listed


def rooms_grammar(text: str) -> str:
    """The Lark grammar for the model's list of the rooms and furniture in `text`.

    It is one terminal, since the lexer cannot back out of a space that might continue a name.
    Any of the text's words may be listed: a model that may not list an item invents furniture.
    """
    if not ((rooms := rooms_in(text)) and furniture_in(text)):
        raise TomutilsError(
            f'Cannot read the text that begins "{sentences(text)[0]}" It names no room or no '
            "furniture from data/bip_furniture.toml. For another world, give a list of facts."
        )
    return f"""start: ROOMS
ROOMS: " " ROOM ("; " ROOM){{0,{max(1, len(rooms) - 1)}}} "." "\\n"
ROOM: ({_any_of(rooms)}) " (" THING (", " THING)* ")"
THING: (/[1-9][0-9]?/ " ")? WORD (" " WORD)?
WORD: {_any_of(words_of(text))}"""


def facts_grammar(sentence: str, text: str, rooms: str) -> str:
    """The Lark grammar for the facts of one sentence.

    A place is named as in `rooms`, by its room and kind, or by a word of the text. Such a word may
    fit no place, or several, and then gives an error. Without that way out, a place that `rooms`
    lacks would be taken for another.
    """
    places = places_in(rooms)
    names = {name for p in places for name in (p.name, p.name.replace(f"{p.room} ", "", 1))}
    names |= set(_unlisted_places(text, places)) | set(map(singular, furniture_in(text)))
    taken = words_of(" ".join(names))
    names |= {word for word in words_of(text) if singular(word) not in taken}
    names |= numbered_in(sentence, places)
    return f"""start: FACTS
FACTS: " " ({_reply_pattern(sentence, text)}) "." "\\n"
FACT: ("is_in(" | "if_not_in(") ITEM ", " PLACE ")"
    | "starts(" (ROOM | WORD) ")" | "walks(" (ROOM | PLACE) ")" | ("opens(" | "closes(") PLACE ")"
    | ({_any_of(f"{kind}(" for kind in BEYOND)}) ITEM ")"
GOAL: "option_wants(" ITEM ")"
BELIEF: ("option_in(" | "option_not_in(") ITEM ", " PLACE ")"
ROOM: {_any_of(rooms_in(text))}
PLACE: {_any_of(names)}
ITEM: WORD (" " "of "? WORD)?
WORD: {_any_of(words_of(text))}"""


def _reply_pattern(sentence: str, text: str) -> str:
    """The Lark pattern for the sequence of facts and options that a sentence may give.

    A sentence has an option for each "(a)" or "(b)" in it, if the text marks them so. Such options
    can be beliefs only if they name some furniture, or deny something.
    """
    _, *options = MARK.split(text)
    could_believe = furniture_in(options_text := " ".join(options)) or DENIAL.search(options_text)
    option = "(GOAL | BELIEF)" if could_believe else "GOAL"
    if n := len(MARK.findall(sentence)):
        return '(FACT "; ")* ' + ' "; " '.join([option] * n)
    fact = "FACT" if options else "(FACT | GOAL | BELIEF)"
    return f'{fact} ("; " {fact})* | "layout" | "nothing"'


def _unlisted_places(text: str, places: list[Place]) -> dict[str, Place]:
    """By name, a place for each kind of furniture in the text, in each room that lacks one."""
    known = {(p.room, p.name.split()[-1]) for p in places}
    return {
        f"{room} {kind}": place(f"{room} {kind}", room)
        for room in rooms_in(text)
        for kind in map(singular, furniture_in(text))
        if (room, kind.split()[-1]) not in known
    }


def _calls(reply: str) -> list[Call]:
    """The calls in a reply: "opens(safe)." gives [("opens", ["safe"])]."""
    matches = re.findall(r"(\w[^;(]*?) ?\((.*?)\)", reply)
    return [(name, list(map(with_ordinal, arguments.split(", ")))) for name, arguments in matches]


def _any_of(names: Iterable[str]) -> str:
    return " | ".join(json.dumps(name, ensure_ascii=False) for name in sorted(set(names)))
