"""Check a model for silent faults, and say which experiments it can take part in."""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import suppress

import pandas as pd
import torch
from transformers import AutoTokenizer

from tomutils import engine
from tomutils.engine import LanguageModel, Patch, Run, executor
from tomutils.engine.prompts import plain_vocabulary, with_answer
from tomutils.errors import TomutilsError
from tomutils.games.language import Player
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.lookback.stories import UNKNOWN, draw_story
from tomutils.lookback.subjects import Subject, preamble
from tomutils.lookback.tasks import CausalToM
from tomutils.models.backends import LocalBackend
from tomutils.models.tuning import has_projections
from tomutils.settings.papers import sized

OK, NOTE, FAILS = "ok", "note", "FAILS"
TEMPLATE, PATCHES = "Chat template", "Working patches"
SHORT = "Amy fills a jar with tea. The jar holds"
OTHER = "Ben fills a cup with milk. The cup holds"
LONG = "Two people work in a busy restaurant, and neither can see the other. " * 3 + OTHER
ANSWERS = ("tea", "iced tea", "iced coffee", "unknown")
# The largest difference of probabilities that rounding explains.
TOLERANCE = {"float32": 1e-3, "float16": 0.05, "bfloat16": 0.1}
TOLERANCE |= {"fp16-weights": 1e-3, "bf16-mixed": 0.1, "int8": 0.1}

Result = tuple[str, str]


def check_model(model: LanguageModel) -> pd.DataFrame:
    """Check a model for silent faults, with a row for each check. A failure stops no other."""
    model = copy.copy(model)
    model.use_cache = False
    checks: dict[str, Callable[[LanguageModel], Result]] = {
        "BOS": _bos,
        TEMPLATE: _template,
        "Answer tokens": _answers,
        "Finite scores": _finite,
        "Batch invariance": _batches,
        PATCHES: _patches,
    }
    rows = []
    for name, check in checks.items():
        try:
            with torch.no_grad():
                rows.append([name, *check(model)])
        except TomutilsError as error:
            rows.append([name, FAILS, str(error)])
        except Exception as error:  # an unfamiliar architecture may fail in any way
            rows.append([name, FAILS, f"{type(error).__name__}: {error}"])
    return pd.DataFrame(rows, columns=["check", "result", "detail"])


def _bos(model: LanguageModel) -> Result:
    bos = model.tokenizer.bos_token_id
    raw = chat = engine.encode(model, SHORT).ids
    with suppress(TomutilsError):  # a faulty template has a check of its own
        chat = engine.encode_chat(model, SHORT).ids
    if (bos, bos) in (raw[:2], chat[:2]):
        return FAILS, "A prompt begins with two BOS tokens. Remove one from the chat template."
    if raw[0] == bos:
        return OK, f"Raw text begins with one {model.tokenizer.bos_token}."
    return OK, "The tokenizer adds none to raw text, so neither do we."


def _template(model: LanguageModel) -> Result:
    instruction = "Answer in one word."
    prompt = engine.encode_chat(model, SHORT, system=instruction)
    if instruction not in prompt.text or SHORT not in prompt.text:
        return FAILS, "The template drops the message. Repair it, or remove it."
    if prompt.format == "raw text":
        return NOTE, "There is none, so instructions are sent as raw text."
    return OK, f"The instruction arrives. Format: {prompt.format}."


def _answers(model: LanguageModel) -> Result:
    prompt, pieces = engine.encode(model, f"{SHORT}\nAnswer:"), []
    for answer in ANSWERS:
        ids, start = with_answer(model, prompt, answer)
        if not model.tokenizer.decode(ids).endswith(answer):
            return FAILS, f"The tokens of {answer!r} do not spell it."
        pieces.append(f"{answer} ({len(ids) - start})")
    return OK, f"Whole answers are scored. Their tokens: {', '.join(pieces)}."


def _finite(model: LanguageModel) -> Result:
    (scores,) = engine.score(model, [LONG], ANSWERS)
    return OK, f"In {model.dtype_name}. The likeliest next token is {scores.top_token!r}."


def _batches(model: LanguageModel) -> Result:
    """Compare a short prompt's logits in a batch with the network's own pass on it alone."""
    ids = torch.tensor([engine.encode(model, SHORT).ids], device=model.device)
    alone = model._network(ids).logits[0, -1].float().cpu()
    gap = _gap(alone, engine.logits(model, [LONG, SHORT])[1])
    result = OK if gap <= TOLERANCE[model.dtype_name] else FAILS
    return result, f"Beside a long prompt, a short one's probabilities move by at most {gap:.1g}."


def _patches(model: LanguageModel) -> Result:
    prompt, donor = engine.encode(model, SHORT), engine.encode(model, "One, two, three,")
    middle, top = model.n_layers // 2, model.n_layers - 1
    patches = Patch(middle, -1, prompt), Patch(top, -1, donor), Patch(middle, -1, donor)
    runs = [Run(prompt), Run(donor), *(Run(prompt, [patch]) for patch in patches)]
    plain, donors, same, swapped, mixed = engine.logits(model, runs)
    tolerance = TOLERANCE[model.dtype_name]
    if _gap(plain, same) > tolerance:
        return FAILS, "Patching a prompt with itself changes its answer."
    if _gap(donors, swapped) > tolerance or torch.equal(plain, mixed):
        return FAILS, "A donor's activations do not reach the output."
    return OK, "A self-patch changes nothing, and the last layer's gives the donor's answer."


def _gap(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((a.softmax(-1) - b.softmax(-1)).abs().max())


YES, PARTLY, NO = "yes", "partly", "no"
STORIES, ROUNDS = 6, 100

Row = tuple[str, str, str, str]


def supported_experiments(model: LanguageModel, checks: pd.DataFrame, size: str) -> pd.DataFrame:
    """A row for each experiment: whether `model` can take part, and why.

    `checks` is the result of `check_model`. "Yes" says that it runs, not that it replicates.
    """
    failed = set(checks.check[checks.result == FAILS])
    if broken := failed - {PATCHES, TEMPLATE}:
        rows = [("All", "Any", NO, f"Failed: {', '.join(sorted(broken))}.")]
    else:
        rows = [*_patching_rows(model, PATCHES in failed, size), *_other_rows(model, failed, size)]
    return pd.DataFrame(rows, columns=["notebooks", "experiment", "supported", "why"])


def _patching_rows(model: LanguageModel, broken: bool, size: str) -> Iterator[Row]:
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
        yield "01b" if is_unknown else "01", name, verdict, f"{why} Only solved ones are patched."


def _solved(model: LanguageModel, shots: int) -> dict[bool, list[bool]]:
    """Whether each of a few questions is solved, grouped by whether its answer is "unknown".

    The stories use the development words.
    """
    subject, rng = Subject(model, model.name, preamble(shots)), random.Random(0)
    stories = [draw_story(rng, split="dev") for _ in range(STORIES)]
    questions = [story.ask(k % 2, j) for k, story in enumerate(stories) for j in (0, 1)]
    prompts = [subject.encode(question).prompt for question in questions]
    right: dict[bool, list[bool]] = {False: [], True: []}
    all_scores = engine.score(model, prompts, [question.options for question in questions])
    for question, scores in zip(questions, all_scores, strict=True):
        right[question.answer == UNKNOWN].append(CausalToM().said(scores) == question.answer)
    return right


def _other_rows(model: LanguageModel, failed: set[str], size: str) -> Iterator[Row]:
    yield "03", "A policy, guided over actions", YES, "It only has to score text."
    yield "03", "Guidance by token", *_shares_vocabulary(model, sized("bip", size)["tuned_base"])

    seat = Seat(GAMES["rps"], ROUNDS, random.Random(0), [(0, 1)] * (ROUNDS - 1))
    request = Player(LocalBackend(model)).action_request(seat, [])
    needed = len(engine.encode(model, request.text).ids)
    limit = getattr(model.config, "max_position_embeddings", None)
    fits = not limit or needed + 64 <= limit
    why = f"They take about {needed:,} tokens" + (f", of its {limit:,}." if limit else ".")
    remedy = "" if fits else " Set window."
    yield "04", f"Games of {ROUNDS} rounds", YES if fits else PARTLY, why + remedy

    chat = (YES, "It has a chat template.")
    if TEMPLATE in failed:
        chat = NO, "Its chat template does not work."
    elif not model.tokenizer.chat_template:
        chat = PARTLY, "Without a chat template, expect many unreadable replies."
    yield "04, 05", "Written answers and programs", *chat

    tunable = has_projections(model._network)
    why = f"LoRA finds {'its' if tunable else 'no'} attention projections."
    yield "All", "Being tuned, as tuned_base", YES if tunable else NO, why


def _shares_vocabulary(model: LanguageModel, guide: str) -> tuple[str, str]:
    try:
        guide_tokenizer = AutoTokenizer.from_pretrained(guide)
    except (OSError, ValueError):
        return "unknown", f"The tokenizer of the guide, {guide}, could not be fetched."
    if plain_vocabulary(model.tokenizer) == plain_vocabulary(guide_tokenizer):
        return YES, f"It shares its vocabulary with the guide, {guide}."
    return NO, f"Its vocabulary is not that of {guide}. Set tuned_base to a small relative."
