"""Reading a server's chat completions, and noticing when they are of no use."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, OnErrorOmit, field_validator

from tomutils.engine import thoughts
from tomutils.models.replies import NEGLIGIBLE, Reply

DECORATION = " \t\r\n*_`\"'“”([{#"  # what may come before an answer, and say nothing
UNFINISHED = ("length", "max_tokens", "model_length", "content_filter", "abort")
MOST_UNCLEAR = 0.01  # of the probability, on tokens that begin several options


class _Alternative(BaseModel):
    token: str
    logprob: float = Field(allow_inf_nan=False, le=1e-3)


class _Token(BaseModel):
    token: str
    logprob: Any = None
    top_logprobs: list[OnErrorOmit[_Alternative]] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    thought: bool = False


class _Message(BaseModel):
    content: str | list[_Part | str] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | Any = Field(None, union_mode="left_to_right")
    error: None = None

    @field_validator("finish_reason")
    @classmethod
    def _no_error(cls, reason: str | None) -> str | None:
        if reason == "error":
            raise ValueError(reason)
        return reason


class _Usage(BaseModel):
    prompt_tokens: int | None = None


class Completion(BaseModel):
    """A server's chat completion. A body with an error, or with no message, does not validate."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None  # the model that answered
    usage: _Usage | None = None
    error: None = None

    @property
    def prompt_tokens(self) -> int:
        return (self.usage and self.usage.prompt_tokens) or 0

    @property
    def written(self) -> str:
        content = self.choices[0].message.content or ""
        if isinstance(content, str):
            return content
        parts = [_Part(text=part) if isinstance(part, str) else part for part in content]
        text_parts = [
            part for part in parts if part.type in ("text", "output_text") and not part.thought
        ]
        return "".join(part.text or "" for part in text_parts)

    @property
    def thought_apart(self) -> bool:
        """Whether the server sent the model's thought in a separate field."""
        message = self.choices[0].message
        return bool(message.reasoning or message.reasoning_content)

    @property
    def weighed(self) -> list[tuple[str, float]]:
        """Each token with its log-probability, or [] if any token lacks one."""
        pairs = [(token.token, token.logprob) for token in self._tokens]
        known = all(isinstance(logp, int | float) and math.isfinite(logp) for _, logp in pairs)
        return pairs if known else []

    @property
    def _tokens(self) -> list[_Token]:
        logprobs = self.choices[0].logprobs
        return (logprobs.content if isinstance(logprobs, _Logprobs) else None) or []

    def reply(self, options: Sequence[str], thinks: bool) -> Reply:
        """The text without its thought, and the options' log-probabilities where they are known."""
        cut_off = (self.choices[0].finish_reason or "").lower() in UNFINISHED
        if thinks and cut_off and not (self.thought_apart or thoughts.has_ended(self.written)):
            return Reply(cut_off=True)  # its template opened a thought, which never ended
        reply = Reply(thoughts.spoken(self.written), cut_off=cut_off)
        chosen = reply.choice(options) if options else None
        if chosen is None or self.thought_apart or thoughts.has_ended(self.written):
            return reply
        return replace(reply, logp=self._option_logp(options, options[chosen]))

    def _option_logp(self, options: Sequence[str], chosen: str) -> dict[str, float]:
        """Each option's log-probability as the first word, or {} unless that word is `chosen`."""
        first = next((token for token in self._tokens if token.token.strip(DECORATION)), None)
        if not first or _begun_by(first.token, options) != [chosen]:
            return {}
        if not re.match(f"(?i){re.escape(chosen)}", self.written.lstrip(DECORATION)):
            return {}
        logp: dict[str, float] = {}
        for rival in first.top_logprobs or []:
            match _begun_by(rival.token, options):
                case [option]:
                    logp[option] = float(np.logaddexp(logp.get(option, -np.inf), rival.logprob))
                case [_, *_] if math.exp(rival.logprob) > MOST_UNCLEAR:
                    return {}
        return logp if chosen in logp and Reply(logp=logp).mass >= NEGLIGIBLE else {}


def _begun_by(token: str, options: Sequence[str]) -> list[str]:
    """The options that `token` may be the start of."""
    word = token.lstrip(DECORATION).rstrip(f"{DECORATION}.)")
    if word in ("", "a", "A", "i", "I"):  # far more often the start of a sentence
        return [option for option in options if option == word]
    matching = [option for option in options if option.lower().startswith(word.lower())]
    return [o for o in matching if len(word) >= min(3, len(o)) or o.startswith(word)]


MOST_BLANK, MOST_UNREADABLE = 4, 10
SMALLEST_WINDOW = 32  # a lower count of a prompt's tokens is a placeholder
GROWTH = 1.25  # a prompt is counted again once it is this much longer than the last that was


class Silence:
    """Counts an endpoint's blank and unreadable replies, to tell when to give up.

    A model that has shown that it can answer may ramble, or think too long, now and then.
    """

    def __init__(self) -> None:
        self._has_answered, self._blank, self._unreadable = False, 0, set[str]()

    def note(self, key: str, reply: Reply, readable: bool | None) -> bool:
        """Count a reply, and return whether to give up. `readable` is None if any text will do."""
        self._has_answered |= bool(readable)
        excused = reply.cut_off and self._has_answered
        self._blank = 0 if reply.text else self._blank + (not excused)
        if readable is not False or self._has_answered:
            return self._blank >= MOST_BLANK
        self._unreadable.add(key)  # a request that recurs is no further evidence
        return self._blank >= MOST_BLANK or len(self._unreadable) >= MOST_UNREADABLE


def why_unreadable(completion: Completion, reply: Reply, limit: int) -> str:
    """What was wrong with the last reply, and any remedy, for an error message."""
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
    """Detects a server that silently drops the start of a long prompt, as Ollama does.

    A low count of a prompt's tokens is a sign of that, but some servers leave out those that they
    have cached. So the prompt is then counted again, in a form that no cache holds.
    """

    def __init__(self) -> None:
        self.doubtful: list[str] = []  # after a cut, the keys of prompts that may have been cut too
        self.size = 0  # the tokens in the last prompt that was counted again
        self._shortest: dict[int, str] = {}  # the shortest prompt with each count of tokens
        self._keys: dict[int, list[str]] = {}  # the keys of all prompts with each count
        self._words = 0  # the words in the last prompt that was counted again and found whole

    def was_cut(self, key: str, text: str, tokens: int, recount: Callable[[], int]) -> bool:
        """Whether the server cut `text`, which it counted as `tokens`. `recount` asks it again."""
        words = len(text.split())
        if self._words:  # the server's counts say nothing, so recount a growing text now and then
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
        tail_pieces = [
            len(re.findall(r"[^\W\d_]+|\d+|[^\w\s]+", prompt[shared:])) for prompt in (short, long)
        ]
        has_grown = shared > 0.8 * len(short) and tail_pieces[1] > 1.5 * tail_pieces[0] + 8
        return has_grown or tokens < 0.9 * len(text.split())
