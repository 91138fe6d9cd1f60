"""Behaviour cloning: the paper's network on frames, and a stronger one of ours on features."""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from tomutils.progress import progress
from tomutils.rote.episodes import HORIZON, OBSERVED, Episode
from tomutils.rote.trajectories import Step
from tomutils.rote.world import ACTIONS, COLOURS, SIZE, Observation, World

WIDTH = 128  # of both LSTMs
REACH, MOST_BLOCKS = 2, 7
WALL_COLOUR, AGENT_COLOUR = (128, 128, 128), (255, 255, 255)

Sight = Callable[[Observation, int | None], np.ndarray]  # an input, given the last action


def frame(observation: Observation, last_action: int | None) -> np.ndarray:
    """The paper's input: a picture of the room, with a pixel for each cell, and no action."""
    world, picture = World.seen_in(observation), np.zeros((3, SIZE, SIZE), np.float32)
    for x, y in world.walls:
        picture[:, y, x] = WALL_COLOUR
    for (x, y), colour in zip(world.blocks, world.colours, strict=True):
        picture[:, y, x] = colour
    x, y = world.agent
    picture[:, y, x] = (picture[:, y, x] + 3 * np.array(AGENT_COLOUR)) / 4  # a block shows through
    return picture / 255


def features(observation: Observation, last_action: int | None) -> np.ndarray:
    """Our input: the surroundings, the position, each block's direction, and the last action."""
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


def _inputs(steps: Sequence[Step], sight: Sight) -> torch.Tensor:
    last_actions = [None, *(step["action"] for step in steps)]
    rows = [
        sight(step["observation"], last) for step, last in zip(steps, last_actions, strict=False)
    ]
    return torch.from_numpy(np.stack(rows))


def _examples(runs: Sequence[Sequence[Step]], sight: Sight) -> tuple[torch.Tensor, torch.Tensor]:
    """The inputs and the actions of runs of equal length."""
    actions = torch.tensor([[step["action"] for step in steps] for steps in runs])
    return torch.stack([_inputs(steps, sight) for steps in runs]), actions


class Network(nn.Module):
    """An LSTM between an encoder of each step's input and a head that scores the actions."""

    def __init__(self, sight: Sight, encoder: nn.Module, encoded: int, head: nn.Module) -> None:
        super().__init__()
        self.sight, self.encoder, self.head = sight, encoder, head
        self.lstm = nn.LSTM(encoded, WIDTH, batch_first=True)

    def forward(self, inputs: torch.Tensor, memory: Any = None) -> tuple[torch.Tensor, Any]:
        encoded = self.encoder(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        hidden, memory = self.lstm(encoded, memory)
        return self.head(hidden), memory


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.skip = nn.Sequential(nn.Conv2d(before, after, 1, stride), nn.BatchNorm2d(after))
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU(),
            nn.Conv2d(after, after, 3, 1, 1), nn.BatchNorm2d(after),
        )  # fmt: skip

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        pictures = pictures.contiguous(memory_format=torch.channels_last)  # quicker on a CPU
        return (self.body(pictures) + self.skip(pictures)).relu()


def on_frames(episodes: Sequence[Episode], updates: int, seed: int) -> Network:
    """The paper's network, trained as it was: on three whole episodes at a time."""
    inputs, targets = _examples([episode.steps for episode in episodes], frame)

    def batch() -> tuple[torch.Tensor, torch.Tensor]:
        rows = torch.randint(len(episodes), (3,))
        return inputs[rows], targets[rows]

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        blocks = _Residual(3, 64, 1), _Residual(64, 32, 2)
        dense = nn.Linear(32 * ((SIZE + 1) // 2) ** 2, 32)
        head = nn.Sequential()
        for before, after in pairwise((WIDTH, 32, 32, 32, 18, 12)):
            normalising = [nn.LayerNorm(after)] if after < 32 else []
            head.extend([nn.Linear(before, after), *normalising, nn.ReLU()])
        head.append(nn.Linear(12, len(ACTIONS)))
        encoder = nn.Sequential(*blocks, nn.Flatten(), dense, nn.ReLU())
        network = Network(frame, encoder, 32, head)
        optimizer = torch.optim.Adam(network.parameters(), 1e-3)  # at its 0.01, ours did not learn
        return _trained(network, batch, optimizer, updates, slowest_at=2 * updates)


def on_features(episodes: Sequence[Episode], updates: int, seed: int) -> Network:
    """Our network. Each sequence that trains it changes to the episode's other layout partway."""
    rng, length = random.Random(seed), OBSERVED + 2 * HORIZON
    runs = [steps[:length] for episode in episodes for steps in (episode.steps, episode.elsewhere)]
    inputs, targets = _examples(runs, features)

    def batch() -> tuple[torch.Tensor, torch.Tensor]:
        rows, cut = torch.randint(len(runs), (32,)), rng.randint(OBSERVED - 4, length)
        x, y = (
            torch.cat([sequences[rows, :cut], sequences[rows ^ 1, : length - cut]], dim=1)
            for sequences in (inputs, targets)
        )
        return x, y

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        encoder = nn.Sequential(nn.Linear(inputs.shape[-1], WIDTH), nn.ReLU(), nn.Dropout(0.1))
        network = Network(features, encoder, WIDTH, nn.Linear(WIDTH, len(ACTIONS)))
        optimizer = torch.optim.AdamW(network.parameters(), 3e-3, weight_decay=0.1)
        return _trained(network, batch, optimizer, updates, slowest_at=updates)


def _trained(
    network: Network,
    batch: Callable[[], tuple[torch.Tensor, torch.Tensor]],
    optimizer: torch.optim.Optimizer,
    updates: int,
    slowest_at: int,
) -> Network:
    """The network after `updates`, at a rate that falls to a hundredth by update `slowest_at`."""
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, slowest_at)
    with torch.enable_grad(), progress("Cloning", updates) as bar:
        for _ in range(updates):
            inputs, targets = batch()
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs)[0].transpose(1, 2), targets).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            bar.update()
    return network.eval().requires_grad_(False)


class Clone:
    """A `Forecaster` that predicts with a trained `Network`."""

    def __init__(self, steps: Sequence[Step], network: Network) -> None:
        self.network, self.last = network, steps[-1]["action"]
        self.memory = network(_inputs(steps, network.sight)[None])[1]

    def probabilities(self, observation: Observation) -> dict[Any, float]:
        return dict(enumerate(self._read(observation)[0][0, 0].softmax(-1).tolist()))

    def observe(self, observation: Observation, action: Any) -> None:
        self.memory, self.last = self._read(observation)[1], action

    def restart(self) -> None:
        self.last = None

    def _read(self, observation: Observation) -> tuple[torch.Tensor, Any]:
        inputs = torch.from_numpy(self.network.sight(observation, self.last))
        return self.network(inputs[None, None], self.memory)
