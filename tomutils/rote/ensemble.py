"""Programs weighed by a trajectory, which together predict an agent's next action."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from scipy.special import softmax

from tomutils.rote.logs import checked_object
from tomutils.rote.programs import Program, ProgramError
from tomutils.rote.trajectories import Step, checked_action, checked_observation
from tomutils.rote.world import ACTIONS, Observation


@dataclass(frozen=True)
class Noise:
    """An agent takes its program's action with probability 1 − ε, and otherwise any other."""

    epsilon: float
    actions: tuple
    lesson: Any = field(compare=False, repr=False)

    def logp(self, matches: Sequence[bool]) -> np.ndarray:
        return self.lesson.step_logp(matches, self.epsilon, len(self.actions))

    def tally(self, votes: Sequence, log_weights: np.ndarray) -> dict[Any, float]:
        return self.lesson.tally(votes, log_weights, self.actions)


@dataclass(eq=False)
class Ensemble:
    """Weighted programs that vote on actions. `infer` makes one; `copy.copy` is independent."""

    programs: list[Program]  # the most probable first, as `infer` left them
    log_weights: np.ndarray
    noise: Noise
    memories: list = field(repr=False)
    failures: list[ProgramError] = field(default_factory=list)  # of programs that were dropped
    frozen: bool = False  # if true, `observe` leaves the weights alone
    is_log: bool = False  # if true, observations are any JSON objects

    @property
    def weights(self) -> np.ndarray:
        return softmax(self.log_weights) if self.programs else np.zeros(0)

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        """Each action's share of the weight. Failing programs abstain; if all do, it is uniform."""
        votes = [
            None if isinstance(a, ProgramError) else a
            for _, a, _ in self._run_programs(observation)
        ]
        return self.noise.tally(votes, self.log_weights)

    def predict(self, observation: Observation) -> Any:
        """The action with the most weight. The programs do not advance."""
        return choose(self.probabilities(observation), observation)

    def observe(self, observation: Observation, action: Any) -> None:
        """Advance each program past a step, and reweigh it. One that fails is dropped."""
        if self.noise.actions == ACTIONS and not self.is_log:
            action = checked_action(action, "The step")
        results = list(self._run_programs(observation))
        failed = {i: outcome for i, outcome, _ in results if isinstance(outcome, ProgramError)}
        alive = [(i, outcome, memory) for i, outcome, memory in results if i not in failed]
        evidence = self.noise.logp([outcome == action for _, outcome, _ in alive])
        self.log_weights = self.log_weights[[i for i, _, _ in alive]] + evidence * (not self.frozen)
        self.programs = [self.programs[i] for i, _, _ in alive]
        self.memories = [memory for _, _, memory in alive]
        self.failures = [*self.failures, *failed.values()]

    def restart(self) -> None:
        """Begin a new episode of the same agent: the weights stay, and the programs restart."""
        self.memories = [None] * len(self.programs)

    def _run_programs(self, observation: Observation) -> Iterator[tuple[int, Any, Any]]:
        if self.is_log:
            observation = checked_object(observation, "The step")
        elif self.noise.actions == ACTIONS:
            observation = checked_observation(observation, "The step")
        for i, (program, memory) in enumerate(zip(self.programs, self.memories, strict=True)):
            try:
                (action,), after = program.run([observation], memory)
            except ProgramError as error:
                action, after = error, None
            yield i, action, after


def votes_of(program: Program, memory: Any, observations: Sequence[Observation]) -> list:
    """A program's action at each observation, with None from its first failure on."""
    with suppress(ProgramError):
        return program.run(observations, memory)[0]
    votes: list = []
    with suppress(ProgramError):
        for observation in observations:
            (action,), memory = program.run([observation], memory)
            votes.append(action)
    return votes + [None] * (len(observations) - len(votes))


def likeliest(probabilities: dict[Any, float]) -> list:
    """The actions that tie for the highest probability."""
    top = max(probabilities.values())
    return [action for action, p in probabilities.items() if math.isclose(p, top)]


def choose(probabilities: dict[Any, float], observation: Observation) -> Any:
    """The likeliest action. Ties are broken at random, but alike for the same observation."""
    return random.Random(str(observation)).choice(likeliest(probabilities))


# Returns a changed program, and log(chance of changing back / chance of this change).
Kernel = Callable[[Program, random.Random], tuple[Program, float]]


@dataclass(frozen=True)
class Replay:
    """One program's run over a trajectory: its weights and its final memory."""

    beats_chance: bool
    log_weights: np.ndarray  # after the first 0, 1, 2, ... steps
    memory: object


class Evidence:
    """A trajectory, and how each program tried so far fares on it. Each is replayed once."""

    def __init__(self, steps: Sequence[Step], noise: Noise, use_prior: bool = True) -> None:
        self.steps, self.noise, self.use_prior = steps, noise, use_prior
        self.replays: dict[Program, Replay] = {}
        self.failures: dict[Program, ProgramError] = {}

    def runs(self, program: Program) -> bool:
        """Whether a program gets through the trajectory. Its replay or its failure is kept."""
        if program not in self.replays and program not in self.failures:
            try:
                actions, memory = program.run([step["observation"] for step in self.steps])
            except ProgramError as error:
                self.failures[program] = error
                return False
            matches = [a == step["action"] for a, step in zip(actions, self.steps, strict=True)]
            log_prior, step_logp = program.log_prior * self.use_prior, self.noise.logp(matches)
            log_weights = self.noise.lesson.log_weights(log_prior, step_logp)
            beats_chance = fmean(matches) > 1 / len(self.noise.actions)
            self.replays[program] = Replay(beats_chance, log_weights, memory)
        return program in self.replays

    def n_useful(self, programs: Sequence[Program]) -> int:
        """The number of programs that run, and match the steps better than chance."""
        return sum(self.runs(p) and self.replays[p].beats_chance for p in programs)

    def log_weight(self, program: Program) -> float:
        """The log of prior times likelihood, after all the steps."""
        return self.replays[program].log_weights[-1]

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
