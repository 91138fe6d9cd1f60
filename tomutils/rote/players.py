"""People and bots at rock-paper-scissors, as logs such as a user might bring."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from tomutils import people
from tomutils.people import outcome, shifted
from tomutils.rote.episodes import Episode
from tomutils.rote.trajectories import Step
from tomutils.rote.world import Observation

WATCHED, PREDICTED = 200, 100  # steps; a match has 300 rounds
ABOUT = (
    "The agent plays rock-paper-scissors. It observes the last round: its own move, the other "
    "player's move, and its result."
)


def logs(n: int, held_out: bool = True) -> list[Episode]:
    """Two episodes for each of the first `n` matches, with the tasks "people" and "bots"."""
    matches = [match for match in people.matches() if match.held_out == held_out]
    return [
        Episode(f"{task} {match.number}", task, _steps(rounds), [], WATCHED, PREDICTED)
        for match in matches[:n]
        for task, rounds in (("people", match.rounds), ("bots", [r[::-1] for r in match.rounds]))
    ]


def _steps(rounds: Sequence[tuple]) -> list[Step]:
    """A step for each round, unless a move is missing from it or from the round before."""
    return [
        {
            "observation": {"own": played, "other": faced, "result": outcome(played, faced)},
            "action": move,
        }
        for (played, faced), (move, reply) in pairwise(rounds)
        if played and faced and move and reply
    ]


def _shift_rule(whose: str, won: int, lost: int, tied: int) -> Callable[[Observation], str]:
    shifts = {"won": won, "lost": lost, "tied": tied}
    return lambda seen: shifted(seen[whose], shifts[seen["result"]])


ONE_LINERS: dict[str, Callable[[Observation], str]] = {
    "repeat own move": _shift_rule("own", 0, 0, 0),
    "beat own move": _shift_rule("own", 1, 1, 1),
    "lose to own move": _shift_rule("own", -1, -1, -1),
    "copy the other": _shift_rule("other", 0, 0, 0),
    "beat the other": _shift_rule("other", 1, 1, 1),
    "lose to the other": _shift_rule("other", -1, -1, -1),
    "stay after a win, or go up": _shift_rule("own", 0, 1, 1),
    "stay after a win, or go down": _shift_rule("own", 0, -1, -1),
}
