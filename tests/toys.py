"""Tiny random models and tokenizers, and a slow reference that shares no code with the engine."""

import random
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from tomutils.engine import LanguageModel, contents
from tomutils.engine.executor import ARCHITECTURES
from tomutils.lookback.stories import VISIBILITIES, draw_story
from tomutils.lookback.subjects import INSTRUCTION

__all__ = ["ARCHITECTURES"]

LAYERS, WIDTH = 4, 32


@cache
def _trained(kind):
    rng = random.Random(0)
    stories = [draw_story(rng, rng.choice(VISIBILITIES)) for _ in range(300)]
    corpus = [
        INSTRUCTION,
        "iced Ann\n\n",
        "\n\n",
        *(s.ask(0, 1).text + " unknown" for s in stories),
    ]
    inner = Tokenizer(models.BPE())
    if kind == "bpe":
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    inner.train_from_iterator(corpus, trainer)
    return inner.to_str()


def tokenizer(kind="bpe", bos=False, template=None):
    inner = Tokenizer.from_str(_trained(kind))
    if bos:
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def model(architecture, words=None, seed=0, attention=None, **overrides):
    words = words or tokenizer()
    sizes = {
        "vocab_size": len(words),
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "initializer_range": 0.2,  # large enough that attention, and so every patch, matters
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    if architecture not in ("gpt2", "bloom", "mamba"):
        sizes |= {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
    if architecture == "gemma2":
        sizes |= {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0}
        attention = "eager"
    if architecture == "granite":
        sizes |= {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
        sizes["attention_multiplier"] = 0.25
    if architecture == "gemma3_text":
        sizes["layer_types"] = ["sliding_attention", "full_attention"] * 2
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, **sizes | overrides)
    network = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return LanguageModel(network.requires_grad_(False), words, architecture)


def offloaded(folder, monkeypatch, names=("model.layers.1", "model.layers.3", "lm_head")):
    """From now on `load_model` leaves these parts of a Llama on disk, as if a GPU were full."""
    parts = ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"]
    parts += [f"model.layers.{layer}" for layer in range(LAYERS)]
    device_map = {part: "disk" if part in names else "cpu" for part in parts}
    where = {"device_map": device_map, "offload_folder": folder / "offloaded"}
    monkeypatch.setattr("tomutils.engine.loading.placement", lambda *_: where)


def save(toy, folder):
    toy.network.save_pretrained(folder)
    toy.tokenizer.save_pretrained(folder)
    return folder


@contextmanager
def hooks(model, edit):
    def hook(layer):
        def apply(module, args, out):
            return (edit(layer, out[0]), *out[1:]) if isinstance(out, tuple) else edit(layer, out)

        return apply

    handles = [block.register_forward_hook(hook(i)) for i, block in enumerate(model.blocks)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def reference(model, run, extra=()):
    """Logits (position, vocabulary) and block outputs (layer, position, width), by plain hooks."""

    def forward(ids, patches):
        donors = [forward((patch.donor or run.prompt).ids, [])[1] for patch in patches]
        seen = []

        def edit(layer, hidden):
            rows = list(hidden[0])
            for patch, donor in zip(patches, donors, strict=True):
                if layer not in patch.layers:
                    continue
                for at, source in zip(patch.positions, patch.donor_positions, strict=True):
                    at %= len(run.prompt.ids)
                    projection = torch.eye(hidden.shape[-1])
                    if patch.subspace is not None:
                        basis, weights = patch.subspace.basis, patch.subspace.weights
                        weights = torch.ones(len(basis)) if weights is None else weights
                        projection = basis.T @ torch.diag(weights) @ basis
                    rows[at] = rows[at] + projection @ (donor[layer, source] - rows[at])
            seen.append(torch.stack(rows))
            return seen[-1][None]

        with hooks(model, edit):
            return model.network(torch.tensor([ids])).logits[0], torch.stack(seen)

    return forward((*run.prompt.ids, *extra), run.patches)


@contextmanager
def counted(model, part="norm"):
    """Collect, for each block, how many tokens went through its first norm, or its "mlp"."""
    norms = [next(m for m in b.children() if "Norm" in type(m).__name__) for b in model.blocks]
    modules = [block.mlp for block in model.blocks] if part == "mlp" else norms
    counts = [0] * model.n_layers

    def counting(layer, forward):
        def wrapped(hidden):
            counts[layer] += hidden.shape[0] * hidden.shape[1]
            return forward(hidden)

        return wrapped

    with spying({m: counting(layer, m.forward) for layer, m in enumerate(modules)}):
        yield counts


@contextmanager
def failing(model, error, when):
    """Raise `error` from inside the network whenever `when(hidden)` holds."""
    mlp = model.blocks[1].mlp
    forward = mlp.forward

    def wrapped(hidden):
        if when(hidden):
            raise error
        return forward(hidden)

    with spying({mlp: wrapped}):
        yield


@contextmanager
def spying(forwards):
    """Give each module a `forward` that only watches, and hide that from the engine.

    The engine would otherwise leave its fast path and its caches, which are what we want to watch.
    """
    usual = contents.runs_own_forward
    with ExitStack() as stack:
        for module, forward in forwards.items():
            stack.enter_context(mock.patch.object(module, "forward", forward))
        overlook = mock.patch.object(
            contents, "runs_own_forward", lambda m: m in forwards or usual(m)
        )
        stack.enter_context(overlook)
        yield
