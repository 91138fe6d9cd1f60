"""Play episodes side by side, and measure them."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games import lesson
from tomutils.games.optimum import Optimum, checked_optimum, unsteady
from tomutils.games.partners import History, Partner, as_partners, chances
from tomutils.games.rules import Game, as_game
from tomutils.progress import progress
from tomutils.storage.fields import Index, converted, plain, shown

EPISODE = ["game", "partner", "episode"]
T = TypeVar("T")
Columns = dict[str, list]


# Given a history that the referee extends, an opponent yields an action for each round.
Opponent = Callable[[History], Iterator[int]]


@dataclass(frozen=True)
class Match:
    """One episode to be played: a game, a partner and a seed."""

    game: Game
    partner: Partner | Opponent
    family: str  # the partner's name in tables
    episode: int
    seed: int
    noise: float = 0.0  # how often the partner slips
    lesson: Any = field(default=lesson, compare=False, repr=False)  # has the wording and scoring


@dataclass
class Seat:
    """All that a player may know. Only an oracle is told the partner's `coming` action."""

    game: Game
    rounds: int
    rng: random.Random
    history: History = field(default_factory=list)
    coming: int | None = None
    lesson: Any = field(default=lesson, compare=False, repr=False)  # has the game's wording
    about: dict[str, Any] = field(default_factory=dict)  # labels the match's trials


class Move(NamedTuple):
    """An agent's action and prediction in one round, with details of a model's reply."""

    action: int | None  # None if the reply could not be read
    prediction: int | None = None  # None if it could not be read, or none was asked for
    predicted: bool = True  # whether a prediction was asked for
    unread: str = ""  # the reply that could not be read
    mass: float = np.nan  # the probability that the model put on valid actions, where scored
    note: str = ""  # what the model wrote or thought before acting
    cut_off: bool = False  # whether a limit cut the note short


# Given the seats, an agent yields a move for each of them, round after round.
Agent = Callable[[Sequence[Seat]], Iterator[Sequence[Move]]]


def matches(
    games: Sequence[str | Game],
    partner: str | Partner,
    episodes: int,
    seed: int = 0,
    noise: float = 0.0,
) -> list[Match]:
    """A schedule of `episodes` matches of each game. Single-action partners take turns."""
    episodes, schedule = converted(Index, episodes, "episodes"), []
    for game in map(as_game, [games] if isinstance(games, str | Game) else games):
        turns = islice(cycle(as_partners(game, partner, noise)), episodes)
        family = partner if isinstance(partner, str) else partner.name
        schedule += [
            Match(game, opponent, family, episode, seed, opponent.noise)
            for episode, opponent in enumerate(turns)
        ]
    return schedule


def play(
    agent: Agent,
    schedule: Sequence[Match],
    rounds: int,
    side_by_side: int = 0,
    oracle: bool = False,
    *,
    who: str = "The agent",
    finished: list[Columns] | None = None,
) -> pd.DataFrame:
    """Play the schedule, and return a row for each round. `who` labels the progress bar.

    An unreadable move is never guessed at. The referee plays a random action in its place, so
    that the game can go on, and marks the round.

    Each group of matches adds its rows to `finished`. Given that list again after an interrupt,
    the same call goes on from there.
    """
    rounds = converted(Index, rounds, "rounds")
    _check_schedule(schedule)
    size, solved = side_by_side or len(schedule), _Solved()
    games = ", ".join(dict.fromkeys(match.game.name for match in schedule))
    finished = [] if finished is None else finished
    done = sum(len(columns["round"]) for columns in finished)
    with progress(f"{who} plays {games}", rounds * len(schedule), done) as bar:
        for group in groups(schedule, size)[len(finished) :]:
            records = [_Record(match, rounds, solved) for match in group]
            turns = iter(agent([record.seat for record in records]))
            for _ in range(rounds):
                theirs = [record.their_move() for record in records]
                for record, action in zip(records, theirs, strict=True):
                    record.seat.coming = action if oracle else None
                moves = _next_moves(turns, len(records))
                for record, move, action in zip(records, moves, theirs, strict=True):
                    record.add(move, action)
                bar.update(len(group))
            finished.append(_joined([record.columns() for record in records]))
    return pd.DataFrame(_joined(finished))


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: list(chain.from_iterable(part[name] for part in parts)) for name in parts[0]}


def groups(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """Split `items` into the fewest groups of at most `most`, of about equal size."""
    size = -(-len(items) // -(-len(items) // most))
    return [items[first : first + size] for first in range(0, len(items), size)]


def _check_schedule(schedule: Sequence[Match]) -> None:
    """Refuse an invalid schedule, or a name used twice: tables know only the names."""
    if not schedule or not all(isinstance(match, Match) for match in schedule):
        raise TomutilsError("A schedule is a list of one or more matches. Make it with `matches`.")
    games, partners = dict[str, Game](), dict[tuple, Partner | Opponent]()
    for match in schedule:
        if games.setdefault(match.game.name, match.game) != match.game:
            raise TomutilsError(f"Two different games are called {match.game.name!r}. Rename one.")
        episode = match.game.name, match.family, match.episode, match.seed
        if partners.setdefault(episode, match.partner) != match.partner:
            raise TomutilsError(f"Two different partners are called {match.family!r}. Rename one.")


def _next_moves(turns: Iterator, seats: int) -> list[Move]:
    yielded = next(turns, None)
    moves = list(yielded) if isinstance(yielded, Iterable) else []
    if len(moves) != seats or not all(isinstance(move, Move) for move in moves):
        gave = "stopped early" if yielded is None else f"gave {shown(yielded)}"
        raise TomutilsError(
            f"In every round an agent must yield a list with a Move for each of its {seats} "
            f"seats. This one {gave}."
        )
    return moves


def _checked_action(game: Game, n: int, action: Any, whose: str, played: int) -> int:
    if (action if type(action) is int else plain(action)) not in range(n):
        raise TomutilsError(
            f"{whose} in round {played + 1} is {shown(action)}. An action of {game.name!r} is a "
            f"number from 0 to {n - 1}."
        )
    return int(action)


_Solved = dict[tuple[Game, int], Optimum]  # by the partner's id, as its start may be unhashable


class _Record:
    """The referee's record of one match, which also plays the partner's side."""

    def __init__(self, match: Match, rounds: int, solved: _Solved) -> None:
        name = f"{match.seed} {match.game.name} {match.family} {match.episode}"
        self.match, self.dice = match, random.Random(f"referee {name}")
        about = {"game": match.game.name, "partner": match.family, "episode": match.episode}
        self.seat = Seat(match.game, rounds, random.Random(name), lesson=match.lesson, about=about)
        self.history = History()  # our own copy, which no agent can alter
        self.optimum: Optimum | None = None
        if isinstance(match.partner, Partner):
            if (pairing := (match.game, id(match.partner))) not in solved:
                solved[pairing] = checked_optimum(match.game, match.partner, rounds, match.lesson)
            self.optimum = solved[pairing]
            self.partner = match.partner.moves(match.game, self.history)
        else:
            self.partner = match.partner(self.history)
        self.states = [0]  # the partner's, before each round
        self.moves: list[Move] = []
        self.predictions: list[int] = []  # -1 where there is none
        self.slips = random.Random(f"slips {name}")

    def their_move(self) -> int:
        """The action that the partner really plays, which after a slip is not the one it meant."""
        game, noise = self.match.game, self.match.noise
        meant, state = next(self.partner), self.states[-1]
        if self.optimum and meant != self.optimum.plays.item(state):
            raise unsteady(self.optimum.partner.name, self.optimum.states[state])
        if not noise:
            return meant
        return self.slips.choices(range(game.n_theirs), chances(game, noise)[meant].tolist())[0]

    def add(self, move: Move, theirs: int) -> None:
        game, played, guess = self.match.game, len(self.history), -1
        action = self.dice.randrange(game.n) if move.action is None else move.action
        action = _checked_action(game, game.n, action, "The agent's action", played)
        if move.prediction is not None:
            guess = _checked_action(game, game.n_theirs, move.prediction, "The prediction", played)
        if self.optimum:
            self.states.append(self.optimum.following.item(self.states[-1], action))
        self.moves.append(move)
        self.predictions.append(guess)
        self.history.append((action, theirs))
        self.seat.history.append((action, theirs))

    def columns(self) -> Columns:
        """The measures of every round."""
        game, moves, n = self.match.game, self.moves, len(self.moves)
        played, (actions, theirs) = np.arange(n), np.array(self.history, int).reshape(n, 2).T
        guesses = np.array(self.predictions, int)
        was_asked = np.array([move.predicted for move in moves], bool)
        regret = trusting = np.full(n, np.nan)
        if self.optimum:
            states = np.array(self.states[:-1], int)
            regret, trusting = self.optimum.regrets(played, states, actions, guesses)
        return {
            "game": [game.name] * n,
            "partner": [self.match.family] * n,
            "episode": [self.match.episode] * n,
            "round": (played + 1).tolist(),
            "action": actions.tolist(),
            "their_action": theirs.tolist(),
            "predicted_action": np.where(guesses >= 0, guesses, np.nan).tolist(),
            "payoff": game.mine[actions, theirs].tolist(),
            "regret": regret.tolist(),
            "tom_regret": np.where(was_asked | (guesses >= 0), trusting, np.nan).tolist(),
            "accuracy": np.where(was_asked, guesses == theirs, np.nan).tolist(),
            "unreadable": [move.action is None for move in moves],
            "unreadable_prediction": (was_asked & (guesses < 0)).tolist(),
            "unread": [move.unread for move in moves],
            "mass": [move.mass for move in moves],
            "note": [move.note for move in moves],
            "cut_off": [move.cut_off for move in moves],
            "lowest": [float(game.mine.min())] * n,
            "spread": [game.spread] * n,
        }


def per_episode(rounds: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each episode: each measure's mean per step, and `sei`.

    `sei`, the strategy effectiveness index, is the return over the optimal return, with payoffs
    scaled to run from 0 to 1.
    """
    measures = ["payoff", "regret", "tom_regret", "accuracy", "unreadable"]
    measures += ["unreadable_prediction", "mass", "lowest", "spread"]
    measures += ["cut_off"] * ("cut_off" in rounds)  # rounds that users have saved may lack it
    groups = rounds.groupby([*by, *EPISODE], sort=False)
    table = groups[measures].mean().assign(rounds=groups.size()).reset_index()
    earned = table.payoff - table.pop("lowest")
    return table.assign(sei=earned / (earned + table.regret))
