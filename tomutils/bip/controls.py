"""Policies that know nothing about households, to show what a prompt gives away."""

import math
import re
from collections.abc import Callable

from tomutils.bip.lesson import SLIP
from tomutils.bip.prompts import Wording
from tomutils.bip.steps import Policy, Step


def copying(wording: Wording) -> Policy:
    """A policy that prefers an action whose words are all in the prompt's belief line."""

    def named_in_belief(step: Step) -> list[bool]:
        belief_words = set(
            re.findall(r"\w+", wording.prompt(step).splitlines()[2].partition("): ")[2])
        )
        return [set(wording.answer(action).split()) <= belief_words for action in step.actions]

    return _preferring(named_in_belief)


def unknowing() -> Policy:
    """A policy that cannot read cues, and uses only "seen there" and the cabinets' letters."""

    def is_possible(step: Step, action: str) -> bool:
        if step.seen or action == step.goal:
            return step.seen and action == step.goal
        return action in step.belief or not action.endswith(" kitchen cabinet")

    return _preferring(lambda step: [is_possible(step, action) for action in step.actions])


def _preferring(preferred: Callable[[Step], list[bool]]) -> Policy:
    """A policy that shares nearly all its probability among the `preferred` actions."""

    def action_logp(step: Step) -> dict[str, float]:
        weights = {a: SLIP + liked for a, liked in zip(step.actions, preferred(step), strict=True)}
        total = sum(weights.values())
        return {action: math.log(weight / total) for action, weight in weights.items()}

    return lambda steps: list(map(action_logp, steps))
