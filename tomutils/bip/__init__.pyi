from . import (
    baselines,
    benchmark,
    controls,
    diagnostics,
    figures,
    generated,
    lesson,
    muma,
    planner,
    policies,
    reading,
    social,
    tables,
    training,
)
from .benchmark import read_questions
from .generated import ITEMS
from .lesson import rational
from .parser import parse
from .planner import Answer, answer
from .prompts import APARTMENT, THEMES
from .reading import read
from .settings import Settings
from .steps import Policy, Step
from .study import RATIONAL, Study

__all__ = [
    "APARTMENT",
    "ITEMS",
    "RATIONAL",
    "THEMES",
    "Answer",
    "Policy",
    "Settings",
    "Step",
    "Study",
    "answer",
    "baselines",
    "benchmark",
    "controls",
    "diagnostics",
    "figures",
    "generated",
    "lesson",
    "muma",
    "parse",
    "planner",
    "policies",
    "rational",
    "read",
    "read_questions",
    "reading",
    "social",
    "tables",
    "training",
]
