"""The two stages of post-training, on simulated searches in the plain apartment."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypedDict

import torch
from torch.nn.functional import kl_div, logsigmoid

from tomutils import engine
from tomutils.bip import narration
from tomutils.bip.planner import Mind, Step
from tomutils.bip.policies import Actor, logp_arrays
from tomutils.bip.prompts import Wording
from tomutils.engine import LanguageModel
from tomutils.household.simulator import draw_episode
from tomutils.models import tuning

__all__ = [
    "BATCH",
    "BETA",
    "LAMBDA",
    "SECOND_RATE",
    "instruction_batches",
    "preference_batches",
    "preference_loss",
    "preference_objective",
    "rejected_action",
]

BATCH = 8  # steps in each batch
# The paper gives neither of stage two's weights. These are usual values, and were not searched.
BETA, LAMBDA, SECOND_RATE = 0.5, 1.0, 2e-4
RAMBLING = "far end of the apartment and back, and then to the {}"


class Preference(TypedDict):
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
            scene = " ".join(narration.scene_text(episode.apartment).split())
            for visit in episode.visits:
                pool.append(_varied(rng, mind.step(visit, scene), mind))
                mind.update(visit)
        yield from rng.sample(pool, len(pool))


def _varied(rng: random.Random, step: Step, mind: Mind) -> Step:
    """The belief in random order, as in the paper, and now and then some things nearby."""
    order = rng.sample(range(len(step.belief)), len(step.belief))
    belief, rooms = (tuple(listed[i] for i in order) for listed in (step.belief, step.belief_rooms))
    here = [place.name for place in mind.apartment.places if place.room == step.room]
    kinds = sorted({" ".join(n.split()[-2:]) if step.room == "kitchen" else n for n in here})
    near = rng.sample(kinds, rng.randint(1, min(3, len(kinds)))) if rng.random() < 0.2 else []
    return replace(step, belief=belief, belief_rooms=rooms, near=tuple(near))


def instruction_batches(n: int, wording: Wording, seed: int, name: str = "stage one") -> list:
    """Stage one: each prompt with the action that the simulated person took."""
    pairs = ((wording.prompt(s), wording.answer(s.taken[0])) for s in expert_steps(name, seed))
    return [list(islice(pairs, BATCH)) for _ in range(n)]


def rejected_action(rng: random.Random, step: Step, wording: Wording) -> str:
    """Mostly a walk that cannot succeed, given the belief; otherwise a wordy form of a good one."""
    useful = {step.goal} if step.seen else {*step.belief, *step.belief_rooms}
    failing = [action for action in step.actions if action not in useful]
    if failing and rng.random() < 0.75:
        return wording.answer(rng.choice(failing))
    return RAMBLING.format(wording.answer(step.taken[0]))


def preference_batches(n: int, stage_one: Actor, seed: int) -> list[list[Preference]]:
    rng, words = random.Random(seed), stage_one.wording
    steps = list(islice(expert_steps("stage two", seed), n * BATCH))
    pairs = [
        Preference(
            prompt=words.prompt(step),
            actions=list(map(words.answer, step.actions)),
            reference=logp.round(4).tolist(),
            preferred=words.answer(step.taken[0]),
            rejected=rejected_action(rng, step, words),
        )
        for step, logp in zip(steps, logp_arrays(stage_one, steps), strict=True)
    ]
    return [pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH)]


def preference_loss(
    model: LanguageModel, batch: Sequence[Preference], beta: float, weight: float
) -> torch.Tensor:
    """−log sigmoid(β (log π(a⁺) − log π(a⁻))) + λ KL(stage one ‖ π), with the KL over actions."""
    answers = [[pair["preferred"], pair["rejected"], *pair["actions"]] for pair in batch]
    scored = engine.answer_logp(model, [pair["prompt"] for pair in batch], answers)
    losses = []
    for pair, logp in zip(batch, scored, strict=True):
        reference = torch.tensor(pair["reference"])
        drift = kl_div(logp[2:].log_softmax(0), reference, reduction="sum", log_target=True)
        losses.append(-logsigmoid(beta * (logp[0] - logp[1])) + weight * drift)
    return torch.stack(losses).mean()


def preference_objective(weight: float = LAMBDA) -> tuning.Objective:
    def loss(model: LanguageModel, batch: Sequence[Preference]) -> torch.Tensor:
        return preference_loss(model, batch, BETA, weight)

    return tuning.Objective(f"preferences {BETA} {weight}", loss, SECOND_RATE)
