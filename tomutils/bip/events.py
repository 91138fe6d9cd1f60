"""A story about two people, as events: who looked where, took or put what, and said what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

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
