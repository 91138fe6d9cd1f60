"""What a policy is asked, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    """One decision, as it would look from inside a hypothesis. An action is where to walk."""

    goal: str
    room: str
    belief: tuple[str, ...]  # unopened containers, and rooms whose surfaces are unseen
    seen: bool  # whether the goal has been seen, in the one place left in `belief`
    actions: tuple[str, ...]  # this room's containers, the other rooms, and the goal itself
    taken: tuple[str, ...]  # the action, or all those that fit what the story says
    belief_rooms: tuple[str, ...] = field(repr=False)  # where each place of `belief` is
    near: tuple[str, ...] = field(default=(), repr=False)
    scene: str = field(default="", repr=False)


# A policy returns the log-probability of each step's actions. It may omit those not `taken`.
Policy = Callable[[Sequence[Step]], Sequence[dict[str, float]]]
