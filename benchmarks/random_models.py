"""Models with published shapes and random weights, and prompts for them. Nothing is downloaded."""

import random
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tomutils import engine
from tomutils.engine import LanguageModel, Prompt
from tomutils.engine.hardware import free_bytes

DEVICE = "cuda:0"
ROOM = 4e9  # bytes beside the weights, for activations and the peers' caches
SIXTEEN_BITS = "bfloat16", "float16"


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    vocabulary: int
    precisions: tuple[str, ...]  # each is checked, and the last is timed
    is_tied: bool = True


SHAPES = {
    "SmolLM2-135M": Shape("llama", 30, 576, 1536, 9, 3, 49152, ("float32",)),
    "Qwen2.5-1.5B": Shape("qwen2", 28, 1536, 8960, 12, 2, 151936, ("float32", *SIXTEEN_BITS)),
    "SmolLM3-3B": Shape("smollm3", 36, 2048, 11008, 16, 4, 128256, SIXTEEN_BITS),
    "Llama-3.1-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128256, SIXTEEN_BITS, is_tied=False),
}


def _network(name: str, precision: str, device: str) -> Any:
    """It has no end token, so no reply stops early."""
    shape = SHAPES[name]
    config = AutoConfig.for_model(
        shape.architecture,
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        head_dim=shape.width // shape.heads,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.is_tied,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
    )
    torch.manual_seed(0)
    with torch.device(device):
        network = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, precision))
    network.config.architectures = [type(network).__name__]
    return network.requires_grad_(False)


def obstacle(name: str, precision: str) -> str:
    """Why this card cannot run the model, or nothing."""
    if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "the card lacks bfloat16"
    weights = sum(weight.nbytes for weight in _network(name, precision, "meta").parameters())
    return "it does not fit" if weights + ROOM > free_bytes(DEVICE) else ""


def build(name: str, precision: str) -> tuple[LanguageModel, LanguageModel]:
    """One network twice: for the engine, as `load_model` leaves it, and for the peers.

    Token 7 is the word "7", so a text and its tokens can be read off each other.
    """
    inner = Tokenizer(models.WordLevel({str(i): i for i in range(SHAPES[name].vocabulary)}, "0"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words = PreTrainedTokenizerFast(tokenizer_object=inner)
    network = _network(name, precision, DEVICE)
    ours, theirs = (LanguageModel(network, words, name, use_cache=False) for _ in range(2))
    ours._custody.take()
    return ours, theirs


def prompts(model: LanguageModel, n: int, length: int, shared: int = 0) -> list[Prompt]:
    """Random tokens. The first `shared` are the same in every prompt, and so is the last."""
    rng = random.Random(0)

    def drawn(n_tokens: int) -> list[str]:
        return [str(rng.randrange(model.config.vocab_size)) for _ in range(n_tokens)]

    *opening, last = drawn(shared + 1)
    texts = [" ".join([*opening, *drawn(length - shared - 1), last]) for _ in range(n)]
    return [engine.encode(model, text) for text in texts]
