"""Behaviour cloning with an LSTM, trained on other episodes of the same agents."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tomutils.progress import progress
from tomutils.rote.episodes import HORIZON, OBSERVED, Episode
from tomutils.rote.trajectories import Step
from tomutils.rote.world import ACTIONS, COLOURS, SIZE, Observation, World

REACH, MOST_BLOCKS, WIDTH, BATCH, RATE = 2, 7, 128, 32, 3e-3


def features(observation: Observation, last_action: int | None) -> np.ndarray:
    """The network's input: surroundings, position, each block's direction, and the last action."""
    world = World.seen_in(observation)
    x, y = world.agent
    around = [(x + i, y + j) for i in range(-REACH, REACH + 1) for j in range(-REACH, REACH + 1)]
    values: list[float] = [
        cell in cells for cells in (world.walls, world.blocks) for cell in around
    ]
    values += [at == i for at in (x, y) for i in range(SIZE)]
    for i in range(MOST_BLOCKS):
        exists = i < len(world.blocks)
        dx, dy = np.subtract(world.blocks[i], world.agent) if exists else (0, 0)
        values += [dx > 0, dx < 0, dy > 0, dy < 0, exists and dx == dy == 0]
    values += [world.carried in world.coloured(colour) for colour in COLOURS]
    return np.array(values + [last_action == action for action in ACTIONS], np.float32)


def _inputs(steps: Sequence[Step]) -> torch.Tensor:
    last_actions = [None, *(step["action"] for step in steps)]
    rows = [
        features(step["observation"], last) for step, last in zip(steps, last_actions, strict=False)
    ]
    return torch.from_numpy(np.stack(rows))


class Network(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Dropout(0.1))
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, len(ACTIONS))

    def forward(self, inputs: torch.Tensor, memory: Any = None) -> tuple[torch.Tensor, Any]:
        hidden, memory = self.lstm(self.encoder(inputs), memory)
        return self.head(hidden), memory


def train(episodes: Sequence[Episode], updates: int, seed: int) -> Network:
    """A network trained to predict the episodes' actions.

    Each sequence changes to the episode's other layout partway, as the new-layout protocol does.
    """
    rng, length = random.Random(seed), OBSERVED + 2 * HORIZON
    runs = [steps[:length] for episode in episodes for steps in (episode.steps, episode.elsewhere)]
    inputs = torch.stack(list(map(_inputs, runs)))
    targets = torch.tensor([[step["action"] for step in steps] for steps in runs])
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        network = Network(inputs.shape[-1])
        optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, updates)
        with progress("Cloning", updates) as bar:
            for _ in range(updates):
                rows, cut = torch.randint(len(runs), (BATCH,)), rng.randint(OBSERVED - 4, length)
                x, y = (
                    torch.cat([sequences[rows, :cut], sequences[rows ^ 1, : length - cut]], dim=1)
                    for sequences in (inputs, targets)
                )
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x)[0].transpose(1, 2), y).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                bar.update()
    return network.eval().requires_grad_(False)


class Clone:
    """A `Forecaster` that predicts with a trained `Network`."""

    def __init__(self, steps: Sequence[Step], network: Network) -> None:
        self.network, self.last = network, steps[-1]["action"]
        self.memory = network(_inputs(steps)[None])[1]

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return dict(enumerate(self._read(observation)[0][0, 0].softmax(-1).tolist()))

    def observe(self, observation: Observation, action: Any) -> None:
        self.memory, self.last = self._read(observation)[1], action

    def restart(self) -> None:
        self.last = None

    def _read(self, observation: Observation) -> tuple[torch.Tensor, Any]:
        inputs = torch.from_numpy(features(observation, self.last))
        return self.network(inputs[None, None], self.memory)
