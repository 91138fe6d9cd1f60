"""Requests, and the backends that answer them: the protocol, the local one, and batching."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol
from zlib import crc32

import torch

from tomutils import engine
from tomutils.engine import LanguageModel, generation, thoughts
from tomutils.engine.constrained import Constraint
from tomutils.engine.decoding import Continuation, Decoding, extend
from tomutils.engine.generation import end_ids, text_after
from tomutils.engine.hardware import free_bytes, is_out_of_memory, key_width
from tomutils.engine.identity import decoding_key, is_cacheable, memory_key, model_key
from tomutils.engine.jobs import Ids, Job
from tomutils.engine.kv_cache import GROWTH, KVCache
from tomutils.engine.measuring import measured, model_in_words
from tomutils.engine.model import check_length
from tomutils.engine.prompts import RAW, chat_text, token_ids, with_answer
from tomutils.engine.stored import replay_of
from tomutils.models.replies import Reply
from tomutils.progress import progress
from tomutils.storage import cache

MEMORY_SHARE, MOST_BYTES = 0.4, 4e9  # the KV cache's share of free memory, and its cap on a CPU
THOUGHT_TEMPERATURE = 0.6  # greedy thoughts go round in circles


@dataclass(frozen=True)
class Request:
    """One question for a backend: options to score, or a reply to write."""

    thread: Hashable  # requests of one thread mostly extend each other's text
    text: str
    lead: str = ""  # how the reply begins
    options: tuple[str, ...] = ()  # if given, these are scored as what follows text and lead
    max_tokens: int = 8  # after any thought; with 0, only the thought is written
    until: str | None = None  # a regular expression that ends a written reply early
    temperature: float = 0.0
    seed: int = 0
    grammar: str = ""  # in Lark: a local model writes only what it allows
    # Tells whether a written reply can be used.
    readable: Callable[[Reply], bool] | None = field(default=None, compare=False)
    weighed: bool = False  # whether to fill in `Reply.tokens`
    earlier: tuple[tuple[str, str], ...] = ()  # messages and their replies, before a written one
    # With this, a local model scores `options` within its reply, after any thought, or follows the
    # `grammar` there. An endpoint just writes the reply.
    in_chat: bool = False
    about: dict[str, Any] = field(default_factory=dict, compare=False)  # labels; no part of a key

    @property
    def is_raw(self) -> bool:
        """Whether a local model gets the text without its chat template."""
        return bool(self.options or self.grammar) and not self.in_chat

    def is_answered_by(self, reply: Reply) -> bool | None:
        """Whether `reply` is readable, or None if any text will do.

        An endpoint caches no unreadable reply, and gives up after several.
        """
        if self.readable:
            return self.readable(reply)
        return reply.choice(self.options) is not None if self.options else None


class Backend(Protocol):
    """A model that answers requests, whether it is local or behind an endpoint."""

    @property
    def name(self) -> str:
        """The name of the model that answers."""

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """A reply to each request. A backend that cannot score options writes a reply instead."""

    def check_room(self, request: Request, spare: int) -> None:
        """Refuse now if the request, with `spare` more tokens, is known not to fit."""

    def side_by_side(self, request: Request) -> int:
        """How many threads of this request's length to keep going at once."""

    def forget(self) -> None:
        """End all threads."""


class LocalBackend:
    """A local model that scores options after raw text, and writes replies in its chat template.

    With `thinking_tokens`, the model may think for that long before each reply in that template.
    """

    def __init__(self, model: LanguageModel, thinking_tokens: int = 0) -> None:
        self.model, self.name, self.thinking_tokens = model, model.name, thinking_tokens
        self._endings = functools.cache(functools.partial(_option_endings, model))
        self._last_state = ""

    def forget(self) -> None:
        for name in ("kv_cache", "_weights"):
            vars(self).pop(name, None)

    @functools.cached_property
    def kv_cache(self) -> KVCache:
        return KVCache(self.model)

    @functools.cached_property
    def _weights(self) -> str:
        return model_key(self.model)

    def check_room(self, request: Request, spare: int) -> None:
        check_length(self.model, self._length(request) + spare)

    def side_by_side(self, request: Request) -> int:
        width, on_cpu = key_width(self.model.config), self.model.device.type == "cpu"
        is_narrow = not on_cpu and self.model.dtype_name in ("float16", "bfloat16")
        token_bytes = 2 * self.model.n_layers * width * (2 if is_narrow else 4)
        room = MEMORY_SHARE * free_bytes(str(self.model.device))
        room = min(room, MOST_BYTES) if on_cpu else room
        return max(1, int(room / (token_bytes * (self._length(request) + GROWTH))))

    def text_of(self, request: Request) -> str:
        """Exactly what the model is sent, up to any thought of its own."""
        if request.is_raw:
            return f"{request.text}\n{request.lead}"
        thinks = bool(self.thinking_tokens)
        text, _ = chat_text(self.model, request.text, thinking=thinks, earlier=request.earlier)
        return text if thinks else text + thoughts.skipping(text) + request.lead

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        asked, thought = [(r, self.text_of(r)) for r in requests], self._thoughts(requests)
        for i, (written, _) in thought.items():
            request, text = asked[i]
            ending = thoughts.closing(thoughts.opened(text) + written)
            asked[i] = request, text + written + ending + request.lead
        answers = self._stored_or_measured(asked)
        replies = []
        for i, ((request, text), answer) in enumerate(zip(asked, answers, strict=True)):
            if request.options:
                logp = dict(zip(request.options, answer, strict=True))
                written, cut_off = thought.get(i, ("", False))
                replies.append(Reply(logp=logp, cut_off=cut_off, thought=written))
            else:
                spoken = thoughts.spoken(thoughts.opened(text) + answer[0])
                tokens = answer[2] if request.weighed else ()
                replies.append(Reply(spoken, cut_off=answer[1], tokens=tokens))
        return replies

    def _thoughts(self, requests: Sequence[Request]) -> dict[int, list]:
        """The thought before each reply that is scored in a chat, by the request's index.

        Requests that differ only in their lead share a thought.
        """
        wanted = {
            i: replace(r, lead="", options=(), max_tokens=0, temperature=THOUGHT_TEMPERATURE)
            for i, r in enumerate(requests)
            if r.in_chat and r.options and self.thinking_tokens
        }
        distinct = list(dict.fromkeys(wanted.values()))
        if not distinct:
            return {}
        answers = self._stored_or_measured([(r, self.text_of(r)) for r in distinct])
        return {i: answers[distinct.index(request)] for i, request in wanted.items()}

    def _stored_or_measured(self, asked: list[tuple[Request, str]]) -> list[list]:
        """`_answers`, taken from the stored measurements where they hold the request."""
        return measured(
            replay_of(self.model),
            "reply",
            asked,
            self._answers,
            common=self.model,
            own=self._key_terms,
            in_words=self._in_words,
        )

    def _in_words(self, asked: tuple[Request, str], answer: list) -> dict[str, Any]:
        request, text = asked
        columns = (
            {"option": request.options, "logp": answer}
            if request.options
            else {"written": answer[0]}
        )
        return {"model": model_in_words(self.model), "prompt": text, **columns, **request.about}

    def _key_terms(self, asked: tuple[Request, str]) -> list:
        """The parts of a request that go into the key of its stored measurement."""
        request, text = asked
        if request.options:
            return [text, request.options]
        seed = request.seed if request.temperature else None
        decoding = asdict(self._decoding(request))
        return [text, decoding, seed, request.grammar, *_weighed_mark(request)]

    def _answers(self, asked: list[tuple[Request, str]]) -> list[list]:
        """Each option's log-probability, or a written text and whether it was cut off."""
        if (state := memory_key(self.model)) != self._last_state:
            self.forget()
            self._last_state = state
        requests = [request for request, _ in asked]
        prompts = self._ids(asked) if asked else []
        is_cached = is_cacheable(self.model)
        keys = [self._key(*pair) for pair in zip(requests, prompts, strict=True) if is_cached]
        done = cache.read(keys) if keys else {}
        written = {i: ids for i, ids in enumerate(prompts) if not requests[i].options}
        if len(set(written.values())) < len(written):  # only then are replies written in a batch
            done = generation.trusted(done, keys, {i: len(ids) for i, ids in written.items()})
        missing = {i: (r, prompts[i]) for i, r in enumerate(requests) if i not in done}
        new = self._score({i: pair for i, pair in missing.items() if pair[0].options})
        new |= self._write({i: pair for i, pair in missing.items() if not pair[0].options})
        if keys and new:
            cache.write({keys[i]: value for i, value in new.items()})
        if keys and (newly_written := written.keys() & new.keys()):
            generation.seal(keys[i] for i in newly_written)
        done |= new
        return [
            done[i] if request.options else self._decoded(request, prompts[i], done[i])
            for i, request in enumerate(requests)
        ]

    def _decoded(self, request: Request, prompt: Ids, output: list) -> list:
        """[text, whether it was cut off], and for a weighed request also its tokens.

        `output` holds token ids, each paired with its log-probability if the request is weighed.
        """
        tokens = [token for token, _ in output] if request.weighed else output
        answer = [text_after(self.model, prompt, tokens), self._was_cut_off(request, tokens)]
        if request.weighed:
            answer.append([[self.model.tokenizer.decode([token]), logp] for token, logp in output])
        return answer

    def _was_cut_off(self, request: Request, tokens: list[int]) -> bool:
        decoding = self._decoding(request)
        stopped = decoding.until and re.search(decoding.until, self.model.tokenizer.decode(tokens))
        return len(tokens) >= decoding.max_new_tokens and not stopped

    def _ids(self, asked: list[tuple[Request, str]]) -> list[Ids]:
        chat = "chat" if self.model.tokenizer.chat_template else RAW
        formats = [RAW if request.is_raw else chat for request, _ in asked]
        return token_ids(self.model, [text for _, text in asked], formats)

    def _length(self, request: Request) -> int:
        (ids,) = self._ids([(request, self.text_of(request))])
        thinks = request.in_chat or not request.options
        return len(ids) + request.max_tokens + thinks * self.thinking_tokens

    def _key(self, request: Request, ids: Ids) -> str:
        if request.options:
            return cache.key_of("options", self._weights, ids, self._candidates(request))
        sampling = [request.temperature, request.seed] if request.temperature else []
        limits = request.max_tokens, self.thinking_tokens, request.until, end_ids(self.model)
        grammar = [request.grammar] if request.grammar else []
        marks = *grammar, *_weighed_mark(request), *decoding_key(self.model)
        return cache.key_of("reply", self._weights, ids, limits, sampling, *marks)

    def _candidates(self, request: Request) -> list[tuple[int, Ids]]:
        return self._endings(f"{request.text[-20:]}\n{request.lead}", request.options)

    def _score(self, asked: dict[int, tuple[Request, Ids]]) -> dict[int, list]:
        jobs: dict[tuple[Hashable, Job], list[tuple[int, int, Ids]]] = {}
        for i, (request, ids) in asked.items():
            for slot, (replaced, answer) in enumerate(self._candidates(request)):
                job = Job(ids[: len(ids) - replaced] + answer[:-1], n_logits=len(answer))
                jobs.setdefault((request.thread, job), []).append((i, slot, answer))
        option_logp = {i: [0.0] * len(request.options) for i, (request, _) in asked.items()}
        for readers, logits in zip(jobs.values(), self.kv_cache.logits(list(jobs)), strict=True):
            logp = logits.float().log_softmax(dim=-1)
            for i, slot, answer in readers:
                option_logp[i][slot] = float(logp[range(len(answer)), answer].sum())
        return option_logp

    def _write(self, asked: dict[int, tuple[Request, Ids]]) -> dict[int, list]:
        prompts = list(asked.values())
        replies = (self._sampled_together(prompts) or self._on_threads(prompts)) if asked else []
        return {
            i: reply.tokens
            if reply.logp is None
            else list(zip(reply.tokens, reply.logp, strict=True))
            for i, reply in zip(asked, replies, strict=True)
        }

    def _sampled_together(self, prompts: list[tuple[Request, Ids]]) -> list[Continuation]:
        """Replies written on shared keys and values of their prompts, or [] if that cannot be."""
        room = max(self._decoding(request).max_new_tokens for request, _ in prompts)
        try:
            if shared := self.kv_cache.shared([(r.thread, ids) for r, ids in prompts], room):
                replies = [self._continuation(request) for request, _ in prompts]
                extend(self.model, replies, shared[0], shared[1].step)
                return replies
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        return []

    def _on_threads(self, prompts: list[tuple[Request, Ids]]) -> list[Continuation]:
        replies = [self._continuation(request) for request, _ in prompts]

        def next_logits(rows: Iterable[int]) -> torch.Tensor:
            jobs = [
                (prompts[row][0].thread, Job((*prompts[row][1], *replies[row].tokens), n_logits=1))
                for row in rows
            ]
            return torch.cat(self.kv_cache.logits(jobs))

        extend(self.model, replies, next_logits(range(len(replies))), next_logits)
        return replies

    def _decoding(self, request: Request) -> Decoding:
        until = None if self.thinking_tokens else request.until
        until = until if request.max_tokens else thoughts.ENDED  # only its thought is wanted
        most = request.max_tokens + self.thinking_tokens
        return Decoding(most, until, end_ids(self.model), request.temperature)

    def _continuation(self, request: Request) -> Continuation:
        constraint = Constraint(self.model, request.grammar).allowed if request.grammar else None
        logp: list[float] | None = [] if request.weighed else None
        return Continuation(self._decoding(request), request.seed, constraint, logp=logp)


def _weighed_mark(request: Request) -> list[bool]:
    """What a weighed request adds to a key. Others add nothing, so stored keys stay valid."""
    return [True] * request.weighed


def _option_endings(
    model: LanguageModel, tail: str, options: tuple[str, ...]
) -> list[tuple[int, Ids]]:
    """For each option: how many of the prompt's last tokens it replaces, and with which.

    This is not a method, as a cached method would make a cycle and keep a dropped backend's model
    in memory.
    """
    prompt = engine.encode(model, tail)
    joined = [with_answer(model, prompt, option) for option in options]
    return [(len(prompt.ids) - start, ids[start:]) for ids, start in joined]


CHARACTERS_PER_TOKEN = 3
SEEDS_APART = 1000  # so the samples of neighbouring seeds differ


def samples(request: Request, texts: Sequence[str], seed: int) -> list[Request]:
    """A copy of `request` for each text, each with a different seed even if texts are equal."""
    return [
        replace(request, text=text, seed=(crc32(text.encode()) + SEEDS_APART * seed + i) % 2**31)
        for i, text in enumerate(texts)
    ]


def replies_to(backend: Backend, requests: Sequence[Request], label: str) -> list[Reply]:
    """A reply to each request, in batches. Their threads are ignored, and all threads then end."""
    replies: dict[int, Reply] = {}
    if not requests:
        return []
    with progress(label, len(requests)) as bar:
        for batch in _batches(backend, requests):
            asked = [replace(requests[i], thread=thread) for thread, i in enumerate(batch)]
            replies |= zip(batch, backend.ask(asked), strict=True)
            bar.update(len(batch))
    backend.forget()
    return [replies[i] for i in range(len(requests))]


def _batches(backend: Backend, requests: Sequence[Request]) -> Iterator[list[int]]:
    """The indices of the requests in each batch that fits in memory.

    Samples of one text share its memory, if the other texts have about as many samples.
    """
    longest = max(requests, key=lambda request: len(request.text))
    room = backend.side_by_side(longest)  # in threads
    length = len(longest.text) + len(str(longest.earlier))
    reply_share = longest.max_tokens / (longest.max_tokens + length / CHARACTERS_PER_TOKEN)
    by_text = defaultdict(list)
    for i, request in enumerate(requests):
        by_text[request.text].append(i)
    group_size = max(1, int((room - 2) / reply_share))
    groups = [
        indices[i : i + group_size]
        for indices in by_text.values()
        for i in range(0, len(indices), group_size)
    ]
    groups.sort(key=len, reverse=True)
    while groups:
        slots = len(groups[0])
        fitting = max(1, int(room / (2 + slots * reply_share if slots > 1 else 1)))
        taken = [group for group in groups[:fitting] if 2 * len(group) >= slots]
        yield [i for group in taken for i in group]
        groups = groups[len(taken) :]
