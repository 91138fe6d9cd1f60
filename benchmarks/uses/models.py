"""Loading a large model, and prompts on architectures other than Llama's."""

import random

from benchmarks.uses import SMALL_MODEL, Call, use
from benchmarks.uses.inputs import tomi_text

BY_MILLIONS = {362: "HuggingFaceTB/SmolLM2-360M", 3075: "HuggingFaceTB/SmolLM3-3B"}
SHOTS = 12


def few_shot_prompts(n: int, seed: int) -> list[str]:
    """All begin with the same solved stories. Each takes about 600 tokens."""
    shots, rng = tomi_text(SHOTS, seed), random.Random(seed)
    return [shots + tomi_text(1, rng.getrandbits(32)).rsplit("\t", 2)[0] for _ in range(n)]


@use("million weights", *BY_MILLIONS)
def load_and_score(n: int, seed: int) -> Call:
    """A first answer is included, so that no work can be put off past the timing."""
    from tomutils import engine

    def call() -> object:
        model = engine.load_model(BY_MILLIONS[n], device="cpu", use_cache=False)
        return engine.score(model, ["The capital of Peru is"], ["Lima"])

    return call


@use("few-shot prompts", 3, 32)
def score_with_granite(n: int, seed: int) -> Call:
    from tomutils import engine

    model = engine.load_model("ibm-granite/granite-3.3-2b-instruct", device="cpu")
    return lambda: engine.score(model, few_shot_prompts(n, seed), ["box", "bag"])


def _random_opt() -> str:
    """A folder with OPT-125M's shape and random weights. OPT is not on the fast path."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    config = AutoConfig.for_model("opt", eos_token_id=None)
    AutoModelForCausalLM.from_config(config).save_pretrained("opt")
    AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained("opt")
    return "opt"


@use("few-shot prompts", 3, 32)
def score_with_another_architecture(n: int, seed: int) -> Call:
    from tomutils import engine

    model = engine.load_model(_random_opt(), device="cpu")
    return lambda: engine.score(model, few_shot_prompts(n, seed), ["box", "bag"])


@use("few-shot prompts", 3, 32)
def generate_with_another_architecture(n: int, seed: int) -> Call:
    from tomutils import engine

    model = engine.load_model(_random_opt(), device="cpu")
    return lambda: engine.generate(model, few_shot_prompts(n, seed), max_new_tokens=8)
