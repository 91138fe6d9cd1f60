"""The models under study, each with the way it is prompted."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast

from tomutils.engine import LanguageModel
from tomutils.errors import TomutilsError
from tomutils.lookback.settings import Settings
from tomutils.lookback.spans import Askable, Encoded, locate
from tomutils.lookback.stories import VISIBILITIES, Question, draw_story
from tomutils.models.loader import Loader
from tomutils.models.names import short
from tomutils.models.tuning import Batch

# This prompt was chosen on the dev words, with SmolLM3-3B.
INSTRUCTION = (
    "Instruction: A character knows what is in a container only if they filled it, or can see the "
    "person who filled it. Otherwise say unknown."
)
# The examples cycle through these: (visibility, character, container). Half are "unknown".
EXAMPLE_KINDS = (
    ("plain", 0, 0), ("plain", 1, 0), ("one-way", 0, 1), ("blind", 0, 1),
    ("plain", 1, 1), ("plain", 0, 1), ("one-way", 1, 0), ("one-way", 0, 1),
    ("blind", 0, 1), ("blind", 1, 1), ("plain", 1, 0), ("plain", 0, 0),
)  # fmt: skip
STORIES_PER_STEP = 4


@dataclass(frozen=True, eq=False)
class Subject:
    """A model, the text that precedes each story, and the name that figures give them."""

    model: LanguageModel
    label: str
    preamble: str = ""
    shots: int = 0
    adapter: Path | None = None  # set if the model was tuned on CausalToM
    remark: str = ""  # a few words that every result about this subject carries

    @property
    def is_tuned(self) -> bool:
        return self.adapter is not None

    def encode(self, question: Askable) -> Encoded:
        if not hasattr(question, "parts"):
            raise TomutilsError(f"A prompt must be a Question or a TextStory, not {question!r}.")
        return self._located(self.model.tokenizer, len(self.model.tokenizer), question)

    @cached_property
    def _located(self) -> Callable[..., Encoded]:
        """`locate`, cached until the tokenizer changes, as experiments share most prompts."""
        model, preamble = self.model, self.preamble
        return lru_cache(4096)(lambda tokenizer, size, question: locate(model, preamble, question))


def as_pretrained(model: LanguageModel, shots: int) -> Subject:
    """The model as published, prompted in raw text with an instruction and `shots` examples."""
    return Subject(model, f"{short(model.name)}, pretrained, {shots}-shot", preamble(shots), shots)


def tuned_by(loader: Loader, steps: int, seed: int) -> Subject:
    """`tuned_base` after LoRA tuning on stories made of training words. It needs no instruction.

    Only the adapter of the study's own steps and seed is shipped.
    """
    s = cast(Settings, loader.settings)
    if not s.tuned_base:
        raise TomutilsError('There is no stand-in, as tuned_base is "none". Use `study.subjects`.')
    shipped = (steps, seed) == (s.tune_steps, s.seed)
    adapter = loader.tune(s.tuned_base, training_batches(steps, seed), shipped, seed=seed)
    model = loader.unrecorded(s.tuned_base, adapter=adapter)
    return Subject(model, f"{short(model.name)}, tuned on CausalToM (stand-in)", adapter=adapter)


def preamble(
    shots: int,
    instruction: str = INSTRUCTION,
    kinds: Sequence[tuple[str, int, int]] = EXAMPLE_KINDS,
) -> str:
    """The text before each story: the instruction and `shots` answered examples."""
    rng = random.Random("examples")
    parts = [instruction]
    for shot in range(shots):
        visibility, character, container = kinds[shot % len(kinds)]
        question = draw_story(rng, visibility, split="train").ask(character, container)
        parts.append(f"{question.text} {question.answer}")
    return "\n\n".join(parts) + "\n\n"


def training_batches(steps: int, seed: int) -> list[Batch]:
    """A batch of (prompt, answer) examples for each tuning step.

    Each story comes with its four questions, and one about somebody or something absent.
    """
    rng = random.Random(f"training {seed}")

    def examples() -> list[tuple[str, str]]:
        story = draw_story(rng, rng.choice(VISIBILITIES), split="train")
        other = draw_story(rng, split="train", unlike=story)
        k = rng.randrange(2)
        absent = [
            Question(story, other.characters[k], story.containers[k]),
            Question(story, story.characters[k], other.containers[k]),
        ]
        questions = [story.ask(i, j) for i in (0, 1) for j in (0, 1)] + [rng.choice(absent)]
        return [(question.text, question.answer) for question in questions]

    return [[pair for _ in range(STORIES_PER_STEP) for pair in examples()] for _ in range(steps)]
