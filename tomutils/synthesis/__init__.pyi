from . import card, figures, foresight, heads, players, pointers, questions
from .settings import Settings
from .study import Study

__all__ = [
    "Settings",
    "Study",
    "card",
    "figures",
    "foresight",
    "heads",
    "players",
    "pointers",
    "questions",
]
