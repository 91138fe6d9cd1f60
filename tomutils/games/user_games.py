"""A user's own payoff matrices, with a row for each cell."""

import os
from collections.abc import Iterator
from itertools import product

from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.games.rules import MOST_ACTIONS, Game
from tomutils.storage.numerals import number_in, unclear_numbers
from tomutils.storage.userfiles import refuse
from tomutils.storage.usertables import read_rows

PAYOFFS = ("you_get", "they_get")
MOST_GAMES, LARGEST_PAYOFF = 20, 1e9


class Cell(BaseModel):
    """The payoffs stay text until all are known, as what a comma means depends on the others."""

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
