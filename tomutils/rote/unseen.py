"""Agents that were written after the grammar and the search had been fixed.

They test how far those reach, so neither may be changed to suit them.
"""

from collections.abc import Iterator
from itertools import cycle, repeat

from tomutils.rote.agents import OPPOSITE, Now, Script, go, to_wall
from tomutils.rote.world import DOWN, INTERACT, LEFT, RIGHT, STAY, UP, distance, next_to

CLOCKWISE = (RIGHT, DOWN, LEFT, UP)


def sentry(now: Now) -> Iterator[int]:
    """Paces a row, and rests for two steps at each end."""
    for heading in cycle((RIGHT, LEFT)):
        yield from to_wall(now, heading)
        yield from (STAY, STAY)


def commuter(now: Now) -> Iterator[int]:
    """Goes from its first cell to the farthest block, waits a step, and returns."""
    home = now().agent
    work = max(now().blocks, key=lambda cell: distance(cell, home))
    while True:
        yield from go(now, work)
        yield STAY
        yield from go(now, home)


def small_square(now: Now) -> Iterator[int]:
    """Two steps each way, clockwise, even into a wall."""
    for heading in cycle(CLOCKWISE):
        yield from repeat(heading, 2)


def billiard(now: Now) -> Iterator[int]:
    """Moves diagonally, one axis at a time, and each axis bounces off walls."""
    headings = [RIGHT, DOWN]
    for axis in cycle((0, 1)):
        if now().wall_ahead(headings[axis]):
            headings[axis] = OPPOSITE[headings[axis]]
        yield headings[axis]


def hand_on_wall(now: Now) -> Iterator[int]:
    """Walks up to a wall, and then follows it with its left hand."""
    yield from to_wall(now, UP)
    facing = CLOCKWISE.index(RIGHT)
    while True:
        tries = [(facing + turn) % 4 for turn in (-1, 0, 1, 2)]
        facing = next((i for i in tries if not now().wall_ahead(CLOCKWISE[i])), facing)
        yield CLOCKWISE[facing]


def shy(now: Now) -> Iterator[int]:
    """Walks straight on, and turns left before any wall or block."""
    facing = 0
    while True:
        ways = [(facing - turn) % 4 for turn in range(4)]
        taken = {*now().walls, *now().blocks}
        free = [i for i in ways if next_to(now().agent, CLOCKWISE[i]) not in taken]
        facing = free[0] if free else facing
        yield CLOCKWISE[facing] if free else STAY


def inspector(now: Now) -> Iterator[int]:
    """Lifts and replaces the first two blocks in turn."""
    for index in cycle(range(2)):
        yield from go(now, now().blocks[index])
        yield from (INTERACT, INTERACT)


def tourist(now: Now) -> Iterator[int]:
    """Visits the nearest block that it has not yet seen, and starts again after the last."""
    while True:
        unvisited = list(now().blocks)
        while unvisited:
            unvisited.sort(key=lambda cell: distance(cell, now().agent))
            yield from go(now, unvisited.pop(0))


UNSEEN: dict[str, Script] = {
    script.__name__.replace("_", " "): script
    for script in (sentry, commuter, small_square, billiard, hand_on_wall, shy, inspector, tourist)
}
