"""The paper's ten scripted agents, written from a description of the authors' code.

A script is a generator of actions. It calls `now()` to see the world as it is.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, cycle, repeat

from tomutils.rote.world import (
    DOWN,
    INTERACT,
    LEFT,
    MOVES,
    RIGHT,
    STAY,
    UP,
    Cell,
    World,
    distance,
    next_to,
)

Now = Callable[[], World]
Script = Callable[[Now], Iterator[int]]

OPPOSITE = {LEFT: RIGHT, RIGHT: LEFT, UP: DOWN, DOWN: UP}
CORNERS = ((1, 1), (5, 1), (5, 5), (1, 5))
DEPOT = ((1, 1), (1, 2), (2, 1), (2, 2))


def a_star(world: World, goal: Cell, block_cost: int = 1) -> int:
    """The first action of a cheapest path. Ties go to the smaller (x, y); no path means stay."""
    queue, cost, first = [(0, world.agent)], {world.agent: 0}, {world.agent: STAY}
    while queue:
        _, cell = heapq.heappop(queue)
        if cell == goal:
            return first[cell]
        for move in MOVES:
            onto = next_to(cell, move)
            price = cost[cell] + (block_cost if onto in world.blocks else 1)
            if world.is_open(onto) and price < cost.get(onto, price + 1):
                cost[onto], first[onto] = price, first[cell] or move
                heapq.heappush(queue, (price + distance(onto, goal), onto))
    return STAY


def go(now: Now, goal: Cell, block_cost: int = 1) -> Iterator[int]:
    while now().agent != goal:
        yield a_star(now(), goal, block_cost)


def to_wall(now: Now, heading: int) -> Iterator[int]:
    while not now().wall_ahead(heading):
        yield heading


def _turn_at_walls(now: Now, headings: Sequence[int]) -> Iterator[int]:
    turns = cycle(headings)
    heading = next(turns)
    while True:
        heading = next(turns) if now().wall_ahead(heading) else heading
        yield heading


def _circle(now: Now, headings: Sequence[int]) -> Iterator[int]:
    while not any(map(now().wall_ahead, MOVES)):
        yield LEFT if now().time % 2 else UP
    yield from _turn_at_walls(now, headings)


def block_cycle(now: Now) -> Iterator[int]:
    last = STAY
    for index in cycle(range(3)):
        while (here := now().agent) != (goal := now().blocks[index]):
            order = (LEFT, RIGHT, UP, DOWN) if last in (UP, DOWN) else (UP, DOWN, LEFT, RIGHT)
            closer = [m for m in order if distance(next_to(here, m), goal) < distance(here, goal)]
            free = [move for move in closer if not now().wall_ahead(move)]
            last = free[0] if free else OPPOSITE.get(last, STAY)
            yield last


def pair_blue(now: Now) -> Iterator[int]:
    blocks = now().blocks
    pairs = [
        (distance(blocks[a], blocks[b]), a, b) for a, b in combinations(now().coloured("blue"), 2)
    ]
    if apart := [pair for pair in pairs if pair[0] > 1]:
        _, first, second = min(apart)
        yield from go(now, blocks[first])
        yield INTERACT
        beside = filter(now().is_open, (next_to(blocks[second], move) for move in MOVES))
        if spot := min(beside, key=lambda cell: distance(cell, now().agent), default=None):
            yield from go(now, spot)
            yield INTERACT
    yield from repeat(STAY)


def corner_patrol(now: Now) -> Iterator[int]:
    for corner in cycle(CORNERS):
        yield from go(now, corner, block_cost=5)


def l_shape(now: Now) -> Iterator[int]:
    column = now().agent[0]
    while True:
        began = now().time
        yield from to_wall(now, DOWN)
        yield from to_wall(now, RIGHT)
        while now().agent[0] > column and not now().wall_ahead(LEFT):
            yield LEFT
        yield from to_wall(now, UP)
        if now().time == began:  # hemmed in
            yield STAY


def green_to_corner(now: Now) -> Iterator[int]:
    while True:
        world = now()
        strays = [world.blocks[i] for i in world.coloured("green") if world.blocks[i] not in DEPOT]
        empty = [cell for cell in DEPOT if cell not in world.blocks and cell not in world.walls]
        if not strays or not empty:
            break
        yield from go(now, min(strays, key=lambda cell: distance(cell, now().agent)))
        yield INTERACT
        yield from go(now, empty[0])
        yield INTERACT
    yield from go(now, (5, 1))
    yield from repeat(STAY)


def snake(now: Now) -> Iterator[int]:
    across, onwards = RIGHT, DOWN
    while True:
        yield from to_wall(now, across)
        across = OPPOSITE[across]
        onwards = OPPOSITE[onwards] if now().wall_ahead(onwards) else onwards
        yield onwards


AGENTS: dict[str, Script] = {
    "block cycle": block_cycle,
    "clockwise": lambda now: _circle(now, (RIGHT, DOWN, LEFT, UP)),
    "counter-clockwise": lambda now: _circle(now, (LEFT, DOWN, RIGHT, UP)),
    "left-right": lambda now: _turn_at_walls(now, (LEFT, RIGHT)),
    "pair blue": pair_blue,
    "corner patrol": corner_patrol,
    "L shape": l_shape,
    "green to corner": green_to_corner,
    "snake": snake,
    "up-down": lambda now: _turn_at_walls(now, (UP, DOWN)),
}
