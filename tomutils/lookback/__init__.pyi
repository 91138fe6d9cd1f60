from . import behaviour, bigtom, emergence, free_text, fresh, heads, lesson, timeline, verdicts
from .circuit import exhibit_heads
from .controls import exhibit_controls
from .experiment import Experiment, Pair
from .figures import lookback_diagram
from .free_text import ask_stories
from .lesson import causal_model, interchange, rev, same_order
from .masks import singular_vectors
from .mediation import Mediation, save_map
from .settings import Settings
from .stories import Question, Story
from .study import Study
from .tasks import CausalToM, seen
from .text_stories import TextStory
from .transfer import exhibit_transfer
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
    "emergence",
    "exhibit_controls",
    "exhibit_heads",
    "exhibit_transfer",
    "free_text",
    "fresh",
    "heads",
    "interchange",
    "lesson",
    "lookback_diagram",
    "read_stories",
    "rev",
    "same_order",
    "save_map",
    "seen",
    "singular_vectors",
    "timeline",
    "verdicts",
]
