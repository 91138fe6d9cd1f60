"""Helpers for "Overcoming Multi-step Complexity in Multimodal Theory-of-Mind Reasoning: A Scalable
Bayesian Planner" (Zhang et al., 2025).
"""

from tomutils.bip import figures
from tomutils.bip.data import benchmark, generated, muma, retold
from tomutils.bip.data.parser import parse
from tomutils.bip.data.user_questions import read_questions
from tomutils.bip.method import baselines, controls, planner, policies, social, training
from tomutils.bip.method.planner import Answer, Policy, Step, answer, rational
from tomutils.bip.method.prompts import APARTMENT, THEMES
from tomutils.bip.method.reading import read
from tomutils.bip.results import diagnostics, tables
from tomutils.bip.settings import Settings
from tomutils.bip.study import METHODS, RATIONAL, SHORTCUT, Study
from tomutils.household.apartment import Hypothesis
from tomutils.household.words import ITEMS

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
