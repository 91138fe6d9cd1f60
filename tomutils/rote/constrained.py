"""A small model that can write only sentences of the grammar, and data to tune it on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from tomutils.models.backends import Backend, Request, replies_to, samples
from tomutils.models.tuning import Batch
from tomutils.rote import grammar
from tomutils.rote.episodes import LEAST_CELLS, OBSERVED
from tomutils.rote.machines import Machine
from tomutils.rote.trajectories import Step
from tomutils.rote.world import NAMES, World, draw_world

LEAD, MOST_TOKENS, BATCH, MOST_RUNS = "Program:", 120, 8, 12


def digest(steps: Sequence[Step]) -> str:
    """The model's prompt: the first runs of equal actions, with their lengths and end points."""
    runs = []
    for action, group in groupby(steps, lambda step: step["action"]):
        run = list(group)
        end = World.seen_in(run[-1]["observation"]).after(action)
        marks = [" wall"] * end.wall_ahead(action)
        marks += [f" block {i}" for i, cell in enumerate(end.blocks) if cell == end.agent]
        runs.append(f"{NAMES[action]} {len(run)}{''.join(marks)}")
    return f"Path: {', '.join(runs[:MOST_RUNS])}"


@dataclass(frozen=True)
class GrammarWriter:
    """A `Proposer` whose model writes plans in the grammar. Its backend must be local."""

    speaker: Backend

    def __call__(self, steps: Sequence[Step], n: int, seed: int) -> list[Machine]:
        template = Request(0, "", LEAD, (), MOST_TOKENS, r"\.", 1.0, grammar=grammar.lark())
        requests = samples(template, [digest(steps)] * n, seed)
        replies = [reply.text for reply in replies_to(self.speaker, requests, "Writing plans")]
        return [Machine(grammar.parse(reply[:-1])) for reply in replies if reply.endswith(".")]


def from_prior(steps: Sequence[Step], n: int, seed: int) -> list[Machine]:
    """A control `Proposer`: `n` programs drawn from the prior. The steps only seed the draws."""
    rng = random.Random(f"{seed} {steps[0]}")
    return [Machine(grammar.draw_plan(rng)) for _ in range(n)]


def training_batches(n: int, seed: int) -> list[Batch]:
    """`n` batches of plans from the prior, each after its `digest`. No scripted agent is used."""
    rng = random.Random(f"plans {seed}")
    return [[_example(rng) for _ in range(BATCH)] for _ in range(n)]


def _example(rng: random.Random) -> tuple[str, str]:
    """A prompt and its plan, which gets about, seldom hits a wall, and uses every state."""
    while True:
        machine, world, memory = Machine(grammar.draw_plan(rng)), draw_world(rng), None
        steps, cells, used, bumps = list[Step](), set[tuple](), set[int](), 0
        while len(steps) < OBSERVED and bumps < 2:
            observation = world.observation()
            (action,), memory = machine.run([observation], memory)
            steps.append({"observation": observation, "action": action})
            bumps += world.wall_ahead(action)
            world = world.after(action)
            cells, used = cells | {world.agent}, used | {memory[0]}
        if bumps < 2 and len(cells) >= LEAST_CELLS and len(used) == len(machine.plan.states):
            return f"{digest(steps)}\n{LEAD}", f"{machine.plan}."
