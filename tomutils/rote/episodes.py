"""Episodes to score: those of scripted agents, and a user's."""

import os
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

from tomutils.errors import TomutilsError
from tomutils.rote.agents import AGENTS, Script
from tomutils.rote.trajectories import Step, read_trajectories
from tomutils.rote.world import ACTIONS, World, draw_world

OBSERVED, HORIZON, LENGTH = 19, 10, 50  # states 0 to 19 and actions 0 to 18 are the evidence
LEAST_CELLS = 3


@dataclass(frozen=True)
class Episode:
    """An agent's steps, split into the evidence shown and the future to predict."""

    name: str
    task: str
    steps: list[Step] = field(repr=False)
    elsewhere: list[Step] = field(default_factory=list, repr=False)  # the agent in a new layout
    observed: int = OBSERVED
    horizon: int = HORIZON  # the most steps that are predicted

    @property
    def evidence(self) -> list[Step]:
        return self.steps[: self.observed]

    @property
    def future(self) -> list[Step]:
        return self.steps[self.observed :]


def run(
    script: Script, world: World, length: int, noise: float = 0.0, seed: float = 0
) -> list[Step]:
    """A script's steps in a world. With probability `noise`, an action is a random one instead."""
    rng, steps = random.Random(seed), list[Step]()
    actions = script(lambda: world)  # the script sees each later value of `world`
    for intended in islice(actions, length):
        action = rng.choice(ACTIONS) if rng.random() < noise else intended
        steps.append({"observation": world.observation(), "action": action})
        world = world.after(action)
    return steps


def draw_episodes(
    n: int, seed: int, split: str = "test", agents: Mapping[str, Script] = AGENTS, noise: float = 0
) -> list[Episode]:
    """`n` episodes, with the agents taking turns.

    Each `split` has its own layouts, and a longer list begins with the same episodes.
    """
    episodes = []
    for number, task in zip(range(n), cycle(agents)):
        rng = random.Random(f"{split} {seed} {number}")
        worlds = [_lively_world(rng, task, agents[task]) for _ in range(2)]
        steps, elsewhere = (
            run(agents[task], world, LENGTH, noise, rng.random()) for world in worlds
        )
        episodes.append(Episode(f"{split} {number}", task, steps, elsewhere))
    return episodes


def _lively_world(rng: random.Random, task: str, script: Script) -> World:
    """A layout in which the agent visits a few cells, and the L shape has both its legs."""
    for _ in range(50):
        world = draw_world(rng, blocks=7 if task == "pair blue" else None)  # the second blue block
        steps = run(script, world, OBSERVED)
        cells = {tuple(step["observation"]["agent_locations"][0]) for step in steps}
        if len(cells) >= LEAST_CELLS and (task != "L shape" or len({x for x, _ in cells}) > 1):
            break
    return world


MOST_FILES, FEWEST_STEPS = 1000, 3


def read_episodes(path: str | os.PathLike) -> list[Episode]:
    """The episodes in a file, or in each JSON file in a folder.

    The evidence is the first 19 steps, or two thirds of a shorter trajectory.
    """
    files = [location := Path(path).expanduser()]
    if location.is_dir():
        files = sorted(p for p in location.glob("[!.]*") if p.suffix.lower() in (".jsonl", ".json"))
    if not 1 <= len(files) <= MOST_FILES:
        raise TomutilsError(f"{path} must hold 1 to {MOST_FILES:,} .jsonl or .json files.")
    episodes = []
    for file in files:
        for number, (where, _, steps) in enumerate(read_trajectories(file), 1):
            if len(steps) < FEWEST_STEPS:
                raise TomutilsError(
                    f"{where}: the episode that begins here needs at least {FEWEST_STEPS} steps, "
                    f"to have some to score. It has {len(steps)} before the file ends or time "
                    "starts again."
                )
            name = file.name + f", episode {number}" * (number > 1)
            observed = min(OBSERVED, 2 * len(steps) // 3)
            episodes.append(Episode(name, "own", steps, observed=observed))
    return episodes
