from . import (
    bots,
    decisions,
    figures,
    knowing,
    large_models,
    learners,
    lesson,
    prompts,
    rollout,
    roshambo,
    tables,
    training,
    watching,
)
from .board import play_against, play_yourself
from .language import Player
from .learners import CLASSICAL
from .logs import score_log
from .matches import match
from .optimum import optimal_return
from .partners import Partner
from .rollout import Seat, per_episode
from .rules import GAMES, PAPER_GAMES, Game, read_games
from .settings import Settings
from .study import Study

__all__ = [
    "CLASSICAL",
    "GAMES",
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
    "knowing",
    "large_models",
    "learners",
    "lesson",
    "match",
    "optimal_return",
    "per_episode",
    "play_against",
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
