"""What a model answers, with the activations and probabilities that the predictors read."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.stats import binomtest

from tomutils import engine
from tomutils.engine import LanguageModel, Prompt, Trace
from tomutils.errors import TomutilsError
from tomutils.lessons import generated
from tomutils.ood.task import TOKENS, Item, Parsed, Task
from tomutils.report.verdicts import degenerate
from tomutils.storage.fields import as_text, shown

TEMPERATURES = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5)  # the authors' sweep
FIRST_TOKENS = 4
ROUND = 30  # prompts answered before the errors are counted again
END_OF_LINE = r"\S.*\n"


@dataclass(frozen=True, eq=False)
class Subject:
    """A model on a task, with its label in tables and the layers whose residuals are stored."""

    task: Task
    model: LanguageModel
    label: str
    layers: tuple[int, ...]
    lesson: Any = field(default_factory=lambda: generated("ood"), repr=False)  # the method

    def capped(self, dimension: int) -> int:
        """`dimension`, or half of the model's width if that is less. The rest is the background."""
        return min(dimension, self.model.config.hidden_size // 2)


@dataclass(frozen=True, eq=False)
class Answer:
    """A model's greedy reply to one item. Only `correct` reads the gold answer."""

    item: Item
    prompt: Prompt
    positions: dict[str, int]
    layers: tuple[int, ...]
    trace: Trace
    parsed: Parsed | None

    @property
    def value(self) -> str:
        if self.parsed is None:
            raise TomutilsError(f"The reply {self.trace.text!r} is unparsable, so it has no value.")
        return self.parsed.value

    @property
    def correct(self) -> bool:
        return self.parsed is not None and as_text(self.parsed.value) == self.item.gold

    @property
    def terms(self) -> list:
        """The inputs that determine this answer's residuals, beside the model, for stored keys."""
        return [self.prompt.ids, self.positions, self.layers]

    def top_logp(self, temperature: float, answer_only: bool) -> np.ndarray:
        """The top token's log-probability at the answer's tokens, or at the reply's first few."""
        tokens, ends = list(range(len(self.trace.ends))), self.trace.ends
        if answer_only and (span := self.parsed):
            # A token that holds part of a character may end where the one before it does.
            starts = [min(start, end - 1) for start, end in pairwise((0, *ends))]
            tokens = [t for t in tokens if ends[t] > span.start and starts[t] < span.end]
        else:
            tokens = tokens[:FIRST_TOKENS]
        return self.trace.top_logp.numpy()[tokens, TEMPERATURES.index(temperature)]

    def residual(self, token: str, layer: int) -> torch.Tensor:
        return self.trace.residuals[self.layers.index(layer), TOKENS.index(token)].float()


@dataclass(frozen=True)
class Sample:
    """The answers to some prompts, and how many prompts were passed over."""

    answers: list[Answer]
    no_gold: int = 0
    too_long: int = 0

    @property
    def parsed(self) -> list[Answer]:
        return [answer for answer in self.answers if answer.parsed]

    @property
    def verified(self) -> list[Answer]:
        """The answers that are correct."""
        return [answer for answer in self.answers if answer.correct]

    @property
    def wrong(self) -> list[Answer]:
        """The answers that are parsed but incorrect."""
        return [answer for answer in self.parsed if not answer.correct]

    @property
    def accuracy(self) -> float:
        """The share of answers that are correct. An unparsable one is not."""
        return len(self.verified) / max(len(self.answers), 1)

    @property
    def chance(self) -> float:
        """The expected accuracy if these replies were shuffled among the prompts."""
        value_counts = Counter(as_text(answer.value) for answer in self.parsed)
        hits = sum(value_counts[str(answer.item.gold)] for answer in self.answers)
        return hits / max(len(self.answers), 1) ** 2

    @property
    def beats_chance(self) -> bool:
        hits, n = len(self.verified), len(self.answers)
        return hits > 0 and binomtest(hits, n, self.chance, alternative="greater").pvalue < 0.05

    def fault(self, arm: str) -> str:
        """Why these replies are degenerate, or "" if they are not. The text names them by `arm`."""
        values = [answer.parsed and answer.value for answer in self.answers]
        return degenerate(arm, values, [answer.item.gold for answer in self.answers])


Features = Callable[[Sequence[Answer]], np.ndarray]  # a row for each answer
Scorer = Callable[[Sequence[Answer]], np.ndarray]  # a score for each answer


def ask(subject: Subject, items: Sequence[Item]) -> list[Answer]:
    """The model's answer to each item. A prompt that is too long for the model raises an error."""
    if isinstance(items, Item) or not all(isinstance(item, Item) for item in items):
        raise TomutilsError(f"Give a list of Items, such as [Item('2+2=')], not {shown(items)}.")
    return _answers(subject, [(item, item.encode(subject.model)) for item in items])


def _answers(subject: Subject, encoded: Sequence[tuple[Item, engine.Prompt]]) -> list[Answer]:
    task, model = subject.task, subject.model
    items, prompts = [item for item, _ in encoded], [prompt for _, prompt in encoded]
    positions = [item.positions(prompt) for item, prompt in zip(items, prompts, strict=True)]
    traces = engine.trace(
        model,
        prompts,
        layers=subject.layers,
        positions=positions,
        temperatures=TEMPERATURES,
        max_new_tokens=task.max_new_tokens,
        until=END_OF_LINE,
    )
    return [
        Answer(
            item,
            prompt,
            dict(zip(TOKENS, token_positions, strict=True)),
            subject.layers,
            trace,
            task.read(item, trace.text),
        )
        for item, prompt, token_positions, trace in zip(
            items, prompts, positions, traces, strict=True
        )
    ]


def sample(subject: Subject, items: Sequence[Item], n: int, enough: int = 0) -> Sample:
    """The answers to the first `n` items that have a gold answer and fit in the model's context.

    Answering stops sooner once there are `enough` right answers and as many wrong ones.
    """
    limit = getattr(subject.model.config, "max_position_embeddings", None) or math.inf
    answers, no_gold, too_long = list[Answer](), 0, 0
    waiting: list[tuple[Item, engine.Prompt]] = []
    for item in items:
        if enough and len(waiting) == ROUND:
            answers, waiting = answers + _answers(subject, waiting), []
            if min(len(Sample(answers).verified), len(Sample(answers).wrong)) >= enough:
                break
        if len(answers) + len(waiting) == n:
            break
        if item.gold is None:
            no_gold += 1
            continue
        prompt = item.encode(subject.model)
        if len(prompt.ids) + subject.task.max_new_tokens > limit:
            too_long += 1
        else:
            waiting.append((item, prompt))
    return Sample(answers + _answers(subject, waiting), no_gold, too_long)


def residuals_at(answers: Sequence[Answer], token: str, layer: int) -> np.ndarray:
    """The answers' residuals at one token and layer, shaped (answer, d_model)."""
    return torch.stack([answer.residual(token, layer) for answer in answers]).numpy()
