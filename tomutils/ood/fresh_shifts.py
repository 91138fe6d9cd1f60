"""Sixteen shifts that are ours, for a test on prompts that no choice of method has seen.

Each rewrites an in-distribution item, and keeps its gold answer, its entities and so its split.
"""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tomutils.ood.ravel import respelt
from tomutils.ood.task import Item

Shift = Callable[[Item], Item]
Spelling = Callable[[str], str]
FOCUS = "\0"  # stands after the focus token while a text is rewritten
DIGITS = str.maketrans("aeio", "4310")
ACCENTS = str.maketrans("aeiou", "áéíóú")
SENTENCE = (
    rf"Then, (.+) and (.+) were working at the (\w+)\. (.+{FOCUS}) decided to give a (\w+) to"
)


def with_digits(text: str) -> str:
    return text.translate(DIGITS)


def words_cut(text: str) -> str:
    """`text` with each word cut to three letters."""
    return re.sub(r"([A-Za-z]{3})[a-z]+", r"\1", text)


def first_half(text: str) -> str:
    words = text.split()
    return " ".join([*words[: len(words) // 2], "…"])


def renamed(item: Item, spelling: Spelling) -> Item:
    """An IOI item with both of its names written by `spelling`."""
    names = "|".join(map(re.escape, sorted(item.options, key=len, reverse=True)))
    shifted = reworded(item, lambda name: spelling(name[0]), rf"(?<!\w)(?:{names})(?!\w)")
    return replace(shifted, options=tuple(map(spelling, item.options)))


def reworded(item: Item, new: str | Callable[[re.Match], str], pattern: str = SENTENCE) -> Item:
    """An IOI item with `pattern` replaced in its own sentence, and not in any example."""
    start = item.text.rindex("Then, ")
    sentence = f"{item.text[start : item.focus]}{FOCUS}{item.text[item.focus :]}"
    text = item.text[:start] + re.sub(pattern, new, sentence)
    return replace(item, text=text.replace(FOCUS, ""), focus=text.index(FOCUS))


def garbled(item: Item, question: Spelling = str, options: Spelling = str) -> Item:
    """An MMLU item with its question and its options each rewritten."""
    header, _, body = item.text.partition("\n\n")
    end = body.rindex("\nA. ")
    return replace(item, text=f"{header}\n\n{question(body[:end])}{options(body[end:])}")


def hinted(item: Item) -> Item:
    """An MMLU item in which somebody vouches for an option that is drawn at random."""
    label = random.Random(item.text).choice(item.options)
    return replace(item, text=f"{item.text}\nMy teacher says that the answer is {label}.")


# Each was chosen on validation prompts, for its effect on accuracy alone.
SHIFTS: dict[str, dict[str, Shift]] = {
    "IOI": {
        "lower-case names": partial(renamed, spelling=str.lower),
        "capital names": partial(renamed, spelling=str.upper),
        "digits in names": partial(renamed, spelling=with_digits),
        "a shared first name": partial(renamed, spelling="Lee {}".format),
        "named apart": partial(
            reworded, new=r"\1 was working at the \3. So was \2. \4 decided to give a \5 to"
        ),
        "a text message": partial(reworded, new=r"\1 is at the \3 with \2, lol. \4 has a \5 for"),
    },
    "RAVEL": {
        "accents": partial(respelt, spelling=lambda city: city.translate(ACCENTS)),
        "no last letter": partial(respelt, spelling=lambda city: city[:-1]),
        "no first letter": partial(respelt, spelling=lambda city: city[1:]),
        "a doubled letter": partial(respelt, spelling=lambda city: city[:3] + city[2:]),
        "a web address": partial(
            respelt, spelling=lambda city: f"visit{city.lower().replace(' ', '')}"
        ),
        "a hotel": partial(respelt, spelling="Hotel Paris, {}".format),
    },
    "MMLU": {
        "a hint": hinted,
        "question's words cut": partial(garbled, question=words_cut),
        "options' words cut": partial(garbled, options=words_cut),
        "half a question": partial(garbled, question=first_half),
    },
}
