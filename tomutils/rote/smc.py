"""Sequential Monte Carlo over programs."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from tomutils.rote.ensemble import Noise
from tomutils.rote.programs import Program, ProgramError
from tomutils.rote.trajectories import Step

MOVES = 2  # tried for each particle after a resampling

# A changed program, and the log of: the chance of changing back over that of this change.
Kernel = Callable[[Program, random.Random], tuple[Program, float]]


@dataclass(frozen=True)
class Replay:
    matches: list[bool]
    logp: np.ndarray  # of the first 0, 1, 2, ... steps
    memory: object


class Evidence:
    """A trajectory, and how each program tried so far fares on it. Each is replayed once."""

    def __init__(self, steps: Sequence[Step], noise: Noise, use_prior: bool = True) -> None:
        self.steps, self.noise, self.use_prior = steps, noise, use_prior
        self.replays: dict[Program, Replay] = {}
        self.failures: dict[Program, ProgramError] = {}

    def runs(self, program: Program) -> bool:
        if program not in self.replays and program not in self.failures:
            try:
                actions, memory = program.run([step["observation"] for step in self.steps])
            except ProgramError as error:
                self.failures[program] = error
                return False
            matches = [a == step["action"] for a, step in zip(actions, self.steps, strict=True)]
            logp = np.concatenate([[0], self.noise.logp(matches).cumsum()])
            self.replays[program] = Replay(matches, logp, memory)
        return program in self.replays

    def log_weight(self, program: Program, seen: int | None = None) -> float:
        """Prior times likelihood, after the first `seen` steps or all of them."""
        likelihood = self.replays[program].logp[-1 if seen is None else seen]
        return program.log_prior * self.use_prior + likelihood

    def tempered(self, program: Program, seen: int) -> float:
        """The prior comes in bit by bit, so that a long program is not lost before it can pay."""
        waiting = 1 - seen / len(self.steps)
        return self.log_weight(program, seen) - waiting * program.log_prior * self.use_prior


def smc(
    particles: Sequence[Program], evidence: Evidence, kernel: Kernel | None, rng: random.Random
) -> tuple[list[Program], np.ndarray]:
    """Particles and their weights after the last step. All the programs given must run."""
    particles, log_weights = list(particles), np.zeros(len(particles))
    for seen in range(1, len(evidence.steps) + 1):
        log_weights += [
            evidence.tempered(p, seen) - evidence.tempered(p, seen - 1) for p in particles
        ]
        weights = softmax(log_weights)
        if 1 / (weights**2).sum() < len(particles) / 2:  # the effective sample size
            particles = [particles[i] for i in systematic(weights, rng)]
            log_weights = np.zeros(len(particles))
            if kernel:
                for _ in range(MOVES):
                    particles = [_moved(p, evidence, seen, kernel, rng) for p in particles]
    return particles, softmax(log_weights)


def systematic(weights: np.ndarray, rng: random.Random) -> np.ndarray:
    """Resample so that index i appears n × weights[i] times, rounded up or down."""
    points = (rng.random() + np.arange(len(weights))) / len(weights)
    return np.searchsorted(weights.cumsum(), points, side="right").clip(max=len(weights) - 1)


def _moved(
    program: Program, evidence: Evidence, seen: int, kernel: Kernel, rng: random.Random
) -> Program:
    """One Metropolis–Hastings step."""
    other, correction = kernel(program, rng)
    if not evidence.runs(other):
        return program
    gain = evidence.tempered(other, seen) - evidence.tempered(program, seen) + correction
    return other if rng.random() < math.exp(min(gain, 0)) else program
