from . import measuring
from .activation_cache import holding
from .common_patches import ablate, steer
from .generation import Trace, generate, strip_thinking, trace
from .loading import load_model
from .maps import attribute, map_pairs, patch_map
from .model import LanguageModel
from .patches import Knockout, Patch, Run, Subspace, freeze
from .prompts import Prompt, encode, encode_chat
from .readouts import attention_patterns, capture, logit_lens, logits
from .scoring import Scores, answer_logp, score
from .text_pairs import TextPair

__all__ = [
    "Knockout",
    "LanguageModel",
    "Patch",
    "Prompt",
    "Run",
    "Scores",
    "Subspace",
    "TextPair",
    "Trace",
    "ablate",
    "answer_logp",
    "attention_patterns",
    "attribute",
    "capture",
    "encode",
    "encode_chat",
    "freeze",
    "generate",
    "holding",
    "load_model",
    "logit_lens",
    "logits",
    "map_pairs",
    "measuring",
    "patch_map",
    "score",
    "steer",
    "strip_thinking",
    "trace",
]
