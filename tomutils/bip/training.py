"""The two stages of post-training, on simulated searches in the plain apartment."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TypedDict

from tomutils.bip import generated
from tomutils.bip.planner import Mind
from tomutils.bip.policies import Actor, logp_arrays
from tomutils.bip.prompts import Wording
from tomutils.bip.steps import Step
from tomutils.household.simulator import draw_episode

BATCH = 8  # steps in each batch
RAMBLING = "far end of the apartment and back, and then to the {}"


class Preference(TypedDict):
    """A stage-two example: a prompt, with a preferred and a rejected action."""

    prompt: str
    actions: list[str]
    reference: list[float]  # the stage-one model's log-probability of each action
    preferred: str
    rejected: str


def expert_steps(name: str, seed: int) -> Iterator[Step]:
    """Endless decisions of simulated people. Streams of different `name` share no episode."""
    rng = random.Random(f"{name} {seed}")
    while True:
        pool = []
        for _ in range(20):
            episode = draw_episode(rng, doubts=rng.random() < 0.3)
            mind = Mind(episode.apartment, episode.start, episode.truth)
            scene = " ".join(generated.scene_text(episode.apartment).split())
            for visit in episode.visits:
                pool.append(_varied(rng, mind.step(visit, scene), mind))
                mind.update(visit)
        yield from rng.sample(pool, len(pool))


def _varied(rng: random.Random, step: Step, mind: Mind) -> Step:
    """The step with its belief shuffled, as in the paper, and now and then some things nearby."""
    order = rng.sample(range(len(step.belief)), len(step.belief))
    belief, rooms = (tuple(listed[i] for i in order) for listed in (step.belief, step.belief_rooms))
    here = [place.name for place in mind.apartment.places if place.room == step.room]
    kinds = sorted({" ".join(n.split()[-2:]) if step.room == "kitchen" else n for n in here})
    near = rng.sample(kinds, rng.randint(1, min(3, len(kinds)))) if rng.random() < 0.2 else []
    return replace(step, belief=belief, belief_rooms=rooms, near=tuple(near))


def instruction_batches(n: int, wording: Wording, seed: int, shuffled: bool = False) -> list:
    """`n` stage-one batches of (prompt, the action that the simulated person took).

    With `shuffled`, the actions are dealt to the prompts at random, so only their form is taught.
    """
    steps = list(islice(expert_steps("stage one", seed), n * BATCH))
    acted = random.Random(seed).sample(steps, len(steps)) if shuffled else steps
    pairs = [
        (wording.prompt(step), wording.answer(source.taken[0]))
        for step, source in zip(steps, acted, strict=True)
    ]
    return [pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH)]


def rejected_action(rng: random.Random, step: Step, wording: Wording) -> str:
    """An action to reject: mostly a walk that the belief rules out, else a wordy good one."""
    useful = {step.goal} if step.seen else {*step.belief, *step.belief_rooms}
    failing = [action for action in step.actions if action not in useful]
    if failing and rng.random() < 0.75:
        return wording.answer(rng.choice(failing))
    return RAMBLING.format(wording.answer(step.taken[0]))


def preference_batches(n: int, stage_one: Actor, seed: int) -> list[list[Preference]]:
    """`n` stage-two batches of preferences, with `stage_one` as the reference model."""
    rng, wording = random.Random(seed), stage_one.wording
    steps = list(islice(expert_steps("stage two", seed), n * BATCH))
    pairs = [
        Preference(
            prompt=wording.prompt(step),
            actions=list(map(wording.answer, step.actions)),
            reference=logp.round(4).tolist(),
            preferred=wording.answer(step.taken[0]),
            rejected=rejected_action(rng, step, wording),
        )
        for step, logp in zip(steps, logp_arrays(stage_one, steps), strict=True)
    ]
    return [pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH)]
