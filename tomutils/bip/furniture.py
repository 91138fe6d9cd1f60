"""The rooms and the furniture that a text in ordinary English may be about."""

import re
import tomllib

from tomutils.household.apartment import Place
from tomutils.household.words import NUMBERS, ORDINALS, ordinal, singular
from tomutils.storage.files import DATA

_NOUNS = tomllib.loads((DATA / "bip_furniture.toml").read_text(encoding="utf-8"))
_ROOMS, _CONTAINERS, _SURFACES = (
    set(map(singular, _NOUNS[kind].split())) for kind in ("rooms", "containers", "surfaces")
)
_FILLERS = {"a", "an", "and", "the", "of", "in", "on", "it", "its", "with", "there", "that", "is"}
_WORD = r"[^\W\d_]+(?:-[^\W\d_]+)*"
_NUMBER = "|".join(["[1-9][0-9]?", *NUMBERS])


def words_of(text: str) -> set[str]:
    words = set(re.findall(_WORD, text.lower())) - _FILLERS
    return {word for word in words | set(map(singular, words)) if word[1:]}


def rooms_in(text: str) -> set[str]:
    """Such as "hall", and "dining room" or "guest bedroom"."""
    names = set()
    for before, noun in _pairs(text):
        if before and (noun == "room" or (noun in _ROOMS and before in _NOUNS["kinds"].split())):
            names.add(f"{before} {noun}")
        elif noun in _ROOMS:
            names.add(noun)
    return names


def furniture_in(text: str) -> set[str]:
    """Each noun as it is spelt, alone and with the word before it, as in "coffee table"."""
    pairs = [pair for pair in _pairs(text) if is_furniture(pair[1])]
    return {name.strip() for before, noun in pairs for name in (noun, f"{before} {noun}")}


def kind_of(name: str) -> str:
    return singular(name.split()[-1])


def is_furniture(name: str) -> bool:
    return kind_of(name) in _CONTAINERS | _SURFACES


def numbered_in(sentence: str, places: list[Place]) -> set[str]:
    """Names such as "cabinet 4" or "kitchen cabinet four", for each number in the sentence."""
    numbers = re.findall(rf"(?:number |#)?\b(?:{_NUMBER})\b", sentence.lower())
    kinds = [(p.room, p.name.split()[-1]) for p in places if p.name.startswith("first ")]
    return {f"{at}{kind} {n}" for room, kind in kinds for at in ("", f"{room} ") for n in numbers}


def with_ordinal(name: str) -> str:
    """Makes "fourth cabinet" of any name from `numbered_in`. Other names stay as they are."""
    if not (found := re.fullmatch(rf"(.+?) (?:number |#)?({_NUMBER})", name)):
        return name
    kind, said = found.groups()
    number = int(said) if said.isdigit() else NUMBERS.index(said) + 1
    return f"{ordinal(number)} {kind}" if is_furniture(kind) else name


def place(name: str, room: str) -> Place:
    return Place(name, room, kind_of(name) in _CONTAINERS)


def _pairs(text: str) -> list[tuple[str, str]]:
    """Each word, after the one before it if that could be part of its name."""
    words = re.findall(rf"{_WORD}|\S", text.lower())
    apart = {*_FILLERS, *NUMBERS, *ORDINALS, *_NOUNS["pointers"].split()}
    before = ["" if word in apart or not word[1:] else word for word in words]
    return list(zip(["", *before], words, strict=False))
