"""Questions with their answers, which the planner never sees: MMToM-QA's, or a user's."""

import json
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from tomutils.bip.parser import parse
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Question
from tomutils.household.words import scan
from tomutils.storage.downloads import fetch
from tomutils.storage.fields import wanted
from tomutils.storage.userfiles import key, refuse
from tomutils.storage.usertables import OptionalCell, read_rows

# The codes of the benchmark's file. Both papers describe 2.1 and 2.2 the other way round.
TYPES = {
    "1.1": "about to open a container that holds the goal",
    "1.2": "about to open a container that lacks the goal",
    "1.3": "keeps passing a container by",
    "2.1": "approaches a container that is said to be ruled out for one goal",
    "2.2": "approaches a container that holds one goal, having seen the other",
    "2.3": "opens and closes a container that holds one goal",
    "2.4": "heads onwards, having seen one goal",
}
DEVELOPMENT, HELD_OUT = "development", "held out"


@dataclass(frozen=True)
class Item:
    """A question with its right answer, its type code, its episode and its split."""

    number: int
    question: Question
    answer: str
    type: str
    episode: int
    split: str = HELD_OUT


def split_of(episode: int) -> str:
    """Episodes whose number divides by 3 are for development, in MMToM-QA and in MuMA-ToM."""
    return HELD_OUT if episode % 3 else DEVELOPMENT


def load() -> list[Item]:
    """All 600 questions."""
    lines = fetch("mmtom_questions").read_text(encoding="utf-8").splitlines()
    items = []
    for number, row in enumerate(map(json.loads, lines)):
        episode, code = int(row["episode"]), str(row["question_type"])
        question = parse(row["question"])
        items.append(Item(number, question, row["answer"], code, episode, split_of(episode)))
    return items


def with_video(items: Sequence[Item]) -> list[Item]:
    """The items, with what the benchmark's videos show near the person at each decision."""
    frames = json.loads(fetch("mmtom_closeness").read_bytes())
    return [replace(i, question=aligned(i.question, frames[str(i.episode)])) for i in items]


def aligned(question: Question, frames: Mapping[str, Sequence[str]]) -> Question:
    """The question, with what the video shows near the person at the start of each visit.

    A walk to a container lasts until one of its kind is near, and opening and closing take a
    frame each. Frames name no rooms, so entering one takes a frame, and the next walk the rest.
    """
    near = [
        tuple(dict.fromkeys(next(scan(name, "scene")).value for name in frames[frame]))
        for frame in sorted(frames, key=int)
    ]
    now, visits = 0, []
    for visit in question.visits:
        visits.append(replace(visit, near=near[min(now, len(near) - 1)]))
        arrivals = (
            frame
            for frame in range(now + 1, len(near))
            if any(_is_kind(visit.target, kind) for kind in near[frame])
        )
        now = next(arrivals, now + 1) + visit.opened + visit.closed
    return replace(question, visits=tuple(visits))


def _is_kind(target: str, kind: str) -> bool:
    if kind == "cabinet":
        return target in ("bedroom cabinet", "living room cabinet")
    return target.endswith(kind)


def stratified(items: Sequence[Item], n: int, seed: int) -> list[Item]:
    """`n` items, from each type in turn, held-out ones first. A smaller `n` gives a subset."""
    shuffled, chosen = random.Random(seed).sample(items, len(items)), []
    types = sorted({item.type for item in items})
    for split in (HELD_OUT, DEVELOPMENT):
        piles = [[i for i in shuffled if (i.type, i.split) == (code, split)] for code in types]
        chosen += [item for row in zip_longest(*piles) for item in row if item]
    return chosen[:n]


MOST_QUESTIONS, MOST_TYPES = 10_000, 30
HEADINGS = ("by question", "by type", "n", "policy", "split")  # columns beside the types in tables


class QuestionRow(BaseModel):
    question: str
    answer: Annotated[Literal["a", "b"], BeforeValidator(lambda text: key(text)), wanted("a or b")]
    type: OptionalCell = ""
    question_type: OptionalCell = ""
    episode: OptionalCell = ""


def read_questions(path: str | os.PathLike) -> list[Item]:
    """The questions in a user's table, numbered from 1. All count as held out."""
    items: list[Item] = []
    episodes: dict[str | int, int] = {}

    def problems() -> Iterator[str]:
        for number, (where, row) in enumerate(read_rows(path, QuestionRow, MOST_QUESTIONS), 1):
            try:
                question = parse(row.question)
            except TomutilsError as error:
                yield f"{where}: {error}"
                continue
            kind = (
                row.type or row.question_type or ("belief" if question.options[0].place else "goal")
            )
            kind += " (yours)" * (kind in HEADINGS)
            episode = episodes.setdefault(row.episode or number, number)
            items.append(Item(number, question, row.answer, kind, episode))

    refuse(problems())
    if len({item.type for item in items}) > MOST_TYPES:
        raise TomutilsError(f"{path} has more than {MOST_TYPES} types. Merge some, or drop them.")
    return items
