"""Stories in free text, each with a question and its answer."""

import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from tomutils.engine import TextPair
from tomutils.engine.prompts import whole_words
from tomutils.engine.text_pairs import Spans
from tomutils.errors import TomutilsError
from tomutils.lookback.spans import Part, flatten, framed
from tomutils.storage.fields import ORDERED, Name, Text, convert_fields, if_missing, wanted

MOST_CHARACTERS = 20_000
Optional = Annotated[Text, if_missing(""), wanted("text or None")]


@dataclass(frozen=True)
class TextStory:
    """A story in free text, with a question and its answer.

    Patching needs a `counterfactual` story or question, and the answer to that. A span is words
    that occur in both versions, or a pair: the story's words and the counterfactual's.
    """

    story: Name
    question: Name
    answer: Name
    choices: Annotated[tuple[Name, ...], if_missing(()), ORDERED, wanted("a list of texts")] = ()
    _: KW_ONLY
    type: Optional = ""  # its group in the accuracy table
    counterfactual: Optional = ""
    counterfactual_question: Optional = ""
    counterfactual_answer: Optional = ""
    spans: Spans = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        convert_fields(self, TextStory)
        if max(map(len, (self.text, self.counterfactual))) > MOST_CHARACTERS:
            raise TomutilsError(f"A story has at most {MOST_CHARACTERS:,} characters.")
        if self.choices and (self.answer not in self.choices or len(set(self.choices)) < 2):
            raise TomutilsError(
                f"The answer {self.answer!r} must be one of two or more choices: {self.choices}."
            )
        differs = bool(self.counterfactual or self.counterfactual_question)
        if differs != bool(self.counterfactual_answer) or (self.spans and not differs):
            raise TomutilsError(
                "Patching needs a counterfactual or a counterfactual_question, and a "
                "counterfactual_answer. Give both, or neither and no span."
            )
        if differs:
            self._check_spans(self.pair)

    @property
    def text(self) -> str:
        return _framed(self.story, self.question)

    @property
    def parts(self) -> list[Part]:
        """The text with its token groups, for an `Experiment`."""
        return framed([self.story], [self.question])

    @property
    def options(self) -> tuple[str, ...]:
        return self.choices or (self.answer,)

    @property
    def pair(self) -> TextPair:
        """The story and its counterfactual, as `engine.map_pairs` takes them."""
        if not self.counterfactual_answer:
            raise TomutilsError(f"The story {self.story[:40]!r} has no counterfactual.")
        story, question = self.counterfactual, self.counterfactual_question
        donor = _framed(story or self.story, question or self.question)
        return TextPair(self.text, donor, self.answer, self.counterfactual_answer, self.spans)

    @staticmethod
    def _check_spans(pair: TextPair) -> None:
        for name, words in pair.spans.items():
            in_story, in_donor = (words, words) if isinstance(words, str) else words
            counts = [
                len(re.findall(whole_words(phrase), text))
                for phrase, text in ((in_story, pair.prompt), (in_donor, pair.donor))
            ]
            if counts[0] != counts[1] or not counts[0]:
                raise TomutilsError(
                    f"Span {name!r}: {in_story!r} occurs {counts[0]} times in the story and "
                    f"question, and {in_donor!r} {counts[1]} times in the counterfactual. "
                    "Name words that occur equally often."
                )


def _framed(story: str, question: str) -> str:
    return flatten(framed([story], [question]))[0]
