"""Policies that know nothing about households, to show what a prompt gives away."""

import math
import re
from collections.abc import Callable

from tomutils.bip.method.planner import SLIP, Policy, Step
from tomutils.bip.method.prompts import Wording

__all__ = ["copying", "unknowing"]


def copying(wording: Wording) -> Policy:
    """The one-line policy: prefer an action whose words are all in the prompt's belief."""

    def is_named(step: Step, action: str) -> bool:
        listed = wording.prompt(step).splitlines()[2].partition("): ")[2]
        return set(wording.answer(action).split()) <= set(re.findall(r"\w+", listed))

    return _preferring(is_named)


def unknowing() -> Policy:
    """All that cues leave to one who cannot read them: "seen there", and the cabinets' letters."""

    def is_possible(step: Step, action: str) -> bool:
        if step.seen or action == step.goal:
            return step.seen and action == step.goal
        return action in step.belief or not action.endswith(" kitchen cabinet")

    return _preferring(is_possible)


def _preferring(is_preferred: Callable[[Step, str], bool]) -> Policy:
    def one(step: Step) -> dict[str, float]:
        weights = {action: SLIP + is_preferred(step, action) for action in step.actions}
        total = sum(weights.values())
        return {action: math.log(weight / total) for action, weight in weights.items()}

    return lambda steps: list(map(one, steps))
