"""Two texts that should get different answers, with the words that correspond."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from tomutils.errors import TomutilsError
from tomutils.storage.fields import Name, convert_fields, if_missing, wanted

Spans = Annotated[
    Mapping[Name, Name | tuple[Name, Name]],
    if_missing({}),
    wanted("a dict from names to words, or to pairs of words"),
]


@dataclass(frozen=True)
class TextPair:
    """A prompt and a donor, their answers, and named spans to patch.

    A span is words in both texts, or a pair: the prompt's words and the donor's.
    """

    prompt: Name
    donor: Name
    answer: Name
    donor_answer: Name
    spans: Spans = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        convert_fields(self, TextPair)
        if self.answer == self.donor_answer:
            raise TomutilsError(f"A pair needs two answers, but both are {self.answer!r}.")
