"""Sentences as symbols, from the word lists in data/bip_words.toml."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tomutils.errors import TomutilsError
from tomutils.storage.files import DATA

WORDS = tomllib.loads((DATA / "bip_words.toml").read_text(encoding="utf-8"))
ROOMS, ITEMS = tuple(WORDS["rooms"]), tuple(WORDS["items"])
ORDINALS, NUMBERS = WORDS["ordinals"].split(), WORDS["numbers"].split()
MOST_CABINETS = 200
_LONGEST_PHRASE = 5


class Token(NamedTuple):
    kind: str  # a list of the word file, or: room, container, surface, item, ordinal, unknown
    value: str


def unreadable(sentence: str, reason: str) -> TomutilsError:
    """The error to raise for a sentence that cannot be read."""
    return TomutilsError(
        f'Cannot read the sentence "{sentence}": {reason}. Reword it in the style of MMToM-QA.'
    )


def sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?])\s+", " ".join(text.split())) if part]


def ordinal(number: int) -> str:
    if number <= len(ORDINALS):
        return ORDINALS[number - 1]
    endings = {} if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith(("ss", "x", "ch", "sh", "o")) else "s")


def singular(noun: str) -> str:
    """A spelling that an unlisted noun's singular and plural share. It need not be English."""
    return re.sub(r"(?<=ss|ch|sh)es$|(?<=[xo])es$|(?<!s)s$", "", re.sub(r"(ies|ie)$", "y", noun))


@cache
def _lexicon(part: str) -> dict[str, Token]:
    """The token of each phrase that is known in the "scene" or the "story"."""
    tokens = {",": Token("comma", ","), ";": Token("break", ";")}
    for kind, phrases in WORDS[part].items():
        tokens |= {p.strip(): Token(kind, p.strip()) for p in re.split(r"[,\n]", phrases) if p}
    for kind in ("room", "container", "surface", "item"):
        for name, synonyms in WORDS[f"{kind}s"].items():
            for spelling in (name, *synonyms):
                tokens[spelling] = tokens[plural(spelling)] = Token(kind, name)
    tokens |= {word: Token("ordinal", str(n)) for n, word in enumerate(ORDINALS, 1)}
    return tokens | {word: Token("count", str(n)) for n, word in enumerate(NUMBERS, 1)}


def scan(sentence: str, part: str) -> Iterator[Token]:
    """The tokens of a sentence of the "scene" or the "story"."""
    lexicon, words = _lexicon(part), re.findall(r"[\w'-]+|[^\w\s.]", sentence.lower())
    at = 0
    while at < len(words):
        spans = (n for n in range(_LONGEST_PHRASE, 0, -1) if at + n <= len(words))
        length = next((n for n in spans if " ".join(words[at : at + n]) in lexicon), 0)
        if length:
            yield lexicon[" ".join(words[at : at + length])]
        elif digits := re.fullmatch(r"([1-9][0-9]*)(st|nd|rd|th)?", words[at]):
            if len(digits[1]) > 3 or int(digits[1]) > MOST_CABINETS:
                raise unreadable(sentence, f"numbers go up to {MOST_CABINETS}")
            yield Token("ordinal" if digits[2] else "count", digits[1])
        else:
            yield Token("unknown", words[at])
        at += length or 1


def cabinet_name(room: str, number: int | None) -> str:
    return f"{ordinal(number)} {room} cabinet" if number else f"{room} cabinet"
