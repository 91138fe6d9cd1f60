"""Fit an error predictor to a user's prompts and right answers."""

import os
import random
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tomutils import engine
from tomutils.engine import LanguageModel
from tomutils.engine.readouts import layers_of
from tomutils.errors import TomutilsError
from tomutils.ood.answers import Answer, Sample, Subject, ask
from tomutils.ood.das import n_tokens
from tomutils.ood.interchange import Alignment, Site, align, changing_swaps, spread
from tomutils.ood.metrics import FEWEST, auc
from tomutils.ood.portable import (
    ErrorPredictor,
    Fit,
    Reading,
    Texts,
    features,
    meaning,
    with_commas,
)
from tomutils.ood.task import Flag, Item, Pattern
from tomutils.storage.fields import Count, Index, converted

FEWEST_PROMPTS, MOST_PROMPTS = 40, 20_000
DIMENSION, BASES, SWAPS, RATE = 64, 8, 64, 0.02
DEPTHS = (0.6, 0.75, 0.9)  # where the variable is looked for
SPARE_TOKENS = 12  # for a reply in which `pattern` finds the answer


def fit_predictor(
    model: LanguageModel | str | os.PathLike,
    prompts: Iterable[str],
    answers: Iterable[str],
    *,
    pattern: str | None = None,
    chat: bool = False,
    layers: int | Iterable[int] | None = None,
    steps: int = 30,
    seed: int = 0,
) -> ErrorPredictor:
    """Fit a predictor of the model's errors to `prompts` and their right `answers`.

    Half of the prompts teach a subspace, and the rest calibrate its score.
    The answer opens the reply, unless the regular expression `pattern` finds it.
    """
    gold = _gold_by_prompt(prompts, answers)
    pattern, chat = converted(Pattern, pattern, "pattern"), converted(Flag, chat, "chat")
    steps, seed = converted(Count, steps, "steps"), converted(Index, seed, "seed")
    model = model if isinstance(model, LanguageModel) else engine.load_model(model)
    default_layers = sorted(
        {min(int(depth * model.n_layers), model.n_layers - 2) for depth in DEPTHS}
    )
    known = tuple(dict.fromkeys(gold.values()))
    first_prompt = engine.encode(model, next(iter(gold)))
    longest = max(
        n_tokens(model, first_prompt, form) for form in {*known, *map(with_commas, known)}
    )
    max_new_tokens = longest + 2 + SPARE_TOKENS * bool(pattern)
    reading = Reading(known=known, pattern=pattern, chat=chat, max_new_tokens=max_new_tokens)
    items = [Item(prompt, reading.spelt(answer), chat=chat) for prompt, answer in gold.items()]
    random.Random(seed).shuffle(items)
    depths = layers_of(model, default_layers if layers is None else layers)
    subject = Subject(reading.task(items), model, model.name, tuple(depths))

    replies = list(map(_with_model_spelling, ask(subject, items)))
    teaching, held_out = Sample(replies[::2]), Sample(replies[1::2])
    _check(model.name, teaching, held_out)
    bases = spread(teaching.verified, BASES)
    alignment = _align_at_best_layer(subject, teaching.verified, steps, seed)
    wrong = np.array([not answer.correct for answer in held_out.parsed])
    coefficients, quality = _calibrated(features(alignment, bases, held_out.parsed), wrong)
    fit = Fit(
        model=_model_source(model),
        revision=model.revision,
        reading=reading,
        site=alignment.site,
        bases=[base.item.text for base in bases],
        coefficients=coefficients,
        quality=quality,
    )
    return ErrorPredictor(fit, alignment, bases)


def _with_model_spelling(answer: Answer) -> Answer:
    """`answer`, with its gold in the model's spelling if it is right: a swap should write that."""
    if answer.parsed and meaning(answer.value) == meaning(str(answer.item.gold)):
        return replace(answer, item=replace(answer.item, gold=answer.value))
    return answer


def _model_source(model: LanguageModel) -> str:
    """The name to load the model by: its absolute folder, or else its Hugging Face id."""
    folder = Path(model.outline._network.name_or_path or model.name)
    return str(folder.resolve()) if folder.is_dir() else model.name


def _gold_by_prompt(prompts: Iterable[str], answers: Iterable[str]) -> dict[str, str]:
    texts, golds = converted(Texts, prompts, "prompts"), converted(Texts, answers, "answers")
    if len(texts) != len(golds):
        raise TomutilsError(f"There are {len(texts)} prompts, but {len(golds)} answers.")
    gold_of: dict[str, str] = {}
    for text, gold in zip(texts, map(str.strip, golds), strict=True):
        if meaning(gold_of.setdefault(text, gold)) != meaning(gold):
            raise TomutilsError(f"{text[:60]!r} has two answers: {gold_of[text]!r} and {gold!r}.")
    if not FEWEST_PROMPTS <= len(gold_of) <= MOST_PROMPTS:
        raise TomutilsError(
            f"Give {FEWEST_PROMPTS} to {MOST_PROMPTS:,} different prompts, not {len(gold_of):,}."
        )
    return gold_of


def _check(name: str, teaching: Sample, held_out: Sample) -> None:
    """Raise unless there are enough right answers to learn from, and errors to calibrate on."""
    both = Sample(teaching.answers + held_out.answers)
    tally = f"{name} answers {len(both.verified)} of {len(both.answers)} rightly"
    is_varied = len({answer.value for answer in teaching.verified}) > 1
    if not (both.beats_chance and is_varied) or len(held_out.verified) < FEWEST:
        miss = next((answer for answer in both.answers if not answer.correct), both.answers[0])
        ending = re.sub(r"\s+", " ", miss.item.text)[-60:]
        raise TomutilsError(
            f"{tally}, and those are too few or too much alike to learn from. To {ending!r} it "
            f"replies {miss.trace.text!r}, and the answer is {miss.item.gold!r}. Put examples in "
            "the prompts, use a larger model, or give a `pattern` that finds the answer."
        )
    if len(held_out.wrong) < FEWEST:
        raise TomutilsError(
            f"{tally}, which leaves {len(held_out.wrong)} errors in the half that calibrates. "
            f"That needs {FEWEST}. Add more prompts, or harder ones."
        )


def _align_at_best_layer(
    subject: Subject, verified: list[Answer], steps: int, seed: int
) -> Alignment:
    """The subspace fully trained at the layer whose brief training gives the highest IIA."""
    swaps = changing_swaps(spread(verified, BASES), verified, SWAPS)

    def trained(layer: int, n: int) -> Alignment:
        site = Site("last", layer, subject.capped(DIMENSION))
        return align(subject, site, verified, steps=n, rate=RATE, seed=seed)

    with engine.holding(subject.model, [answer.prompt for answer in verified]):
        layer, *others = subject.layers
        if others:
            layer = max(
                subject.layers, key=lambda at: trained(at, 1 + steps // 5).hits(swaps).sum()
            )
        return trained(layer, steps)


def _calibrated(inputs: np.ndarray, wrong: np.ndarray) -> tuple[tuple, dict[str, float]]:
    """The coefficients of a logistic regression of `wrong`, and its cross-validated quality."""
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(FEWEST, shuffle=True, random_state=0)
    p_error = cross_val_predict(pipeline, inputs, wrong, cv=folds, method="predict_proba")[:, 1]
    scaler, regression = pipeline.fit(inputs, wrong)
    slopes = regression.coef_[0] / scaler.scale_
    quality = {
        "n": len(wrong),
        "error_rate": wrong.mean(),
        "auc": auc(wrong, p_error),
        "auc_of_confidence": auc(wrong, -inputs[:, 0]),
        "brier": np.mean((p_error - wrong) ** 2),
        "brier_of_constant": wrong.var(),
    }
    return (regression.intercept_[0] - slopes @ scaler.mean_, *slopes), quality
