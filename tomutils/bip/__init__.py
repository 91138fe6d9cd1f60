"""Helpers for "Overcoming Multi-step Complexity in Multimodal Theory-of-Mind Reasoning: A Scalable
Bayesian Planner" (Zhang et al., 2025).

These names answer a question with a policy of your choice. The modules that notebooks import by
name serve single exhibits.
"""

from tomutils.bip.own import read_questions
from tomutils.bip.parser import parse
from tomutils.bip.planner import Answer, Policy, Step, answer, rational

__all__ = ["Answer", "Policy", "Step", "answer", "parse", "rational", "read_questions"]
