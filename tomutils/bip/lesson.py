"""The method, copied from the cells of 03 by `make describe`. Edit it there."""

import math
from collections.abc import Sequence

import numpy as np

from tomutils.bip.steps import Step
from tomutils.household.apartment import Hypothesis, Place, Question

Belief = dict[str, str]  # each suspected place, with its room


def updated_belief(
    belief: Belief, seen: bool, goal: str, looked_at: str, shown: Sequence[Place]
) -> tuple[Belief, bool]:
    """The belief after a look that shows some places, and whether the goal has now been seen."""
    for place in shown:
        if goal in place.items:
            return {place.name: place.room}, True
    if seen:
        return belief, True
    return {place: room for place, room in belief.items() if place != looked_at}, False


FAR, SLIP = 0.25, 1e-3  # both were checked on the development questions alone


def rational(steps: Sequence[Step]) -> list[dict[str, float]]:
    """Each action's log-probability, for one who fetches the goal once seen, and else searches."""
    policies = []
    for step in steps:
        weights = dict.fromkeys(step.actions, SLIP)
        if step.seen:
            weights[step.goal] += 1
        for place, room in zip(step.belief, step.belief_rooms, strict=True):
            if room != step.room:
                weights[room] += FAR
            elif not step.seen:
                weights[place] += 1
        total = sum(weights.values())
        policies.append({action: math.log(weight / total) for action, weight in weights.items()})
    return policies


def prior(question: Question, hypothesis: Hypothesis) -> float:
    """The weight of a hypothesis, with its `goal` and any place `ruled_out`, before any step."""
    return 1.0


def posterior(priors: Sequence[float], step_logp: Sequence[Sequence[float]]) -> list[float]:
    """Each hypothesis's probability, given the log-probability of each step under each."""
    totals = [math.fsum(steps) for steps in step_logp]
    best = max(totals)  # dividing by the best likelihood keeps a long story from underflowing
    weights = [p * math.exp(total - best) for p, total in zip(priors, totals, strict=True)]
    return [weight / sum(weights) for weight in weights]


def weak_to_strong(large: np.ndarray, expert: np.ndarray, naive: np.ndarray) -> np.ndarray:
    """Guided log-probabilities, before they are normalised, from those of the three models."""
    return large + (expert - naive)
