"""The method, copied from the cells of 05 by `make describe`. Edit it there."""

import copy
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from tomutils.rote.ensemble import Evidence, Kernel, choose, likeliest
from tomutils.rote.programs import Forecaster, Program
from tomutils.rote.trajectories import Step
from tomutils.rote.world import World, distance


def step_logp(matches: Sequence[bool], epsilon: float, n_actions: int) -> np.ndarray:
    """The log-probability of each of the agent's actions, if it follows one program."""
    return np.log(np.where(matches, 1 - epsilon, epsilon / (n_actions - 1)))


def log_weights(log_prior: float, steps_logp: np.ndarray) -> np.ndarray:
    """The log of a program's prior times its likelihood, after 0, 1, 2, ... steps."""
    return log_prior + np.concatenate([[0], steps_logp.cumsum()])


def systematic(weights: np.ndarray, rng: random.Random) -> np.ndarray:
    """Resampled indices, in which i appears n × weights[i] times, rounded up or down."""
    points = (rng.random() + np.arange(len(weights))) / len(weights)
    return np.searchsorted(weights.cumsum(), points, side="right").clip(max=len(weights) - 1)


def smc(
    programs: Sequence[Program], evidence: Evidence, vary: Kernel | None, rng: random.Random
) -> tuple[list[Program], np.ndarray]:
    """The particles and their weights after the last step. `evidence` keeps every program met."""
    particles, gained = list(programs), np.zeros(len(programs))
    for seen in range(1, len(evidence.steps) + 1):
        gained += [evidence.tempered(p, seen) - evidence.tempered(p, seen - 1) for p in particles]
        weights = softmax(gained)
        if 1 / (weights**2).sum() < len(particles) / 2:  # the effective sample size
            particles = [particles[i] for i in systematic(weights, rng)]
            gained = np.zeros(len(particles))
            if vary:
                for _ in range(2):  # Metropolis–Hastings steps
                    particles = [evidence.moved(p, seen, vary, rng) for p in particles]
    return particles, softmax(gained)


def tally(votes: Sequence, voters_log_weights: np.ndarray, actions: tuple) -> dict[Any, float]:
    """Each action's share of the weight. A program that fails votes None, and abstains."""
    cast = [i for i, vote in enumerate(votes) if vote is not None]
    if not cast:
        return dict.fromkeys(actions, 1 / len(actions))
    shares = dict.fromkeys(actions, 0.0)
    for i, weight in zip(cast, softmax(voters_log_weights[cast]), strict=True):
        shares[votes[i]] += float(weight)
    return shares


def credit(probabilities: dict[Any, float], truth: Any) -> float:
    """The score of one prediction. A tie among j actions that includes the truth scores 1/j."""
    best = likeliest(probabilities)
    return (truth in best) / len(best)


def rolled_out(forecaster: Forecaster, steps: Sequence[Step]) -> Iterator[tuple]:
    """For each step of playing on alone: whether it is right, how far off, and the two actions."""
    forecaster, world = copy.copy(forecaster), World.seen_in(steps[0]["observation"])
    for step in steps:
        observation = world.observation()
        action = choose(forecaster.probabilities(observation), observation)
        forecaster.observe(observation, action)
        world, truth = world.after(action), World.seen_in(step["observation"]).after(step["action"])
        is_right = float(action == step["action"])
        yield is_right, distance(world.agent, truth.agent), action, step["action"]
