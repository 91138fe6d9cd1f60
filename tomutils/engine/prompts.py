"""Text to tokens, and character offsets to token positions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import TemplateError

from tomutils.engine.model import LanguageModel
from tomutils.errors import TomutilsError


@dataclass(frozen=True)
class Prompt:
    """Exactly what the model is sent. Made by `encode` or `encode_chat`."""

    text: str
    ids: tuple[int, ...] = field(repr=False)
    offsets: tuple[tuple[int, int], ...] = field(repr=False, compare=False)
    format: str = "raw text"

    @property
    def last(self) -> int:
        """The position that predicts the answer."""
        return len(self.ids) - 1

    @property
    def pieces(self) -> list[str]:
        """The text of each token; a BOS that the tokenizer added has none."""
        return [self.text[start:end] for start, end in self.offsets]

    def span(self, start: int, end: int) -> list[int]:
        """Positions of the tokens that overlap `text[start:end]`."""
        found = [i for i, (a, b) in enumerate(self.offsets) if max(a, start) < min(b, end)]
        if not found:
            raise TomutilsError(f"No token covers characters {start} to {end} of the prompt.")
        return found

    def find(self, words: str, occurrence: int | None = None) -> list[int]:
        """Positions of `words` as whole words, so that "Ann" never matches "Anna".

        Words that occur more than once need an `occurrence`: 0 is the first, -1 the last.
        """
        before = r"(?<!\w)" if words[:1].isalnum() else ""
        after = r"(?!\w)" if words[-1:].isalnum() else ""
        matches = list(re.finditer(before + re.escape(words) + after, self.text))
        if occurrence is None and len(matches) == 1:
            occurrence = 0
        if occurrence is None or not -len(matches) <= occurrence < len(matches):
            remedy = "Pass an `occurrence` that exists" if matches else "Check its spelling"
            raise TomutilsError(f"{words!r} occurs {len(matches)} times in the prompt. {remedy}.")
        return self.span(*matches[occurrence].span())


def encode(model: LanguageModel, text: str) -> Prompt:
    """Tokenise raw text, with one BOS if the tokenizer uses one.

    Trailing spaces are dropped, because a space belongs to the word that follows it.
    """
    return _encode(model, text, "raw text")


def encode_chat(
    model: LanguageModel, user: str, *, system: str = "", reply_start: str = ""
) -> Prompt:
    """One user turn in the model's chat template, with thinking turned off.

    Where the template has no system turn, or the model has no template, the system message
    opens the user's text. `Prompt.format` records which happened.
    """
    return _encode(model, *chat_text(model, user, system, reply_start))


def chat_text(
    model: LanguageModel, user: str, system: str = "", reply_start: str = "", thinking: bool = False
) -> tuple[str, str]:
    """The text that `encode_chat` tokenises, and the name of its format."""
    joined = f"{system}\n\n{user}" if system else user
    if not model.tokenizer.chat_template:
        return f"{joined}\n{reply_start}", "raw text"

    def render(**turns: str) -> str:
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return model.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=thinking
        )

    try:
        text, form = render(system=system, user=user) if system else render(user=user), "chat"
    except TemplateError:
        text, form = "", ""
    if not text or system.strip() not in text:
        text, form = render(user=joined), "chat, system message in the user turn"
    if not thinking and text.rstrip().endswith("<think>"):  # some templates always open the block
        text += "\n</think>\n\n"
    return text + reply_start, form


def token_ids(model: LanguageModel, texts: Sequence[str]) -> list[tuple[int, ...]]:
    """The ids that `encode` gives, several times faster for many long texts."""
    options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
    found = model.tokenizer([text.rstrip(" ") for text in texts], **options)["input_ids"]
    bos = _bos(model)
    return [tuple(ids) if tuple(ids[:1]) == bos else (*bos, *ids) for ids in found]


def plain_vocabulary(tokenizer: Any) -> dict[str, int]:
    """Without added tokens, in which a base model and its chat model may differ."""
    added_ids = tokenizer.added_tokens_decoder
    return {word: i for word, i in tokenizer.get_vocab().items() if i not in added_ids}


def _bos(model: LanguageModel) -> tuple[int, ...]:
    """The token that the tokenizer puts first, if it does."""
    bos = (model.tokenizer.bos_token_id,)
    return bos if tuple(model.tokenizer("a")["input_ids"][:1]) == bos else ()


def with_answer(model: LanguageModel, prompt: Prompt, answer: str) -> tuple[tuple[int, ...], int]:
    """Tokenise prompt and answer together: the ids, and the position where the answer starts.

    One space joins them, unless the prompt ends in white space or in an opening quotation mark.
    """
    if not answer.strip():
        raise TomutilsError("An answer is empty. Give each candidate some text.")
    space = "" if re.search(r"""(\s|\s["'“«])\Z""", prompt.text[-2:]) else " "
    ids = encode(model, prompt.text + space + answer.strip(" ")).ids
    # Tokenisers may re-split the prompt's last characters once text follows them.
    changed = (i for i, (a, b) in enumerate(zip(prompt.ids, ids, strict=False)) if a != b)
    start = next(changed, len(prompt.ids))
    if not 0 < start < len(ids):
        raise TomutilsError(f"The answer {answer!r} merges with the prompt. End the prompt in ':'.")
    return ids, start


def _encode(model: LanguageModel, text: str, form: str) -> Prompt:
    tokenizer, text = model.tokenizer, text.rstrip(" ")
    if not text:
        raise TomutilsError("A prompt is empty. Give it some text.")
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    if "offset_mapping" not in encoding:
        raise TomutilsError(
            f"The tokenizer of {model.name} gives no character offsets. "
            "Use a checkpoint that has a tokenizer.json."
        )
    ids, offsets = tuple(encoding["input_ids"]), tuple(encoding["offset_mapping"])
    if (bos := _bos(model)) and ids[:1] != bos:
        ids, offsets = bos + ids, ((0, 0), *offsets)
    return Prompt(text, ids, offsets, form)
