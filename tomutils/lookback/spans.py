"""Named groups of tokens, found from where their words stand in the text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from tomutils.engine import Prompt, encode
from tomutils.errors import TomutilsError, unknown

if TYPE_CHECKING:
    from tomutils.engine import LanguageModel


@dataclass(frozen=True)
class Marked:
    """Text that belongs to a token group. Two prompts' members are matched by their `label`."""

    group: str
    label: str
    parts: Sequence["Part"]


Part = str | Marked


class Askable(Protocol):
    """A story with a question, from CausalToM or BigToM."""

    @property
    def parts(self) -> list[Part]: ...

    @property
    def options(self) -> tuple[str, ...]: ...

    @property
    def answer(self) -> str | None: ...


def framed(story: Sequence[Part], question: Sequence[Part]) -> list[Part]:
    """The parts of a prompt: the story, the question and the cue for the answer."""
    ending = Marked("QUES", "", ["Question: ", *question, "\nAnswer:"])
    return ["Story: ", Marked("STORY", "", story), "\n", ending]


def flatten(parts: Sequence[Part], text: str = "") -> tuple[str, list[tuple[Marked, int, int]]]:
    """`text` followed by `parts`, and the character offsets of each marked part."""
    marks = []
    for part in parts:
        if isinstance(part, str):
            text += part
        else:
            start = len(text)
            text, inner = flatten(part.parts, text)
            marks += [*inner, (part, start, len(text))]
    return text, marks


@dataclass(frozen=True, eq=False)
class Encoded:
    """A question as one model sees it."""

    question: Askable
    prompt: Prompt
    groups: dict[str, dict[str, list[int]]]  # group: label: positions

    @cached_property
    def text(self) -> str:
        """The story and question, without the instruction and examples before them."""
        return flatten(self.question.parts)[0]

    def members(self, group: str) -> dict[str, list[int]]:
        """The token positions of each member of `group`, by label."""
        if group not in self.groups:
            raise unknown("token group", group, self.groups)
        return self.groups[group]

    def tokens(self, *groups: str) -> list[int]:
        """The positions of one or more groups."""
        return sorted(at for g in groups for span in self.members(g).values() for at in span)


def locate(model: "LanguageModel", preamble: str, question: Askable) -> Encoded:
    """The question encoded after `preamble`, with the positions of its token groups."""
    text, marks = flatten(question.parts, preamble)
    prompt = encode(model, text)
    groups: dict[str, dict[str, list[int]]] = defaultdict(dict, LAST={"": [prompt.last]})
    for mark, start, end in marks:
        groups[mark.group][mark.label] = prompt.span(start, end)
    return Encoded(question, prompt, dict(groups))


class AlignmentError(TomutilsError):
    """A group's tokens in the original have no counterparts in the counterfactual."""


def align(
    original: Encoded, counterfactual: Encoded, group: str, *, from_end: bool = False
) -> tuple[list[int], list[int]]:
    """The group's matching positions in the two prompts. Spans of unequal length are refused.

    With `from_end`, they are matched from their last tokens back, as far as the shorter goes.
    """
    targets: list[int] = []
    sources: list[int] = []
    donors = counterfactual.members(group)
    for label, span in original.members(group).items():
        offsets = original.prompt.offsets
        words = original.prompt.text[offsets[span[0]][0] : offsets[span[-1]][1]].strip()
        if label not in donors:
            raise AlignmentError(f"{group}: the counterfactual has no {words!r}.")
        if len(span) != len(donors[label]) and not from_end:
            raise AlignmentError(
                f"{group}: {words!r} has {len(span)} tokens, its counterpart {len(donors[label])}."
            )
        length = min(len(span), len(donors[label]))
        targets += span[-length:]
        sources += donors[label][-length:]
    return targets, sources
