"""ROTE: propose programs, weigh them by the trajectory, and keep the best."""

import math
import random
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from tomutils.errors import TomutilsError, unknown
from tomutils.rote import grammar, lesson, logs
from tomutils.rote.domains import GRID
from tomutils.rote.ensemble import Ensemble, Evidence, Noise
from tomutils.rote.machines import Machine
from tomutils.rote.programs import FunctionProgram, Program
from tomutils.rote.sandbox import Sandboxed
from tomutils.rote.search import search
from tomutils.rote.trajectories import Step, check_actions, checked_steps
from tomutils.rote.world import ACTIONS
from tomutils.storage.fields import Count, Function, Whole, converted, shown, wanted
from tomutils.storage.userfiles import unique

# Takes the steps, the number of programs wanted and a seed. A string is Python source.
Proposer = Callable[[Sequence[Step], int, int], Sequence[Program | str]]

EPSILON, WEIGHTINGS = 0.05, ("posterior", "matches")
Chance = Annotated[float, Field(gt=0, lt=1), wanted("a number between 0 and 1")]
Actions = Annotated[tuple, wanted("a list of actions")]


class NoProgramWarning(UserWarning):
    """Every proposal failed, so the ensemble predicts uniformly."""


def infer(
    steps: Iterable[Step],
    proposer: Proposer | Sequence[Any] | None = None,
    *,
    n: int = 30,
    top_k: int = 10,
    epsilon: float = EPSILON,
    weighting: str = "posterior",
    rejuvenate: bool = True,
    seed: int = 0,
    actions: Sequence = ACTIONS,
    lesson: Any = lesson,
) -> Ensemble:
    """An ensemble of the `top_k` best of `n` proposed programs and those that rejuvenation adds.

    `weighting="matches"` is the authors' softmax of matches, with no prior and no `epsilon`.
    Outside the Construction grid, `actions` default to those seen. The proposer may be a list of
    programs, and a program may be a function from an observation to an action. A notebook passes
    its study's `lesson`, to weigh and resample by its own cells.
    """
    seed = converted(Whole, seed, "seed")
    n, top_k = converted(Count, n, "n"), converted(Count, top_k, "top_k")
    epsilon = converted(Chance, epsilon, "epsilon")
    if weighting not in WEIGHTINGS:
        raise unknown("weighting", weighting, WEIGHTINGS)
    is_custom = proposer is not None and getattr(proposer, "setting", None) is not GRID
    steps, actions, is_log = _checked_inputs(steps, actions, is_custom)
    proposes: Any = partial(_trees, actions) if is_log else search
    if isinstance(proposer, list | tuple):
        proposes, rejuvenate = lambda *_: proposer, False
    elif is_log and not is_custom and (for_log := getattr(proposer, "for_log", None)):
        proposes = for_log(actions)
    elif proposer is not None:
        proposes = converted(Function, proposer, "proposer")
    if weighting == "matches":  # the noise at which a match multiplies a weight by e
        epsilon = (len(actions) - 1) / (len(actions) - 1 + math.e)
    evidence = Evidence(steps, Noise(epsilon, actions, lesson), use_prior=weighting == "posterior")

    def propose(count: int, draw: int) -> list[Program]:
        drawn = proposes(steps, count, draw)
        if isinstance(drawn, str) or not isinstance(drawn, Iterable):
            returned = "one string" if isinstance(drawn, str) else shown(drawn)
            raise TomutilsError(f"A proposer must return a list of programs, not {returned}.")
        return list(filter(evidence.runs, [_as_program(proposal, actions) for proposal in drawn]))

    particles = propose(n, seed)
    if rejuvenate and proposer and (n_weak := n - evidence.n_useful(particles)) > 0:
        particles += propose(n_weak, seed + 1)
    if particles:
        lesson.smc(particles, evidence, vary if rejuvenate else None, random.Random(seed))
    else:
        reasons = "".join(f" One failed with: {e}" for e in list(evidence.failures.values())[:1])
        message = f"No program survived, so every action is predicted alike.{reasons}"
        warnings.warn(message, NoProgramWarning, stacklevel=2)
    return replace(best_of(evidence.replays, evidence, top_k), is_log=is_log)


def _checked_inputs(
    steps: Any, passed_actions: Sequence, has_proposer: bool
) -> tuple[list[Step], tuple, bool]:
    """The steps, the actions, and whether the steps are a log of JSON objects.

    With both `actions` and a proposer of one's own, observations are passed on as they are.
    """
    actions = converted(Actions, passed_actions, "actions")
    if not 2 <= len(set(actions)) == len(actions):
        raise TomutilsError("Give at least two actions, all different.")
    if isinstance(steps, pd.DataFrame):
        rows = enumerate(steps.itertuples(index=False, name=None), 1)
        steps = [unique(zip(steps.columns, row, strict=True), f"Step {n}") for n, row in rows]
    elif isinstance(steps, Iterable) and not isinstance(steps, str | Mapping):
        steps = list(steps)
    first = steps[0] if isinstance(steps, list) and steps else None
    if actions == ACTIONS:
        is_log = logs.is_log(first)
    else:
        is_log = isinstance(first, Mapping) and not (has_proposer and "observation" in first)
    if not is_log:
        return checked_steps(steps, actions), actions, False
    steps = logs.checked_log((f"Step {n}", step) for n, step in enumerate(steps, 1))
    if passed_actions is ACTIONS:
        return steps, logs.actions_seen(steps), True
    check_actions(steps, actions)
    return steps, actions, True


def _trees(actions: tuple, steps: Sequence[Step], n: int, seed: int) -> Sequence[Program]:
    from tomutils.rote.trees import trees  # scikit-learn is slow to import

    return trees(actions, steps, n, seed)


def _as_program(proposal: Any, actions: tuple) -> Program:
    if isinstance(proposal, str):
        return Sandboxed(proposal, actions)
    if hasattr(proposal, "run"):
        return proposal
    if not callable(proposal):
        raise TomutilsError(f"A proposer gave {shown(proposal)}, which is no program.")
    return FunctionProgram(proposal, actions)


def vary(program: Program, rng: random.Random) -> tuple[Program, float]:
    """A `Kernel` that redraws a part of a grammar's program. Other code comes back unchanged."""
    if not isinstance(program, Machine):
        return program, 0.0
    variant = Machine(grammar.vary(program.plan, rng))
    return variant, program.log_prior - variant.log_prior


def best_of(programs: Iterable[Program], evidence: Evidence, top_k: int) -> Ensemble:
    """An ensemble of the `top_k` programs with the most weight, among those that run.

    Every program met has an exact weight, so the particles' noisy counts are not needed.
    """
    running = filter(evidence.runs, dict.fromkeys(programs))
    best = sorted(running, key=evidence.log_weight, reverse=True)[:top_k]
    log_weights = np.array([evidence.log_weight(program) for program in best])
    memories = [evidence.replays[program].memory for program in best]
    return Ensemble(best, log_weights, evidence.noise, memories, list(evidence.failures.values()))
