"""Helpers for "Theory of Mind Benchmarks are Broken for Large Language Models" (Riemer et al.,
2025).
"""

from tomutils.games import figures
from tomutils.games.data import bots, roshambo
from tomutils.games.data.partners import Partner
from tomutils.games.data.rules import GAMES, NAMINGS, PAPER_GAMES, Game
from tomutils.games.data.user_games import read_games
from tomutils.games.method import decisions, learners, prompts, rollout, training, watching
from tomutils.games.method.language import Player
from tomutils.games.method.learners import CLASSICAL
from tomutils.games.method.matches import match
from tomutils.games.method.optimum import optimal_return
from tomutils.games.method.rollout import Seat, per_episode
from tomutils.games.results import tables
from tomutils.games.results.board import play_yourself
from tomutils.games.results.logs import score_log
from tomutils.games.settings import Settings
from tomutils.games.study import Study

__all__ = [
    "CLASSICAL",
    "GAMES",
    "NAMINGS",
    "PAPER_GAMES",
    "Game",
    "Partner",
    "Player",
    "Seat",
    "Settings",
    "Study",
    "bots",
    "decisions",
    "figures",
    "learners",
    "match",
    "optimal_return",
    "per_episode",
    "play_yourself",
    "prompts",
    "read_games",
    "rollout",
    "roshambo",
    "score_log",
    "tables",
    "training",
    "watching",
]
