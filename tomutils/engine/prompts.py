"""Text to tokens, and character offsets to token positions."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from tomutils.errors import TomutilsError

if TYPE_CHECKING:
    from tomutils.engine.model import LanguageModel

# The date that chat templates are told, so that prompts never change. Llama 3's own default.
TODAY = datetime(2024, 7, 26)
_FIELDS = {f"%{code}": TODAY.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
_FIELDS |= {f"%-{code}": str(int(_FIELDS[f"%{code}"])) for code in "dHIjmMS"}
# A template can be given data but no function, so this macro takes the place of its clock.
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace({code!r}, {value!r})" for code, value in _FIELDS.items())
    + " }}{% endmacro %}\n"
)
RAW = "raw text"
_BARE = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
# Thai, Lao, Tibetan, Myanmar, Khmer, Japanese and Chinese, and Korean, whose particles join on.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff"
)
_IN_WORD = rf"[^\W{_UNSPACED}]"
_MARK = "a message to look for"
# The shortest chat in which each role speaks.
_CHATS = {
    "user": ["user"],
    "system": ["system", "user"],
    "assistant": ["user", "assistant", "user"],
}


@dataclass(frozen=True)
class Prompt:
    """Exactly what the model is sent. Made by `encode` or `encode_chat`."""

    text: str
    ids: tuple[int, ...] = field(repr=False)
    offsets: tuple[tuple[int, int], ...] = field(repr=False, compare=False)
    format: str = RAW

    @property
    def last(self) -> int:
        """The position that predicts the answer."""
        return len(self.ids) - 1

    @cached_property
    def ids_as_json(self) -> str:
        return json.dumps(self.ids)

    @property
    def pieces(self) -> list[str]:
        """The text of each token; those that the tokenizer put first have none."""
        return [self.text[start:end] for start, end in self.offsets]

    def span(self, start: int, end: int) -> list[int]:
        """Positions of the tokens that overlap `text[start:end]`."""
        first = bisect_right(self.offsets, start, key=itemgetter(1))
        near = enumerate(self.offsets[first : bisect_left(self.offsets, end, key=itemgetter(0))])
        positions = [first + i for i, (a, b) in near if max(a, start) < min(b, end)]
        if not positions:
            raise TomutilsError(f"No token covers characters {start} to {end} of the prompt.")
        return positions

    def find(self, words: str, occurrence: int | None = None) -> list[int]:
        """Positions of `words` as whole words, so that "Ann" never matches "Anna".

        Words that occur more than once need an `occurrence`: 0 is the first, -1 the last.
        """
        matches = self.find_all(words)
        if occurrence is None and len(matches) == 1:
            occurrence = 0
        if occurrence is None or not -len(matches) <= occurrence < len(matches):
            remedy = "Pass an `occurrence` that exists" if matches else "Check its spelling"
            raise TomutilsError(f"{words!r} occurs {len(matches)} times in the prompt. {remedy}.")
        return matches[occurrence]

    def find_all(self, words: str) -> list[list[int]]:
        """The positions of each occurrence of `words`, as whole words."""
        return [self.span(*match.span()) for match in re.finditer(whole_words(words), self.text)]


def whole_words(words: str) -> str:
    """A pattern for `words`. In a script without spaces, any character may begin or end a word."""
    before = f"(?<!{_IN_WORD})" if re.match(f"(?!_){_IN_WORD}", words[:1]) else ""
    after = f"(?!{_IN_WORD})" if re.match(f"(?!_){_IN_WORD}", words[-1:]) else ""
    return before + re.escape(words) + after


def encode(model: "LanguageModel", text: str) -> Prompt:
    """Tokenise raw text, after any tokens that the tokenizer puts first, such as a BOS.

    Trailing spaces are dropped, because a space belongs to the word that follows it.
    """
    return encode_all(model, [text])[0]


def encode_chat(
    model: "LanguageModel", user: str, *, system: str = "", reply_start: str = ""
) -> Prompt:
    """One user turn in the model's chat template, with thinking turned off.

    It opens with a BOS only if the template writes one. Where the template has no system turn, or
    the model has no template, the system message opens the user's text. `Prompt.format` records
    which happened.
    """
    text, form = chat_text(model, user, system, reply_start)
    return encode_all(model, [text], form)[0]


def chat_text(
    model: "LanguageModel",
    user: str,
    system: str = "",
    reply_start: str = "",
    thinking: bool = False,
    earlier: Sequence[tuple[str, str]] = (),
) -> tuple[str, str]:
    """The text that `encode_chat` tokenises, and the name of its format.

    `earlier` holds exchanges that come before `user`, each a message and its reply.
    """
    joined = f"{system}\n\n{user}" if system else user
    if not model.tokenizer.chat_template:
        shown = "".join(f"{asked}\n{said}\n\n" for asked, said in earlier)
        return f"{shown}{joined}\n{reply_start}", RAW

    template = model.tokenizer.get_chat_template()

    def render(**turns: str) -> str:
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        messages[-1:-1] = messages_of(earlier)
        forms = _content_forms(model.tokenizer, template)
        shaped = [
            _shaped(message["role"], message["content"], forms[message["role"]])
            for message in messages
        ]
        return _rendered(model.tokenizer, template, shaped, thinking)

    try:
        text, form = render(system=system, user=user) if system else render(user=user), "chat"
    except TemplateError:
        text, form = "", ""
    if not text or system.strip() not in text:
        try:
            text, form = render(user=joined), "chat, system message in the user turn"
        except TemplateError as error:
            raise TomutilsError(f"The chat template of {model.name} fails: {error}") from error
    if not _content_forms(model.tokenizer, template)["user"]:
        raise TomutilsError(
            f"The chat template of {model.name} drops the user's message. Repair it, or set "
            "tokenizer.chat_template to None to send raw text."
        )
    if not thinking and text.rstrip().endswith("<think>"):  # some templates always open the block
        text += "\n</think>\n\n"
    return text + reply_start, form


@lru_cache(maxsize=8)
def _content_forms(tokenizer: Any, template: str) -> dict[str, str]:
    """For each role, how the template takes its message: as "text", as "parts", or not at all."""
    forms: dict[str, str] = {}

    def arrives(role: str, form: str, chat: Sequence[str]) -> bool:
        messages = [
            _shaped(speaker, _MARK, form)
            if speaker == role
            else _shaped(speaker, "Hello", forms["user"])
            for speaker in chat
        ]
        with suppress(TemplateError, TypeError):
            return _MARK in _rendered(tokenizer, template, messages, False)
        return False

    for role, chat in _CHATS.items():
        forms[role] = next((form for form in ("text", "parts") if arrives(role, form, chat)), "")
    return forms


def _shaped(role: str, text: str, form: str) -> dict[str, Any]:
    return {"role": role, "content": [{"type": "text", "text": text}] if form == "parts" else text}


def _rendered(tokenizer: Any, template: str, messages: list[dict], thinking: bool) -> str:
    return tokenizer.apply_chat_template(
        messages,
        chat_template=FIXED_CLOCK + template,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=thinking,
    )


def messages_of(exchanges: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
    """Chat messages for `exchanges`, each of which is a user's message and its reply."""
    return [
        {"role": role, "content": content}
        for exchange in exchanges
        for role, content in zip(("user", "assistant"), exchange, strict=True)
    ]


def token_ids(
    model: "LanguageModel", texts: Sequence[str], formats: Sequence[str] = ()
) -> list[tuple[int, ...]]:
    """The ids that `encode` gives, several times faster for many long texts.

    Texts from `chat_text` need their `formats`.
    """
    rows = model.tokenizer([text.rstrip(" ") for text in texts], **_BARE)["input_ids"]
    return _opened(model, rows, formats or [RAW] * len(texts))


def key_ids(model: "LanguageModel", texts: Sequence[str]) -> list:
    """The token ids of `texts` as the model reads them, for a cache key."""
    rows, opening = model.tokenizer(list(texts), verbose=False)["input_ids"], _opening(model)
    # Results stored without this addition were computed with a BOS at most.
    return rows if opening in ((), (model.tokenizer.bos_token_id,)) else [*rows, opening]


def texts_after(
    tokenizer: Any, prompt: Sequence[int], replies: Iterable[Sequence[int]]
) -> list[str]:
    """The text of each reply as it follows `prompt`.

    Decoding after the prompt's end keeps the leading space that SentencePiece would drop.
    """
    leads = [list(prompt[-n:]) for n in range(8, 12)]  # one of these starts between characters
    lead = next((ids for ids in leads if tokenizer.decode(ids)[:1] != "\ufffd"), leads[0])
    start = len(tokenizer.decode(lead))
    return [tokenizer.decode([*lead, *reply])[start:] for reply in replies]


def plain_vocabulary(tokenizer: Any) -> dict[str, int]:
    """The vocabulary without added tokens, in which a base model and its chat model may differ."""
    added_ids = tokenizer.added_tokens_decoder
    return {word: i for word, i in tokenizer.get_vocab().items() if i not in added_ids}


def _opening(model: "LanguageModel") -> tuple[int, ...]:
    """The tokens that the tokenizer puts first. An end token that it puts last is left off."""
    tokenizer = model.tokenizer
    encoding = tokenizer("a", return_special_tokens_mask=True)
    ids, added = encoding["input_ids"], encoding["special_tokens_mask"]
    start = added.index(0) if 0 in added else int(ids[:1] == [tokenizer.bos_token_id])
    ending = [token for token, is_added in zip(ids[start:], added[start:], strict=True) if is_added]
    if set(ending) - {tokenizer.eos_token_id, tokenizer.sep_token_id}:
        raise TomutilsError(
            f"The tokenizer of {model.name} puts {tokenizer.decode(ending)!r} after every text, so "
            "no answer can follow a prompt directly. Use another model."
        )
    return tuple(ids[:start])


def _opened(
    model: "LanguageModel", rows: list[list[int]], formats: Sequence[str]
) -> list[tuple[int, ...]]:
    """Each row of ids with the opening tokens put first, unless it has them or is a chat.

    A chat template writes its own opening.
    """
    n_known = len(model.outline._network.get_input_embeddings().weight)
    if (highest := max(map(max, filter(None, rows)), default=0)) >= n_known:
        raise TomutilsError(
            f"{model.name} has no embedding for the token {model.tokenizer.decode([highest])!r}. "
            "Its tokenizer has more tokens than its weights."
        )
    opening = _opening(model) if RAW in formats else ()
    return [
        tuple(ids) if form != RAW or (ids and ids[0] in opening) else (*opening, *ids)
        for ids, form in zip(rows, formats, strict=True)
    ]


def with_answer(model: "LanguageModel", prompt: Prompt, answer: str) -> tuple[tuple[int, ...], int]:
    """Tokenise prompt and answer together: the ids, and the position where the answer starts.

    One space joins them, unless the prompt ends in white space or in an opening quotation mark.
    """
    if not answer.strip():
        raise TomutilsError("An answer is empty. Give each candidate some text.")
    space = "" if re.search(r"""(\s|\s["'“«])\Z""", prompt.text[-2:]) else " "
    ids = encode_all(model, [prompt.text + space + answer.strip(" ")], prompt.format)[0].ids
    # Tokenisers may re-split the prompt's last characters once text follows them.
    changed = (i for i, (a, b) in enumerate(zip(prompt.ids, ids, strict=False)) if a != b)
    start = next(changed, len(prompt.ids))
    if not 0 < start < len(ids):
        raise TomutilsError(f"The answer {answer!r} merges with the prompt. End the prompt in ':'.")
    return ids, start


def encode_all(model: "LanguageModel", texts: Sequence[str], form: str = RAW) -> list[Prompt]:
    """`encode` for many texts, in one call of the tokenizer."""
    if not (texts := [text.rstrip(" ") for text in texts]):
        return []
    if not all(texts):
        raise TomutilsError("A prompt is empty. Give it some text.")
    encoding = model.tokenizer(texts, return_offsets_mapping=True, **_BARE)
    if "offset_mapping" not in encoding:
        raise TomutilsError(
            f"The tokenizer of {model.name} gives no character offsets. "
            "Use a checkpoint that has a tokenizer.json."
        )
    opened = _opened(model, encoding["input_ids"], [form] * len(texts))
    return [
        Prompt(text, ids, (*[(0, 0)] * (len(ids) - len(offsets)), *offsets), form)
        for text, ids, offsets in zip(texts, opened, encoding["offset_mapping"], strict=True)
    ]
