"""A user's log of play, with a row for each round."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.games.data.rules import Game, action_number
from tomutils.storage.userfiles import refuse
from tomutils.storage.usertables import MISSING, OptionalCell, checked_rows, read_rows

MOST_ROUNDS = 200_000


class Row(BaseModel):
    you: str
    they: str
    prediction: str = ""
    episode: OptionalCell = ""
    round: OptionalCell = ""


class Round(NamedTuple):
    where: str
    action: int
    theirs: int
    prediction: int | None


def read_rounds(log: str | os.PathLike | pd.DataFrame, game: Game) -> dict[str, list[Round]]:
    """Each episode's rounds, in the order of the column `round` if there is one."""
    if isinstance(log, pd.DataFrame):
        pairs = ([*zip(log.columns, cells, strict=True)] for cells in log.itertuples(index=False))
        records = ((f"Row {n}", own) for n, own in enumerate(pairs, 1))
        rows = checked_rows(records, "The log", Row, MOST_ROUNDS)
    else:
        rows = read_rows(log, Row, MOST_ROUNDS)
    episodes: dict[str, dict[float, Round]] = {}
    spelling: dict[str, str] = {}
    has_episodes, has_rounds = (any(getattr(r, n) for _, r in rows) for n in ("episode", "round"))
    ours = game.actions, game.names("neutral")
    theirs = game.replies, game.their_names(ours[1])

    def problems() -> Iterator[str]:
        for where, row in rows:
            try:
                if has_episodes and not row.episode:
                    raise TomutilsError("episode must have a value, as it has in other rows.")
                name = row.episode.removesuffix(".0") or "0"
                folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
                own = episodes.setdefault(spelling.setdefault(folded, name), {})
                if (number := _number(row.round) if has_rounds else len(own)) in own:
                    raise TomutilsError(
                        f"round {row.round} occurs twice. Tell games apart in a column 'episode'."
                    )
                is_blank = row.prediction in MISSING.difference(theirs[0])
                guess = None if is_blank else _action(row.prediction, theirs, "prediction")
                moves = _action(row.you, ours, "you"), _action(row.they, theirs, "they")
                own[number] = Round(where, *moves, guess)
            except TomutilsError as error:
                yield f"{where}: {error}"

    refuse(problems())
    return {name: [own[number] for number in sorted(own)] for name, own in episodes.items()}


def _number(text: str) -> float:
    with suppress(ValueError):
        if (number := float(text)).is_integer():
            return number
    raise TomutilsError(f"round must be a whole number, not {text!r}.")


def _action(text: str, namings: Sequence[Sequence[str]], column: str) -> int:
    """Numbers are not read, as a log may count from 0 or from 1."""
    for names in namings:
        if (number := action_number(text.removesuffix(".0"), names)) is not None:
            return number
    raise TomutilsError(f"{column} is {text!r}. Give one of: {', '.join(namings[0])}.")
