"""The ways of scoring a method that predicts an agent."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Protocol

import pandas as pd

from tomutils.progress import progress
from tomutils.rote.ensemble import Ensemble, choose, likeliest, tally, votes_of
from tomutils.rote.episodes import Episode
from tomutils.rote.trajectories import Step
from tomutils.rote.world import Observation, World, distance

__all__ = ["timed"]

SINGLE, MULTI, NEW_LAYOUT, ROLLOUT = "single-step", "multi-step", "new layout", "roll-out"
COLUMNS = [
    "method", "episode", "task", "protocol", "step", "accuracy", "distance", "predicted", "actual",
    "no_program",
]  # fmt: skip


class Forecaster(Protocol):
    """It never changes an attribute in place, so `copy.copy` gives an independent one."""

    def probabilities(self, observation: Observation) -> dict[Any, float]: ...

    def observe(self, observation: Observation, action: Any) -> None: ...

    def restart(self) -> None:
        """The same agent begins a new episode."""


Method = Callable[[Sequence[Step]], Forecaster]


def credit(probabilities: dict[Any, float], truth: Any) -> float:
    """A tie of j actions that includes the truth scores 1/j."""
    best = likeliest(probabilities)
    return (truth in best) / len(best)


def forecasts(forecaster: Forecaster, steps: Sequence[Step]) -> Iterator[dict[Any, float]]:
    """Its probabilities at each step, when the true steps are shown one by one."""
    forecaster = copy.copy(forecaster)
    for step in steps:
        yield forecaster.probabilities(step["observation"])
        forecaster.observe(step["observation"], step["action"])


def teacher_forced(forecaster: Forecaster, steps: Sequence[Step]) -> Iterator[float]:
    """The credit for each of the `forecasts`."""
    for chances, step in zip(forecasts(forecaster, steps), steps, strict=True):
        yield credit(chances, step["action"])


def _scored(forecaster: Forecaster, steps: Sequence[Step]) -> list[tuple]:
    """Frozen programs never see the true actions, so each can run through all steps at once."""
    every: Iterable[dict] = forecasts(forecaster, steps)
    if isinstance(forecaster, Ensemble) and forecaster.frozen and steps:
        seen = [step["observation"] for step in steps]
        votes = list(map(votes_of, forecaster.programs, forecaster.memories, repeat(seen)))
        every = (
            tally([own[t] for own in votes], forecaster.log_weights, forecaster.noise.actions)
            for t in range(len(steps))
        )
    return [
        (
            credit(chances, step["action"]),
            None,
            choose(chances, step["observation"]),
            step["action"],
        )
        for chances, step in zip(every, steps, strict=True)
    ]


def rolled_out(forecaster: Forecaster, steps: Sequence[Step]) -> Iterator[tuple]:
    """The forecaster plays on alone: if it is right, how far off it is, and the two actions."""
    forecaster, world = copy.copy(forecaster), World.seen_in(steps[0]["observation"])
    for step in steps:
        observation = world.observation()
        action = choose(forecaster.probabilities(observation), observation)
        forecaster.observe(observation, action)
        world, truth = world.after(action), World.seen_in(step["observation"]).after(step["action"])
        gap = distance(world.agent, truth.agent)
        yield float(action == step["action"]), gap, action, step["action"]


def predictions(method: Method, episode: Episode, protocols: Sequence[str]) -> list[list]:
    """The last of `COLUMNS` for each. The single step is the first of the multi-step protocol."""
    fitted, future = method(episode.evidence), episode.future[: episode.horizon]
    scores = {MULTI: _scored(fitted, future)}
    scores[SINGLE] = scores[MULTI][:1]
    if ROLLOUT in protocols:
        scores[ROLLOUT] = list(rolled_out(fitted, future))
    if NEW_LAYOUT in protocols:
        fitted.restart()
        scores[NEW_LAYOUT] = _scored(fitted, episode.elsewhere[: episode.horizon])
    return [
        [protocol, step, *score, has_no_program(fitted)]
        for protocol, own in scores.items()
        for step, score in enumerate(own, 1)
    ]


def has_no_program(forecaster: Forecaster) -> bool:
    return isinstance(forecaster, Ensemble) and not forecaster.programs


def evaluate(
    method: Method,
    episodes: Sequence[Episode],
    protocols: Sequence[str] = (MULTI,),
    label: str = "",
    predict: Callable[[Method, Episode, Sequence[str]], list[list]] = predictions,
) -> pd.DataFrame:
    """A row for each prediction."""
    rows: list[list] = []
    with progress(label or "Predicting", len(episodes)) as bar:
        for episode in episodes:
            own = predict(method, episode, protocols)
            rows += [[label, episode.name, episode.task, *row] for row in own]
            bar.update()
    kinds = {"step": int, "accuracy": float, "distance": float, "no_program": bool}
    return pd.DataFrame(rows, columns=COLUMNS).astype(kinds)


def timed(method: Method, episode: Episode, horizon: int) -> list[float]:
    """The seconds spent after 0, 1, ... `horizon` predictions. All of them are really made."""
    started = time.perf_counter()
    made = teacher_forced(method(episode.evidence), episode.future[:horizon])
    return [time.perf_counter() - started] + [time.perf_counter() - started for _ in made]
