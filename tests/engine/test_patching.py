"""The engine against plain hooks, and against hand-counted amounts of work."""

import random

import pytest
import torch
import toys
from toys import LAYERS, WIDTH, counted, reference

from tomutils import TomutilsError
from tomutils.engine import Patch, Run, Subspace, capture, encode, freeze, load_model, logits
from tomutils.engine.contents import weight_digests
from tomutils.engine.identity import model_key

TEXTS = [
    "Story: Amy takes an opaque jar and fills it with tea. Answer:",
    "Story: Amy takes an opaque cup and fills it with milk. Answer:",
    "Story: Amy takes an opaque cup and fills it with milk. Then what does Ben believe? Answer:",
    "Question: What does Ben believe?",
    "Story",
]


def basis(rank):
    return torch.linalg.qr(torch.randn(WIDTH, rank))[0].T


def random_runs(model, seed, n=25):
    """Whole, subspace, cumulative and frozen patches, on prompts of different lengths."""
    rng = random.Random(seed)
    prompts = [encode(model, text) for text in TEXTS]
    subspaces = [None, None, Subspace(basis(5)), Subspace(basis(9), torch.rand(9))]
    runs = []
    for _ in range(n):
        prompt = rng.choice(prompts)
        free = rng.sample(range(len(prompt.ids)), len(prompt.ids))
        patches = []
        while free and rng.random() < 0.7:
            at = [free.pop() for _ in range(min(len(free), rng.randint(1, 3)))]
            top = rng.randrange(LAYERS)
            layers, donor = rng.choice([top, range(top + 1)]), rng.choice(prompts)
            sources = [rng.randrange(len(donor.ids)) for _ in at]
            patch = Patch(layers, at, donor, sources, subspace=rng.choice(subspaces))
            patches.append(freeze(layers, at) if rng.random() < 0.25 else patch)
        runs.append(Run(prompt, patches))
    return runs


def assert_matches_hooks(model, runs):
    expected = [reference(model, run) for run in runs]
    final = torch.stack([own[-1] for own, _ in expected])
    torch.testing.assert_close(logits(model, runs), final, atol=1e-3, rtol=0)
    for found, (_, residuals) in zip(capture(model, runs), expected, strict=True):
        torch.testing.assert_close(found, residuals, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("batch_tokens", [2048, 30])
def test_any_mix_of_patches_equals_plain_hooks(any_model, batch_tokens):
    any_model.batch_tokens = batch_tokens
    assert_matches_hooks(any_model, random_runs(any_model, seed=batch_tokens))


def test_listed_architectures_take_the_fast_path(any_model):
    prompt = encode(any_model, TEXTS[0])
    with counted(any_model) as counts:
        logits(any_model, [prompt, prompt])
    assert counts == [len(prompt.ids)] * LAYERS


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"attention": "eager"}),
        ("gpt2", {"attention": "eager", "scale_attn_by_inverse_layer_idx": True}),
        ("gemma2", {"sliding_window": 12}),
        ("mistral", {"sliding_window": 5}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("bloom", {}),
        ("mamba", {}),
    ],
)
def test_other_attention_schemes_equal_plain_hooks(architecture, settings):
    model = toys.model(architecture, **settings)
    assert_matches_hooks(model, random_runs(model, seed=1, n=8))


def test_a_users_own_hooks_see_ordinary_sequences(model):
    with toys.hooks(model, lambda layer, hidden: hidden + hidden.cumsum(dim=1) / 10):
        expected = model.network(torch.tensor([encode(model, TEXTS[0]).ids])).logits[:, -1]
        torch.testing.assert_close(logits(model, TEXTS[:1]), expected)


def test_self_patch_changes_nothing_and_top_layer_gives_the_donors_logits(any_model):
    prompt, donor = encode(any_model, TEXTS[0]), encode(any_model, TEXTS[3])
    own = Run(prompt, [Patch(range(LAYERS), range(len(prompt.ids)), prompt)])
    clean, same, swapped, donors = logits(
        any_model, [prompt, own, Run(prompt, [Patch(-1, -1, donor)]), donor]
    )
    assert torch.equal(clean, same)
    assert torch.equal(swapped, donors)
    assert (clean - swapped).abs().max() > 0.1


@pytest.mark.parametrize("batch_tokens", [2048, 1])
def test_a_sweep_computes_nothing_twice(model, batch_tokens):
    model.batch_tokens = batch_tokens
    prompt, donor = encode(model, TEXTS[0]), encode(model, TEXTS[1])
    shared = prompt.find("jar")[0]
    own = len(prompt.ids) - shared
    with counted(model) as counts:
        logits(model, [Run(prompt, [Patch(layer, -1, donor)]) for layer in range(LAYERS)])
    # The prefix once and each ending once; then one more token for each patch further down.
    # The prompt's own last token is overwritten in every run, so it is never computed.
    assert counts == [shared + 2 * own - 1 + layer for layer in range(LAYERS)]


def test_tokens_that_are_only_attended_to_skip_the_mlp(model):
    prompt, donor = encode(model, TEXTS[0]), encode(model, TEXTS[4])
    with counted(model, "mlp") as counts:
        logits(model, [Run(prompt, [Patch(range(LAYERS), [3, 4], donor, [0, 0])])])
    assert counts == [len(prompt.ids) - 2] * (LAYERS - 1) + [1]


def test_capture_stops_at_the_last_layer_and_token_asked_for(model):
    with counted(model) as counts:
        (found,) = capture(model, TEXTS[:1], layers=1, positions=[4, 2])
    assert counts == [5, 5, 0, 0]
    expected = reference(model, Run(encode(model, TEXTS[0])))[1][1, [4, 2]]
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("train_weights", [True, False])
def test_gradients_equal_those_of_plain_hooks(model, fast, train_weights):
    model.fast, model.batch_tokens = fast, 20
    subspace = Subspace(basis(4).requires_grad_(), torch.rand(4, requires_grad=True))
    leaves = [subspace.basis, subspace.weights]
    if train_weights:
        leaves.append(model.blocks[0].self_attn.k_proj.weight.requires_grad_())
    first, second, third = (encode(model, text) for text in TEXTS[:3])
    runs = [
        Run(first, [Patch(range(3), [6, 7], second, [7, 6], subspace=subspace), freeze(1, 9)]),
        Run(third, [Patch(1, -1, first, subspace=subspace)]),
        Run(second, [Patch(0, 8, first, subspace=subspace)]),
    ]
    found = torch.autograd.grad(logits(model, runs)[:, 7].sum(), leaves)
    expected = torch.autograd.grad(sum(reference(model, run)[0][-1, 7] for run in runs), leaves)
    for ours, theirs in zip(found, expected, strict=True):
        assert theirs.abs().max() > 0
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fast", [True, False])
def test_an_interrupt_leaves_the_model_as_it_was(model, fast):
    model.fast = fast
    ids = torch.tensor([encode(model, TEXTS[0]).ids])
    before = model.network(ids).logits
    with toys.failing(model, KeyboardInterrupt, lambda _: True), pytest.raises(KeyboardInterrupt):
        logits(model, random_runs(model, seed=0))
    assert not any(block._forward_hooks or "forward" in vars(block) for block in model.blocks)
    assert torch.equal(model.network(ids).logits, before)


def test_the_batch_shrinks_when_memory_runs_out(model):
    runs = random_runs(model, seed=2)
    expected = logits(model, runs)
    error = torch.OutOfMemoryError("CUDA out of memory")
    with toys.failing(model, error, lambda hidden: len(hidden) > 90):
        torch.testing.assert_close(logits(model, runs), expected, atol=1e-4, rtol=0)
    with toys.failing(model, error, lambda _: True), pytest.raises(TomutilsError, match="single"):
        logits(model, runs)


def test_blocks_placed_by_accelerate_keep_working(checkpoint, model, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.norm": "cpu", "lm_head": "cpu"}
    places |= {f"model.layers.{i}": "disk" if i % 2 else "cpu" for i in range(LAYERS)}
    runs = random_runs(model, seed=3)
    expected = logits(model, runs)
    network = type(model.network).from_pretrained(
        checkpoint, device_map=places | {"model.rotary_emb": "cpu"}, offload_folder=tmp_path / "off"
    )
    split = type(model)(network, model.tokenizer, "split")
    for _ in range(2):
        torch.testing.assert_close(logits(split, runs), expected, atol=1e-4, rtol=0)
    whole = load_model(checkpoint, dtype="float32", device="cpu")
    assert weight_digests(network) == weight_digests(whole.network)
    assert model_key(split) == model_key(split)  # so it is cached


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        (lambda p: [Patch(LAYERS, 0, p)], "Layer 4 does not exist"),
        (lambda p: [Patch(0, 99, p)], "Position 99 does not exist"),
        (lambda p: [Patch(0, 0, p, 99)], "Donor position 99"),
        (lambda p: [Patch(0, [1, 2], p, [1])], "2 tokens with 1"),
        (lambda p: [Patch(0, [], p)], "one or more"),
        (lambda p: [Patch(0, 1, "text")], "must be a Prompt"),
        (lambda p: [Patch(0, -1, p), freeze(range(2), p.last)], "patched twice at layer 0"),
        (lambda p: [Patch(0, 1, p, subspace=Subspace(basis(3).T))], r"here \(32, 3\)"),
        (lambda p: [Patch(0, 1, p, subspace=Subspace(torch.eye(3)))], r"\(rank, 32\)"),
    ],
)
def test_impossible_patches_are_refused(model, patches, message):
    prompt = encode(model, TEXTS[0])
    with pytest.raises(TomutilsError, match=message):
        logits(model, [Run(prompt, patches(prompt))])


def test_a_prompt_beyond_the_context_is_refused():
    model = toys.model("gpt2", n_positions=8)
    length = len(encode(model, TEXTS[0]).ids)
    with pytest.raises(TomutilsError, match=f"need {length} tokens.*at most 8"):
        logits(model, TEXTS[:1])


def test_a_long_prefix_is_kept_between_calls_until_the_weights_change(model):
    examples = "Amy takes an opaque jar and fills it with tea. " * 8

    def check(ending, **settings):
        prompt, donor = (encode(model, f"{examples}{word} {ending}") for word in ("gin", "rum"))
        runs = [
            Run(prompt, [Patch(1, -1, donor, **settings)]),
            Run(prompt, [Patch(0, 5, donor, 6)]),
        ]
        with counted(model) as counts:
            found = logits(model, runs)
        expected = torch.stack([reference(model, run)[0][-1] for run in runs])
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
        return counts[0]

    capture(model, [examples + "ale"], layers=0, positions=70)  # keeps only part of it
    assert 20 < check("Answer: " * 4) < 64
    assert check("Question:") < 20
    assert check("Story:", subspace=Subspace(basis(3).requires_grad_())) < 20
    model.blocks[0].mlp.up_proj.weight.mul_(2)
    assert check("Question:") > 64


def test_16_bit_results_stay_close_to_plain_hooks(model):
    runs = random_runs(model, seed=4)
    exact = logits(model, runs)
    model.network.bfloat16()
    fast_error = (logits(model, runs) - exact).abs().mean()
    model.fast = False
    assert 0 < fast_error < 1.5 * (logits(model, runs) - exact).abs().mean()
