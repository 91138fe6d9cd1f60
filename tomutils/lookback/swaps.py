"""Stories in which a drink is swapped, so that a character's belief can be false."""

import random
from dataclasses import dataclass, replace

from tomutils.lookback.spans import Marked, Part, flatten, framed
from tomutils.lookback.stories import Story, draw_story
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import CausalToM

# This prompt was chosen on the dev words, with SmolLM3-3B.
INSTRUCTION = (
    "Instruction: A character who cannot see what another does still believes that a container "
    "holds what they put in it."
)
EXAMPLE_KINDS = (  # (whether the swap is seen, what is asked)
    (False, "belief"), (True, "belief"), (False, "reality"), (False, "belief"),
    (True, "belief"), (False, "belief"), (True, "reality"), (False, "belief"),
    (True, "belief"), (False, "belief"), (False, "reality"), (True, "belief"),
)  # fmt: skip


@dataclass(frozen=True)
class Swap:
    """The story's first character fills its first container, and the second swaps the drink.

    `asked` is "belief", for what the first character thinks is in it, or "reality".
    """

    story: Story
    is_seen: bool
    asked: str = "belief"

    @property
    def parts(self) -> list[Part]:
        (owner, swapper), container = self.story.characters, self.story.containers[0]
        old, new = self.story.states
        events = (
            f"{owner} and {swapper} work in a busy restaurant. {owner} takes an opaque {container} "
            f"and fills it with {old}. Then {swapper} empties the {container} and fills it with "
            f"{new}. "
        )
        sight = f"{owner} {'can' if self.is_seen else 'cannot'} see what {swapper} does."
        question = {
            "belief": f"What does {owner} believe the {container} contains?",
            "reality": f"What does the {container} really contain?",
        }
        return framed([events, Marked("VIS", "", [sight])], [question[self.asked]])

    @property
    def text(self) -> str:
        return flatten(self.parts)[0]

    @property
    def options(self) -> tuple[str, ...]:
        return self.story.states

    @property
    def answer(self) -> str:
        old, new = self.story.states
        return old if self.asked == "belief" and not self.is_seen else new


@dataclass(frozen=True)
class Swaps(CausalToM):
    """CausalToM's draws, for a subject whose examples are swaps."""

    def prompted(self, subject: Subject) -> Subject:
        rng, kinds = random.Random("examples"), EXAMPLE_KINDS[: subject.shots]
        swaps = [Swap(draw_story(rng, split="train"), *kind) for kind in kinds]
        examples = [f"{swap.text} {swap.answer}" for swap in swaps]
        label = subject.label.replace(f", {subject.shots}-shot", f", {len(examples)}-shot")
        return replace(subject, label=label, preamble="\n\n".join([INSTRUCTION, *examples, ""]))
