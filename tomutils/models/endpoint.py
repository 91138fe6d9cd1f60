"""A model behind an OpenAI-compatible chat endpoint, as a backend."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property, partial
from multiprocessing.pool import ThreadPool
from typing import Any
from uuid import uuid4

import openai
from pydantic import ValidationError

from tomutils.engine.prompts import messages_of
from tomutils.errors import TomutilsError
from tomutils.models import completions
from tomutils.models.backends import Request
from tomutils.models.completions import Completion
from tomutils.models.failures import LEAST_LIMIT, NEUTRAL, SHORT_LIMIT, Failure, key_for
from tomutils.models.replies import Reply
from tomutils.storage import cache

RETRIES, FIRST_WAIT = 5, 0.5  # the wait doubles, unless the server names one
EMPTY_TRIES, AT_ONCE, TIMEOUT_SECONDS = 3, 4, 600
GREETING = "Say hello."
BRIEF = {"max_tokens": LEAST_LIMIT, "temperature": 0.0, "seed": 0}  # where the reply is not read


class Endpoint:
    """A backend that sends its requests to an OpenAI-compatible server.

    Replies are cached by address, request, and the model that the server says it runs.
    `thinking_tokens` are added to every reply's limit.
    """

    def __init__(
        self, base_url: str, model: str, thinking_tokens: int = 0, use_cache: bool = True
    ) -> None:
        self.base_url, self.asked_for = base_url, model
        self.thinking_tokens, self.use_cache = thinking_tokens, use_cache
        self.refused: list[str] = []  # settings; changed in place, as a run record holds the list
        self._silence, self._window = completions.Silence(), completions.Window()
        self._lock = threading.RLock()
        self._crowded, self._turn = False, threading.Lock()
        self._key = key_for(base_url)
        self._client = openai.OpenAI(
            base_url=self.base_url,
            api_key=self._key or "none",  # local servers need no key, but the client does
            max_retries=0,  # it would not retry an error that comes as HTTP 200, nor stop when told
            timeout=TIMEOUT_SECONDS,
        )
        if not self._key:  # these come from the environment too, and belong with the key
            self._client.organization = self._client.project = None

    @cached_property
    def name(self) -> str:
        """The name of the model that answers. Some servers run theirs, whatever is asked for.

        A short request finds that out, and also which settings the server refuses.
        """
        greeting = [{"role": "user", "content": GREETING}]
        return self._complete(greeting, BRIEF, False, threading.Event()).model or self.asked_for

    def forget(self) -> None:
        """Do nothing: the server keeps or drops histories as it sees fit."""

    def check_room(self, request: Request, spare: int) -> None:
        """Do nothing: only the server knows its limit, and its replies show when it is passed."""

    def side_by_side(self, request: Request) -> int:
        return AT_ONCE

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """A reply to each request, several at a time.

        An error or Ctrl-C ends the call at once, as nothing waits for a `ThreadPool`'s threads.
        """
        if any(request.grammar and not request.in_chat for request in requests):
            raise TomutilsError("Only a local model can be held to a grammar, not an endpoint.")
        stop, _ = threading.Event(), self.name  # fetch the name before the threads need it
        with ThreadPool(AT_ONCE) as pool:
            try:
                work = pool.imap_unordered(partial(self._numbered_reply, stop), enumerate(requests))
                replies = dict(work)
            finally:
                stop.set()
        return [replies[i] for i in range(len(requests))]

    def _numbered_reply(self, stop: threading.Event, job: tuple[int, Request]) -> tuple[int, Reply]:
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
        messages = [*messages_of(request.earlier), {"role": "user", "content": text}]
        key = self._cache_key(messages, settings)
        if stored := self._cached_reply(key, request):
            with self._lock:
                self._silence.note(key, stored, request.is_answered_by(stored))
            return stored
        for attempt in range(EMPTY_TRIES):
            tried = settings | {"seed": request.seed + attempt}
            completion = self._complete(messages, tried, bool(request.options), stop)
            if completion.model not in (None, "", self.name):
                raise self._error(
                    f"now answers as {completion.model!r}, and began as {self.name!r}. Keep one "
                    "model loaded, and run again"
                )
            reply = completion.reply(request.options, bool(self.thinking_tokens))
            if completion.written.strip() or reply.cut_off:
                break
        reply = replace(reply, tokens=completion.weighed) if request.weighed else reply
        readable = request.is_answered_by(reply)
        with self._lock:
            key = self._cache_key(messages, settings)  # more may have been refused meanwhile
            self._check_not_cut(key, messages, completion.prompt_tokens, stop)
            if self._silence.note(key, reply, readable):
                cause = completions.why_unreadable(completion, reply, limit)
                raise self._error(f"gives no readable answer for model {self.name!r}. {cause}")
            if self.use_cache and reply.text and readable is not False:
                cache.write({key: asdict(reply)})
        return reply

    def _cache_key(self, messages: list[dict], settings: dict[str, Any]) -> str:
        unheeded = [name for name in ("temperature", "seed", *NEUTRAL) if name in self.refused]
        models = self.asked_for, self.name
        return cache.key_of("endpoint", self.base_url, models, messages, settings, unheeded)

    def _cached_reply(self, key: str, request: Request) -> Reply | None:
        """The cached reply, or None if there is none or it is unreadable."""
        entry = cache.read([key]).get(0) if self.use_cache else None
        reply = Reply(**entry) if entry else None
        return reply if reply and request.is_answered_by(reply) is not False else None

    def _check_not_cut(
        self, key: str, messages: list[dict], tokens: int, stop: threading.Event
    ) -> None:
        """Raise if the server cut the prompt, and drop the cached replies that are in doubt."""

        def recount() -> int:
            """The prompt's token count. A random line at each end defeats caches, even if cut."""
            marked, mark = [dict(message) for message in messages], uuid4().hex[:8]
            marked[0]["content"] = f"{mark}\n{marked[0]['content']}"
            marked[-1]["content"] += f"\n{mark}"
            return self._complete(marked, BRIEF, False, stop).prompt_tokens

        text = "\n".join(message["content"] for message in messages)
        if self._window.was_cut(key, text, tokens, recount):
            if self.use_cache:
                cache.write(dict.fromkeys(self._window.doubtful))
            raise self._error(
                f"cut a prompt of {len(text.split())} words to {self._window.size} tokens, which "
                "loses the rules. Raise the server's context length (for Ollama, "
                "OLLAMA_CONTEXT_LENGTH), or set a window"
            )

    def _complete(
        self,
        messages: list[dict],
        settings: dict[str, Any],
        has_options: bool,
        stop: threading.Event,
    ) -> Completion:
        """The server's completion, retrying after a wait or without a setting that it refuses.

        Once the server has had no room for several requests at a time, they take turns.
        """
        waits, refused = 0, set(self.refused)
        while not stop.is_set():
            sent = _settings_to_send(settings, refused, has_options)
            with self._turn if self._crowded else nullcontext():
                outcome = self._post(messages, sent)
            if isinstance(outcome, Completion):
                with self._lock:
                    self.refused[:] = sorted(refused.union(self.refused))
                return outcome
            if outcome.crowded:
                self._crowded = True
            if named := outcome.refused(sent):
                refused |= named
            elif outcome.may_pass and waits < RETRIES:
                stop.wait(max(0, outcome.asked_wait or FIRST_WAIT * 2**waits))
                waits += 1
            else:
                raise self._error(outcome.explained(self.asked_for, waits))
        raise CancelledError

    def _post(self, messages: list[dict], settings: dict[str, Any]) -> Completion | Failure:
        create: Any = self._client.chat.completions.with_raw_response.create
        try:
            response = create(
                model=self.asked_for, messages=messages, extra_body=settings
            ).http_response
            return Completion.model_validate_json(response.content)
        except openai.APITimeoutError:
            return Failure(0, f"does not answer within {TIMEOUT_SECONDS} seconds")
        except openai.APIConnectionError:
            return Failure(0, "does not answer")
        except openai.APIStatusError as error:
            response = error.response
        except ValidationError:
            pass
        without_key = response.text.replace(self._key, "[key]") if self._key else response.text
        return Failure(response.status_code, without_key, response.headers)

    def _error(self, problem: str) -> TomutilsError:
        ending = "" if problem.endswith("?") else "."
        return TomutilsError(f"{self.base_url} {problem}{ending} Finished replies are kept.")


def _settings_to_send(
    settings: dict[str, Any], refused: set[str], has_options: bool
) -> dict[str, Any]:
    """`settings` and the neutral ones, adapted to what the server has `refused`."""
    body = {k: v for k, v in (NEUTRAL | settings).items() if k not in refused and v is not False}
    if "logprobs" in body and has_options:
        body["top_logprobs"] = 20
    name = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"  # the newer name
    body[name] = max(settings["max_tokens"], LEAST_LIMIT if SHORT_LIMIT in refused else 0)
    return body
