"""The row that records one patch of one pair."""

from collections.abc import Callable, Mapping
from typing import Any

from tomutils.engine import Run, Scores, encode
from tomutils.lookback.experiment import Pair
from tomutils.lookback.stories import UNKNOWN
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import Task

MakeRun = Callable[[Pair, int], Run | None]  # from a pair and a layer; None skips that layer
Series = Mapping[str, MakeRun]  # by the name of the curve

TEXTS = ["original_text", "counterfactual_text"]
TRIAL_COLUMNS = [
    "series", "pair", "layer", "original", "counterfactual", "expected", "said", "top_token",
    "expected_logp", "hit", *TEXTS, "expected_place", "said_place",
]  # fmt: skip


def described(subject: Subject, task: Task, pair: Pair, scores: Scores) -> dict[str, Any]:
    """The pair's texts and answers, and what the patched model `said`."""
    said = _begun_by(task.said(scores), subject, pair)
    return {
        "original": pair.original.question.answer,
        "counterfactual": pair.counterfactual.question.answer,
        "expected": pair.expected,
        "said": said,
        "top_token": scores.top_token,
        "expected_logp": scores.logp[pair.expected],
        "original_text": pair.original.text,
        "counterfactual_text": pair.counterfactual.text,
        "expected_place": _place_of(pair.expected, pair),
        "said_place": _place_of(said, pair),
    }


def _begun_by(said: str, subject: Subject, pair: Pair) -> str:
    """The one option whose first token `said` is, if there is one, and else `said`.

    A patch decides the next token only. Asking for the rest of "lemon|ade" would hold it against
    a tokenizer that it splits the word.
    """
    prompt, options = pair.original.prompt, pair.options
    if not said or said in options:
        return said
    longer = [option for option in options if option.lower().startswith(said)]
    if len(longer) != 1:
        return said
    pieces = encode(subject.model, f"{prompt.text} {longer[0]}").pieces
    return longer[0] if pieces[len(prompt.ids)].strip().lower() == said else said


def _place_of(answer: str, pair: Pair) -> str | None:
    """Such as "option 2", in the original or else in the donor. None if it is in neither."""
    for side in (pair.original, pair.counterfactual):
        if answer in side.question.options:
            return (
                answer if answer == UNKNOWN else f"option {side.question.options.index(answer) + 1}"
            )
    return None
