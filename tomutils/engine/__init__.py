"""Load a causal language model, patch its activations, and read the result."""

from tomutils.engine._fast.activation_cache import holding
from tomutils.engine.ablation import ablate
from tomutils.engine.attribution import attribute
from tomutils.engine.generation import Trace, generate, strip_thinking, trace
from tomutils.engine.loading import load_model
from tomutils.engine.maps import patch_map
from tomutils.engine.model import LanguageModel
from tomutils.engine.pairs import TextPair, map_pairs
from tomutils.engine.patches import Knockout, Patch, Run, Subspace, freeze
from tomutils.engine.prompts import Prompt, encode, encode_chat
from tomutils.engine.readouts import attention_patterns, capture, logit_lens, logits
from tomutils.engine.scoring import Scores, answer_logp, score
from tomutils.engine.steering import steer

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
    "patch_map",
    "score",
    "steer",
    "strip_thinking",
    "trace",
]
