"""The Construction grid. x grows rightwards and y downwards."""

import random
from dataclasses import dataclass, replace
from typing import Any

from tomutils.rote.parts import RGB

Cell = tuple[int, int]
Observation = dict[str, Any]

SIZE = 7
STAY, RIGHT, LEFT, DOWN, UP, INTERACT = ACTIONS = tuple(range(6))
NAMES = ("stay", "right", "left", "down", "up", "interact")
MOVES = {RIGHT: (1, 0), LEFT: (-1, 0), DOWN: (0, 1), UP: (0, -1)}
COLOURS = {name: tuple(rgb) for name, rgb in RGB.items()}


def next_to(cell: Cell, action: int) -> Cell:
    dx, dy = MOVES.get(action, (0, 0))
    return cell[0] + dx, cell[1] + dy


def distance(a: Cell, b: Cell) -> int:
    """The Manhattan distance between two cells, ignoring walls."""
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


@dataclass(frozen=True)
class World:
    walls: frozenset[Cell]
    agent: Cell
    blocks: tuple[Cell, ...]
    colours: tuple[tuple[int, ...], ...]
    carried: int = -1  # a block's index
    time: int = 0

    @classmethod
    def seen_in(cls, observation: Observation) -> "World":
        (x, y), (carried,) = observation["agent_locations"][0], observation["agent_inventory"]
        return cls(
            frozenset((x, y) for x, y in observation["wall_locations"]),
            (x, y),
            tuple((x, y) for x, y in observation["block_locations"]),
            tuple(map(tuple, observation["block_colors"])),
            carried,
            observation["time"],
        )

    def observation(self) -> Observation:
        """This world as an observation, with the field names of the authors' simulator."""
        held = self.colours[self.carried] if self.carried >= 0 else (-1, -1, -1)
        return {
            "wall_locations": [list(wall) for wall in sorted(self.walls)],
            "agent_locations": [list(self.agent)],
            "block_locations": [list(block) for block in self.blocks],
            "block_colors": [list(colour) for colour in self.colours],
            "agent_inventory": [self.carried],
            "agent_inventory_colors": [list(held)],
            "time": self.time,
            "terminal": False,
            "agent_id": 0,
        }

    def wall_ahead(self, action: int) -> bool:
        return next_to(self.agent, action) in self.walls

    def is_open(self, cell: Cell) -> bool:
        """Whether the agent may enter a cell. Walls stop it, and so do blocks if it is loaded."""
        in_the_way = self.carried >= 0 and cell != self.agent and cell in self.blocks
        return cell not in self.walls and not in_the_way

    def coloured(self, name: str) -> list[int]:
        """The indices of the blocks of one colour."""
        return [i for i, colour in enumerate(self.colours) if colour == COLOURS[name]]

    def after(self, action: int) -> "World":
        agent, carried = self.agent, self.carried
        if action == INTERACT:
            carried = self.blocks.index(agent) if carried < 0 and agent in self.blocks else -1
        elif self.is_open(next_to(agent, action)):
            agent = next_to(agent, action)
        blocks = tuple(agent if i == carried else cell for i, cell in enumerate(self.blocks))
        return replace(self, agent=agent, blocks=blocks, carried=carried, time=self.time + 1)


def draw_world(rng: random.Random, blocks: int | None = None, walls: int | None = None) -> World:
    """A random room: unless given, 3 to 7 `blocks`, and 1 to 4 `walls` in the central 3×3."""
    cells = [(x, y) for x in range(SIZE) for y in range(SIZE)]
    border = {cell for cell in cells if {0, SIZE - 1} & set(cell)}
    centre = [cell for cell in cells if min(cell) >= 2 and max(cell) <= SIZE - 3]
    while True:
        solid = frozenset(border | set(rng.sample(centre, walls or rng.randint(1, 4))))
        free = [cell for cell in cells if cell not in solid]
        if all(any(next_to(cell, move) not in solid for move in MOVES) for cell in free):
            break  # else four walls shut in the middle cell
    agent, *placed = rng.sample(free, 1 + (blocks or rng.randint(3, 7)))
    palette = list(COLOURS.values())
    colours = tuple(palette[i % len(palette)] for i in range(len(placed)))
    return World(solid, agent, tuple(placed), colours)
