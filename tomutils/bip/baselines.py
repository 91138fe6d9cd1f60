"""Ways to answer without inverse planning."""

import re
from collections.abc import Sequence

import numpy as np

from tomutils import engine
from tomutils.engine import LanguageModel, thoughts
from tomutils.engine.prompts import chat_text
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Question
from tomutils.models.backends import LocalBackend, Request
from tomutils.models.replies import Reply
from tomutils.progress import progress

THINK, LEAD = "Let's think step by step.", "The answer is"
REASON = 'First think step by step, in at most {} words. End with "Answer: a" or "Answer: b".'
ANSWER_TOKENS = 8
# The text before the first option, each option's label and words, and what follows the last.
_LAYOUTS = {
    "ab": r"(?si)(.*)(\(a\)\s*)(.*?)(\s*\(b\)\s*)(.*?)(\s*(?:please respond.*)?)",
    "ABC": r"(?s)(.*)(\nA\) *)(.*?)(\s*\nB\) *)(.*?)(\s*\nC\) *)(.*?)(\s*)",
}


def shortcut(question: Question) -> float:
    """The probability of choosing option (a), with no scene read and no belief tracked."""
    first = question.options[0]
    if first.place:  # "inside" if the container asked about is the last place that the story names
        is_last = bool(question.visits) and question.visits[-1].target == first.place
        return float(first.inside == is_last)
    if question.stated:  # reject the goal that a stated belief names
        return float(first.goal != question.stated.goal)
    return 0.5


def direct(
    model: LanguageModel, texts: Sequence[str], letters: Sequence[str], thought_tokens: int = 0
) -> list[str]:
    """The letter that the model finds likeliest for each text, after any reasoning.

    The reasoning has up to `thought_tokens`. A model that would not go on with "(a" or the like
    writes its answer instead. If that is unreadable, its letter is "".
    """
    leads = [LEAD] * len(texts)
    if thought_tokens:
        prompts = [_chat_prompt(model, text, THINK) for text in texts]
        reasons = engine.generate(model, prompts, max_new_tokens=thought_tokens)
        leads = [f"{THINK}{reason.rstrip()}\nSo the answer is" for reason in reasons]
    chances_by_text = _chances(model, texts, leads, letters)
    return [
        "" if chances is None else letters[int(chances.argmax())] for chances in chances_by_text
    ]


def in_every_order(model: LanguageModel, texts: Sequence[str], letters: str) -> list[str]:
    """Each text's likeliest option, with its chances averaged over every rotation of the options.

    A liking for one letter then cancels out. The letter returned is the option's in `texts`, or ""
    after a tie or an unreadable answer.
    """
    n = len(letters)
    rotations = [rotated(text, letters, by) for text in texts for by in range(n)]
    chances, choices = _chances(model, rotations, [LEAD] * len(rotations), letters), []
    for first in range(0, len(rotations), n):
        readable = [
            np.roll(p, by) for by, p in enumerate(chances[first : first + n]) if p is not None
        ]
        total = np.sum(readable, axis=0)
        is_decided = len(readable) == n and (total == total.max()).sum() == 1
        choices.append(letters[total.argmax()] if is_decided else "")
    return choices


def rotated(text: str, letters: str, by: int) -> str:
    """The question with its options rotated, so that number `by`, counted from 0, comes first."""
    if not (match := re.fullmatch(_LAYOUTS[letters], text)):
        raise TomutilsError(f"Cannot find the options {', '.join(letters)} in {text[-200:]!r}.")
    parts = list(match.groups())
    options = parts[2::2]
    parts[2::2] = options[by:] + options[:by]
    return "".join(parts)


def reasoned(model: LanguageModel, texts: Sequence[str], most_tokens: int) -> list[tuple[str, str]]:
    """A greedy chain of thought about each question of two options, and the letter it ends on.

    The model is asked for words that fill about half of `most_tokens`. The letter is "" if the
    thought is cut off anyway. A thought that ends without an answer is followed by "The answer is".
    """
    backend, replies = LocalBackend(model), []
    instruction = REASON.format(10 * max(1, most_tokens // 25))
    texts = [re.sub(r"(?si)\s*please respond.*", "", text) + f"\n{instruction}" for text in texts]
    requests = [Request(i, text, max_tokens=most_tokens) for i, text in enumerate(texts)]
    width = min(map(backend.side_by_side, requests), default=1)
    with progress("Reasoning", len(requests)) as bar:
        for first in range(0, len(requests), width):
            replies += backend.ask(batch := requests[first : first + width])
            backend.forget()
            bar.update(len(batch))
    chances_by_text = {
        i: _final_answer(reply.text) for i, reply in enumerate(replies) if not reply.cut_off
    }
    if unanswered := [i for i, chances in chances_by_text.items() if chances is None]:
        leads = [f"{replies[i].text.rstrip()}\n\n{LEAD}" for i in unanswered]
        chances_by_text |= zip(
            unanswered, _chances(model, [texts[i] for i in unanswered], leads, "ab"), strict=True
        )
    letters = {
        i: "ab"[chances.argmax()] for i, chances in chances_by_text.items() if chances is not None
    }
    return [(reply.text, letters.get(i, "")) for i, reply in enumerate(replies)]


def _final_answer(thought: str) -> np.ndarray | None:
    """The chances of "a" and "b" from a thought's last "Answer:", or None if it gives none.

    Only that label counts, since a thought restates both options on its way.
    """
    _, label, rest = thought.rpartition("Answer:")
    return Reply(label + rest).chances("ab") if label else None


def _chat_prompt(model: LanguageModel, text: str, lead: str) -> engine.Prompt:
    skip = thoughts.skipping(chat_text(model, text)[0])
    return engine.encode_chat(model, text, reply_start=skip + lead)


def _chances(
    model: LanguageModel, texts: Sequence[str], leads: Sequence[str], letters: Sequence[str]
) -> list[np.ndarray | None]:
    """Each letter's probability after each lead, or None where the answer is unreadable."""
    prompts = [
        _chat_prompt(model, *text_and_lead) for text_and_lead in zip(texts, leads, strict=True)
    ]
    options = [f"({letter}" for letter in letters]
    scores = engine.score(model, prompts, options, label="Answering")
    chances_by_text = [Reply(logp=scored.logp).chances(options) for scored in scores]
    if unscored := [i for i, chances in enumerate(chances_by_text) if chances is None]:
        unscored_prompts = [prompts[i] for i in unscored]
        written = engine.generate(model, unscored_prompts, max_new_tokens=ANSWER_TOKENS)
        for i, text in zip(unscored, written, strict=True):
            chances_by_text[i] = Reply(f"Answer: {text}", cut_off=True).chances(letters)
    return chances_by_text
