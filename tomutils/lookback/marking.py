"""Whether a reply in a model's own words gives a story's answer."""

import re
from collections.abc import Iterable

_IDEOGRAPH = r"[\u3040-\u30ff\u3400-\u9fff]"  # these scripts have no spaces between words
_WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|{_IDEOGRAPH}|(?:(?!{_IDEOGRAPH})[^\W\d_])+")
_ABBREVIATION = r"\b(?:Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr)\."
_SENTENCE_END = r"""[.!?]["'”’)*]*(?=\s|$)|[。\uff01\uff1f]|(?<![:\s])[^\S\n]*(?=\n)|$"""


def first_sentence(reply: str, answer: str) -> str:
    """No full stop ends it within a number, a title or the `answer`, and no line after a colon."""
    unbroken = rf"(?i:{re.escape(answer.rstrip('.!?'))})|{_ABBREVIATION}"
    found = re.match(rf"(?s)\W*(?:{unbroken}|.)*?(?:{_SENTENCE_END})", reply.strip())
    return found[0].strip() if found else ""


def words(text: str) -> str:
    """The text's words and numbers in lower case, each between spaces."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("−", "-"))
    return " ".join(["", *(_WORD.findall(text) or text.split()), ""])


def gives_answer(reply: str, answer: str, question: str, answers: Iterable[str]) -> bool:
    """Whether `reply` holds `answer` as whole words, and no other of `answers` that is not in the
    question. Those are given as their `words`."""
    said = words(re.sub(r"(?i)\ba(?= \w)", "", reply) if words(answer) == " a " else reply)
    right, asked = words(answer), words(question)
    rest = said.replace(right, " ")
    others = (other for other in answers if other not in (right, " a ") and other not in asked)
    return right in said and not any(
        other in (said if right in other else rest) for other in others
    )
