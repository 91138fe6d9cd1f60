"""An error predictor for plain strings, which can be saved."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from pydantic import BaseModel
from scipy.special import expit

from tomutils.engine import LanguageModel, load_model
from tomutils.errors import TomutilsError
from tomutils.ood.answers import Answer, Subject, ask
from tomutils.ood.interchange import Alignment, Site
from tomutils.ood.lesson import confidence, simulation
from tomutils.ood.task import ID, Item, Parsed, Task
from tomutils.storage.fields import ONE_OR_MORE, ORDERED, Name, converted, wanted
from tomutils.storage.files import write_together

# With any sign, decimals, and commas or fixed spaces between its thousands.
_NUMBER = re.compile(
    r"(?<![\w.,])[-+−]?"
    r"(?:(?:[1-9]\d{0,2}(?:[,\u00a0\u2009\u202f]\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
    r"(?![.,]?\d)"
)
FIRST_WORD = re.compile(rf"{_NUMBER.pattern}|-?\d+(?:[.,]\d+)*|\w+")


def meaning(answer: str) -> str:
    """`answer` in lower case, with each number in one form: 2,787.0 and +2787 both give 2787."""
    return _NUMBER.sub(_plain_number, answer).casefold()


def with_commas(answer: str) -> str:
    """`answer` with commas between the thousands of each number, which takes more tokens."""
    return _NUMBER.sub(lambda number: f"{Decimal(_plain_number(number)):,f}", answer)


def _plain_number(number: re.Match) -> str:
    value = Decimal(re.sub(r"[,\s]", "", number[0]).replace("−", "-"))
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


FORMAT, KEY = 1, "tomutils error predictor"
ALIKE = 0.98  # the cosine below which a residual is taken to be another model's
Texts = Annotated[list[Name], ORDERED, ONE_OR_MORE, wanted("a list of texts")]


class Reading(BaseModel, frozen=True):
    """How a string is put to the model, and how the answer is found in its reply."""

    known: tuple[str, ...]  # the right answers that were fitted on
    pattern: str | None = None
    chat: bool = False
    max_new_tokens: int

    @cached_property
    def _spelling(self) -> dict[str, str]:
        return {answer.casefold(): answer for answer in self.known}

    @cached_property
    def _by_meaning(self) -> dict[str, str]:
        return {meaning(answer): answer for answer in self.known}

    def spelt(self, answer: str) -> str:
        """`answer` in a known answer's letter case. A number stays as the model wrote it."""
        return self._spelling.get(answer.casefold(), answer)

    def as_known(self, answer: str) -> str:
        """The known answer that means the same as `answer`, or else `answer` itself."""
        return self._by_meaning.get(meaning(answer), answer)

    def parse(self, item: Item, reply: str) -> Parsed | None:
        start, end = self._matched(self.pattern, reply) if self.pattern else self._opening(reply)
        answer = reply[start:end].strip()
        return Parsed(self.spelt(answer), start, end) if answer else None

    def _matched(self, pattern: str, reply: str) -> tuple[int, int]:
        match = re.search(pattern, reply)
        return match.span(min(1, match.re.groups)) if match else (0, 0)

    def _opening(self, reply: str) -> tuple[int, int]:
        """The span of the reply's longest opening known answer, or of its first word or number."""
        word = FIRST_WORD.search(reply)
        start, end = word.span() if word else (len(reply), len(reply))
        breaks = (match.start() for match in re.finditer(r"(?!\w|[.,]\d)", reply))
        ends = [at for at in breaks if not start < at < end]
        for first in range(start + 1):
            for last in reversed(ends):
                if last > first and meaning(reply[first:last]) in self._by_meaning:
                    return first, last
        return start, end

    def task(self, items: Sequence[Item]) -> Task:
        return Task("your prompts", {ID: items}, self.parse, max_new_tokens=self.max_new_tokens)


class Fit(BaseModel):
    """The metadata of a saved error predictor: all but its tensors."""

    format: int = FORMAT
    model: str
    revision: str | None
    reading: Reading
    site: Site
    bases: list[str]
    coefficients: tuple[float, float, float]  # of 1 and the `features`, in the log-odds of error
    quality: dict[str, float]


def features(alignment: Alignment, bases: Sequence[Answer], answers: Sequence[Answer]) -> Any:
    """Two columns: each answer's log confidence, and how well a swap carries it into `bases`.

    The second is the mean log-probability of the answer's tokens after the swaps.
    """
    log_confidence = np.log(confidence(answers, 1.0, answer_only=True))
    return np.column_stack([log_confidence, simulation(alignment.token_logp, answers, bases)])


@dataclass(frozen=True, eq=False, repr=False)
class ErrorPredictor:
    """Estimates the chance that a model's answer is wrong.

    Made by `fit_predictor` or `load_predictor`.
    """

    _fit: Fit
    _alignment: Alignment
    _bases: list[Answer]

    @property
    def quality(self) -> dict[str, float]:
        """The AUC and Brier score with their baselines, on held-out prompts of the fitted kind."""
        return dict(self._fit.quality)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.3g}" for name, value in self.quality.items())
        return f"ErrorPredictor({self._fit.model!r}, layer={self._fit.site.layer}, {figures})"

    def predict(self, prompts: str | Iterable[str]) -> pd.DataFrame:
        """Each prompt's reply, answer and `p_error`, which is 1 if the reply holds no answer."""
        texts, (intercept, *slopes) = converted(Texts, prompts, "prompts"), self._fit.coefficients
        items = [Item(text, chat=self._fit.reading.chat) for text in texts]
        answers, p_error = ask(self._alignment.subject, items), np.ones(len(items))
        if rows := [row for row, answer in enumerate(answers) if answer.parsed]:
            inputs = features(self._alignment, self._bases, [answers[row] for row in rows])
            p_error[rows] = expit(intercept + inputs @ slopes)
        as_known = self._fit.reading.as_known
        replies = [(a.item.text, a.trace.text, a.parsed and as_known(a.value)) for a in answers]
        return pd.DataFrame(replies, columns=["prompt", "reply", "answer"]).assign(p_error=p_error)

    def save(self, path: str | os.PathLike) -> None:
        """Write this predictor to one safetensors file."""
        tensors = {"basis": self._alignment.basis, "seen": self._alignment.residuals(self._bases)}
        tensors = {name: tensor.float().contiguous() for name, tensor in tensors.items()}
        data = safetensors.torch.save(tensors, {KEY: self._fit.model_dump_json()})
        write_together({Path(path).expanduser(): data}, "the path")


def load_predictor(
    path: str | os.PathLike, model: LanguageModel | str | os.PathLike | None = None
) -> ErrorPredictor:
    """Load a saved error predictor, and the model that it was fitted on unless `model` is given."""
    fit, basis, saved_residuals = _read(Path(path).expanduser())
    if not isinstance(model, LanguageModel):
        model = load_model(model or fit.model, revision=None if model else fit.revision)
    wrong_model = TomutilsError(
        f"{path} was fitted on {fit.model}, and this {model.name} computes something else. Give "
        "that model, with any adapter that it had, or fit again."
    )
    if basis.shape[1] != model.config.hidden_size or fit.site.layer >= model.n_layers:
        raise wrong_model
    items = [Item(text, chat=fit.reading.chat) for text in fit.bases]
    subject = Subject(fit.reading.task(items), model, model.name, (fit.site.layer,))
    alignment, bases = Alignment(subject, fit.site, basis), ask(subject, items)
    if not torch.cosine_similarity(alignment.residuals(bases), saved_residuals).min() >= ALIKE:
        raise wrong_model
    return ErrorPredictor(fit, alignment, bases)


class _Version(BaseModel):
    format: int


def _read(path: Path) -> tuple[Fit, torch.Tensor, torch.Tensor]:
    if not path.is_file():
        raise TomutilsError(f"Cannot read {path}: there is no such file.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            fit_json = (file.metadata() or {})[KEY]
            if _Version.model_validate_json(fit_json).format > FORMAT:
                raise TomutilsError(f"{path} is from a newer tomutils. Upgrade.")
            basis, residuals = (file.get_tensor(name).clone() for name in ("basis", "seen"))
            return Fit.model_validate_json(fit_json), basis, residuals
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        raise TomutilsError(f"{path} is not a whole error predictor of tomutils.") from None
