"""Helpers for "Theory of Mind Benchmarks are Broken for Large Language Models" (Riemer et al.,
2025).

These names define a game and a partner, and solve them. The modules that notebooks import by name
play the games and serve single exhibits.
"""

from tomutils.games.optimum import optimal_return
from tomutils.games.own import read_games
from tomutils.games.partners import Partner
from tomutils.games.rules import Game

__all__ = ["Game", "Partner", "optimal_return", "read_games"]
