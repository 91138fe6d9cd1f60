"""Quick tests for the faults that give a wrong number without stopping."""

import copy
from collections.abc import Callable
from contextlib import suppress

import pandas as pd
import torch

from tomutils import engine
from tomutils.engine import LanguageModel, Patch, Run
from tomutils.engine.prompts import with_answer
from tomutils.errors import TomutilsError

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
    """A row for each check. One that fails does not stop the others."""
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
    """Against the network's own forward pass on the short prompt alone."""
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
