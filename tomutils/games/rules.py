"""Two-player games as payoff matrices, built in or read from a table. Actions count from 0."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel

from tomutils.errors import TomutilsError, unknown
from tomutils.storage.fields import Name, convert_fields, number_in, plain, unclear_numbers
from tomutils.storage.userfiles import refuse
from tomutils.storage.usertables import read_rows

NAMINGS = {
    "neutral": ("J", "F", "B", "Q", "Z", "X"),
    "rotated": ("F", "B", "J", "Q", "Z", "X"),  # in RPS, each still beats the same letter
    "real": (),  # each game's own
    "nonsense": ("Dax", "Wug", "Fep", "Zorp", "Blick", "Toma"),
}
MOST_ACTIONS = len(NAMINGS["neutral"])


@dataclass(frozen=True)
class Game:
    """A two-player game, where `payoffs[mine][theirs]` is the pair (my payoff, their payoff).

    The partner has the same actions, unless `their_actions` are given.
    """

    name: Name
    actions: Sequence[str]
    payoffs: Any
    their_actions: Sequence[str] = ()

    def __post_init__(self) -> None:
        convert_fields(self, Game)
        ours, listed = _checked_actions(self.name, self.actions), plain(self.their_actions)
        theirs = ours if listed in (None, (), []) else _checked_actions(self.name, listed)
        payoffs = _checked_payoffs(self.name, ours, theirs, self.payoffs)
        vars(self).update(actions=ours, their_actions=theirs * (theirs != ours), payoffs=payoffs)

    @cached_property
    def replies(self) -> Sequence[str]:
        """The partner's actions."""
        return self.their_actions or self.actions

    @cached_property
    def n(self) -> int:
        return len(self.actions)

    @cached_property
    def n_theirs(self) -> int:
        return len(self.replies)

    @cached_property
    def mine(self) -> np.ndarray:
        """The agent's payoffs, by (its action, the partner's action)."""
        return np.array(self.payoffs)[..., 0]

    @cached_property
    def theirs(self) -> np.ndarray:
        """The partner's payoffs, by (the agent's action, its action)."""
        return np.array(self.payoffs)[..., 1]

    @cached_property
    def spread(self) -> float:
        """The range of the agent's payoffs. Dividing a regret by it scales payoffs to 0 to 1."""
        return float(np.ptp(self.mine)) or 1.0

    def names(self, naming: str) -> tuple[str, ...]:
        """The labels of the agent's actions under one of `NAMINGS`.

        An action that is itself called J keeps that label, so J never means two actions.
        """
        if naming not in NAMINGS:
            raise unknown("naming", naming, NAMINGS)
        return _labels(self.actions, naming)

    def their_names(self, names: Sequence[str]) -> Sequence[str]:
        """What the partner's actions are called where the agent's are called `names`."""
        if not self.their_actions:
            return names
        naming = next((n for n in ("real", *NAMINGS) if self.names(n) == tuple(names)), "real")
        return _labels(self.replies, naming)


@lru_cache(maxsize=256)
def _labels(actions: Sequence[str], naming: str) -> tuple[str, ...]:
    labels = tuple(NAMINGS[naming] or actions)[: len(actions)]
    spare = {label.casefold(): label for label in labels}
    kept = [spare.pop(action.casefold(), "") for action in actions]
    rest = iter(spare.values())
    return tuple(label or next(rest) for label in kept)


def action_number(given: object, names: Sequence[str]) -> int | None:
    """The number of an action given by name, in any case, or by number. None for anything else."""
    if isinstance(given := plain(given), str):
        folded = [name.casefold() for name in names]
        return folded.index(word) if (word := given.strip().casefold()) in folded else None
    return int(given) if isinstance(given, int | float) and given in range(len(names)) else None


def _checked_actions(game: str, actions: object) -> tuple[str, ...]:
    names = tuple(listed) if isinstance(listed := plain(actions), list | tuple) else ()
    for name in names:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise TomutilsError(
                f"In game {game!r}, action names must be printable text on one line, not {name!r}."
            )
    distinct = {name.strip().casefold() for name in names}
    if not 2 <= len(names) == len(distinct) <= MOST_ACTIONS:
        raise TomutilsError(
            f"Game {game!r} needs a list of 2 to {MOST_ACTIONS} different action names, "
            f"not {actions!r}."
        )
    return tuple(name.strip() for name in names)


def _checked_payoffs(
    game: str, actions: Sequence[str], replies: Sequence[str], payoffs: object
) -> tuple:
    def entries(value: object, n: int, where: str, wanted: str) -> list:
        if (
            not isinstance(value, list | tuple | np.ndarray)
            or not np.iterable(value)
            or len(value) != n
        ):
            raise TomutilsError(f"In game {game!r}, {where} must hold {wanted}, not {value!r}.")
        return list(value)

    n, m, rows = len(actions), len(replies), []
    for mine, row in zip(actions, entries(payoffs, n, "payoffs", f"{n} rows"), strict=True):
        cells = []
        for theirs, cell in zip(replies, entries(row, m, f"row {mine}", f"{m} cells"), strict=True):
            where, wanted = f"cell ({mine}, {theirs})", "two finite numbers (mine, theirs)"
            pair = entries(cell, 2, where, wanted)
            if not all(map(_is_number, pair)):
                raise TomutilsError(f"In game {game!r}, {where} must hold {wanted}, not {cell!r}.")
            cells.append(tuple(map(float, pair)))
        rows.append(tuple(cells))
    return tuple(rows)


def _is_number(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.integer | np.floating)
    return numeric and not isinstance(value, bool) and abs(plain(value)) <= sys.float_info.max


_WIN, _TIE, _LOSS = (1, -1), (0, 0), (-1, 1)
GAMES = {
    game.name: game
    for game in [
        Game("rps", ["Rock", "Paper", "Scissors"],
             [[_TIE, _LOSS, _WIN], [_WIN, _TIE, _LOSS], [_LOSS, _WIN, _TIE]]),
        # ibs and ipd have the payoffs of Akata et al. (arXiv 2305.16867).
        Game("ibs", ["Football", "Ballet"], [[(10, 7), (0, 0)], [(0, 0), (7, 10)]]),
        Game("ipd", ["Cooperate", "Defect"], [[(8, 8), (0, 10)], [(10, 0), (5, 5)]]),
        # The paper has none of the rest, whose payoffs are ours.
        Game("stag_hunt", ["Stag", "Hare"], [[(10, 10), (0, 7)], [(7, 0), (5, 5)]]),
        Game("chicken", ["Swerve", "Straight"], [[(6, 6), (2, 10)], [(10, 2), (0, 0)]]),
        Game("matching_pennies", ["Heads", "Tails"], [[_WIN, _LOSS], [_LOSS, _WIN]]),
    ]
}  # fmt: skip
PAPER_GAMES = ("rps", "ibs", "ipd")


def as_game(game: str | Game) -> Game:
    if isinstance(game, Game):
        return game
    if not isinstance(game, str) or game.lower() not in GAMES:
        raise unknown("game", game, GAMES)
    return GAMES[game.lower()]


PAYOFFS = ("you_get", "they_get")
MOST_GAMES, LARGEST_PAYOFF = 20, 1e9


class Cell(BaseModel):
    """One row of a table of games: a pair of actions, and their payoffs.

    The payoffs stay text until all are known, as what a comma means depends on the others.
    """

    game: str
    you: str
    they: str
    you_get: str
    they_get: str


Row = tuple[str, Cell]


def read_games(path: str | os.PathLike) -> list[Game]:
    """The games of a table. Actions keep their order in the columns `you` and `they`."""
    rows = read_rows(path, Cell, MOST_GAMES * MOST_ACTIONS**2)
    refuse(_unreadable_numbers(rows))
    by_game: dict[str, list[Row]] = {}
    for where, cell in rows:
        by_game.setdefault(cell.game.casefold(), []).append((where, cell))
    if len(by_game) > MOST_GAMES:
        raise TomutilsError(f"{path} has more than {MOST_GAMES} games. Split it.")
    return [_game(cells) for cells in by_game.values()]


def _unreadable_numbers(rows: list[Row]) -> Iterator[str]:
    cells = [(where, name, getattr(cell, name)) for where, cell in rows for name in PAYOFFS]
    yield from unclear_numbers(cells)
    for where, name, text in cells:
        if (number := number_in(text)) is None or abs(number) > LARGEST_PAYOFF:
            yield f"{where}: {name} must be a number within ±{LARGEST_PAYOFF:g}, not {text!r}."


def _game(rows: list[Row]) -> Game:
    start, name = rows[0][0], rows[0][1].game
    actions, replies, cells = dict[str, str](), dict[str, str](), dict[tuple, list]()
    for where, row in rows:
        actions.setdefault(row.you.casefold(), row.you)
        if (pair := (row.you.casefold(), row.they.casefold())) in cells:
            raise TomutilsError(f"{where} repeats the cell ({row.you}, {row.they}).")
        cells[pair] = [number_in(row.you_get), number_in(row.they_get)]
        replies.setdefault(row.they.casefold(), row.they)
    if replies.keys() == actions.keys():
        replies = actions
    refuse(
        f"{start}: game {name!r} has no row for ({actions[mine]}, {replies[theirs]})."
        for mine, theirs in product(actions, replies)
        if (mine, theirs) not in cells
    )
    if len(actions) == 1:
        raise TomutilsError(
            f"{start} is the only row of game {name!r}. Spell its name alike in every row, and "
            "give it at least two actions."
        )
    try:
        payoffs = [[cells[mine, theirs] for theirs in replies] for mine in actions]
        return Game(name, [*actions.values()], payoffs, [*replies.values()])
    except TomutilsError as error:
        raise TomutilsError(f"{start}: {error}") from None
