"""The sites inside a block, against TransformerLens, plain hooks and what must hold by algebra."""

import random
import warnings
from dataclasses import replace
from functools import partial

import pytest
import torch
import toys
import zoo

from tomutils import TomutilsError, engine
from tomutils.engine import Knockout, LanguageModel, Patch, Run, Subspace
from tomutils.engine.sites import PER_HEAD, SITES, shape_of, taps
from tomutils.lookback.heads import bridge_of

OWN = "Amy takes an opaque jar and fills it with tea. What does the jar hold? Answer:"
OTHER = "Ben takes an opaque cup and fills it with milk. What does the cup hold? Answer:"
SIZES = {"gpt_neox": {"num_key_value_heads": 4}}  # which only TransformerLens reads
HOOKS = {
    "attention": "attn.hook_out",
    "mlp": "mlp.hook_out",
    "query": "attn.hook_q",
    "key": "attn.hook_k",
    "value": "attn.hook_v",
    "head": "attn.hook_z",
}


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def prompts(model):
    return engine.encode(model, OWN), engine.encode(model, OTHER)


@pytest.mark.parametrize("architecture", [*toys.ARCHITECTURES, "mixtral"])
@torch.no_grad()
def test_every_site_equals_transformer_lens(architecture, tmp_path):
    folder = toys.save(toys.model(architecture, **SIZES.get(architecture, {})), tmp_path)
    model = engine.load_model(folder, dtype="float32", device="cpu")
    own, donor = prompts(model)
    ids, bridge = torch.tensor([own.ids]), bridge_of(model)
    _, seen = bridge.run_with_cache(torch.tensor([donor.ids]))
    at, source = list(range(-8, 0)), list(range(8))
    (clean,) = engine.logits(model, [own])

    for site, hook in HOOKS.items():
        name, heads = f"blocks.1.{hook}", 1 if site in PER_HEAD else None
        (captured,) = engine.capture(model, [donor], layers=1, site=site)
        close(captured[0], seen[name][0])
        others = [engine.capture(model, [p], positions=at, site=site)[0][1] for p in (own, donor)]
        where = (0, at, heads) if heads else (0, at)
        mean = (others[0] + others[1]) / 2
        options = {"site": site, "heads": heads}
        for patch, new in [
            (Patch(1, at, donor, source, **options), seen[name][(0, source, *where[2:])]),
            (engine.ablate(model, 1, at, **options), 0.0),
            (engine.ablate(model, 1, at, mean_over=[own, donor], **options), mean[:, *where[2:]]),
        ]:

            def write(values, hook, new=new, places=(0, list(patch.positions), *where[2:])):
                values = values.clone()
                values[places] = new
                return values

            theirs = bridge.run_with_hooks(ids, fwd_hooks=[(name, write)])[0, -1]
            assert (theirs - clean).abs().max() > 2e-3, site
            for runner in (model, replace(model, fast=False)):
                close(engine.logits(runner, [Run(own, [patch])])[0], theirs)

    (patterns,) = engine.attention_patterns(model, [donor], layers=[0, 2])
    close(patterns, torch.cat([seen[f"blocks.{n}.attn.hook_pattern"] for n in (0, 2)]))
    lens = bridge.unembed(bridge.ln_final(seen["blocks.1.hook_out"]))[0]
    lens /= getattr(model.config, "logits_scaling", 1)
    if cap := getattr(model.config, "final_logit_softcapping", None):
        lens = cap * torch.tanh(lens / cap)
    close(engine.logit_lens(model, [donor], layers=1, positions=[2, -1])[0][0], lens[[2, -1]])


def random_run(model, rng, texts):
    prompt, patches = rng.choice(texts), []
    for site in rng.sample(SITES, rng.randint(1, 3)):
        layers, donor = rng.sample(range(toys.LAYERS), rng.randint(1, 2)), rng.choice(texts)
        at, source = (rng.sample(range(len(text.ids)), 2) for text in (prompt, donor))
        heads = rng.choice([None, (1,), (1, 0)]) if site in PER_HEAD else None
        shape = shape_of(model, site, layers, heads)
        basis = torch.linalg.qr(torch.randn(shape[-1], 3))[0].T
        options = {"site": site, "heads": heads, "subspace": rng.choice([None, Subspace(basis)])}
        given = rng.choice([(donor, source), (None,), (torch.randn(len(layers), 2, *shape),)])
        patches.append(Patch(layers, at, *given, **options))
    return Run(prompt, patches, [Knockout([1], [-1], [2])] * (rng.random() < 0.2))


@pytest.mark.parametrize("held", [False, True])
def test_random_mixtures_of_sites_equal_plain_hooks(any_model, held):
    rng, plain = random.Random(0), replace(any_model, fast=False)
    texts = [*prompts(any_model), engine.encode(any_model, OWN + " tea")]
    runs = [random_run(any_model, rng, texts) for _ in range(12)] + texts
    any_model.batch_tokens = 100  # so that later batches recall earlier ones
    with engine.holding(any_model, texts * held):
        close(engine.logits(any_model, runs), engine.logits(plain, runs))
        for site in rng.sample(SITES, 2):
            reading = {"site": site, "positions": [1, -1]}
            close(*(engine.capture(each, runs, **reading) for each in (any_model, plain)))
        ours, theirs = (engine.generate(m, runs[:4], max_new_tokens=3) for m in (any_model, plain))
    assert ours == theirs


@pytest.mark.parametrize("name", zoo.MODELS)
@torch.no_grad()
def test_in_any_architecture_the_sites_agree_with_each_other(name):
    """All heads make the attention's output, and queries, keys and values make the heads'."""
    words = zoo.tokenizer()
    model = LanguageModel(zoo.network(name, len(words)), words, name)
    own, donor = (engine.encode(model, text) for text in ("Amy fills it", "Amy takes it"))
    layer, every = 1, range(len(own.ids))
    found = taps(model, layer)
    for site in set(SITES) - set(found):
        with pytest.raises(TomutilsError, match=f"no site '{site}'. It has: residual"):
            engine.capture(model, [own], layers=layer, site=site)
    if "head" not in found:
        assert name in ("qwen3_5_text", "mamba")
        return

    def patched(*sites, read=engine.logits):
        run = Run(own, [Patch(layer, every, donor, site=site) for site in sites])
        return read(model, [run])

    assert (patched("head") - patched()).abs().max() > 2e-3
    close(patched("head"), patched("attention"))
    if {"query", "key", "value"} <= set(found):
        heads = partial(engine.capture, layers=layer, site="head")
        close(patched("query", "key", "value", read=heads), heads(model, [donor]))
        values, outputs = (
            engine.capture(model, [own], layers=layer, site=site)[0][0]
            for site in ("value", "head")
        )
        if not name.startswith(("gemma3n", "gemma4")):  # they normalise their values
            (patterns,) = engine.attention_patterns(model, [own], layers=layer)
            values = values.repeat_interleave(outputs.shape[1] // values.shape[1], dim=1)
            close(torch.einsum("hqk,khd->qhd", patterns[0], values), outputs)


@pytest.mark.parametrize("name", ["llama", "gpt2", "gpt_neox", "opt", "bloom", "mpt", "mixtral"])
def test_attention_and_mlp_add_up_to_the_residual(name):
    words = zoo.tokenizer()
    model = LanguageModel(zoo.network(name, len(words)), words, name)
    residual, attention, mlp = (engine.capture(model, [OWN], site=s)[0] for s in SITES[:3])
    close(residual[1:], residual[:-1] + attention[1:] + mlp[1:])


def test_a_head_sweep_computes_only_the_patched_token_above_its_layer(model):
    own, donor = prompts(model)
    runs = [Run(own, [Patch(2, -1, donor, site="head", heads=head)]) for head in range(4)]
    with toys.counted(model) as counts:
        engine.logits(model, runs)
    before = len(own.ids) - 1
    assert counts[2:] == [before + len(donor.ids) + 4, before + 4]


def test_sites_and_heads_are_part_of_the_cache_key(model):
    own, donor = prompts(model)
    places = [{}, {"site": "mlp"}, *({"site": "head", "heads": head} for head in (0, 1))]
    found = [engine.score(model, [Run(own, [Patch(1, -1, donor, **p)])], ["tea"]) for p in places]
    assert len({scores.logp["tea"] for (scores,) in found}) == 4


def test_gradients_reach_a_stored_head(model):
    own, gradients = prompts(model)[0], []
    for runner in (model, replace(model, fast=False)):
        vector = torch.ones(8, requires_grad=True)
        run = Run(own, [Patch(1, -2, vector, site="value", heads=1)])
        engine.logits(runner, [run])[0].square().sum().backward()
        gradients.append(vector.grad)
    assert gradients[0].abs().max() > 0.01
    close(*gradients)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site": "heads"}, "no site 'heads'. It has: residual, attention, mlp, query, key, value"),
        ({"site": "head", "heads": 4}, "no head 4 at the site 'head'. It has heads 0 to 3"),
        ({"site": "key", "heads": 2}, "It has heads 0 to 1. Each serves 2 query heads"),
        ({"site": "mlp", "heads": 0}, "'mlp' has no heads"),
        ({"site": "head", "heads": [1, 1]}, "patched twice"),
    ],
)
def test_what_a_model_lacks_is_refused_with_what_it_has(model, options, message):
    own, donor = prompts(model)
    with pytest.raises(TomutilsError, match=message):
        engine.logits(model, [Run(own, [Patch(0, -1, donor, **options)])])


def test_a_model_off_the_fast_path_says_so_once():
    model = toys.model("mixtral")
    with warnings.catch_warnings(record=True, action="always") as caught:
        engine.logits(model, [OWN])
        engine.generate(model, [OWN], max_new_tokens=2)
        engine.logits(toys.model("smollm3"), [OWN])
    assert ["(mixtral) runs on plain hooks" in str(w.message) for w in caught] == [True]
