"""CausalToM: stories in which each character fills one opaque container."""

import random
import tomllib
from dataclasses import dataclass
from functools import cache

from tomutils.errors import TomutilsError, unknown
from tomutils.files import DATA

UNKNOWN = "unknown"
VISIBILITIES = ("plain", "blind", "one-way")


@dataclass(frozen=True)
class Story:
    """Character k fills container k with state k.

    A "plain" story says nothing of who sees whom. In a "blind" one nobody sees the other, and in
    a "one-way" one the first character sees the second.
    """

    characters: tuple[str, ...]
    containers: tuple[str, ...]
    states: tuple[str, ...]
    visibility: str = "plain"

    def __post_init__(self) -> None:
        if self.visibility not in VISIBILITIES:
            raise unknown("visibility", self.visibility, VISIBILITIES)
        kinds = self.characters, self.containers, self.states
        size = len(self.characters)
        if size < 2 or any(len(words) != size or len(set(words)) != size for words in kinds):
            raise TomutilsError(
                "A story needs two or more different characters, with a different container and "
                f"state for each, but has {kinds}."
            )

    @property
    def text(self) -> str:
        *others, final = self.characters
        sentences = [f"{', '.join(others)} and {final} work in a busy restaurant."]
        for k, who in enumerate(self.characters):
            action = (
                f"{who} takes an opaque {self.containers[k]} and fills it with {self.states[k]}."
            )
            sentences.append(f"Then {action}" if k else action)
        if self.visibility != "plain":
            first, second = self.characters[:2]
            can = "can" if self.visibility == "one-way" else "cannot"
            sentences.append(f"{second} cannot see what {first} does.")
            sentences.append(f"{first} {can} see what {second} does.")
        return " ".join(sentences)

    def ask(self, character: int, container: int) -> "Question":
        """The question about a character and a container, each counted from 0."""
        return Question(self, self.characters[character], self.containers[container])


@dataclass(frozen=True)
class Question:
    """What does `character` believe `container` holds? Either may be absent from the story."""

    story: Story
    character: str
    container: str

    @property
    def text(self) -> str:
        return (
            f"Story: {self.story.text}\n"
            f"Question: What does {self.character} believe the {self.container} contains?\n"
            "Answer:"
        )

    @property
    def answer(self) -> str:
        story = self.story
        if self.character not in story.characters or self.container not in story.containers:
            return UNKNOWN
        who, which = story.characters.index(self.character), story.containers.index(self.container)
        watched = story.visibility == "one-way" and (who, which) == (0, 1)
        return story.states[which] if who == which or watched else UNKNOWN


@dataclass(frozen=True)
class Pair:
    """An interchange intervention's two inputs, and the answer that a hypothesis predicts."""

    original: Question
    counterfactual: Question
    expected: str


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
) -> Story:
    """A random story, sharing no entity with the story `unlike`."""

    def draw(kind: str) -> tuple[str, ...]:
        taken = getattr(unlike, kind, ())
        return tuple(rng.sample([word for word in words(split)[kind] if word not in taken], 2))

    return Story(draw("characters"), draw("containers"), draw("states"), visibility)
