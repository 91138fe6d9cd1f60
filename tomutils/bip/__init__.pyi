from . import (
    baselines,
    benchmark,
    controls,
    diagnostics,
    figures,
    generated,
    muma,
    planner,
    policies,
    retold,
    social,
    tables,
    training,
)
from .generated import ITEMS
from .parser import parse
from .planner import Answer, Hypothesis, Policy, Step, answer, rational
from .prompts import APARTMENT, THEMES
from .reading import read
from .settings import Settings
from .study import METHODS, RATIONAL, SHORTCUT, Study
from .user_questions import read_questions

__all__ = [
    "APARTMENT",
    "ITEMS",
    "METHODS",
    "RATIONAL",
    "SHORTCUT",
    "THEMES",
    "Answer",
    "Hypothesis",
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
    "muma",
    "parse",
    "planner",
    "policies",
    "rational",
    "read",
    "read_questions",
    "retold",
    "social",
    "tables",
    "training",
]
