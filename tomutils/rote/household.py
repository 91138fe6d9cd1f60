"""A stand-in for Partnr: notebook 03's simulated searcher, logged in Partnr's format."""

import random
from collections.abc import Iterator
from typing import Any

from tomutils.household import simulator
from tomutils.rote.episodes import Episode
from tomutils.rote.partnr import log_of

TOOLS = ["Navigate", "Open", "Close", "Pick"]
LEAST_STEPS = 8


def draw_logs(n: int, seed: int) -> list[Episode]:
    """`n` logs of searches, cut at random, as whole ones nearly all end in the same two tools."""
    rng, logs = random.Random(f"household {seed}"), list[Episode]()
    while len(logs) < n:
        if len(records := list(_records(simulator.draw_episode(rng, steps=4)))) >= LEAST_STEPS:
            cut = rng.randint(LEAST_STEPS, len(records) + 1)
            logs.append(log_of(f"search {len(logs)}", [*records, records[-1]][:cut]))
    return logs


def _records(episode: simulator.Episode) -> Iterator[dict[str, Any]]:
    """A Partnr record for each step of a search.

    The scene graph gains a room's furniture on entry, and a container's items once opened.
    """
    apartment, furniture, objects = episode.apartment, dict[str, list](), dict[str, list]()
    state: dict[str, Any] = {"room": episode.start, "at": None, "open": False, "opened": False}

    def record(tool: str, target: str) -> dict[str, Any]:
        furniture[state["room"]] = [p.name for p in apartment.places if p.room == state["room"]]
        objects.update({p.name: sorted(p.items) for p in apartment.surfaces(state["room"])})
        return {
            "curr_graph": {"furniture": dict(furniture), "objects": dict(objects)},
            "agent_state": dict(state),
            "agent_action": [tool, target, None],
            "instruction": f"Find the {episode.truth.goal}.",
            "tool_list": TOOLS,
        }

    for visit in episode.visits[:-1]:
        yield record("Navigate", visit.target)
        if visit.target in apartment.rooms:
            state |= {"room": visit.target, "at": None, "opened": False}
            continue
        state |= {"at": visit.target, "opened": False}
        yield record("Open", visit.target)
        state |= {"open": True, "opened": True}
        objects[visit.target] = sorted(apartment.containers[visit.target].items)
        if visit.closed:
            yield record("Close", visit.target)
            state["open"] = False
    yield record("Pick", episode.truth.goal)
