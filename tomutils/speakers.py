"""One way to put questions to a model, whether it is local or behind an endpoint."""

import functools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from tomutils import cache, engine
from tomutils.engine import LanguageModel
from tomutils.engine.generation import end_ids, text_after
from tomutils.engine.guides import Guide
from tomutils.engine.hardware import free_bytes
from tomutils.engine.identity import is_cacheable, model_key
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.model import check_length
from tomutils.engine.prompts import chat_text, token_ids, with_answer
from tomutils.engine.threads import GROWTH, Threads

MEMORY_SHARE, MOST_BYTES = 0.4, 4e9  # for histories: of the free memory, and on a CPU at most


@dataclass(frozen=True)
class Request:
    thread: Hashable  # requests of one thread mostly extend each other's text
    text: str
    lead: str = ""  # how the reply begins
    options: tuple[str, ...] = ()  # if given, these are scored as what follows text and lead
    max_tokens: int = 8
    until: str | None = None  # a regular expression that ends a written reply early
    temperature: float = 0.0
    seed: int = 0
    grammar: str = ""  # in Lark: a local model writes only what it allows, after raw text


@dataclass(frozen=True)
class Reply:
    text: str = ""  # without any thinking block
    logp: dict[str, float] = field(default_factory=dict)  # of the options, where they were scored


class Speaker(Protocol):
    name: str

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """A speaker that cannot score options writes a reply instead."""

    def check_room(self, request: Request, spare: int) -> None:
        """Refuse now if the request, with `spare` more tokens, is known not to fit."""

    def side_by_side(self, request: Request) -> int:
        """How many threads of this request's length to keep going at once."""

    def forget(self) -> None:
        """End all threads."""


class LocalSpeaker:
    """Options are scored after raw text, and replies are written in the chat template.

    With `thinking_tokens`, the model may think for that long before each written reply.
    """

    def __init__(self, model: LanguageModel, thinking_tokens: int = 0) -> None:
        self.model, self.name, self.thinking_tokens = model, model.name, thinking_tokens
        self._endings = functools.cache(functools.partial(_option_endings, model))
        self.forget()

    def forget(self) -> None:
        self.threads = Threads(self.model)
        self._weights = model_key(self.model) if is_cacheable(self.model) else None

    def check_room(self, request: Request, spare: int) -> None:
        check_length(self.model, self._length(request) + spare)

    def side_by_side(self, request: Request) -> int:
        config, on_cpu = self.model.config, self.model.device.type == "cpu"
        heads = config.num_attention_heads if hasattr(config, "num_attention_heads") else 1
        width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
        each = (
            2 * self.model.n_layers * width * (4 if on_cpu else self.model.network.dtype.itemsize)
        )
        room = MEMORY_SHARE * free_bytes(str(self.model.device))
        room = min(room, MOST_BYTES) if on_cpu else room
        return max(1, int(room / (each * (self._length(request) + GROWTH))))

    def text_of(self, request: Request) -> str:
        """Exactly what the model is sent."""
        if request.options or request.grammar:
            return f"{request.text}\n{request.lead}"
        lead = "" if self.thinking_tokens else request.lead
        return chat_text(self.model, request.text, "", lead, bool(self.thinking_tokens))[0]

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        texts = list(map(self.text_of, requests))
        prompts = token_ids(self.model, texts) if texts else []
        keys = [self._key(*both) for both in zip(requests, prompts, strict=True) if self._weights]
        done = cache.read(keys) if keys else {}
        missing = {i: (r, prompts[i]) for i, r in enumerate(requests) if i not in done}
        new = self._score({i: both for i, both in missing.items() if both[0].options})
        new |= self._write({i: both for i, both in missing.items() if not both[0].options})
        if keys and new:
            cache.write({keys[i]: value for i, value in new.items()})
        done |= new
        replies = []
        for i, request in enumerate(requests):
            if request.options:
                replies.append(Reply(logp=dict(zip(request.options, done[i], strict=True))))
            else:
                opened = "<think>" * texts[i].rstrip().endswith("<think>")
                written = text_after(self.model, prompts[i], done[i])
                replies.append(Reply(engine.strip_thinking(opened + written)))
        return replies

    def _length(self, request: Request) -> int:
        (ids,) = token_ids(self.model, [self.text_of(request)])
        return len(ids) + request.max_tokens + (0 if request.options else self.thinking_tokens)

    def _key(self, request: Request, ids: Ids) -> str:
        if request.options:
            return cache.key_of("options", self._weights, ids, self._candidates(request))
        sampling = [request.temperature, request.seed] if request.temperature else []
        limits = request.max_tokens, self.thinking_tokens, request.until, end_ids(self.model)
        grammar = [request.grammar] if request.grammar else []
        return cache.key_of("reply", self._weights, ids, limits, sampling, *grammar)

    def _candidates(self, request: Request) -> list[tuple[int, Ids]]:
        return self._endings(f"{request.text[-20:]}\n{request.lead}", request.options)

    def _score(self, asked: dict[int, tuple[Request, Ids]]) -> dict[int, list]:
        jobs: dict[tuple[Hashable, Job], list[tuple[int, int, Ids]]] = {}
        for i, (request, ids) in asked.items():
            for slot, (replaced, answer) in enumerate(self._candidates(request)):
                job = Job(ids[: len(ids) - replaced] + answer[:-1], n_logits=len(answer))
                jobs.setdefault((request.thread, job), []).append((i, slot, answer))
        found = {i: [0.0] * len(request.options) for i, (request, _) in asked.items()}
        for readers, logits in zip(jobs.values(), self.threads.logits(list(jobs)), strict=True):
            logp = logits.float().log_softmax(dim=-1)
            for i, slot, answer in readers:
                found[i][slot] = float(logp[range(len(answer)), answer].sum())
        return found

    def _write(self, asked: dict[int, tuple[Request, Ids]]) -> dict[int, list]:
        written: dict[int, list] = {i: [] for i in asked}
        streams = {i: torch.Generator().manual_seed(r.seed) for i, (r, _) in asked.items()}
        guides = {i: Guide(self.model, r.grammar) for i, (r, _) in asked.items() if r.grammar}
        going_on, ends = list(asked), end_ids(self.model)
        while going_on:
            jobs = [
                (asked[i][0].thread, Job((*asked[i][1], *written[i]), n_logits=1)) for i in going_on
            ]
            rows, going_on = zip(going_on, self.threads.logits(jobs), strict=True), []
            for i, logits in rows:
                logits = guides[i].allowed(logits, written[i]) if i in guides else logits
                request, token = asked[i][0], int(logits.argmax())
                if request.temperature:
                    weights = (logits[0].float().cpu() / request.temperature).softmax(dim=-1)
                    token = int(torch.multinomial(weights, 1, generator=streams[i]))
                if token not in ends:
                    written[i].append(token)
                    going_on += [] if self._is_finished(request, written[i]) else [i]
        return written

    def _is_finished(self, request: Request, tokens: list[int]) -> bool:
        if len(tokens) >= request.max_tokens + self.thinking_tokens:
            return True
        may_stop = request.until and not self.thinking_tokens
        return bool(
            may_stop and re.search(request.until or "", self.model.tokenizer.decode(tokens))
        )


def _option_endings(
    model: LanguageModel, tail: str, options: tuple[str, ...]
) -> list[tuple[int, Ids]]:
    """For each option: how many of the prompt's last tokens it replaces, and with which.

    Not a method, whose cache would make a cycle and keep a dropped speaker's model in memory.
    """
    prompt = engine.encode(model, tail)
    joined = [with_answer(model, prompt, option) for option in options]
    return [(len(prompt.ids) - start, ids[start:]) for ids, start in joined]
