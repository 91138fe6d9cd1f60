"""Predictors that write no program."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from tomutils.models.backends import Backend, Reply, Request, replies_to, samples
from tomutils.rote.domains import GRID, Setting
from tomutils.rote.trajectories import Step
from tomutils.rote.world import Observation

HYPOTHESIS_TOKENS, FLOOR = 64, 0.03  # FLOOR is the share of each likelihood that is uniform
RECENT = 6  # the watched steps by which hypotheses are weighed
_WANTS = "The agent wants to"
_MIND = (
    (
        "Guess an agent's goal and its belief, in two short sentences. It drives a lift, and it "
        "did:\nrise until floor 5; wait 2 steps; fall until floor 0; rise until floor 5; wait ...",
        f"{_WANTS} ferry people to floor 5. It believes that it must keep rising until floor 5, "
        "then wait, then fall.",
    ),
)


@dataclass
class _Watcher:
    steps: Sequence[Step]

    def observe(self, observation: Observation, action: Any) -> None:
        self.steps = [*self.steps, {"observation": observation, "action": action}]

    def restart(self) -> None:
        """Do nothing: the history carries on into the new episode."""


class RepeatLast(_Watcher):
    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return {self.steps[-1]["action"]: 1.0}


class MostFrequent(_Watcher):
    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return _shares(Counter(step["action"] for step in self.steps))


class FrequencyTable(_Watcher):
    """Predicts from the first steps: action counts for this observation, or else overall."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps, self.after = steps, defaultdict[str, Counter](Counter)
        self.overall = Counter(step["action"] for step in steps)
        for step in steps:
            self.after[json.dumps(step["observation"], sort_keys=True)][step["action"]] += 1

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return _shares(self.after.get(json.dumps(observation, sort_keys=True), self.overall))


@dataclass
class BestRule(_Watcher):
    """Predicts by the rule, from an observation to an action, that best fits the first steps."""

    rules: Collection[Callable[[Observation], Any]]

    def __post_init__(self) -> None:
        def hits(rule: Callable) -> int:
            return sum(rule(step["observation"]) == step["action"] for step in self.steps)

        self.rule = max(self.rules, key=hits)

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return {self.rule(observation): 1.0}


def _shares(counts: Counter) -> dict[Any, float]:
    return {action: count / counts.total() for action, count in counts.items()}


@dataclass
class NaiveModel(_Watcher):
    """The paper's NLLM: a model continues the history, after the account that ROTE's model gets."""

    speaker: Backend
    setting: Setting = GRID

    def __post_init__(self) -> None:
        self.account = self.setting.account(self.steps)
        self.heeded = self.setting.heeded(self.steps) if self.setting.heeded else ()
        self.options = tuple(map(str, self.setting.names.values()))
        self.replies: dict[tuple[str, str], np.ndarray] = {}  # copies share them

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        (chances,) = self._chances([self.request(self.steps, observation)])
        return dict(zip(self.setting.names, chances, strict=True))

    def request(self, steps: Sequence[Step], observation: Observation) -> Request:
        """The prompt for the next action.

        A summary that heeds some fields is followed by those fields, and any other by every step.
        """
        setting, before = self.setting, steps[-1]["observation"] if steps else None
        heeded = {name: observation.get(name) for name in self.heeded}
        *layout, lead = setting.describe(heeded or observation, before).split("\n")
        summary = f"What it did:\n{self.account}" if setting.summarise else ""
        history = "Next:" if setting.heeded else f"Step by step:\n{setting.history(steps)}"
        text = "\n\n".join(filter(None, [setting.rules, summary, history]))
        return Request(0, "\n".join([text, *layout]), lead, self.options)

    def read(self, reply: Reply) -> np.ndarray:
        """Each action's probability in a reply, or equal ones if the reply is unreadable."""
        chances = reply.chances(self.options)
        return np.full(len(self.options), 1 / len(self.options)) if chances is None else chances

    def _chances(self, requests: list[Request]) -> np.ndarray:
        unasked = {(r.text, r.lead): r for r in requests if (r.text, r.lead) not in self.replies}
        replies = self.speaker.ask(list(unasked.values())) if unasked else []
        self.replies.update(zip(unasked, map(self.read, replies), strict=True))
        return np.array([self.replies[request.text, request.lead] for request in requests])


def propose_minds(
    speaker: Backend, setting: Setting, trajectories: Sequence[Sequence[Step]], n: int, seed: int
) -> list[list[str]]:
    """For each trajectory, `n` guesses in words at the agent's goal and belief."""
    template = Request(0, "", _WANTS, (), HYPOTHESIS_TOKENS, r"believes[^.]*\.", 0.8, earlier=_MIND)
    texts = [f"{setting.rules} It did:\n{setting.account(steps)}" for steps in trajectories]
    requests = [request for text in texts for request in samples(template, [text] * n, seed)]
    replies = replies_to(speaker, requests, "Proposing minds")
    minds = [f"{_WANTS} {reply.text.removeprefix(_WANTS).strip()}" for reply in replies]
    return [minds[start : start + n] for start in range(0, len(minds), n)]


@dataclass
class InversePlanner(NaiveModel):
    """In the style of AutoToM: the model proposes minds, each a goal and a belief.

    It then rates the actions under each mind, from the present state and the last action alone.
    The history reaches a prediction only through the minds and their posterior.
    """

    n_goals: int = 2
    seed: int = 0
    proposed: Mapping[str, list[str]] = field(default_factory=dict)  # minds, by their account
    goals: list[str] = field(init=False)
    log_weights: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.goals = (
            self.proposed.get(self.account)
            or propose_minds(self.speaker, self.setting, [self.steps], self.n_goals, self.seed)[0]
        )
        self.log_weights = np.zeros(len(self.goals))
        watched, self.steps = self.steps, self.steps[:-RECENT]
        for step in watched[-RECENT:]:
            self.observe(**step)

    def observe(self, observation: Observation, action: Any) -> None:
        taken = list(self.setting.names).index(action)
        self.log_weights = self.log_weights + np.log(self._policies(observation)[:, taken])
        super().observe(observation, action)

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        mixed = softmax(self.log_weights) @ self._policies(observation)
        return dict(zip(self.setting.names, mixed, strict=True))

    def _policies(self, observation: Observation) -> np.ndarray:
        """Each mind's probability of each action, shaped (mind, action)."""
        setting = self.setting
        situation = setting.situate or (lambda seen: setting.describe(seen, seen))
        last = setting.names[self.steps[-1]["action"]] if self.steps else "none"
        head = "\n\n".join(filter(None, [setting.rules, setting.rated]))
        requests = [
            Request(i, f"{head}\n\n{mind}", f"last {last}, {situation(observation)}", self.options)
            for i, mind in enumerate(self.goals)
        ]
        return (1 - FLOOR) * self._chances(requests) + FLOOR / len(self.options)
