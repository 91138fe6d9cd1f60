"""Where an experiment's stories come from, and how a model's answer to one is read."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from tomutils.lookback.spans import Askable
from tomutils.lookback.stories import Question, Story, draw_story

if TYPE_CHECKING:
    from tomutils.engine import Scores
    from tomutils.lookback.subjects import Subject


class Task(Protocol):
    """A source of stories, with the way that a subject is prompted and its answer is read."""

    @property
    def epochs(self) -> int:
        """Passes over the training pairs when learning a mask."""

    def prompted(self, subject: "Subject") -> "Subject":
        """The subject with this task's instruction."""

    def draws(self, subject: "Subject", stream: str, seed: int) -> Iterator[Any]:
        """Raw material for pairs. `stream` is "test" or "train"."""

    def corpus(self, n: int, seed: int) -> Sequence[Askable]:
        """Prompts whose residuals give the singular vectors."""

    def said(self, scores: "Scores") -> str:
        """The model's answer."""


@dataclass(frozen=True)
class Draw:
    """Two stories with no entity in common, and two different places i and j in a story."""

    story: Story
    other: Story
    i: int
    j: int

    def swapped(self, words: tuple[str, ...]) -> tuple[str, ...]:
        """`words` with places i and j exchanged: reversed, if there are two."""
        order = {self.i: self.j, self.j: self.i}
        return tuple(words[order.get(k, k)] for k in range(len(words)))


def seen(story: Story, visibility: str) -> Question:
    """What `story`'s first character believes of the second container, under `visibility`."""
    return replace(story, visibility=visibility).ask(0, 1)


@dataclass(frozen=True)
class CausalToM:
    """Generated stories about `size` characters, from one split of the word lists."""

    size: int = 2
    split: str = "test"
    epochs = 1

    def prompted(self, subject: "Subject") -> "Subject":
        return subject

    def draws(self, subject: "Subject", stream: str, seed: int) -> Iterator[Draw]:
        rng = random.Random(f"{stream} {seed}")
        while True:
            story = draw_story(rng, split=self.split, size=self.size)
            other = draw_story(rng, split=self.split, size=self.size, unlike=story)
            yield Draw(story, other, *rng.sample(range(self.size), 2))

    def corpus(self, n: int, seed: int) -> Sequence[Askable]:
        return self.questions(n, ["one-way"], f"basis {seed}")

    def questions(self, n: int, visibilities: list[str], seed: str) -> list[Question]:
        """`n` questions, one a story, with visibility, character and container drawn uniformly."""
        rng = random.Random(seed)
        return [
            draw_story(rng, rng.choice(visibilities), split=self.split, size=self.size).ask(
                rng.randrange(self.size), rng.randrange(self.size)
            )
            for _ in range(n)
        ]

    def said(self, scores: "Scores") -> str:
        """The option that greedy decoding spells out in full, or else the top token.

        For answers of one token this is the paper's rule: the top token, stripped and lower-cased.
        """
        return max(scores.greedy, key=len, default=scores.top_token.strip().lower())
