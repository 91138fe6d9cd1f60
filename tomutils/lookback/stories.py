"""CausalToM: stories in which each character fills one opaque container."""

import random
import tomllib
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, InstanceOf

from tomutils.errors import TomutilsError, unknown
from tomutils.lookback.spans import Marked, Part, flatten, framed
from tomutils.storage.fields import (
    ORDERED,
    Name,
    Whole,
    convert_fields,
    converted,
    if_missing,
    wanted,
)
from tomutils.storage.files import DATA
from tomutils.storage.userfiles import key

UNKNOWN = "unknown"
VISIBILITIES = ("plain", "blind", "one-way")


def _tidy(name: str) -> str:
    name = " ".join(name.split())
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError
    return name


def _visibility(text: str) -> str:
    if (visibility := {key(name): name for name in VISIBILITIES}.get(key(text))) is None:
        raise unknown("visibility", text, VISIBILITIES)
    return visibility


Names = Annotated[
    tuple[Annotated[Name, AfterValidator(_tidy)], ...], ORDERED, wanted("a list of printable names")
]
Word = Annotated[str, AfterValidator(_tidy), wanted("a name (`Story.ask` takes numbers)")]


@dataclass(frozen=True)
class Story:
    """Character k fills container k with state k, a drink.

    A "plain" story says nothing of who sees whom. In a "blind" one nobody sees the other, and in
    a "one-way" one the first character sees the second.
    """

    characters: Names
    containers: Names
    states: Names
    visibility: Annotated[Name, AfterValidator(_visibility), if_missing("plain")] = "plain"

    def __post_init__(self) -> None:
        convert_fields(self, Story)
        if UNKNOWN in map(str.casefold, self.states):
            raise TomutilsError(f"A state cannot be called {UNKNOWN!r}, as that is an answer.")
        kinds = self.characters, self.containers, self.states
        size = len(self.characters)
        if size < 2 or any(len(words) != size or len(set(words)) != size for words in kinds):
            raise TomutilsError(
                "A story needs two or more different characters, with a different container and "
                f"state for each, but has {kinds}."
            )

    @property
    def parts(self) -> list[Part]:
        parts: list[Part] = []
        for k, who in enumerate(self.characters):
            joint = "" if k == 0 else " and " if k == len(self.characters) - 1 else ", "
            parts += [joint, Marked("CHAR", f"{who} opening", [who])]
        parts.append(" work in a busy restaurant.")
        entities = zip(self.characters, self.containers, self.states, strict=True)
        for k, (who, container, state) in enumerate(entities):
            action: list[Part] = [
                "Then " if k else "",
                Marked("CHAR", f"{who} acting", [f"{who} takes"]),
                " an opaque ",
                Marked("OBJ", container, [f"{container} and"]),
                " fills it with ",
                Marked("STATE", state, [f"{state}."]),
            ]
            parts += [" ", Marked(f"ACT{k + 1}", "", action)]
        if self.visibility != "plain":
            first, second = self.characters[:2]
            can = "can" if self.visibility == "one-way" else "cannot"
            parts += [" ", Marked("VIS1", "", [f"{second} cannot see what {first} does."])]
            parts += [" ", Marked("VIS2", "", [f"{first} {can} see what {second} does."])]
        return parts

    def ask(self, character: int, container: int) -> "Question":
        """The question about a character and a container, each counted from 0."""
        size = len(self.characters)
        who, which = (
            converted(Whole, character, "character"),
            converted(Whole, container, "container"),
        )
        if not (-size <= who < size and -size <= which < size):
            raise TomutilsError(
                f"This story's places run from 0 to {size - 1}, so it cannot ask ({who}, {which})."
            )
        return Question(self, self.characters[who], self.containers[which])


@dataclass(frozen=True)
class Question:
    """What does `character` believe `container` holds? Either may be absent from the story."""

    story: Annotated[InstanceOf[Story], wanted("a Story")]
    character: Word
    container: Word

    def __post_init__(self) -> None:
        convert_fields(self, Question)
        story = self.story
        for asked, names in (self.character, story.characters), (self.container, story.containers):
            alike = [name for name in names if name.casefold() == asked.casefold()]
            if alike and asked not in names:
                raise TomutilsError(f"The story has {alike[0]!r}, not {asked!r}. Spell them alike.")

    @property
    def parts(self) -> list[Part]:
        question: list[Part] = [
            "What does ",
            Marked("QCHAR", "", [f"{self.character} believe"]),
            " the ",
            Marked("QOBJ", "", [f"{self.container} contains"]),
            "?",
        ]
        return framed(self.story.parts, question)

    @property
    def text(self) -> str:
        return flatten(self.parts)[0]

    @property
    def options(self) -> tuple[str, ...]:
        return (*self.story.states, UNKNOWN)

    @property
    def answer(self) -> str:
        story = self.story
        if self.character not in story.characters or self.container not in story.containers:
            return UNKNOWN
        who, which = story.characters.index(self.character), story.containers.index(self.container)
        watched = story.visibility == "one-way" and (who, which) == (0, 1)
        return story.states[which] if who == which or watched else UNKNOWN


@cache
def words(split: str) -> dict[str, list[str]]:
    """The characters, containers and states of the "train", "dev" or "test" split."""
    splits = tomllib.loads((DATA / "causaltom_words.toml").read_text(encoding="utf-8"))
    if split not in splits:
        raise unknown("split", split, splits)
    return splits[split]


def draw_story(
    rng: random.Random,
    visibility: str = "plain",
    *,
    split: str = "test",
    unlike: Story | None = None,
    size: int = 2,
) -> Story:
    """A random story of `size` characters, sharing no entity with the story `unlike`."""

    def draw(kind: str) -> tuple[str, ...]:
        taken = getattr(unlike, kind, ())
        return tuple(rng.sample([word for word in words(split)[kind] if word not in taken], size))

    return Story(draw("characters"), draw("containers"), draw("states"), visibility)
