"""What a task is: prompts, a causal model with one variable, and a parser."""

import hashlib
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, InstanceOf

from tomutils.engine import Prompt, encode, encode_chat
from tomutils.errors import TomutilsError, unknown
from tomutils.storage.fields import (
    ONE_OR_MORE,
    ORDERED,
    Count,
    Index,
    Name,
    Text,
    as_text,
    convert_fields,
    converted,
    if_missing,
    plain,
    shown,
    wanted,
)

if TYPE_CHECKING:
    from tomutils.engine import LanguageModel

ID = "in distribution"
TOKENS = ("focus", "second-last", "last")  # where activations are stored
POSITIONS = ("first", "second", "third", "fourth")  # among an item's options
SPLITS = ("train", "train", "validation", "test", "test")  # an entity's hash picks one

Texts = Annotated[tuple[Text, ...], if_missing(()), wanted("a list of texts")]
Focus = Annotated[Index | None, if_missing(None), wanted("a place in the text, or None")]
Flag = Annotated[bool, BeforeValidator(plain), if_missing(False), wanted("True or False")]


@dataclass(frozen=True)
class Item:
    """One prompt. `gold` is the right value of the task's variable, if that is known."""

    text: Text
    gold: Annotated[Text | None, if_missing(None), wanted("text, a number or None")] = None
    _: KW_ONLY
    entities: Annotated[Texts, ONE_OR_MORE] = ()  # what no two splits may share; or else the text
    focus: Focus = None  # the focus token holds `text[focus - 1]`; by default, the last
    options: Annotated[Texts, ORDERED] = ()  # for a variable that points at one of them
    chat: Flag = False  # whether `text` is a user's turn
    system: Annotated[Text, if_missing("")] = ""
    prefill: Annotated[Text, if_missing("")] = ""  # opens the reply

    def __post_init__(self) -> None:
        convert_fields(self, Item)
        if not self.text.strip() or not 0 < (self.focus or 1) <= len(self.text.rstrip()):
            raise TomutilsError(f"An item needs text, and a focus within it: {self.text[:60]!r}.")

    @property
    def split(self) -> str | None:
        """The split of the item's entities, or None if they belong to different splits."""
        splits = set(map(split_of, self.entities or [self.text]))
        return splits.pop() if len(splits) == 1 else None

    def encode(self, model: "LanguageModel") -> Prompt:
        if self.chat:
            return encode_chat(model, self.text, system=self.system, reply_start=self.prefill)
        return encode(model, self.text + self.prefill)

    def positions(self, prompt: Prompt) -> list[int]:
        """The position in `prompt` of each of TOKENS."""
        text = self.text.strip()
        if text not in prompt.text:
            raise TomutilsError(
                f"The chat template altered {text[:60]!r}. Give the item chat=False."
            )
        start = prompt.text.rindex(text) - self.text.index(text)
        end = start + (self.focus or len(self.text.rstrip()))
        return [prompt.span(end - 1, end)[-1], max(prompt.last - 1, 0), prompt.last]


@dataclass(frozen=True)
class Parsed:
    """The variable's value in a reply, and the characters that gave it."""

    value: str  # a number is compared by its text, and reaches the task's `output` as it is
    start: Index
    end: Index

    def __post_init__(self) -> None:
        converted(Text, self.value, "Parsed.value")
        convert_fields(self, Parsed)
        if self.end < self.start:
            raise TomutilsError(f"{self} ends before it starts.")


def option_at(item: Item, position: str) -> str:
    """The output of a task whose variable is one of POSITIONS."""
    return item.options[POSITIONS.index(position)]


def _the_value(item: Item, value: str) -> str:
    return as_text(value)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error:
        raise ValueError from None


def _listed(value: Any) -> Any:
    """An iterable as a list, since a generator would be empty the second time that it is read."""
    return value if isinstance(value, Sequence) or not isinstance(value, Iterable) else list(value)


Prompts = Annotated[
    Mapping[Name, Annotated[Sequence[InstanceOf[Item]], BeforeValidator(_listed)]],
    wanted("a dict from each setting's name to a list of Items"),
]
Lessons = Annotated[
    Sequence[tuple[InstanceOf[Item], Text]],
    BeforeValidator(_listed),
    wanted("a list of (Item, reply) pairs"),
]
Pattern = Annotated[
    Annotated[str, AfterValidator(_pattern)] | None, wanted("the text of a regular expression")
]


@dataclass(frozen=True, eq=False)
class Task:
    """Prompts, a parser, and a causal model: prompt → variable (`Item.gold`) → `output`.

    `prompts` maps "in distribution", and the name of each shift, to its items.
    """

    name: Name
    prompts: Prompts
    parse: Annotated[Callable[[Item, str], Parsed | None], wanted("a function of (item, reply)")]
    output: Annotated[Callable[[Item, str], str], wanted("a function of (item, value)")] = (
        _the_value
    )
    _: KW_ONLY
    variable: Text = "the answer"
    tokens: Annotated[Texts, ONE_OR_MORE] = ("last",)  # where to look for the variable
    max_new_tokens: Count = 4
    until: Pattern = None  # a patched reply can be parsed once it matches this pattern
    lessons: Lessons = ()  # replies to tune on, if no model can do the task
    lessons_per_step: Count = 8
    source: Text = "your prompts"
    left_out: Mapping[str, int] = field(default_factory=dict)  # of each set, for their length

    def __post_init__(self) -> None:
        convert_fields(self, Task)
        if not self.prompts.get(ID):
            raise TomutilsError(f"Task {self.name!r} needs prompts under the key {ID!r}.")
        for name in self.prompts.keys() & {"train", "validation"}:
            raise TomutilsError(
                f"{name!r} names a split. Give that shift of {self.name!r} another name."
            )
        for token in self.tokens or [""]:
            if token not in TOKENS:
                raise unknown("token", token, TOKENS)

    @property
    def shifts(self) -> list[str]:
        return [name for name in self.prompts if name != ID]

    def read(self, item: Item, reply: str) -> Parsed | None:
        """The result of `parse` on a reply, checked to be a Parsed or None."""
        parsed = self.parse(item, reply)
        if not isinstance(parsed, Parsed | None):
            raise TomutilsError(
                f"The parser of {self.name!r} must return Parsed(value, start, end) or None, not "
                f"{shown(parsed)}."
            )
        return parsed

    def drawn(self, setting: str, split: str, seed: int) -> list[Item]:
        """A split's items in random order."""
        items = [item for item in dict.fromkeys(self.prompts[setting]) if item.split == split]
        return random.Random(f"{self.name} {split} {seed}").sample(items, len(items))


def split_of(entity: str) -> str:
    """The split that an entity's hash puts it in: "train", "validation" or "test"."""
    return SPLITS[int(hashlib.sha256(entity.encode()).hexdigest(), 16) % len(SPLITS)]
