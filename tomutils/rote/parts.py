"""What a finite-state program can sense and do.

This file's text is also put before such programs in the sandbox, so it imports nothing and keeps to
the subset of Python that the sandbox knows.
"""

STAY, RIGHT, LEFT, DOWN, UP, INTERACT = range(6)
OFFSETS = {RIGHT: (1, 0), LEFT: (-1, 0), DOWN: (0, 1), UP: (0, -1)}
TURNS = {
    "back": {LEFT: RIGHT, RIGHT: LEFT, UP: DOWN, DOWN: UP},
    "right": {RIGHT: DOWN, DOWN: LEFT, LEFT: UP, UP: RIGHT},
    "left": {RIGHT: UP, UP: LEFT, LEFT: DOWN, DOWN: RIGHT},
}
RGB = {
    "green": [0, 255, 0],
    "blue": [0, 0, 255],
    "purple": [128, 0, 128],
    "pink": [255, 192, 203],
    "cyan": [0, 255, 255],
}
PREFERENCES = {  # among equally short ways
    "vertical": (UP, DOWN, LEFT, RIGHT),
    "horizontal": (LEFT, RIGHT, UP, DOWN),
    "leftmost": (LEFT, UP, DOWN, RIGHT),
}
DETOUR = 5  # what a step onto a block costs on a route "around blocks"
_maps: dict = {}


def position(obs: dict) -> tuple:
    return tuple(obs["agent_locations"][0])


def ahead(obs: dict, heading: int) -> list:
    x, y = obs["agent_locations"][0]
    return [x + OFFSETS[heading][0], y + OFFSETS[heading][1]]


def wall_ahead(obs: dict, heading: int) -> bool:
    return ahead(obs, heading) in obs["wall_locations"]


def blocked(obs: dict, heading: int) -> bool:
    return wall_ahead(obs, heading) or ahead(obs, heading) in obs["block_locations"]


def beside_wall(obs: dict) -> bool:
    return any(wall_ahead(obs, heading) for heading in OFFSETS)


def on_block(obs: dict) -> bool:
    return obs["agent_locations"][0] in obs["block_locations"]


def carrying(obs: dict) -> bool:
    return obs["agent_inventory"][0] >= 0


def turned(heading: int, way: str) -> int:
    return TURNS[way][heading]


def corner(obs: dict, name: str) -> tuple:
    right, bottom = max(obs["wall_locations"])
    return (1 if "left" in name else right - 1, 1 if "top" in name else bottom - 1)


def block(obs: dict, index: int) -> tuple:
    """Where the block is. A target that does not exist counts as reached."""
    blocks = obs["block_locations"]
    return tuple(blocks[index]) if index < len(blocks) else position(obs)


def nearest(obs: dict, colour: str) -> tuple:
    """The nearest block that is not being carried, of one colour or of "any"."""
    found = [
        (steps_to(obs, tuple(cell)), i)
        for i, cell in enumerate(obs["block_locations"])
        if i != obs["agent_inventory"][0] and RGB.get(colour) in (None, obs["block_colors"][i])
    ]
    return block(obs, min(found)[1]) if found else position(obs)


def steps_to(obs: dict, target: tuple) -> int:
    """As if there were no walls."""
    x, y = obs["agent_locations"][0]
    return abs(x - target[0]) + abs(y - target[1])


def towards(obs: dict, target: tuple, route: str, trail: list) -> int:
    """The first step of a cheapest way, or STAY. `trail` holds the agent's positions so far."""
    style, here = route.split()[0], position(obs)
    if style == "zigzag":
        style = "horizontal" if len(trail) > 1 and trail[-2][1] != here[1] else "vertical"
    loose = [
        tuple(b) for i, b in enumerate(obs["block_locations"]) if i != obs["agent_inventory"][0]
    ]
    walls = [tuple(wall) for wall in obs["wall_locations"]]
    solid = walls + [cell for cell in loose if carrying(obs) and cell not in (target, here)]
    cost = _cost_map(target, tuple(solid), tuple(loose if "around" in route else []))
    ways = [
        (cost[tuple(ahead(obs, heading))], rank, heading)
        for rank, heading in enumerate(PREFERENCES[style])
        if tuple(ahead(obs, heading)) in cost
    ]
    return min(ways)[2] if ways and here != target else STAY


def _cost_map(target: tuple, solid: tuple, costly: tuple) -> dict:
    """For each cell, the cost of stepping onto it and going on to the target."""
    if len(_maps) > 1000:
        _maps.clear()
    if (target, solid, costly) not in _maps:
        right, bottom = max(solid)
        inside = 0 < target[0] < right and 0 < target[1] < bottom and target not in solid
        cost, queue = ({target: 0}, [target]) if inside else ({}, [])
        while queue:
            x, y = queue.pop(0)
            for dx, dy in OFFSETS.values():
                cell = (x + dx, y + dy)
                price = cost[x, y] + (DETOUR if cell in costly else 1)
                if price < cost.get(cell, price + 1) and cell not in solid:
                    cost[cell] = price
                    queue.append(cell)
        _maps[target, solid, costly] = cost
    return _maps[target, solid, costly]
