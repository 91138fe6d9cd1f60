"""The 43 bots of the International RoShamBo Programming Competitions, through OpenSpiel."""

import ctypes
from collections.abc import Iterator
from functools import partial

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games.partners import History
from tomutils.games.rollout import Match
from tomutils.games.rules import GAMES
from tomutils.report import stats

THROWS = 1000  # a bot is always built for this many: Greenberg crashes the process with fewer


class MissingOpenSpielError(TomutilsError):
    """OpenSpiel is not installed. It has no build for Windows."""


def _moves(name: str, history: History) -> Iterator[int]:
    import pyspiel

    rules = f"repeated_game(stage_game=matrix_rps(),num_repetitions={THROWS})"
    state = pyspiel.load_game(rules).new_initial_state()
    bot = pyspiel.make_roshambo_bot(1, name, THROWS)
    for _ in range(THROWS):
        yield bot.step(state)
        state.apply_actions(list(history[-1]))
    raise TomutilsError(f"The RoShamBo bots play at most {THROWS} rounds.")


def matches(seed: int) -> list[Match]:
    """A match against each bot. Call this before each play: it seeds the bots' C generator."""
    try:
        import pyspiel
    except ImportError:
        raise MissingOpenSpielError(
            "OpenSpiel is not installed. Run `pip install open_spiel`, on Linux or macOS."
        ) from None
    ctypes.CDLL(None).srandom(seed + 1)  # 0 and 1 would give the same stream
    names = pyspiel.roshambo_bot_names()
    return [Match(GAMES["rps"], partial(_moves, name), name, 0, seed) for name in names]


def standings(episodes: pd.DataFrame) -> pd.DataFrame:
    """A row for each agent: its payoff per round over all bots, and against its worst bot."""
    rows = []
    for (agent, rounds), played in episodes.groupby(["agent", "rounds"], sort=False):
        worst = played.iloc[played.payoff.argmin()]
        beaten = int((played.payoff > 0).sum())
        rows.append(
            [agent, rounds, *stats.mean(played.payoff), beaten, worst.payoff, worst.partner]
        )
    columns = ["agent", "rounds", "payoff", "low", "high", "n", "bots_beaten", "worst", "worst_bot"]
    return pd.DataFrame(rows, columns=columns)
