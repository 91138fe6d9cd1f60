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
    """Either part is blank if the story leaves it out."""

    furniture: str = ""
    room: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.furniture, self.room]))

    @property
    def is_container(self) -> bool:
        return bool(re.fullmatch(CONTAINERS, self.furniture))

    def may_be(self, other: "Spot") -> bool:
        furniture = self.furniture in other.furniture or other.furniture in self.furniture
        return furniture and (self.room == other.room or not (self.room and other.room))


@dataclass(frozen=True)
class Event:
    who: str
    does: str  # "asks", "tells", "looks", "takes" or "puts"
    item: str = ""
    spot: Spot = Spot()


def spot_in(phrase: str) -> Spot:
    furniture, room = (
        found[0].replace(" ", "") if (found := kind.search(phrase)) else ""
        for kind in (_FURNITURE, _ROOM)
    )
    return Spot(_SAME.get(furniture, furniture), _SAME.get(room, room))


def item_in(phrase: str) -> str:
    """The object that `phrase` begins with, in one spelling."""
    found = _OBJECT.match(f" {phrase.strip()}")
    return re.sub(r" |bottle$|(?<!s)s$", "", found[1].strip()) if found else ""


def read_events(story: str) -> list[Event]:
    """Words that say none of these things are passed over."""
    story, events = _EARLIER.sub("", " ".join(story.split())), []
    where, held, who, asker = dict[str, Spot](), dict[str, str](), "", ""
    names = _names(story)
    for kind, word, rest in _clauses(story, names):
        here, named, item = where.get(who, Spot()), spot_in(rest), item_in(rest)
        item = held.get(who, "") if item in ("it", "them") else item
        if kind == "name":
            who = word
        elif kind == "speech" and "?" not in word and (told := _claim(word)):
            events.append(Event(next((n for n in names if n != asker), who), "tells", *told))
        elif kind == "asks":
            events.append(Event(asker := who, "asks"))
        elif kind == "walks" and named == Spot() and item:
            where[who], held[who] = Spot(room=here.room), item
        elif kind == "walks" and named != Spot():
            where[who] = _within(named, here)
        elif kind in ("looks", "takes", "puts") and item != "nothing":
            where[who] = here = here if named == Spot() else _within(named, here)
            held[who] = held.get(who, "") if kind == "looks" else item
            events.append(Event(who, kind, "" if kind == "looks" else item, here))
    return events


def _within(named: Spot, here: Spot) -> Spot:
    """Furniture without a room is in the present one, unless only a kitchen has it."""
    in_kitchen = named.is_container and named.furniture != "cabinet"
    return replace(named, room=named.room or ("kitchen" if in_kitchen else here.room))


def _claim(speech: str) -> tuple[str, Spot] | None:
    said = re.search(r"(?:found|saw|seen|located|discovered|spotted|is|'s) (.+)", speech)
    return (item_in(said[1]), spot_in(said[1])) if said and spot_in(said[1]) != Spot() else None


def _names(story: str) -> list[str]:
    """Words with a capital inside a sentence, or before a verb."""
    verbs, told = "|".join(_VERBS.values()), re.sub(_SPEECH, "", story)
    found = re.findall(rf"(?<=[a-z,] )[A-Z][a-z]+|[A-Z][a-z]+(?= (?:then )?(?:{verbs})\b)", told)
    others = ("He", "She", "They", "Then", "After", "While", "Before", "Upon")
    return [name for name in dict.fromkeys(found) if name not in others]


def _clauses(story: str, names: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each speech, name and verb: its kind, itself, and the words up to the next."""
    denied = r"(?<!not )(?<!n't )(?<!without )"
    parts = [f"(?P<speech>{_SPEECH})", rf"\b(?P<name>{'|'.join(names) or '$^'})\b(?!'s)"]
    parts += [rf"{denied}\b(?P<{kind}>(?i:{verbs}))\b" for kind, verbs in _VERBS.items()]
    found = list(re.finditer("|".join([*parts, r"(?P<stop>[.;]|\bnot\b|\bwithout\b)"]), story))
    for one, end in zip(found, [*(m.start() for m in found[1:]), len(story)], strict=False):
        yield str(one.lastgroup), one[0], story[one.end() : end]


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
    """Over the minds that the question's condition allows."""
    events, asking = read_events(item.story), item.asking
    if " knows what is " in asking:
        prior = chance_of_truth(events)
    else:
        prior = 1 / PLACES if ", if " in asking else (1 - MEANT) / (PLACES - 1)
    given = Statement(_aim(asking), None)
    joint = {
        mind: given.holds(mind) * (prior if mind[1] else 1 - prior) * act_likelihood(*mind)
        for mind in product(AIMS, (True, False))
    }
    return {mind: weight / sum(joint.values()) for mind, weight in joint.items()}


def chance_of_truth(events: Sequence[Event]) -> float:
    """That the item was where the reply said, given where the asker then looked and found it."""
    told = next((event for event in events if event.does == "tells"), None)
    if told is None:
        return 1 / PLACES
    later = events[events.index(told) :]
    takes = [e for e in later if e.does == "takes" and e.item == told.item]
    own = [event for event in later if event.who != told.who]
    unnamed = [e for e in own if e.does == "takes" and e.item == SOMETHING]
    if found := [e for e in takes if e in own] or takes or unnamed:
        spot = found[0].spot
        is_there = spot.may_be(told.spot) and (spot.furniture or not told.spot.is_container)
        return 1 - SLIP if is_there else SLIP
    searched = any(e.does == "looks" and e.spot.may_be(told.spot) for e in own)
    return SLIP if searched else 1 / PLACES


def answer(item: Item) -> str:
    minds, events = posterior(item), read_events(item.story)
    said = [_statement(option, events) for option in item.options]
    return _chosen(item, [sum(p for mind, p in minds.items() if s.holds(mind)) for s in said])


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


def _chosen(item: Item, scores: Sequence[float]) -> str:
    """The letters that tie for the answer."""
    best = min(scores) if item.wants_least else max(scores)
    return "".join(letter for letter, own in zip(LETTERS, scores, strict=True) if own == best)


def word_overlap(item: Item) -> str:
    """A control: an option is as likely as the share of its words that are in the story."""
    story, *options = (set(re.findall(r"\w+", t.lower())) for t in (item.story, *item.options))
    return _chosen(item, [len(words & story) / len(words) for words in options])


def options_alone(item: Item) -> str:
    """A control that never reads the story. It only tells which options contradict themselves."""
    said = [_statement(option, []) for option in item.options]
    clashes = [(s.aim, s.right_place) in ((HELP, False), (HINDER, True)) for s in said]
    if any(clashes):
        return _chosen(item, [not clash for clash in clashes])
    return "".join(k for k, s in zip(LETTERS, said, strict=True) if s.aim != INDIFFERENT)
