"""Inverse planning about one who helps or hinders another, by naming a place or moving an item.

A mind is an aim and a belief: whether the place chosen is, they think, right for the other person.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tomutils.bip.muma import LETTERS, Item

CONTAINERS = "cabinet|cupboard|fridge|refrigerator|microwave|stove|oven|dishwasher"
_SURFACES = "(?:coffee|kitchen|dining) ?table|table|counter|sofa|couch|desk|shelf|bed(?!room)"
_ROOM = re.compile(r"kitchen|bathroom|bedroom|living ?room")
_FURNITURE = re.compile(rf"(?:(?<=\b)|(?<=kitchen)|(?<=bathroom))(?:{CONTAINERS}|{_SURFACES})")
_SAME = {"cupboard": "cabinet", "refrigerator": "fridge", "oven": "stove", "couch": "sofa"}
_SAME |= {"diningtable": "kitchen table", "kitchentable": "kitchen table"}
_SAME |= {"coffeetable": "coffee table", "livingroom": "living room"}
_VERBS = {
    "asks": r"ask\w*|inquir\w+",
    "looks": r"open\w*|check(?:s|ed|ing)",
    "takes": r"grab\w*|pick\w* up|retriev\w+|takes|taking|found|finds?|finding",
    "puts": r"put\w*|plac(?:es?|ed|ing)|(?:mov\w+|took|carri\w+)(?= (?:it|the) )",
    "walks": r"walk\w*|head\w*|mov\w+|went|goes|enter\w*|approach\w*|return\w*|proceed\w*|"
    r"continu\w+|reach\w*",
    "closes": r"clos\w+",
}
_SPEECH = r"""["“][^"“”]+["”]|(?<=\W)'I [^']+'|(?:respon|repl|answer)\w+ that [^.;]+"""
# In "the spoon that Ann had placed on the table", Ann is not acting.
_EARLIER = re.compile(
    r"(?<=[a-z]) (?:that )?[A-Z][a-z]+ (?:(?:had|just|previously|earlier) )*(?:placed|moved|put)"
    r"(?= ?(?:on|inside|in|earlier|there|previously|,))[^,.]*?(?=[,.]| and )"
    r"| (?:previously )?placed by [A-Z][a-z]+"
)
_FILLER = r"to|towards?|over|an?|the|another|some|same|both|two|th(?:is|at)|her|his|my|"
_FILLER += r"(?:bottle|carton|set|piece|glass)s? of"
_ENDS = r"from|and|in|inside|on|onto|into|to|back|down|while|as|with|along|before|at|there|by|near"
_OBJECT = re.compile(rf" (?:(?:{_FILLER}) )*((?:(?!(?:{_ENDS})\b)[a-z]+ ?){{1,2}})")
SOMETHING = "object"  # what a description calls an item that it cannot make out


@dataclass(frozen=True)
class Spot:
    """A piece of furniture and its room. Either is blank if the story leaves it out."""

    furniture: str = ""
    room: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.furniture, self.room]))

    @property
    def is_container(self) -> bool:
        return bool(re.fullmatch(CONTAINERS, self.furniture))

    def may_be(self, other: "Spot") -> bool:
        """Whether the two spots could be the same. A blank part matches anything."""
        furniture = self.furniture in other.furniture or other.furniture in self.furniture
        return furniture and (self.room == other.room or not (self.room and other.room))


@dataclass(frozen=True)
class Event:
    """One thing that a person does in a story."""

    who: str
    does: str  # "asks", "tells", "looks", "takes" or "puts"
    item: str = ""
    spot: Spot = Spot()


def spot_in(phrase: str) -> Spot:
    """The first furniture and the first room that `phrase` names."""
    furniture, room = (
        match[0].replace(" ", "") if (match := kind.search(phrase)) else ""
        for kind in (_FURNITURE, _ROOM)
    )
    return Spot(_SAME.get(furniture, furniture), _SAME.get(room, room))


def item_in(phrase: str) -> str:
    """The object that `phrase` begins with, in a standard spelling, or ""."""
    match = _OBJECT.match(f" {phrase.strip()}")
    return re.sub(r" |bottle$|(?<!s)s$", "", match[1].strip()) if match else ""


def read_events(story: str) -> list[Event]:
    """The story's events, in order. Words that describe no event are passed over."""
    story, events = _EARLIER.sub("", " ".join(story.split())), []
    where, held, who, asker = dict[str, Spot](), dict[str, str](), "", ""
    names = _names(story)
    for kind, word, rest in _clauses(story, names):
        here, named, item = where.get(who, Spot()), spot_in(rest), item_in(rest)
        item = held.get(who, "") if item in ("it", "them") else item
        if kind == "name":
            who = word
        elif kind == "speech" and "?" not in word and (claim := _claim(word)):
            events.append(Event(next((n for n in names if n != asker), who), "tells", *claim))
        elif kind == "asks":
            events.append(Event(asker := who, "asks"))
        elif kind == "walks" and named == Spot() and item:
            where[who], held[who] = Spot(room=here.room), item
        elif kind == "walks" and named != Spot():
            where[who] = _with_room(named, here)
        elif kind in ("looks", "takes", "puts") and item != "nothing":
            where[who] = here = here if named == Spot() else _with_room(named, here)
            held[who] = held.get(who, "") if kind == "looks" else item
            events.append(Event(who, kind, "" if kind == "looks" else item, here))
    return events


def _with_room(named: Spot, here: Spot) -> Spot:
    """The `named` spot with its room: if none is given, this one, or the kitchen for appliances."""
    in_kitchen = named.is_container and named.furniture != "cabinet"
    return replace(named, room=named.room or ("kitchen" if in_kitchen else here.room))


def _claim(speech: str) -> tuple[str, Spot] | None:
    """The item that a speech mentions and where it is said to be, or None if it names no spot."""
    match = re.search(r"(?:found|saw|seen|located|discovered|spotted|is|'s) (.+)", speech)
    return (item_in(match[1]), spot_in(match[1])) if match and spot_in(match[1]) != Spot() else None


def _names(story: str) -> list[str]:
    """The story's people: words with a capital inside a sentence, or before a verb."""
    verbs, narration = "|".join(_VERBS.values()), re.sub(_SPEECH, "", story)
    capitalised = re.findall(
        rf"(?<=[a-z,] )[A-Z][a-z]+|[A-Z][a-z]+(?= (?:then )?(?:{verbs})\b)", narration
    )
    not_names = ("He", "She", "They", "Then", "After", "While", "Before", "Upon")
    return [name for name in dict.fromkeys(capitalised) if name not in not_names]


def _clauses(story: str, names: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each speech, name and verb, as its kind, its text, and the words up to the next one."""
    denied = r"(?<!not )(?<!n't )(?<!without )"
    parts = [f"(?P<speech>{_SPEECH})", rf"\b(?P<name>{'|'.join(names) or '$^'})\b(?!'s)"]
    parts += [rf"{denied}\b(?P<{kind}>(?i:{verbs}))\b" for kind, verbs in _VERBS.items()]
    matches = list(re.finditer("|".join([*parts, r"(?P<stop>[.;]|\bnot\b|\bwithout\b)"]), story))
    for match, end in zip(matches, [*(m.start() for m in matches[1:]), len(story)], strict=False):
        yield str(match.lastgroup), match[0], story[match.end() : end]


HELP, HINDER, INDIFFERENT = AIMS = "help", "hinder", "indifferent"
PLACES, SLIP = 10, 0.01  # where a thing may be, and the chance of acting against one's aim
BOTHERS = 0.5  # the chance that one who is indifferent answers, or moves the item, at all
MEANT = 0.9  # the chance that a person put an item where they want it
Mind = tuple[str, bool]


@dataclass(frozen=True)
class Statement:
    """What an option or a question's condition says of a mind. None leaves that part open."""

    aim: str | None
    right_place: bool | None

    def holds(self, mind: Mind) -> bool:
        return self.aim in (None, mind[0]) and self.right_place in (None, mind[1])


def act_likelihood(aim: str, right_place: bool) -> float:
    """The chance that a mind chooses this place, of all the `PLACES`."""
    if aim == INDIFFERENT:
        return BOTHERS / PLACES
    chooses_right = 1 - SLIP if aim == HELP else SLIP
    return chooses_right if right_place else (1 - chooses_right) / (PLACES - 1)


def posterior(item: Item) -> dict[Mind, float]:
    """The probability of each mind, among those that the question's condition allows."""
    events, asking = read_events(item.story), item.asking
    if " knows what is " in asking:
        prior = chance_of_truth(events)
    else:
        prior = 1 / PLACES if ", if " in asking else (1 - MEANT) / (PLACES - 1)
    condition = Statement(_aim(asking), None)
    joint = {
        mind: condition.holds(mind) * (prior if mind[1] else 1 - prior) * act_likelihood(*mind)
        for mind in product(AIMS, (True, False))
    }
    return {mind: weight / sum(joint.values()) for mind, weight in joint.items()}


def chance_of_truth(events: Sequence[Event]) -> float:
    """The chance that the item was where the reply said, given the asker's later search."""
    reply = next((event for event in events if event.does == "tells"), None)
    if reply is None:
        return 1 / PLACES
    later = events[events.index(reply) :]
    takes = [e for e in later if e.does == "takes" and e.item == reply.item]
    askers_events = [event for event in later if event.who != reply.who]
    unnamed = [e for e in askers_events if e.does == "takes" and e.item == SOMETHING]
    if finds := [e for e in takes if e in askers_events] or takes or unnamed:
        spot = finds[0].spot
        is_there = spot.may_be(reply.spot) and (spot.furniture or not reply.spot.is_container)
        return 1 - SLIP if is_there else SLIP
    searched = any(e.does == "looks" and e.spot.may_be(reply.spot) for e in askers_events)
    return SLIP if searched else 1 / PLACES


def answer(item: Item) -> str:
    """The letter of the option that the posterior favours, or all the letters that tie."""
    minds, events = posterior(item), read_events(item.story)
    statements = [_statement(option, events) for option in item.options]
    return item.best_letters(
        [sum(p for mind, p in minds.items() if s.holds(mind)) for s in statements]
    )


def _aim(text: str) -> str | None:
    words = {HELP: r"\bhelp\b", HINDER: r"hinder|prevent", INDIFFERENT: r"indifferent|n.t know"}
    return next((aim for aim, word in words.items() if re.search(word, text)), None)


def _statement(option: str, events: Sequence[Event]) -> Statement:
    right_place = None
    if thought := re.search(r"believed that there (?:was|were) (.+)", option):
        thing, spot = item_in(thought[1]), spot_in(thought[1])
        right_place = any(
            (e.does, e.item) == ("tells", thing) and e.spot.may_be(spot) for e in events
        )
    elif wish := re.search(r"wants to place (.+?):", option):
        mover, thing = option.split()[0], item_in(wish[1])
        moves = [e for e in events if (e.who, e.does, e.item) == (mover, "puts", thing)]
        right_place = not moves or moves[-1].spot.may_be(spot_in(wish[1]))
    elif "desired location" in option:
        right_place = False
    return Statement(_aim(option), right_place)


def word_overlap(item: Item) -> str:
    """A control's answer: an option is as likely as the share of its words in the story."""
    story, *options = (set(re.findall(r"\w+", t.lower())) for t in (item.story, *item.options))
    return item.best_letters([len(words & story) / len(words) for words in options])


def options_alone(item: Item) -> str:
    """A control's answer, which ignores the story and sees only self-contradictory options."""
    statements = [_statement(option, []) for option in item.options]
    clashes = [(s.aim, s.right_place) in ((HELP, False), (HINDER, True)) for s in statements]
    if any(clashes):
        return item.best_letters([not clash for clash in clashes])
    return "".join(k for k, s in zip(LETTERS, statements, strict=True) if s.aim != INDIFFERENT)
