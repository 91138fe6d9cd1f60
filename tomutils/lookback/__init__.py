"""Helpers for "Language Models Use Lookbacks to Track Beliefs" (Prakash et al., 2026)."""

from tomutils.lookback.data import bigtom
from tomutils.lookback.data.stories import Question, Story
from tomutils.lookback.data.subjects import tuned_subject
from tomutils.lookback.data.tasks import CausalToM, rev, same_order, seen
from tomutils.lookback.data.text_stories import TextStory
from tomutils.lookback.data.user_stories import read_stories
from tomutils.lookback.figures.diagram import lookback_diagram
from tomutils.lookback.method.causal import causal_model, interchange
from tomutils.lookback.method.experiment import Experiment, Pair
from tomutils.lookback.method.masks import singular_vectors
from tomutils.lookback.results import (
    behaviour,
    controls,
    emergence,
    free_text,
    heads,
    timeline,
    transfer,
    verdicts,
)
from tomutils.lookback.results.circuit import find_circuits, save_heads
from tomutils.lookback.results.free_text import ask_stories
from tomutils.lookback.results.mediation import Mediation, save_map
from tomutils.lookback.settings import Settings
from tomutils.lookback.study import Study

__all__ = [
    "CausalToM",
    "Experiment",
    "Mediation",
    "Pair",
    "Question",
    "Settings",
    "Story",
    "Study",
    "TextStory",
    "ask_stories",
    "behaviour",
    "bigtom",
    "causal_model",
    "controls",
    "emergence",
    "find_circuits",
    "free_text",
    "heads",
    "interchange",
    "lookback_diagram",
    "read_stories",
    "rev",
    "same_order",
    "save_heads",
    "save_map",
    "seen",
    "singular_vectors",
    "timeline",
    "transfer",
    "tuned_subject",
    "verdicts",
]
