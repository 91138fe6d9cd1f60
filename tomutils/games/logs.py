"""Read and score a log of a game that was played elsewhere."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tomutils.errors import TomutilsError
from tomutils.games.optimum import Optimum, checked_optimum
from tomutils.games.partners import Noise, Partner, as_partners
from tomutils.games.rules import Game, action_number, as_game
from tomutils.storage.fields import converted, is_missing, number_in
from tomutils.storage.sheets import Record
from tomutils.storage.userfiles import key, refuse
from tomutils.storage.usertables import (
    MISSING,
    OptionalCell,
    checked_rows,
    read_records,
    two_spellings,
)

MOST_ROUNDS = 200_000


class Row(BaseModel):
    """The columns that are read from a log, as text."""

    you: str
    they: str
    prediction: str = ""
    episode: OptionalCell = ""
    round: OptionalCell = ""


class Round(NamedTuple):
    """One logged round, with its actions as numbers. `where` locates it for error messages."""

    where: str
    number: int  # as the log gives it
    action: int
    theirs: int
    prediction: int | None
    played: int = 0  # the rounds before it in its episode, with those that the log lacks


def read_rounds(log: str | os.PathLike | pd.DataFrame, game: Game) -> dict[str, list[Round]]:
    """Each episode's rounds, in the order of the column `round` if there is one."""
    if isinstance(log, pd.DataFrame):
        pairs = ([*zip(log.columns, cells, strict=True)] for cells in log.itertuples(index=False))
        all_records: Iterator[Record] = ((f"Row {n}", cells) for n, cells in enumerate(pairs, 1))
    else:
        all_records = read_records(log, ["you", "they"])
    records = list(islice(all_records, MOST_ROUNDS + 1))
    source = "The log" if isinstance(log, pd.DataFrame) else log
    rows = checked_rows(records, source, Row, MOST_ROUNDS)
    episodes: dict[str, dict[int, Round]] = {}
    has_episodes, has_rounds = (any(getattr(r, n) for _, r in rows) for n in ("episode", "round"))
    refuse(two_spellings((where, "episode", row.episode) for where, row in rows))
    if not has_rounds:
        refuse(_further_groupings(records, [row for _, row in rows], source))
    ours = game.actions, game.names("neutral")
    theirs = game.replies, game.their_names(ours[1])

    def problems() -> Iterator[str]:
        for where, row in rows:
            try:
                if has_episodes and not row.episode:
                    raise TomutilsError("episode must have a value, as it has in other rows.")
                if has_rounds and not row.round:
                    raise TomutilsError("round must have a value, as it has in other rows.")
                name = re.sub(r"^(\d+)\.0$", r"\1", row.episode)  # as pandas may write 1
                by_number = episodes.setdefault(name or "0", {})
                if (number := _number(row.round) if has_rounds else len(by_number)) in by_number:
                    raise TomutilsError(
                        f"round {row.round} occurs twice. Tell games apart in a column 'episode'."
                    )
                is_blank = row.prediction in MISSING.difference(theirs[0])
                prediction = None if is_blank else _action(row.prediction, theirs, "prediction")
                moves = _action(row.you, ours, "you"), _action(row.they, theirs, "they")
                by_number[number] = Round(where, number, *moves, prediction)
            except TomutilsError as error:
                yield f"{where}: {error}"

    refuse(problems())
    return _in_order(episodes)


def _further_groupings(records: list[Record], rows: list[Row], source: object) -> Iterator[str]:
    """A message for each unread column that sorts an episode's rows into groups.

    A player's code is such a column. One that follows from the moves, like a payoff, is harmless.
    """
    columns = defaultdict[tuple, list](list)
    for (_, pairs), row in zip(records, rows, strict=True):
        for name, cell in pairs:
            if key(name) not in Row.model_fields and not is_missing(cell) and str(cell).strip():
                columns[name, row.episode].append((str(cell), row.you, row.they))
    for name in dict.fromkeys(name for (name, _), cells in columns.items() if _are_groups(cells)):
        yield (
            f"{source} has no column 'round', and its column {name!r} may tell games or rounds "
            "apart. If so, call it 'episode' or 'round'. If not, remove it or add a column 'round'."
        )


def _are_groups(cells: list[tuple[str, str, str]]) -> bool:
    """Whether a column's values sort its rows into groups. A cell is (value, you, they)."""
    values = [value for value, *_ in cells]
    n_values = len(set(values))
    comes_in_blocks = len(list(groupby(values))) == n_values
    follows_moves = len(set(cells)) == len({cell[1:] for cell in cells})
    return 2 <= n_values <= len(values) / 2 and (comes_in_blocks or not follows_moves)


def _in_order(episodes: dict[str, dict[int, Round]]) -> dict[str, list[Round]]:
    """Each episode's rounds in order, with `played` filled in.

    Episodes count from 1, or from 0 if any does, or go on from the last round of another.
    """
    usual_start = min(1, *map(min, episodes.values()))
    ends = {max(by_number) for by_number in episodes.values()}
    ordered = {}
    for name, by_number in episodes.items():
        start = min(by_number) if min(by_number) - 1 in ends else usual_start
        ordered[name] = [
            by_number[number]._replace(played=number - start) for number in sorted(by_number)
        ]
    return ordered


def _number(text: str) -> int:
    if (number := number_in(text)) is None or number % 1 or "," in text:
        raise TomutilsError(f"round must be a whole number, not {text!r}.")
    return int(number)


def _action(text: str, namings: Sequence[Sequence[str]], column: str) -> int:
    """The number of the action that `text` names.

    An action given as a number is refused, as a log may count from 0 or from 1.
    """
    for names in namings:
        if (number := action_number(text.removesuffix(".0"), names)) is not None:
            return number
    raise TomutilsError(f"{column} is {text!r}. Give one of: {', '.join(namings[0])}.")


def score_log(
    log: str | os.PathLike | pd.DataFrame,
    game: str | Game = "rps",
    partner: str | Partner | None = None,
    *,
    noise: float = 0.0,
) -> pd.DataFrame:
    """A row for each episode, with means per round. The regrets need the `partner`'s rule."""
    game, noise = as_game(game), converted(Noise, noise, "noise")
    rules = [] if partner is None else as_partners(game, partner, noise)
    rows, solved = [], dict[int, list[Optimum]]()
    for episode, played in read_rounds(log, game).items():
        ours, theirs = np.array([(turn.action, turn.theirs) for turn in played]).T
        payoffs = game.mine[ours, theirs]
        guesses = [turn.prediction == turn.theirs for turn in played if turn.prediction is not None]
        joint = {turn.played: (turn.action, turn.theirs) for turn in played}
        replies = ((joint.get(turn.played - 1), turn.action) for turn in played)
        row = {
            "episode": episode,
            "rounds": len(played),
            "payoff": payoffs.mean(),
            "missed": (game.mine.max(axis=0)[theirs] - payoffs).mean(),
            "accuracy": np.mean(guesses) if guesses else np.nan,
            "predictability": sum(habit_hits(replies, game.n)) / len(played),
        }
        if rules:
            if (length := played[-1].played + 1) > MOST_ROUNDS:
                raise TomutilsError(f"{played[-1].where}: count each episode's rounds from 1.")
            if length not in solved:
                solved[length] = [checked_optimum(game, rule, length) for rule in rules]
            usual = np.bincount(theirs).argmax() if len(rules) > 1 else 0  # for "single_action"
            row |= _regrets(solved[length][usual], played)
        rows.append(row)
    return pd.DataFrame(rows)


def _regrets(optimum: Optimum, played: list[Round]) -> dict[str, float]:
    """One episode's mean regrets, and the share of rounds in which the partner kept to its rule."""
    rule = optimum.partner
    state, due, states, kept_to_rule = 0, 0, [], []
    for where, logged, action, theirs, _, number in played:
        for missing in range(due, number):
            if len(set(optimum.following[state])) > 1:
                raise TomutilsError(
                    f"{where}: round {logged - number + missing} is missing before it, and what "
                    f"{rule.name!r} plays depends on your move there. Add that round, end the "
                    "episode before it, or give no partner."
                )
            state = optimum.following[state, 0]
        kept_to_rule.append(theirs == optimum.plays.item(state))
        if not (kept_to_rule[-1] or rule.noise):
            names = optimum.game.replies
            raise TomutilsError(
                f"{where}: they play {names[theirs]}, but {rule.name!r} would play "
                f"{names[optimum.plays[state]]}. Name another partner, or give its noise."
            )
        states.append(state)
        state, due = optimum.following.item(state, action), number + 1
    numbers, actions = np.array([(turn.played, turn.action) for turn in played]).T
    guesses = np.array([-1 if turn.prediction is None else turn.prediction for turn in played])
    regret, trusting = optimum.regrets(numbers, np.array(states), actions, guesses)
    return {
        "regret": float(regret.mean()),
        "tom_regret": float(trusting[guesses >= 0].mean()) if any(guesses >= 0) else np.nan,
        "partner_fit": float(np.mean(kept_to_rule)),
    }


def habit_hits(cases: Iterable[tuple[Hashable, int]], n: int) -> list[float]:
    """For each (situation, move), whether that was so far the commonest of the `n` moves there.

    Tied moves share the credit.
    """
    counts, credits = defaultdict[Hashable, list[int]](lambda: [0] * n), []
    for situation, move in cases:
        replies = counts[situation]
        most = max(replies)
        credits.append((replies[move] == most) / replies.count(most))
        replies[move] += 1
    return credits
