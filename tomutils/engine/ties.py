"""Check a stored text by breaking near-ties its way, as rounding may turn them the other way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch

from tomutils.engine.prompts import texts_after

_FAVOURED: ContextVar[tuple[str, float] | None] = ContextVar("favoured", default=None)


@contextmanager
def favouring(text: str, margin: float) -> Iterator[None]:
    """Within this block, a reply's tokens that go on with `text` gain `margin` in their logits."""
    before = _FAVOURED.set((text, margin))
    try:
        yield
    finally:
        _FAVOURED.reset(before)


def favoured(
    tokenizer: Any, logits: torch.Tensor, written: Sequence[int], end_ids: Sequence[int]
) -> torch.Tensor:
    """`logits` with the margin added to each token that continues the favoured text.

    Once `written` is the whole text, the `end_ids` gain the margin. Outside `favouring`, or once
    a reply has left the text, the result is `logits` itself.
    """
    if (wanted := _FAVOURED.get()) is None:
        return logits
    text, margin = wanted
    (so_far,) = texts_after(tokenizer, _any_prompt(tokenizer), [written])
    if not text.startswith(so_far):
        return logits
    rest, tokens_of = text[len(so_far) :], _tokens_by_text(tokenizer)
    going_on = [token for n in range(len(rest)) for token in tokens_of.get(rest[: n + 1], ())]
    gains = torch.zeros(len(logits))
    gains[going_on if rest else list(end_ids)] = margin
    return logits.float() + gains.to(logits.device)


@lru_cache(maxsize=1)
def _tokens_by_text(tokenizer: Any) -> dict[str, list[int]]:
    tokens_of = defaultdict(list)
    replies = [[token] for token in range(len(tokenizer))]
    for token, text in enumerate(texts_after(tokenizer, _any_prompt(tokenizer), replies)):
        tokens_of[text].append(token)
    return tokens_of


def _any_prompt(tokenizer: Any) -> list[int]:
    return tokenizer.encode("a", add_special_tokens=False)
