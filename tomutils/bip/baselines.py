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
    """The letter that the model finds likeliest, after up to `thought_tokens` of reasoning.

    A model that would not go on with "(a" or the like writes its answer instead. If that is
    unreadable, its letter is "".
    """
    leads = [LEAD] * len(texts)
    if thought_tokens:
        prompts = [_prompted(model, text, THINK) for text in texts]
        reasons = engine.generate(model, prompts, max_new_tokens=thought_tokens)
        leads = [f"{THINK}{reason.rstrip()}\nSo the answer is" for reason in reasons]
    found = _chances(model, texts, leads, letters)
    return ["" if chances is None else letters[int(chances.argmax())] for chances in found]


def in_every_order(model: LanguageModel, texts: Sequence[str], letters: str) -> list[str]:
    """Like `direct`, but each option takes each letter in turn, and its chances are averaged.

    A liking for one letter then cancels out. The letter returned is the option's in `texts`.
    """
    n = len(letters)
    asked = [rotated(text, letters, by) for text in texts for by in range(n)]
    found, said = _chances(model, asked, [LEAD] * len(asked), letters), []
    for first in range(0, len(asked), n):
        read = [np.roll(p, by) for by, p in enumerate(found[first : first + n]) if p is not None]
        total = np.sum(read, axis=0)
        is_decided = len(read) == n and (total == total.max()).sum() == 1
        said.append(letters[total.argmax()] if is_decided else "")
    return said


def rotated(text: str, letters: str, by: int) -> str:
    """A question whose option number `by`, counted from 0, has come to the front."""
    if not (found := re.fullmatch(_LAYOUTS[letters], text)):
        raise TomutilsError(f"Cannot find the options {', '.join(letters)} in {text[-200:]!r}.")
    parts = list(found.groups())
    options = parts[2::2]
    parts[2::2] = options[by:] + options[:by]
    return "".join(parts)


def reasoned(model: LanguageModel, texts: Sequence[str], most_tokens: int) -> list[tuple[str, str]]:
    """A greedy chain of thought about each question of two options, and the letter it ends on.

    It is asked for words that fill about half of `most_tokens`. The letter is "" if it is cut off
    all the same. A thought that ends without its answer is followed by "The answer is".
    """
    backend, replies = LocalBackend(model), []
    wish = REASON.format(10 * max(1, most_tokens // 25))
    texts = [re.sub(r"(?si)\s*please respond.*", "", text) + f"\n{wish}" for text in texts]
    asked = [Request(i, text, max_tokens=most_tokens) for i, text in enumerate(texts)]
    width = min(map(backend.side_by_side, asked), default=1)
    with progress("Reasoning", len(asked)) as bar:
        for first in range(0, len(asked), width):
            replies += backend.ask(batch := asked[first : first + width])
            backend.forget()
            bar.update(len(batch))
    found = {i: _labelled(reply.text) for i, reply in enumerate(replies) if not reply.cut_off}
    if silent := [i for i, chances in found.items() if chances is None]:
        leads = [f"{replies[i].text.rstrip()}\n\n{LEAD}" for i in silent]
        found |= zip(silent, _chances(model, [texts[i] for i in silent], leads, "ab"), strict=True)
    letters = {i: "ab"[chances.argmax()] for i, chances in found.items() if chances is not None}
    return [(reply.text, letters.get(i, "")) for i, reply in enumerate(replies)]


def _labelled(thought: str) -> np.ndarray | None:
    """Only its last "Answer:" counts, since a thought restates both options on its way."""
    _, label, rest = thought.rpartition("Answer:")
    return Reply(label + rest).chances("ab") if label else None


def _prompted(model: LanguageModel, text: str, lead: str) -> engine.Prompt:
    skip = thoughts.skipping(chat_text(model, text)[0])
    return engine.encode_chat(model, text, reply_start=skip + lead)


def _chances(
    model: LanguageModel, texts: Sequence[str], leads: Sequence[str], letters: Sequence[str]
) -> list[np.ndarray | None]:
    """Each letter's probability after each lead, or None where the answer is unreadable."""
    prompts = [_prompted(model, *both) for both in zip(texts, leads, strict=True)]
    options = [f"({letter}" for letter in letters]
    scores = engine.score(model, prompts, options, label="Answering")
    found = [Reply(logp=scored.logp).chances(options) for scored in scores]
    if unscored := [i for i, chances in enumerate(found) if chances is None]:
        asked = [prompts[i] for i in unscored]
        written = engine.generate(model, asked, max_new_tokens=ANSWER_TOKENS)
        for i, text in zip(unscored, written, strict=True):
            found[i] = Reply(f"Answer: {text}", cut_off=True).chances(letters)
    return found
