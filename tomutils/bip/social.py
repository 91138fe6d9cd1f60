"""Inverse planning about one who helps or hinders another, by naming a place or moving an item.

A mind is an aim and a belief: whether the place chosen is, they think, right for the other person.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tomutils.bip.events import SOMETHING, Event, item_in, read_events, spot_in
from tomutils.bip.muma import LETTERS, Item

__all__ = ["act_likelihood", "answer", "options_alone", "posterior", "read_events", "word_overlap"]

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
