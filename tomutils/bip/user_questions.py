"""A user's own questions, in the style of MMToM-QA."""

import os
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from tomutils.bip.benchmark import Item
from tomutils.bip.parser import parse
from tomutils.errors import TomutilsError
from tomutils.storage.fields import wanted
from tomutils.storage.userfiles import key, refuse
from tomutils.storage.usertables import OptionalCell, read_rows

MOST_QUESTIONS, MOST_TYPES = 10_000, 30
HEADINGS = ("by question", "by type", "n", "policy", "split")  # that stand beside types in tables


class QuestionRow(BaseModel):
    question: str
    answer: Annotated[Literal["a", "b"], BeforeValidator(lambda text: key(text)), wanted("a or b")]
    type: OptionalCell = ""
    question_type: OptionalCell = ""
    episode: OptionalCell = ""


def read_questions(path: str | os.PathLike) -> list[Item]:
    """The questions of a table, numbered from 1. All count as held out."""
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
