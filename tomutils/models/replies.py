"""The one reader of replies: what a model chose, or that its reply is unreadable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tomutils.engine.thoughts import spoken
from tomutils.models.choices import choice_in
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import UNREADABLE

NEGLIGIBLE = 0.01  # with less probability on all the options together, the model meant none
TOO_MANY = UNREADABLE  # a larger share of unreadable replies leaves a claim untested


@dataclass(frozen=True)
class Reply:
    text: str = ""  # without any thought
    logp: dict[str, float] = field(default_factory=dict)  # of the options, where they were scored
    cut_off: bool = field(default=False, compare=False)  # whether a limit ended the text or thought
    # The text and log-probability of each token written, if they were asked for and are known.
    tokens: Sequence[Sequence] = field(default=(), compare=False, repr=False)
    thought: str = field(default="", compare=False, repr=False)  # before options scored in a chat

    @property
    def mass(self) -> float:
        """The probability of all the options together, where they were scored."""
        return sum(map(math.exp, self.logp.values())) if self.logp else math.nan

    def choice(self, options: Sequence[str], who: str = "") -> int | None:
        """The likeliest or the written option. None if the reply is unreadable."""
        chances = self.chances(options, who)
        return None if chances is None else int(chances.argmax())

    def chances(self, options: Sequence[str], who: str = "") -> np.ndarray | None:
        """Each option's probability. `who` is as in `choice_in`."""
        scored = np.exp([self.logp.get(option, -np.inf) for option in options])
        if self.text:
            written = choice_in(spoken(self.text), options, self.cut_off, who)
            if written is None:
                return None
            if not (scored[written] and scored.sum() >= NEGLIGIBLE):
                return np.eye(len(options))[written]
        return scored / scored.sum() if scored.sum() >= NEGLIGIBLE else None


def unless_unreadable(estimate: Estimate, *shares: float) -> Estimate:
    """`shares` are of unreadable replies, in each arm that `estimate` rests on.

    If one is too high, the estimate owes too much to our dice. It loses its interval, and with that
    any verdict but "inconclusive".
    """
    if any(share > TOO_MANY for share in shares):
        return estimate._replace(low=math.nan, high=math.nan)
    return estimate
