"""Replies to one prompt share its keys and values, and equal those that are written alone."""

from dataclasses import replace

import pytest
import torch
import toys

from tomutils import engine
from tomutils.engine import Patch, Run, generation
from tomutils.models.backends import LocalBackend, Request

LONG = "Amy takes an opaque jar and fills it with tea. " * 4
TEXTS = [LONG] * 5 + ["Ben takes a cup"] * 3 + ["Answer:"] * 2


def test_samples_equal_those_of_plain_hooks_as_replies_end(any_model):
    any_model.use_cache = False
    patched = Run(engine.encode(any_model, LONG), [Patch(1, -2, engine.encode(any_model, "a b c"))])
    options = {"max_new_tokens": 9, "temperature": 1.0, "until": "[aeiou]$"}
    runs = [*TEXTS, *TEXTS, patched, patched]
    ours = engine.generate(any_model, runs, **options)
    assert len(set(ours)) > 15
    assert ours == engine.generate(replace(any_model, fast=False), runs, **options)


@pytest.fixture
def passes(model):
    """The number of tokens in each forward pass."""
    sizes, mlp = [], model.blocks[0].mlp
    forward = mlp.forward
    with toys.spying({mlp: lambda x: sizes.append(x[..., 0].numel()) or forward(x)}):
        yield sizes


@pytest.mark.parametrize("through", ["generate", "backend"])
def test_the_prompt_is_read_once_and_all_samples_share_each_step(model, through, passes):
    model.network.generation_config.eos_token_id = model.tokenizer.eos_token = None
    model.batch_tokens = 64  # sixteen copies of the prompt would not fit
    if through == "generate":
        engine.generate(model, [LONG] * 16, max_new_tokens=5, temperature=1.0)
    else:
        asked = [Request(i, LONG, max_tokens=5, temperature=1.0, seed=i) for i in range(16)]
        LocalBackend(model).ask(asked)
    assert len(passes) == 5 and 8 < max(passes[1:]) <= 16
    assert passes[0] <= len(engine.encode_chat(model, LONG).ids)


def test_samples_that_are_alike_so_far_are_computed_once(model, passes):
    model.network.generation_config.eos_token_id = model.tokenizer.eos_token = None
    model.use_cache = False
    options = {"max_new_tokens": 6, "temperature": 0.02}
    plain = engine.generate(replace(model, fast=False), [LONG] * 8, **options)
    passes.clear()
    assert engine.generate(model, [LONG] * 8, **options) == plain
    assert len(set(plain)) > 1 and passes[1] < 8


def test_a_weighed_reply_has_the_log_probabilities_of_a_plain_pass(model):
    backend = LocalBackend(model)
    asked = [Request(i, LONG, max_tokens=5, temperature=0.7, seed=i) for i in range(3)]
    weighed = [replace(request, weighed=True) for request in asked]
    replies = backend.ask(weighed)
    assert replies == backend.ask(asked)
    assert [reply.tokens for reply in backend.ask(weighed)] == [reply.tokens for reply in replies]
    for reply in replies:
        ids = list(engine.encode_chat(model, LONG).ids)
        for piece, logp in reply.tokens:
            plain = model.network(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
            ids.append(int((plain - logp).abs().argmin()))
            assert plain[ids[-1]].item() == pytest.approx(logp, abs=1e-5)
            assert model.tokenizer.decode(ids[-1:]) == piece
    assert sum(len(reply.tokens) for reply in replies) > 8


@pytest.mark.parametrize("threads", [range(10), [0] * 10])
def test_a_backends_samples_are_those_that_it_writes_one_by_one(model, threads):
    model.use_cache = False
    asked = [
        Request(thread, text, max_tokens=3 + i % 4, temperature=1.0, seed=i)
        for i, (thread, text) in enumerate(zip(threads, TEXTS, strict=True))
    ]
    alone = [LocalBackend(model).ask([request])[0] for request in asked]
    assert LocalBackend(model).ask(asked) == alone
    with toys.failing(model, torch.OutOfMemoryError("out of memory"), lambda x: len(x) > 2):
        assert LocalBackend(model).ask(asked) == alone


def test_a_short_prompt_that_outlasts_a_long_one_ignores_its_padding(model):
    model.use_cache = False
    asked = [Request(i, LONG, max_tokens=2) for i in (0, 1)]
    asked += [Request(i, "Answer:", max_tokens=12, weighed=True) for i in (2, 3)]
    (alone,), together = LocalBackend(model).ask(asked[-1:]), LocalBackend(model).ask(asked)[-1]
    assert len(alone.tokens) > 4 and together.text == alone.text
    assert dict(together.tokens) == pytest.approx(dict(alone.tokens), abs=1e-4)


@pytest.mark.parametrize("through", ["generate", "trace", "backend"])
def test_a_reply_cached_beside_a_longer_prompt_needs_a_seal(model, through, monkeypatch):
    texts = [LONG, LONG, "Answer:"]
    write = {
        "generate": lambda: engine.generate(model, texts, max_new_tokens=3),
        "trace": lambda: engine.trace(model, texts, layers=0, positions=[-1] * 3, max_new_tokens=3),
        "backend": lambda: LocalBackend(model).ask([Request(*both) for both in enumerate(texts)]),
    }[through]

    def n_tokens_read():
        with toys.counted(model) as counts:
            write()
        return counts[0]

    with monkeypatch.context() as unsealed:
        unsealed.setattr(generation, "seal", lambda keys: None)
        write()
    assert 0 < n_tokens_read() < len(engine.encode(model, LONG).ids)
    assert n_tokens_read() == 0


def test_a_configuration_without_a_cache_still_generates_with_one():
    model = toys.model("smollm3", use_cache=False, no_rope_layers=[1, 0, 1, 0])
    prompt = engine.encode(model, LONG)
    found = model.network.generate(torch.tensor([prompt.ids]), max_new_tokens=6, do_sample=False)
    with toys.counted(model) as counts:
        (text,) = engine.generate(model, [prompt], max_new_tokens=6)
    assert LONG.rstrip() + text == model.tokenizer.decode(found[0])
    assert counts[0] == len(prompt.ids) + 5
