"""Helpers for "Language Models Use Lookbacks to Track Beliefs" (Prakash et al., 2026).

These names define and run experiments. The modules that notebooks import by name serve single
exhibits.
"""

from tomutils.lookback.causal import causal_model, interchange
from tomutils.lookback.experiment import Experiment, Pair
from tomutils.lookback.own import read_stories
from tomutils.lookback.stories import Question, Story
from tomutils.lookback.study import Study
from tomutils.lookback.tasks import CausalToM, rev, seen

__all__ = [
    "CausalToM",
    "Experiment",
    "Pair",
    "Question",
    "Story",
    "Study",
    "causal_model",
    "interchange",
    "read_stories",
    "rev",
    "seen",
]
