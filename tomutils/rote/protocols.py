"""The ways of scoring a method that predicts an agent."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import pandas as pd

from tomutils.progress import progress
from tomutils.rote import lesson
from tomutils.rote.ensemble import Ensemble, choose, votes_of
from tomutils.rote.episodes import Episode
from tomutils.rote.programs import Forecaster
from tomutils.rote.trajectories import Step

SINGLE, MULTI, NEW_LAYOUT, ROLLOUT = "single-step", "multi-step", "new layout", "roll-out"
FEEDBACK = "new layout, with feedback"
COLUMNS = [
    "method", "episode", "task", "protocol", "step", "accuracy", "distance", "predicted", "actual",
    "no_program",
]  # fmt: skip


Method = Callable[[Sequence[Step]], Forecaster]


def forecasts(
    forecaster: Forecaster, steps: Sequence[Step], feedback: bool = False
) -> Iterator[dict[Any, float]]:
    """A forecaster's probabilities at each step, when the true states are shown one by one.

    It takes its own guess for what the agent did. With `feedback` it is told the true action
    instead, and ROTE reweighs its programs.
    """
    forecaster = copy.copy(forecaster)
    if feedback and isinstance(forecaster, Ensemble):
        forecaster.frozen = False
    for step in steps:
        observation = step["observation"]
        yield (chances := forecaster.probabilities(observation))
        forecaster.observe(
            observation, step["action"] if feedback else choose(chances, observation)
        )


def _scored(
    forecaster: Forecaster, steps: Sequence[Step], lesson: Any, feedback: bool = False
) -> list[tuple]:
    """For each step: the score, no distance, and the predicted and actual actions.

    Frozen programs heed no action, so each can run through all steps at once.
    """
    step_chances: Iterable[dict] = forecasts(forecaster, steps, feedback)
    if isinstance(forecaster, Ensemble) and forecaster.frozen and steps and not feedback:
        observations = [step["observation"] for step in steps]
        votes = list(map(votes_of, forecaster.programs, forecaster.memories, repeat(observations)))
        step_chances = (
            forecaster.noise.tally([actions[t] for actions in votes], forecaster.log_weights)
            for t in range(len(steps))
        )
    return [
        (
            lesson.credit(chances, step["action"]),
            None,
            choose(chances, step["observation"]),
            step["action"],
        )
        for chances, step in zip(step_chances, steps, strict=True)
    ]


def predictions(
    method: Method, episode: Episode, protocols: Sequence[str], lesson: Any = lesson
) -> list[list]:
    """A row for each prediction in one episode, holding `COLUMNS` from "protocol" on.

    The single step is the first of the multi-step protocol.
    """
    fitted, future = method(episode.evidence), episode.future[: episode.horizon]
    scores = {MULTI: _scored(fitted, future, lesson)}
    scores[SINGLE] = scores[MULTI][:1]
    if ROLLOUT in protocols:
        scores[ROLLOUT] = list(lesson.rolled_out(fitted, future))
    fitted.restart()
    for protocol in filter(protocols.__contains__, (NEW_LAYOUT, FEEDBACK)):
        elsewhere = episode.elsewhere[: episode.horizon]
        scores[protocol] = _scored(fitted, elsewhere, lesson, feedback=protocol == FEEDBACK)
    no_program = isinstance(fitted, Ensemble) and not fitted.programs
    return [
        [protocol, step, *score, no_program]
        for protocol, step_scores in scores.items()
        for step, score in enumerate(step_scores, 1)
    ]


def evaluate(
    method: Method,
    episodes: Sequence[Episode],
    protocols: Sequence[str] = (MULTI,),
    label: str = "",
    predict: Callable[[Method, Episode, Sequence[str]], list[list]] = predictions,
) -> pd.DataFrame:
    """A table of one method's predictions on the episodes, with a row for each."""
    rows: list[list] = []
    with progress(label or "Predicting", len(episodes)) as bar:
        for episode in episodes:
            episode_rows = predict(method, episode, protocols)
            rows += [[label, episode.name, episode.task, *row] for row in episode_rows]
            bar.update()
    dtypes = {"step": int, "accuracy": float, "distance": float, "no_program": bool}
    return pd.DataFrame(rows, columns=COLUMNS).astype(dtypes)


def timed(method: Method, episode: Episode, horizon: int) -> list[float]:
    """The seconds spent after 0, 1, ... `horizon` predictions. All of them are really made."""
    started = time.perf_counter()
    pending = forecasts(method(episode.evidence), episode.future[:horizon])
    return [time.perf_counter() - started] + [time.perf_counter() - started for _ in pending]
