"""Belief questions of every kind in fixed shares, and a subject's answers to them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import pandas as pd

from tomutils import engine
from tomutils.lookback.stories import Question, draw_story
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import CausalToM

OWN, UNSEEN, VISIBILITY = "own container", "unknown", "visibility"
_TURNS = ((OWN, "plain"), (UNSEEN, "plain"), (VISIBILITY, "one-way"), (VISIBILITY, "blind"))

# Chosen on the dev words for SmolLM2-1.7B. With an "unknown" later among the examples, that model
# answers "unknown" to most questions. In this order it hardly ever does.
INSTRUCTION = (
    "Instruction: Say what the character believes the container holds. A character who did not "
    "fill it or see it filled does not know: then say unknown."
)
EXAMPLE_KINDS = (
    ("plain", 0, 1), ("plain", 1, 1), ("one-way", 0, 1),
    ("plain", 0, 0), ("blind", 1, 1), ("plain", 0, 0),
)  # fmt: skip


@dataclass(frozen=True)
class Told:
    """A question in some wording. The wording never changes its answer."""

    question: Question
    kind: str
    text: str

    def prompt(self, subject: Subject) -> engine.Prompt:
        return engine.encode(subject.model, subject.preamble + self.text)


def draw(n: int, seed: int, tell: Callable[[Question], str], characters: int = 2) -> list[Told]:
    """`n` questions worded by `tell`, half with the answer "unknown".

    Every wording gets the same stories.
    """
    rng, questions = random.Random(f"synthesis {seed}"), []
    for kind, visibility in islice(cycle(_TURNS), n):
        story = draw_story(rng, visibility, size=characters)
        i, j = rng.sample(range(characters), 2)
        question = story.ask(*{OWN: (i, i), UNSEEN: (i, j), VISIBILITY: (0, 1)}[kind])
        questions.append(Told(question, kind, tell(question)))
    return questions


def scores(subject: Subject, told: Sequence[Told]) -> list[engine.Scores]:
    """The subject's scores for each question's options."""
    prompts, options = [t.prompt(subject) for t in told], [t.question.options for t in told]
    return engine.score(subject.model, prompts, options, label="Asking")


def trials(told: Sequence[Told], said: Sequence[str]) -> pd.DataFrame:
    """A row for each question, with the answer that was `said` and whether it is correct."""
    rows = [(k, t.kind, t.text, t.question.answer) for k, t in enumerate(told)]
    table = pd.DataFrame(rows, columns=["question", "kind", "prompt", "answer"])
    return table.assign(said=said, correct=table.answer == said)


def spoken(found: Sequence[engine.Scores]) -> list[str]:
    """The answer that greedy decoding gives to each scored question, as in notebook 01."""
    return list(map(CausalToM().said, found))
