"""A model behind an OpenAI-compatible chat endpoint, as a backend."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import asdict, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

import openai
from pydantic import ValidationError

from tomutils.engine.prompts import messages_of
from tomutils.engine.thoughts import spoken
from tomutils.errors import TomutilsError
from tomutils.models import watch
from tomutils.models.backends import Request
from tomutils.models.completions import Completion
from tomutils.models.failures import KEY, Failure
from tomutils.models.replies import Reply
from tomutils.storage import cache

RETRIES, FIRST_WAIT = 5, 0.5  # the wait doubles, unless the server names one
EMPTY_TRIES, AT_ONCE, TIMEOUT_SECONDS = 3, 4, 600


class Endpoint:
    """Replies are cached by address, model name and request: pass `use_cache=False` if the weights
    behind a name have changed. `thinking_tokens` are added to every reply's limit.
    """

    def __init__(
        self, base_url: str, model: str, thinking_tokens: int = 0, use_cache: bool = True
    ) -> None:
        self.base_url, self.name = base_url, model
        self.thinking_tokens, self.use_cache = thinking_tokens, use_cache
        self.refused: set[str] = set()
        self._silence, self._window, self._lock = watch.Silence(), watch.Window(), threading.Lock()
        self._client = openai.OpenAI(
            base_url=self.base_url,
            api_key=os.environ.get(KEY) or "none",  # local servers need no key, but the client does
            max_retries=0,  # it would not retry an error that comes as HTTP 200, nor stop when told
            timeout=TIMEOUT_SECONDS,
        )

    def forget(self) -> None:
        """The server keeps or drops histories as it sees fit."""

    def check_room(self, request: Request, spare: int) -> None:
        """The server alone knows its limit. Its replies show when a request passes it."""

    def side_by_side(self, request: Request) -> int:
        return AT_ONCE

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """An error or Ctrl-C ends it at once: nothing waits for a `ThreadPool`'s threads."""
        if any(request.grammar for request in requests):
            raise TomutilsError("Only a local model can be held to a grammar, not an endpoint.")
        stop = threading.Event()
        with ThreadPool(AT_ONCE) as pool:
            try:
                work = pool.imap_unordered(partial(self._numbered, stop), enumerate(requests))
                replies = dict(work)
            finally:
                stop.set()
        return [replies[i] for i in range(len(requests))]

    def _numbered(self, stop: threading.Event, job: tuple[int, Request]) -> tuple[int, Reply]:
        return job[0], self._reply(job[1], stop)

    def _reply(self, request: Request, stop: threading.Event) -> Reply:
        request = replace(request, options=()) if request.in_chat else request
        text, limit = request.text, request.max_tokens + self.thinking_tokens
        if request.options:  # chat endpoints cannot continue a text, so ask for its next word
            choices = ", ".join(request.options)
            text += f"\n{request.lead} ...\n\nReply with the next word alone, one of: {choices}."
        settings = {
            "max_tokens": limit,
            "temperature": request.temperature,
            "seed": request.seed,
            "logprobs": (bool(request.options) and not self.thinking_tokens) or request.weighed,
        }
        key = cache.key_of("endpoint", self.base_url, self.name, text, settings, *request.earlier)
        messages = [*messages_of(request.earlier), {"role": "user", "content": text}]
        if stored := self._stored(key, request):
            with self._lock:
                self._silence.note(key, stored, request.is_answered_by(stored))
            return stored
        for attempt in range(EMPTY_TRIES):
            tried = settings | {"seed": request.seed + attempt}
            completion = self._complete(messages, tried, bool(request.options), stop)
            reply = completion.reply(request.options, bool(self.thinking_tokens))
            if completion.written.strip() or reply.cut_off:
                break
        reply = replace(reply, tokens=completion.weighed) if request.weighed else reply
        readable = request.is_answered_by(reply)
        with self._lock:
            whole = "\n".join(message["content"] for message in messages)
            self._check_whole(key, whole, completion.prompt_tokens)
            if self._silence.note(key, reply, readable):
                cause = watch.why_unreadable(completion, reply, limit)
                raise self._error(f"gives no readable answer for model {self.name!r}. {cause}")
            if self.use_cache and reply.text and readable is not False:
                cache.write({key: asdict(reply)})
        return reply

    def _stored(self, key: str, request: Request) -> Reply | None:
        """An entry without `cut_off` was stored unread, so it is served only if beyond doubt."""
        entry = cache.read([key]).get(0) if self.use_cache else None
        if not entry:
            return None
        cut_off, tokens = entry.get("cut_off", True), entry.get("tokens", ())
        reply = Reply(spoken(entry["text"]), entry["logp"], cut_off, tokens)
        if "cut_off" not in entry and reply.logp:
            chosen = reply.choice(request.options)
            begins = chosen is not None and entry["text"].startswith(request.options[chosen])
            reply = Reply(reply.text, reply.logp if begins else {}, cut_off=True)
        return reply if reply.text and request.is_answered_by(reply) is not False else None

    def _check_whole(self, key: str, text: str, tokens: int) -> None:
        if self._window.was_cut(key, text, tokens):
            if self.use_cache:  # earlier prompts with this count may have been cut too
                cache.write(dict.fromkeys(self._window.keys[tokens]))
            raise self._error(
                f"cut a prompt of {len(text.split())} words to {tokens} tokens, which loses the "
                "rules. Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), "
                "or set a window"
            )

    def _complete(
        self,
        messages: list[dict],
        settings: dict[str, Any],
        has_options: bool,
        stop: threading.Event,
    ) -> Completion:
        waits = 0
        while not stop.is_set():
            sent = {k: v for k, v in settings.items() if k not in self.refused and v is not False}
            extra = {"top_logprobs": 20} if "logprobs" in sent and has_options else {}
            if "max_tokens" not in sent:  # its newer name
                extra["max_completion_tokens"] = settings["max_tokens"]
            outcome = self._post(messages, sent | extra)
            if isinstance(outcome, Completion):
                return outcome
            if named := outcome.refused(sent):
                self.refused |= named
            elif outcome.may_pass and waits < RETRIES:
                stop.wait(max(0, outcome.asked_wait or FIRST_WAIT * 2**waits))
                waits += 1
            else:
                raise self._error(outcome.explained(self.name, waits))
        raise CancelledError

    def _post(self, messages: list[dict], settings: dict[str, Any]) -> Completion | Failure:
        create: Any = self._client.chat.completions.with_raw_response.create
        try:
            response = create(model=self.name, messages=messages, **settings).http_response
            return Completion.model_validate_json(response.content)
        except openai.APITimeoutError:
            return Failure(0, f"does not answer within {TIMEOUT_SECONDS} seconds")
        except openai.APIConnectionError:
            return Failure(0, "does not answer")
        except openai.APIStatusError as error:
            response = error.response
        except ValidationError:
            pass
        return Failure(response.status_code, self._without_key(response.text), response.headers)

    def _without_key(self, text: str) -> str:
        return text.replace(self._client.api_key, "[key]") if os.environ.get(KEY) else text

    def _error(self, problem: str) -> TomutilsError:
        ending = "" if problem.endswith("?") else "."
        return TomutilsError(f"{self.base_url} {problem}{ending} Finished replies are kept.")
