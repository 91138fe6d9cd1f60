from . import (
    behaviour,
    bigtom,
    controls,
    emergence,
    free_text,
    heads,
    lesson,
    timeline,
    transfer,
    verdicts,
)
from .circuit import find_circuits, save_heads
from .experiment import Experiment, Pair
from .figures import lookback_diagram
from .free_text import ask_stories
from .lesson import causal_model, interchange, rev, same_order
from .masks import singular_vectors
from .mediation import Mediation, save_map
from .settings import Settings
from .stories import Question, Story
from .study import Study
from .subjects import tuned_subject
from .tasks import CausalToM, seen
from .text_stories import TextStory
from .user_stories import read_stories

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
    "lesson",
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
