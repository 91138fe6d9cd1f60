"""Notice an endpoint that answers every request, and yet is of no use."""

import os
import re
from collections.abc import Callable

from tomutils.models.completions import Completion
from tomutils.models.replies import Reply

MOST_BLANK, MOST_UNREADABLE = 4, 10
SMALLEST_WINDOW = 32  # a lower count of a prompt's tokens is a placeholder
GROWTH = 1.25  # a prompt is counted again once it is this much longer than the last that was


class Silence:
    """A model that has shown that it can answer may ramble, or think too long, now and then."""

    def __init__(self) -> None:
        self._has_answered, self._blank, self._unreadable = False, 0, set[str]()

    def note(self, key: str, reply: Reply, readable: bool | None) -> bool:
        """Whether to give up. `readable` is None where any text will do."""
        self._has_answered |= bool(readable)
        excused = reply.cut_off and self._has_answered
        self._blank = 0 if reply.text else self._blank + (not excused)
        if readable is not False or self._has_answered:
            return self._blank >= MOST_BLANK
        self._unreadable.add(key)  # a request that recurs is no further evidence
        return self._blank >= MOST_BLANK or len(self._unreadable) >= MOST_UNREADABLE


def why_unreadable(completion: Completion, reply: Reply, limit: int) -> str:
    choice = completion.choices[0]
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return f"The last was refused: {choice.message.refusal or 'content_filter'}"
    room = f"raise thinking_tokens (or reasoning_tokens), as the limit is now {limit} tokens"
    if not reply.text:
        ending = f"finish_reason: {choice.finish_reason}"
        return f"The last was empty or all thought ({ending}). If the model thinks first, {room}"
    if reply.cut_off:
        return f"The last was cut off: {reply.text[:200]!r}. If the model thinks first, {room}"
    return f"The last was {reply.text[:200]!r}. Try a model that follows instructions"


class Window:
    """Some servers, such as Ollama, drop the start of a long prompt and say nothing.

    A low count of a prompt's tokens is a sign of that, but some servers leave out those that they
    have cached. So the prompt is then counted again, in a form that no cache holds.
    """

    def __init__(self) -> None:
        self.doubtful: list[str] = []  # after a cut, the keys of prompts that may have been cut too
        self.size = 0  # of the last prompt that was counted again, in tokens
        self._shortest: dict[int, str] = {}  # of the prompts with each count of tokens
        self._keys: dict[int, list[str]] = {}  # of them all
        self._words = 0  # in the last prompt that was counted again, and found whole

    def was_cut(self, key: str, text: str, tokens: int, recount: Callable[[], int]) -> bool:
        words = len(text.split())
        if self._words:  # its counts say nothing, so a growing text is counted now and then
            self.doubtful.append(key)
            if words < GROWTH * self._words:
                return False
            tokens = self.size
        elif self._looks_cut(key, text, tokens):
            self.doubtful = list(self._keys[tokens])
        else:
            return False
        self.size = recount()
        is_no_longer = self.size == tokens if self._words else self.size <= tokens
        if is_no_longer or self.size < 0.9 * words:
            return True
        self._words, self.doubtful = words, []
        return False

    def _looks_cut(self, key: str, text: str, tokens: int) -> bool:
        """Whether the server counted fewer tokens than words, or no more as a text has grown."""
        if tokens < SMALLEST_WINDOW:
            return False
        self._keys.setdefault(tokens, []).append(key)
        short, long = sorted([self._shortest.get(tokens, text), text], key=len)
        self._shortest[tokens] = short
        shared = len(os.path.commonprefix([short, long]))  # noqa: RUF071
        ends = [len(re.findall(r"[^\W\d_]+|\d+|[^\w\s]+", own[shared:])) for own in (short, long)]
        has_grown = shared > 0.8 * len(short) and ends[1] > 1.5 * ends[0] + 8
        return has_grown or tokens < 0.9 * len(text.split())
