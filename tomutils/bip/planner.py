"""Bayesian inverse planning: track each hypothesis's belief, and ask a policy about each step."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

from tomutils.bip import lesson
from tomutils.bip.facts import Fact, question_of
from tomutils.bip.parser import parse
from tomutils.bip.steps import Policy, Step
from tomutils.errors import TomutilsError
from tomutils.household.apartment import Apartment, Hypothesis, Question, Visit
from tomutils.storage.fields import Function, converted

if TYPE_CHECKING:
    from tomutils.bip.episode import Episode
    from tomutils.bip.reading import Reader


@dataclass(frozen=True)
class Answer:
    """The likelier option of a question, and the probability of each option."""

    choice: str  # "a" or "b"; a tie gives "a"
    posterior: dict[str, float]  # of both options
    episode: "Episode | None" = None  # what a reader understood, if there was one


class Mind:
    """What a person with a given goal and initial belief knows as they move about."""

    def __init__(
        self, apartment: Apartment, start: str, hypothesis: Hypothesis, lesson: Any = lesson
    ) -> None:
        self._updated = lesson.updated_belief
        self.apartment, self.goal, self.seen = apartment, hypothesis.goal, False
        self.containers = apartment.containers
        self.belief = {name: place.room for name, place in self.containers.items()}
        self.belief |= {room: room for room in apartment.rooms if apartment.surfaces(room)}
        self.belief.pop(hypothesis.ruled_out or "", None)
        self.update(Visit(start))

    def update(self, visit: Visit) -> None:
        """Update the belief: entering a room shows its surfaces, and opening shows the inside."""
        if visit.target in self.apartment.rooms:
            self.room, shown = visit.target, self.apartment.surfaces(visit.target)
        elif visit.opened:
            shown = [self.containers[visit.target]]
        else:
            return
        self.belief, self.seen = self._updated(
            self.belief, self.seen, self.goal, visit.target, shown
        )

    def step(self, visit: Visit | None, scene: str = "") -> Step:
        """The decision that led to `visit`. A visit of None is any action but fetching the goal."""
        here = [name for name, place in self.containers.items() if place.room == self.room]
        onwards = (*here, *(room for room in self.apartment.rooms if room != self.room))
        taken = onwards if visit is None else (visit.target,)
        actions = tuple(dict.fromkeys([*onwards, self.goal, *taken]))
        places, rooms = tuple(self.belief), tuple(self.belief.values())
        near = visit.near if visit else ()
        return Step(self.goal, self.room, places, self.seen, actions, taken, rooms, near, scene)


def track(
    question: Question, hypothesis: Hypothesis, lesson: Any = lesson
) -> tuple[list[Step], tuple[str, ...]]:
    """The story's decisions under `hypothesis`, and the belief that the person ends with."""
    mind, steps = Mind(question.apartment, question.start, hypothesis, lesson), []
    for visit in question.visits:
        steps.append(mind.step(visit, question.scene))
        mind.update(visit)
    if question.visits and question.visits[-1].closed:  # they left its contents where they were
        steps.append(mind.step(None, question.scene))
    return steps, tuple(mind.belief)


def log_sum(logps: Sequence[float]) -> float:
    """The log of the summed probabilities. On a few numbers, SciPy's takes 50 times as long."""
    top = max(logps)
    return float(top + math.log(math.fsum([math.exp(logp - top) for logp in logps])))


def step_logp(steps: Sequence[Step], policy: Policy) -> list[float]:
    """The log-probability of what the person did at each step."""
    policies = policy(steps)
    policies = list(policies) if isinstance(policies, Iterable) else []
    try:
        pairs = list(zip(steps, policies, strict=True))
        taken_logp = [log_sum([logp[a] for a in step.taken]) for step, logp in pairs]
    except (KeyError, TypeError, ValueError):
        taken_logp = [math.nan]
    if not all(map(math.isfinite, taken_logp)):
        raise TomutilsError(
            "A policy must return a dict for each step, with a finite log-probability for every "
            "action in step.taken."
        )
    return taken_logp


def answers(
    questions: Sequence[Question], policy: Policy = lesson.rational, lesson: Any = lesson
) -> list[Answer]:
    """The answer to each question, from one call of the policy."""
    tracked = [[track(question, h, lesson) for h in question.hypotheses] for question in questions]
    logp = iter(step_logp([s for tracks in tracked for steps, _ in tracks for s in steps], policy))
    results = []
    for question, tracks in zip(questions, tracked, strict=True):
        priors = [lesson.prior(question, hypothesis) for hypothesis in question.hypotheses]
        posterior = lesson.posterior(
            priors, [list(islice(logp, len(steps))) for steps, _ in tracks]
        )
        first_option = question.options[0]
        # An option is about the belief now, and looking may have changed it since the start.
        agrees = [
            h.goal == first_option.goal
            and (not first_option.place or (first_option.place in belief) == first_option.inside)
            for h, (_, belief) in zip(question.hypotheses, tracks, strict=True)
        ]
        chance_of_a = sum(compress(posterior, agrees)) / sum(posterior)
        results.append(
            Answer("a" if chance_of_a >= 0.5 else "b", {"a": chance_of_a, "b": 1 - chance_of_a})
        )
    return results


def answer(
    question_text: str | list[Fact],
    policy: Policy | None = None,
    *,
    reader: "Reader | None" = None,
) -> Answer:
    """The likelier option of a question, in the style of MMToM-QA or as a list of facts.

    The default policy needs no model. With a `reader`, which is a model, its name or an `Endpoint`,
    the text is in ordinary English, and what that model understood of it is printed.
    """
    policy = converted(Function, policy or lesson.rational, "policy")
    if isinstance(question_text, list):
        question = question_of(question_text)
    elif reader is None:
        question = parse(question_text)
    else:
        from tomutils.bip.reading import read  # torch is slow to import

        (reading,) = read([question_text], reader)
        print(reading)
        return replace(answers([reading.question], policy)[0], episode=reading.episode)
    return answers([question], policy)[0]
