"""Which experiments a model can take part in."""

import random
import re
from collections.abc import Iterator

import pandas as pd
from transformers import AutoTokenizer

from tomutils import engine
from tomutils.engine import LanguageModel
from tomutils.engine._fast import executor
from tomutils.engine.prompts import plain_vocabulary
from tomutils.errors import TomutilsError
from tomutils.games.language import Player
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.lookback.stories import UNKNOWN, draw_story
from tomutils.lookback.subjects import Subject, preamble
from tomutils.lookback.tasks import CausalToM
from tomutils.models.backends import LocalBackend
from tomutils.models.tuning import ATTENTION_PROJECTIONS
from tomutils.settings.papers import sized
from tomutils.start.checks import FAILS, PATCHES, TEMPLATE

YES, PARTLY, NO = "yes", "partly", "no"
STORIES, ROUNDS = 6, 100

Row = tuple[str, str, str, str]


def supported_experiments(model: LanguageModel, checks: pd.DataFrame, size: str) -> pd.DataFrame:
    """`checks` is the result of `check_model`. "Yes" says that it runs, not that it replicates."""
    failed = set(checks.check[checks.result == FAILS])
    if broken := failed - {PATCHES, TEMPLATE}:
        rows = [("All", "Any", NO, f"Failed: {', '.join(sorted(broken))}.")]
    else:
        rows = [*_patching(model, PATCHES in failed, size), *_others(model, failed, size)]
    return pd.DataFrame(rows, columns=["notebooks", "experiment", "supported", "why"])


def _patching(model: LanguageModel, broken: bool, size: str) -> Iterator[Row]:
    if broken:
        yield "01, 02", "Patching", NO, "Its patches do not work."
        return
    speed = "" if executor.exact_up_to(model) else " It needs plain hooks, which are far slower."
    yield "02", "Errors under shift", YES, f"Each task is used if the model beats chance.{speed}"
    try:
        right = _solved(model, sized("lookback", size)["shots"])
    except TomutilsError as error:
        yield "01", "Lookbacks", NO, str(error)
        return
    for is_unknown, name in ((False, "Answer and binding lookbacks"), (True, "Visibility")):
        hits, kind = sum(right[is_unknown]), "'unknown'" if is_unknown else "a drink"
        verdict = YES if hits > 0.7 * STORIES else PARTLY if hits else NO
        why = f"It solves {hits} of {STORIES} questions whose answer is {kind}."
        yield "01c" if is_unknown else "01", name, verdict, f"{why} Only solved ones are patched."


def _solved(model: LanguageModel, shots: int) -> dict[bool, list[bool]]:
    """By whether the answer is "unknown". The stories use the development words."""
    subject, rng = Subject(model, model.name, preamble(shots)), random.Random(0)
    stories = [draw_story(rng, split="dev") for _ in range(STORIES)]
    questions = [story.ask(k % 2, j) for k, story in enumerate(stories) for j in (0, 1)]
    prompts = [subject.encode(question).prompt for question in questions]
    right: dict[bool, list[bool]] = {False: [], True: []}
    found = engine.score(model, prompts, [question.options for question in questions])
    for question, scores in zip(questions, found, strict=True):
        right[question.answer == UNKNOWN].append(CausalToM().said(scores) == question.answer)
    return right


def _others(model: LanguageModel, failed: set[str], size: str) -> Iterator[Row]:
    yield "03", "A policy, guided over actions", YES, "It only has to score text."
    yield "03", "Guidance by token", *_shares_words(model, sized("bip", size)["tuned_base"])

    seat = Seat(GAMES["rps"], ROUNDS, random.Random(0), [(0, 1)] * (ROUNDS - 1))
    needed = len(
        engine.encode(model, Player(LocalBackend(model)).action_request(seat, []).text).ids
    )
    limit = getattr(model.config, "max_position_embeddings", None)
    fits = not limit or needed + 64 <= limit
    why = f"They take about {needed:,} tokens" + (f", of its {limit:,}." if limit else ".")
    yield (
        "04",
        f"Games of {ROUNDS} rounds",
        YES if fits else PARTLY,
        why + " Set window." * (not fits),
    )

    chat = (YES, "It has a chat template.")
    if TEMPLATE in failed:
        chat = NO, "Its chat template does not work."
    elif not model.tokenizer.chat_template:
        chat = PARTLY, "Without a chat template, expect many unreadable replies."
    yield "04, 05", "Written answers and programs", *chat

    tunable = any(re.fullmatch(ATTENTION_PROJECTIONS, n) for n, _ in model._network.named_modules())
    why = f"LoRA finds {'its' if tunable else 'no'} attention projections."
    yield "All", "Being tuned, as tuned_base", YES if tunable else NO, why


def _shares_words(model: LanguageModel, guide: str) -> tuple[str, str]:
    try:
        theirs = AutoTokenizer.from_pretrained(guide)
    except (OSError, ValueError):
        return "unknown", f"The tokenizer of the guide, {guide}, could not be fetched."
    if plain_vocabulary(model.tokenizer) == plain_vocabulary(theirs):
        return YES, f"It shares its vocabulary with the guide, {guide}."
    return NO, f"Its vocabulary is not that of {guide}. Set tuned_base to a small relative."
