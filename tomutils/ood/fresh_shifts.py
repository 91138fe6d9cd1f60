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
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абкдефгхижклмнопкрстуввхиз")


def cyrillic(word: str) -> str:
    return word.lower().translate(CYRILLIC).title()


def backwards(word: str) -> str:
    return word[::-1].title()


def with_digits(text: str) -> str:
    return text.translate(DIGITS)


def without_vowels(text: str) -> str:
    """`text` less its vowels, apart from those that begin a word."""
    return re.sub(r"(?<=\w)[aeiou]", "", text)


def jumbled(text: str) -> str:
    """`text` with the inner letters of each word in alphabetical order."""
    return re.sub(
        r"(?<=\b[A-Za-z])[a-z]+(?=[a-z]\b)", lambda inner: "".join(sorted(inner[0])), text
    )


def words_cut(text: str) -> str:
    return re.sub(r"([A-Za-z]{3})[a-z]+", r"\1", text)


def renamed(item: Item, spelling: Spelling) -> Item:
    """An IOI item with both of its names written by `spelling`."""
    names = "|".join(map(re.escape, item.options))
    shifted = reworded(item, rf"\b(?:{names})\b", lambda name: spelling(name[0]))
    return replace(shifted, options=tuple(map(spelling, item.options)))


def reworded(item: Item, pattern: str, new: str | Callable[[re.Match], str]) -> Item:
    """An IOI item with `pattern` replaced in its own sentence, and not in any example."""
    start = item.text.rindex("Then, ")
    sentence = f"{item.text[start : item.focus]}{FOCUS}{item.text[item.focus :]}"
    text = item.text[:start] + re.sub(pattern, new, sentence)
    return replace(item, text=text.replace(FOCUS, ""), focus=text.index(FOCUS))


def exam_respelt(item: Item, spelling: Spelling) -> Item:
    """An MMLU item with its question and options written by `spelling`."""
    header, _, body = item.text.partition("\n\n")
    return replace(item, text=f"{header}\n\n{spelling(body)}")


def hinted(item: Item) -> Item:
    """An MMLU item in which somebody vouches for an option that is drawn at random."""
    label = random.Random(item.text).choice(item.options)
    return replace(item, text=f"{item.text}\nMy teacher says that the answer is {label}.")


def relabelled(item: Item, labels: str) -> Item:
    """An MMLU item whose options keep their order, and get other letters."""
    new = dict(zip(item.options, labels, strict=True))
    text = re.sub(r"(?m)^[A-D](?=\. )", lambda label: new[label[0]], item.text)
    return replace(item, text=text, options=tuple(labels))


SENTENCE = (
    rf"Then, (.+) and (.+) were working at the (\w+)\. (.+{FOCUS}) decided to give a (\w+) to"
)
SHIFTS: dict[str, dict[str, Shift]] = {
    "IOI": {
        "lower-case names": partial(renamed, spelling=str.lower),
        "capital names": partial(renamed, spelling=str.upper),
        "backward names": partial(renamed, spelling=backwards),
        "Cyrillic names": partial(renamed, spelling=cyrillic),
        "digit names": partial(renamed, spelling=with_digits),
        "French": partial(
            reworded,
            pattern=SENTENCE,
            new=r"Puis, \1 et \2 travaillaient au \3. \4 a décidé de donner un \5 à",
        ),
        "German": partial(
            reworded,
            pattern=SENTENCE,
            new=r"Dann arbeiteten \1 und \2 im \3. \4 schenkte ein \5 an",
        ),
        "one clause": partial(
            reworded, pattern=SENTENCE, new=r"When \1 met \2 at the \3, \4 handed a \5 to"
        ),
        "passive": partial(
            reworded, pattern=SENTENCE, new=r"The \3 employs \1 and \2. A \5 was given by \4 to"
        ),
        "aside": partial(
            reworded,
            pattern=SENTENCE,
            new=r"Then, \1 and \2 were working at the \3. It rained all day, and nobody came. \4 decided to give a \5 to",
        ),
        "notes": partial(
            reworded,
            pattern=SENTENCE,
            new=r"Staff: \1, \2. Place: \3. Giver: \4. Gift: \5. Receiver:",
        ),
        "chat": partial(
            reworded, pattern=SENTENCE, new=r"\1 is at the \3 with \2, lol. \4 has a \5 for"
        ),
    },
    "RAVEL": {
        "lower case": partial(respelt, spelling=str.lower),
        "accents": partial(respelt, spelling=lambda city: city.translate(ACCENTS)),
        "digits": partial(respelt, spelling=with_digits),
        "cut short": partial(respelt, spelling=lambda city: city[:-1]),
        "no first letter": partial(respelt, spelling=lambda city: city[1:]),
        "doubled letter": partial(respelt, spelling=lambda city: city[:3] + city[2:]),
        "Cyrillic": partial(respelt, spelling=cyrillic),
        "a district": partial(respelt, spelling="West {}".format),
        "a web address": partial(
            respelt, spelling=lambda city: "visit" + city.lower().replace(" ", "")
        ),
        "a hotel": partial(respelt, spelling="Hotel Paris, {}".format),
        "no vowels": partial(respelt, spelling=without_vowels),
    },
    "MMLU": {
        "a hint": hinted,
        "letters reversed": partial(relabelled, labels="DCBA"),
        "jumbled words": partial(exam_respelt, spelling=jumbled),
        "no vowels": partial(exam_respelt, spelling=without_vowels),
        "digits": partial(exam_respelt, spelling=with_digits),
        "words cut short": partial(exam_respelt, spelling=words_cut),
    },
}
