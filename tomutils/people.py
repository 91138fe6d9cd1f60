"""Real people's rock-paper-scissors against bots: Brockbank and Vul (2024). See docs/people.md."""

from dataclasses import dataclass, field

import pandas as pd

from tomutils.storage.files import DATA

MOVES = ("rock", "paper", "scissors")  # each beats the one before it
DEVELOPMENT = 10  # each bot's first games are for trying things out, and are never reported
BOTS = {  # the authors' names, and ours. "Up" is from rock to paper to scissors.
    "prev_move_positive": "up from its own move",
    "prev_move_negative": "down from its own move",
    "opponent_prev_move_positive": "beats your last move",
    "opponent_prev_move_nil": "copies your last move",
    "win_nil_lose_positive": "win stay, lose up, tie down",
    "win_positive_lose_negative": "win up, lose down, tie stay",
    "outcome_transition_dual_dependency": "by its outcome and last change",
}
_LETTERS = {"r": "rock", "p": "paper", "s": "scissors", "-": None}


@dataclass(frozen=True)
class Match:
    number: int
    bot: str  # a value of BOTS
    held_out: bool
    rounds: list[tuple[str | None, str | None]] = field(repr=False)  # the person's move first


def matches() -> list[Match]:
    """All 217 matches, alternating among the bots. A move is None where the person timed out."""
    table = pd.read_csv(DATA / "people_rps.csv")
    table["turn"], table["order"] = table.groupby("bot").cumcount(), table.bot.map([*BOTS].index)
    return [
        Match(
            row.game,
            BOTS[row.bot],
            row.turn >= DEVELOPMENT,
            [
                (_LETTERS[person], _LETTERS[bot])
                for person, bot in zip(row.person_moves, row.bot_moves, strict=True)
            ],
        )
        for row in table.sort_values(["turn", "order"]).itertuples()
    ]


def shifted(move: str, by: int) -> str:
    """The move `by` steps up from `move`: 1 gives the one that beats it, -1 the one it beats."""
    return MOVES[(MOVES.index(move) + by) % len(MOVES)]


def outcome(own: str, other: str) -> str:
    """The result for the player of the move `own`: "won", "lost" or "tied"."""
    return "tied" if own == other else "won" if own == shifted(other, 1) else "lost"
