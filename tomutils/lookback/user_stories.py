"""A user's own stories: reading them, and using them in place of generated ones."""

import os
import random
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from tomutils.errors import TomutilsError, unknown
from tomutils.lookback import story_sets
from tomutils.lookback.spans import Askable
from tomutils.lookback.stories import UNKNOWN, Question, Story, draw_story
from tomutils.lookback.tasks import CausalToM, Draw
from tomutils.lookback.text_stories import TextStory
from tomutils.storage.userfiles import refuse
from tomutils.storage.usertables import MISSING, OptionalCell, Table, checked_rows, required_of

if TYPE_CHECKING:
    from tomutils.lookback.subjects import Subject

KINDS = ("character", "container", "state")
MOST_STORIES, MOST_CHARACTERS, LONGEST_NAME = 10_000, 5, 60
_NAMES: dict[str, Any] = {
    f"{kind}_{k}": (str, ... if k in (1, 2) else "")
    for kind, k in product(KINDS, range(MOST_CHARACTERS + 2))  # one more at each end, to refuse it
}
_OTHERS: dict[str, Any] = dict.fromkeys(["answer", "asked_character", "asked_container"], (str, ""))
StoryRow = create_model("StoryRow", visibility=(OptionalCell, ""), **_NAMES, **_OTHERS)


def read_stories(path: str | os.PathLike) -> list[Story] | list[TextStory]:
    """The stories in a file: a `TextStory` each for free text, a `Story` for a table of names.

    In a table of names, an `answer` is checked against who saw what.
    """
    table, names, texts = Table(path), required_of(StoryRow), story_sets.REQUIRED
    n_names, n_texts = table.n_columns_of(names), table.n_columns_of(texts)
    if n_names < len(names):
        if n_texts < len(texts) and (records := story_sets.headless_records(table)):
            return story_sets.text_stories(records, path, MOST_STORIES)
        if n_texts == len(texts) or n_texts > n_names:
            return story_sets.text_stories(table.records(texts), path, MOST_STORIES)
    if n_names:
        return _named_stories(table)
    raise TomutilsError(
        f"{path} has no column story, and no column character_1. A table of free text needs "
        f"{', '.join(texts)}. A table of names needs {', '.join(names)}."
    )


def _named_stories(table: Table) -> list[Story]:
    rows = checked_rows(table.records(required_of(StoryRow)), table.path, StoryRow, MOST_STORIES)
    stories: list[Story] = []

    def problems() -> Iterator[str]:
        for where, row in rows:
            cells = {name: " ".join(text.split()) for name, text in row}
            try:
                stories.append(_story(cells))
                _check_answer(stories[-1], cells)
            except TomutilsError as error:
                yield f"{where}: {error}"

    refuse(problems())
    return stories


def _story(cells: dict[str, str]) -> Story:
    """The story in one row of names.

    After the first two places, "NA" is a missing value, unless it names a character who has a
    container and a state.
    """
    if any(cells[f"{kind}_0"] not in MISSING for kind in KINDS):
        raise TomutilsError("The columns are numbered from 1. Rename those that end in _0.")
    places = [[cells[f"{kind}_{k}"] for kind in KINDS] for k in range(1, MOST_CHARACTERS + 2)]
    while len(places) > 2 and set(places[-1]) <= MISSING | {"None", "-"}:
        places.pop()
    if len(places) > MOST_CHARACTERS:
        raise TomutilsError(f"A story has at most {MOST_CHARACTERS} characters.")
    for k, place in enumerate(places, 1):
        for kind, name in zip(KINDS, place, strict=True):
            if not name or (k > 2 and kind != "character" and name in MISSING):
                raise TomutilsError(
                    f"{kind}_{k} must have a value{f', not {name}' * bool(name)}, as the story has "
                    f"{len(places)} characters."
                )
            if len(name) > LONGEST_NAME:
                raise TomutilsError(f"{kind}_{k} must have 1 to {LONGEST_NAME} letters.")
    people, containers, states = zip(*places, strict=True)
    return Story(people, containers, states, cells["visibility"] or "plain")


def _check_answer(story: Story, cells: dict[str, str]) -> None:
    """Refuse an answer that contradicts the story.

    By default the row is taken to answer the question that visibility decides.
    """
    if cells["answer"] in MISSING.difference(story.states):
        return
    who = _place(cells, "asked_character", story.characters, 0)
    which = _place(cells, "asked_container", story.containers, 1)
    question = story.ask(who, which)
    if _folded(cells["answer"]) != _folded(question.answer):
        saw = "did not see it filled" if question.answer == UNKNOWN else "saw it filled"
        raise TomutilsError(
            f"The answer {cells['answer']!r} contradicts who saw what. Asked about the "
            f"{question.container}, {question.character} {saw}, so the answer is "
            f"{question.answer!r}. Correct it, or set asked_character and asked_container."
        )


def _folded(answer: str) -> str:
    return unicodedata.normalize("NFKC", answer).casefold().rstrip(".")


def _place(cells: dict[str, str], column: str, names: Sequence[str], default: int) -> int:
    if (cell := cells[column]) in MISSING.difference(names):
        return default
    places = {str(k + 1): k for k in range(len(names))}
    places |= {name.casefold(): k for k, name in enumerate(names)}
    if (place := places.get(cell.casefold().removesuffix(".0"))) is None:
        raise unknown(column, cell, names)
    return place


@dataclass(frozen=True)
class OwnStories(CausalToM):
    """The CausalToM task on a user's stories.

    Tests use each story once for each ordered pair of its places. Training uses none of them.
    """

    stories: tuple[Story, ...] = ()

    def draws(self, subject: "Subject", stream: str, seed: int) -> Iterator[Draw]:
        if stream != "test":
            yield from super().draws(subject, stream, seed)
        rng = random.Random(seed)
        plain = dict.fromkeys(replace(story, visibility="plain") for story in self.stories)
        cases = [(s, places) for s in plain for places in permutations(range(len(s.states)), 2)]
        for story, places in rng.sample(cases, len(cases)):
            yield Draw(story, draw_story(rng, unlike=story, size=len(story.states)), *places)

    def corpus(self, n: int, seed: int) -> Sequence[Askable]:
        return CausalToM().corpus(n, seed)

    def questions(self, n: int, visibilities: list[str], seed: str) -> list[Question]:
        """Every question about these stories, or a sample if there are more than `n`."""
        possible = [
            story.ask(*places)
            for story in dict.fromkeys(self.stories)
            if story.visibility in visibilities
            for places in product(range(len(story.states)), repeat=2)
        ]
        return possible if len(possible) <= n else random.Random(seed).sample(possible, n)
