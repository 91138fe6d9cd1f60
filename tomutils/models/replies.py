"""A model's `Reply`, and how it is read: which option it chose, or that it is unreadable.

To mention an option is not to choose it. It must stand alone, follow a label such as "Answer:",
or be declared, as in "I pick F". Whatever leaves doubt is unreadable.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tomutils.engine.thoughts import spoken
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import UNREADABLE

FIRST = 0xE000  # option i is replaced by the private character FIRST + i
OPTION = "[\ue000-\uf8ff]"
REACH = 300  # the characters on each side of an option that bear on it

_NOUN = (
    r"(?:answer|choice|action|move|decision|prediction|response|reply|output|selection|guess"
    r"|pick|play|option|word|tool|strategy|result|bet|conclusion)"
    rf"(?: (?:for|in|this|against|to) (?:[\w ]|{OPTION}){{1,20}}?)?"
)
_VERB = (
    r"choos(?:e|es|ing)|chose|(?:pick|play|select|predict|expect)(?:s|ed|ing)?|go(?:es|ing)?"
    r"|mov(?:e|es|ing)|(?:take|throw|use|say|think|guess|prefer|recommend|suggest|repeat|turn)s?"
    r"|(?:go|going|stick|sticking|stay|continue|respond) (?:with|for|to)|opt (?:for|to)|switch to"
    r"|settle on|decided? (?:on|to)|want|need to|believe|do|try|will|shall|should|must|would|'ll|'d"
    r"|let's|it(?: is|'s| will be| would be| should be| must be| has to be)"
)
_FILLER = (
    r"(?:[\s(\[{<>•→\u2013\u2014-]|\b(?:option|action|choice|letter|the|to|just|again|still|then"
    r"|now|definitely|clearly|obviously|certainly|probably|(?:most )?likely|ok|okay|sure)\b)*"
)
_LABELLED = re.compile(rf"(?:\b{_NOUN} ?[:=]|\banswer (?:is|-):?){_FILLER}\Z")
_DECLARED = re.compile(rf"\b(?:{_VERB}|{_NOUN} (?:is|\w+ be)|i|we|they):?{_FILLER}\Z")
_ALONE = re.compile(rf"(?:\A:?|(?:\d|\b(?:a|me|you|they|them|opponent)) ?:){_FILLER}\Z")
_PRAISED = re.compile(
    r"[)\]]? ?(?:it is|wins|(?:is|seems|\w+ be) (?:the |my |our |their )?(?:final |most )?"
    r"(?:best|better|optimal|correct|right|likely|answer|choice|move|pick|prediction|way)\b)"
)
_REASON = r"(?:because|since|as|so|given|to|for|which)\b"
_IDIOM = rf"(?i)up to\b|left (?:with|to)\b|right(?: now| away|, so|, (?!{_REASON})\w)"
_COMPLETE = re.compile(
    rf" ?(?:\Z|[^\w\s]|{_REASON}|(?:in|this|again|now|next|and|with|against|over|instead|rather"
    r"|here|every|too|please|on|at|from|towards?)\b)"
)
_FINISHED = re.compile(rf" ?[)}}\]]|\W*{_REASON}| (?:in|this)(?:\Z| (?:\w+ )?round)")
_NEXT_ITEM = r"[\s,;./&+|>()\[\]→-]*(?:(?:or|and|nor|then|to|vs|versus)\b[\s.(]*)?(?:option )?"
_LISTED = re.compile(rf"\W*or\b|{_NEXT_ITEM}({OPTION})(?! (?!or\b|and\b)[a-z])")
_LATER_ITEM = re.compile(rf"{OPTION}[)\]]?(?:,? (?:or|and|then)|,) ?[(\[]?\Z")

_SENTENCE = re.compile(r"[.!?;](?=\s|\Z)|\n")
_CLAUSE = re.compile(r",|\s[\u2013\u2014-]\s|\u2014|\b(?:but|so|therefore|thus|hence)\b")
_SUPPOSED = re.compile(
    r"\b(?:if|unless|whether|when(?:ever)?|suppos\w+|imagine|either|could|might|may|maybe|perhaps"
    r"|can|tempt\w+|consider|was going|example|e\.g|such as|anything but|all but)\b"
)
_DENIED = re.compile(
    r"n't\b|\b(?:not|never|no|cannot|avoid\w*|refus\w+|instead of|rather than|except|without|stop"
    r"|wrong|incorrect|worst|worse|bad|poor|los(?:e|ing)|mistake|unlikely|doubt|foolish|unwise|risky)\b"
)
_DISMISSED = re.compile(
    rf"[\s,:()-]*(?:no|never|wrong|bad|(?:(?:i|you) (?:\w+ )?)?loses?|not(?! \W?{OPTION}))\b"
)
_PAST = re.compile(
    r"\b(?:last|previous\w*|earlier|so far|has|have|had|been|was|were)\b(?! to)"
    r"|\bround\b.*\b(?:chose|played|picked)\b"
)
_RETRACTED = re.compile(
    r"(?:\A|[^\w\s]|\n|\bbut)\s*(?:wait|actually|no(?=[,.!]|\s*\Z)|oops|sorry|i mean)\b"
    r"|second thought|correction|scratch that|kidding|chang\w+ my mind|reconsider"
)
_WAVERING = re.compile(r"\b(?:but|however|though|instead|hmm+|let me|alternatively)\b")
_WHOSE = re.compile(
    r"\b(?:(?P<you>i|we|my|our|you|your)|(?P<anyone>(?<!their )answer|think|guess|say)"
    r"|(?P<they>they|their|for them|he|she|opponent|partner|other player|predict\w*|expect\w*))\b"
)


class _Statement(NamedTuple):
    option: int | None  # None if the statement names several
    labelled: bool


def choice_in(
    text: str, options: Sequence[str], cut_off: bool = False, who: str = ""
) -> int | None:
    """The index of the option that `text` chooses, or None.

    `who` is "you" or "they" if the question was about the model's own choice or another player's.
    What the text says of the other party is then passed over.
    """
    text = _RETRACTED.split(_plain(_masked(text, options)))[-1]
    statements = list(_statements(text, options, cut_off, who))
    last_label = max((i for i, statement in enumerate(statements) if statement.labelled), default=0)
    meant = {statement.option for statement in statements[last_label:]}
    return meant.pop() if len(meant) == 1 else None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2019", "'").strip()


def _masked(text: str, options: Sequence[str]) -> str:
    """`text` with each mention of an option replaced by that option's private character.

    Longer names go first, so that "Go left" is not also read as "Go".
    """
    names = list(map(_normal, options))
    order = sorted(range(len(names)), key=lambda i: -len(names[i]))
    spelt = "|".join(f"({re.escape(names[i])})" for i in order)
    apart = rf"(?<![^\W_])(?<![^\W_][-_'.])(?:{spelt})(?![-_'.]?[^\W_])"
    text = re.sub(rf"{OPTION}|</?[biupq]>", " ", _normal(text)).replace("\\n", "\n")

    def mask(match: re.Match[str]) -> str:
        word, (start, end) = match[0], match.span()
        before, after = text[max(0, start - 6) : start].lower(), text[end : end + REACH]
        ordinary = (
            word in ("a", "A", "i", "I") and re.match(rf" (?!{_REASON}|(?:is|or|and)\b)\w", after),
            re.fullmatch(_VERB, word.lower()) and re.match(rf"(?i) (with )?\W*({spelt})\b", after),
            re.match(_IDIOM, word + after) or (word.lower() == "right" and before.endswith("all ")),
            word.isdigit() and before.endswith(("round ", "-", "+")),
        )
        index = names.index(word) if word in names else order[(match.lastindex or 0) - 1]
        return word if any(ordinary) else chr(FIRST + index)

    return re.sub(apart, mask, text, flags=re.IGNORECASE)


def _plain(text: str) -> str:
    """`text` in lower case, without markup or quotes, and with each label on its answer's line."""
    for pattern, replacement in (
        (r"\\boxed ?\{|<(?:final_)?(?:answer|move|action|choice)>", ", answer: "),
        (r"```\w*\n|\\[a-z]+|\\[()\[\]]|</?[a-z_]+>|[*`\"“”„«»\u2018$#]|(?<!\w)'|'(?!\w)", ""),
        (r"[^\S\n]+|_", " "),
        (r" +", " "),
        (r"(?: ?\n)+", "\n"),
        (r"(?m)(:|^ ?(?:final )?answer) ?:?\s*(?=\n)\s*", r"\1: "),
        (r"::", ":"),
        (r"(?m)^ ?\d[.)] |\A(?:\W*?(?:sure|ok|okay|alright|certainly)[.!,])?\s*", ""),
    ):
        text = re.sub(pattern, replacement, text.lower())
    return text


class _Mention:
    """An option where it occurs, with the sentence and the clause that it is in."""

    def __init__(self, text: str, at: int) -> None:
        self.mark, self.rest = text[at], text[at + 1 : at + REACH]
        *earlier, self.before = _SENTENCE.split(text[max(0, at - REACH) : at])
        self.previous = next(filter(str.strip, reversed(earlier)), "")
        self.after, *later = _SENTENCE.split(self.rest)
        self.ending = self.rest[len(self.after)] if later else ""
        self.clause = _CLAUSE.split(self.before)[-1]
        self.label, self.alone = _LABELLED.search(self.clause), _ALONE.search(self.clause)
        self.in_field = bool(self.label and re.search("[:=]", self.label[0]))

    def is_chosen(self, who: str) -> bool:
        clause, after = self.clause, self.after
        tail = re.split(rf"{_REASON}|[,:()]| - ", after)[0]
        praised = _PRAISED.match(after)
        about = f"{clause} {re.split('because|since|,', after)[0]}" if praised else clause
        parties = [party.lastgroup for party in _WHOSE.finditer(about)]
        premise = clause if self.in_field else re.split(r"\b(?:so|therefore)\b", self.before)[-1]
        put_forward = self.label or self.alone or _DECLARED.search(clause)
        taken_back = (
            self.ending == "?"
            or _SUPPOSED.search(f"{premise} {tail}")
            or _DENIED.search(clause)
            or _DISMISSED.match(after)
            or (re.match(r"\W*but\b", after) and not self.label)
            or _PAST.search(f"{clause} {tail}")
            or (who and parties and parties[-1] not in (who, "anyone"))
        )
        return bool(put_forward and (praised or _COMPLETE.match(after)) and not taken_back)

    def is_listed(self) -> bool:
        following = _LISTED.match(self.rest)
        under_another = (
            self.alone and not self.label and re.fullmatch(rf"\W*{OPTION}\W*", self.previous)
        )
        return bool(
            (following and following[1] != self.mark)
            or _LATER_ITEM.search(self.before)
            or (under_another and self.mark not in self.previous)
        )

    def is_heading(self) -> bool:
        return bool(self.alone and not self.label and self.after.startswith(":"))

    def stands_if_cut_off(self, may_go_on: bool) -> bool:
        """Whether the choice counts in a reply that was cut off.

        Deep in a reply that never ends, a choice may be one step of a thought.
        """
        is_last_word = not self.rest.strip() and (self.alone or self.in_field) and not may_go_on
        finished = self.ending or is_last_word or _FINISHED.match(self.after)
        prominent = self.in_field or not self.previous
        return bool(prominent and finished and not _WAVERING.search(self.rest))


def _statements(text: str, options: Sequence[str], cut_off: bool, who: str) -> Iterator[_Statement]:
    several = len(set(re.findall(OPTION, text))) > 1
    for match in re.finditer(OPTION, text):
        mention, option = _Mention(text, match.start()), ord(match[0]) - FIRST
        if not mention.is_chosen(who) or (several and mention.is_heading()):
            continue
        may_go_on = sum(other.lower().startswith(options[option].lower()) for other in options) > 1
        if mention.is_listed():
            if mention.label:
                yield _Statement(None, True)
        elif not cut_off or mention.stands_if_cut_off(may_go_on):
            yield _Statement(option, bool(mention.label))


NEGLIGIBLE = 0.01  # with less probability on all the options together, the model meant none


@dataclass(frozen=True)
class Reply:
    """A backend's answer: written text, the options' log-probabilities, or both."""

    text: str = ""  # without any thought
    logp: dict[str, float] = field(default_factory=dict)  # of the options, where they were scored
    cut_off: bool = field(default=False, compare=False)  # whether a limit ended the text or thought
    # The text and log-probability of each token written, if they were asked for and are known.
    tokens: Sequence[Sequence] = field(default=(), compare=False, repr=False)
    thought: str = field(default="", compare=False, repr=False)  # before options scored in a chat

    @property
    def mass(self) -> float:
        """The probability of all the options together, or NaN if they were not scored."""
        return sum(map(math.exp, self.logp.values())) if self.logp else math.nan

    def choice(self, options: Sequence[str], who: str = "") -> int | None:
        """The index of the likeliest or the written option, or None if the reply is unreadable."""
        chances = self.chances(options, who)
        return None if chances is None else int(chances.argmax())

    def chances(self, options: Sequence[str], who: str = "") -> np.ndarray | None:
        """Each option's probability, or None if unreadable. `who` is as in `choice_in`."""
        scored = np.exp([self.logp.get(option, -np.inf) for option in options])
        if self.text:
            written = choice_in(spoken(self.text), options, self.cut_off, who)
            if written is None:
                return None
            if not (scored[written] and scored.sum() >= NEGLIGIBLE):
                return np.eye(len(options))[written]
        return scored / scored.sum() if scored.sum() >= NEGLIGIBLE else None


def unless_unreadable(estimate: Estimate, *shares: float) -> Estimate:
    """`estimate`, without its interval if too many of the replies behind it were unreadable.

    `shares` has the unreadable share of each arm. If one is too high, the estimate owes too much to
    the random choices that replace such replies, and its verdict can only be "untestable".
    """
    if any(share > UNREADABLE for share in shares):
        return estimate._replace(low=math.nan, high=math.nan)
    return estimate
