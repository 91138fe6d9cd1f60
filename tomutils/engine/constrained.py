"""Constrained decoding: llguidance rules out each token that would leave a grammar."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import llguidance.hf
import numpy as np
import torch
from llguidance import LLMatcher

from tomutils.engine.generation import end_ids
from tomutils.engine.model import LanguageModel
from tomutils.errors import TomutilsError


class Constraint:
    """Tracks one reply through a Lark grammar, to say which tokens may come next."""

    def __init__(self, model: LanguageModel, lark: str) -> None:
        self._matcher, self._read = _compiled(model.tokenizer, end_ids(model), lark).deep_copy(), 0

    def allowed(self, logits: torch.Tensor, written: Sequence[int]) -> torch.Tensor:
        """`logits` with minus infinity for every token that cannot follow those `written`."""
        self._matcher.consume_tokens(list(written[self._read :]))
        self._read = len(written)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise TomutilsError(f"The grammar cannot be followed: {self._matcher.get_error()}")
        mask = np.unpackbits(bits, count=logits.shape[-1], bitorder="little")  # 0 for padding ids
        return logits.masked_fill(torch.from_numpy(mask == 0).to(logits.device), -torch.inf)


@lru_cache(maxsize=4)
def _compiled(tokenizer: Any, ends: tuple[int, ...], lark: str) -> LLMatcher:
    grammar = LLMatcher.grammar_from_lark(lark)
    if problem := LLMatcher.validate_grammar(grammar):  # the matcher itself would not raise
        raise TomutilsError(f"The grammar is not valid: {problem}")
    return LLMatcher(llguidance.hf.from_tokenizer(tokenizer, eos_token=list(ends)), grammar)
