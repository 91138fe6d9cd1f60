"""A trajectory, and how each program fares on it."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tomutils.rote.ensemble import Noise
from tomutils.rote.programs import Program, ProgramError
from tomutils.rote.trajectories import Step

# A changed program, and the log of: the chance of changing back over that of this change.
Kernel = Callable[[Program, random.Random], tuple[Program, float]]


@dataclass(frozen=True)
class Replay:
    matches: list[bool]
    log_weights: np.ndarray  # after the first 0, 1, 2, ... steps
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
            log_prior, step_logp = program.log_prior * self.use_prior, self.noise.logp(matches)
            log_weights = self.noise.lesson.log_weights(log_prior, step_logp)
            self.replays[program] = Replay(matches, log_weights, memory)
        return program in self.replays

    def log_weight(self, program: Program, seen: int | None = None) -> float:
        """Prior times likelihood, after the first `seen` steps or all of them."""
        return self.replays[program].log_weights[-1 if seen is None else seen]

    def tempered(self, program: Program, seen: int) -> float:
        """`log_weight` with the prior brought in bit by bit, so that a long program can survive."""
        log_weights, waiting = self.replays[program].log_weights, 1 - seen / len(self.steps)
        return log_weights[seen] - waiting * log_weights[0]

    def moved(self, program: Program, seen: int, kernel: Kernel, rng: random.Random) -> Program:
        """The program after one Metropolis–Hastings step: a variant by `kernel`, or itself."""
        other, correction = kernel(program, rng)
        if not self.runs(other):
            return program
        gain = self.tempered(other, seen) - self.tempered(program, seen) + correction
        return other if rng.random() < math.exp(min(gain, 0)) else program
