"""A step in words, for a language model: with names or cues, and in five themes."""

import csv
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from string import ascii_uppercase

from tomutils.bip.steps import Step
from tomutils.errors import unknown
from tomutils.household.words import MOST_CABINETS, ordinal
from tomutils.storage.files import DATA

# Four columns come from Figure 7 of Zhang et al. (2025). Its castle repeats its wild west, so
# the castle here is this project's.
with (DATA / "bip_themes.csv").open(encoding="utf-8", newline="") as _file:
    _ROWS = list(csv.DictReader(_file))
APARTMENT, *THEMES = _ROWS[0]
# Cues: things that are kept in each place. A guide is taught some cues, and tested on another.
with (DATA / "bip_cues.csv").open(encoding="utf-8", newline="") as _file:
    _CUES = {row["place"]: row for row in csv.DictReader(_file)}
_LETTERS = {
    ordinal(n + 1): f"{ascii_uppercase[n % 26]}{n // 26 or ''}" for n in range(MOST_CABINETS)
}


@cache
def renaming(theme: str) -> dict[str, str]:
    """A map from each apartment word to its name in `theme`."""
    if theme not in _ROWS[0]:
        raise unknown("theme", theme, _ROWS[0])
    return {row[APARTMENT]: row[theme] for row in _ROWS}


_NAMES = re.compile(rf"\b({'|'.join(sorted(renaming(APARTMENT), key=len, reverse=True))})(e?s)?\b")


@dataclass(frozen=True)
class Wording:
    """How a step is written as the paper's four-line prompt.

    The compact form, which is the default, takes far fewer tokens than `paper_format`.
    """

    theme: str = APARTMENT
    paper_format: bool = False  # the whole scene as the state, and every name in full
    cues: str = ""  # "tested" or "taught": the belief has things kept in places, and no names

    def prompt(self, step: Step) -> str:
        state = f"in the {step.room}" + f", close to: {', '.join(step.near)}" * bool(step.near)
        if self.paper_format:
            state = f"{step.scene} The person is {state}"
            label = f"possible locations the person suspects the {step.goal} could be"
            belief = ", ".join(step.belief)
        else:
            label, belief = "where it could be", _grouped(step.belief)
        if self.cues:
            join_places = ", ".join if self.paper_format else _grouped
            label, belief = "it could be with the", join_places(self._cued(step))
        return self.renamed(
            f"goal: {step.goal}\nstate: {state}\n"
            f"belief ({label}): {belief or 'nowhere'}{' (seen there)' * step.seen}\n"
            "action: walk to the"
        )

    def _cued(self, step: Step) -> list[str]:
        """The belief, with a cue for each kind of place. Cabinets keep their numbers."""
        cued = []
        for place in step.belief:
            if not (kind := max(filter(place.endswith, _CUES), key=len, default="")):
                raise unknown("place with a cue", place, _CUES)
            cues = _CUES[kind][self.cues].split("|")
            cue = random.Random(f"{kind} {step}").choice(cues) if cues[1:] else cues[0]
            number = place.split()[0]
            cued.append(f"{number} {cue}" if number in _LETTERS else cue)
        return cued

    def answer(self, action: str) -> str:
        """The action in words, as it would continue the prompt."""
        return self.renamed(action if self.paper_format else _compact(action))

    def renamed(self, text: str) -> str:
        """The text with its apartment words replaced by the theme's."""
        if self.theme == APARTMENT:
            return text
        names = renaming(self.theme)
        return _NAMES.sub(lambda word: names[word[1]] + "s" * bool(word[2]), text)


@cache
def _compact(place: str) -> str:
    return _grouped([place])


def _grouped(places: Sequence[str]) -> str:
    """The places as one list, with numbered cabinets grouped as letters, at a token each.

    The first and third kitchen cabinets become "kitchen cabinet A C".
    """
    groups: dict[str, list[str]] = {}
    for place in places:
        number, _, rest = place.partition(" ")
        letter = _LETTERS.get(number)
        groups.setdefault(rest if letter else place, []).extend([letter] if letter else [])
    return ", ".join(" ".join([name, *letters]) for name, letters in groups.items())
