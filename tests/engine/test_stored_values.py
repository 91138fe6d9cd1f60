"""Patches from stored vectors, and prompts that are held between calls."""

import numpy as np
import pytest
import torch
import toys
from test_patching import TEXTS, assert_matches_hooks, basis, random_runs
from toys import LAYERS, WIDTH, counted, reference

from tomutils import TomutilsError
from tomutils.engine import (
    Patch,
    Run,
    Subspace,
    activation_cache,
    answer_logp,
    capture,
    encode,
    generate,
    holding,
    logits,
    score,
)


def stored(model, run):
    """The same run, with each donor replaced by its captured activations."""
    patches = []
    for p in run.patches:
        (values,) = capture(
            model, [p.donor or run.prompt], layers=p.layers, positions=p.donor_positions
        )
        patches.append(Patch(p.layers, p.positions, values, subspace=p.subspace))
    return Run(run.prompt, patches)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("n_held", [0, 2, 5])
def test_stored_values_act_like_their_donor(any_model, fast, n_held):
    runs = random_runs(any_model, seed=n_held, n=15)
    expected = torch.stack([reference(any_model, run)[0][-1] for run in runs])
    runs, any_model.fast = [stored(any_model, run) for run in runs], fast
    with holding(any_model, [encode(any_model, text) for text in TEXTS[:n_held]]):
        torch.testing.assert_close(logits(any_model, runs), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch_tokens", [2048, 30])
def test_holding_changes_no_result(model, batch_tokens):
    model.batch_tokens, model.use_cache = batch_tokens, False
    runs = random_runs(model, seed=3)
    texts, final = generate(model, runs, max_new_tokens=4), logits(model, runs)
    with holding(model, [encode(model, text) for text in TEXTS[1:4]]):
        for _ in range(2):
            torch.testing.assert_close(logits(model, runs), final, atol=1e-4, rtol=0)
            assert generate(model, runs, max_new_tokens=4) == texts


def test_a_held_prompt_costs_one_token_for_each_layer_above_the_patch(model):
    prompt = encode(model, TEXTS[0])
    run = Run(prompt, [Patch(1, -1, torch.randn(WIDTH))])
    with holding(model, [prompt]):
        logits(model, [run])
        with counted(model) as counts, holding(model, [prompt]):
            logits(model, [run])
    assert counts == [0, 0, 1, 1]
    with counted(model) as counts:
        logits(model, [run])
    assert counts[-1] == len(prompt.ids)


def test_held_prompts_follow_a_change_of_weights(model):
    with holding(model, [encode(model, text) for text in TEXTS]):
        logits(model, TEXTS)
        model.blocks[0].mlp.down_proj.weight.mul_(2)
        assert_matches_hooks(model, random_runs(model, seed=1))


def test_prompts_that_do_not_fit_are_recomputed(model, monkeypatch):
    prompts = [encode(model, text) for text in TEXTS]
    one_prompt = len(prompts[0].ids) * 3 * LAYERS * WIDTH * 4
    monkeypatch.setattr(
        activation_cache, "free_bytes", lambda device: one_prompt / activation_cache.SHARE
    )
    with holding(model, prompts):
        assert_matches_hooks(model, random_runs(model, seed=2))
        assert list(activation_cache.current(model).trie.paths) == [prompts[0].ids]


def test_a_shared_prefix_takes_room_once(model, monkeypatch):
    prompts = [encode(model, f"{TEXTS[0]} {word}") for word in ("tea", "milk", "iced tea")]
    prefixes = {prompt.ids[: n + 1] for prompt in prompts for n in range(len(prompt.ids))}
    for tokens, n_held in (len(prefixes), 3), (len(prefixes) - 1, 2):
        room = tokens * 3 * LAYERS * WIDTH * 4
        monkeypatch.setattr(
            activation_cache, "free_bytes", lambda device, room=room: room / activation_cache.SHARE
        )
        with holding(model, prompts):
            assert list(activation_cache.current(model).trie.paths) == [
                p.ids for p in prompts[:n_held]
            ]


@pytest.mark.parametrize("position", [4, -1])
def test_gradients_reach_stored_values(model, position):
    prompt, start = encode(model, TEXTS[0]), torch.randn(WIDTH)

    def gradient():
        vector = start.clone().requires_grad_()
        run = Run(prompt, [Patch(1, position, vector, subspace=subspace)])
        answer_logp(model, [run], ["iced tea"])[0].sum().backward()
        return vector.grad

    subspace = Subspace(basis(7))
    with holding(model, [prompt]):
        found = gradient()
    model.fast = False
    assert found.abs().max() > 0
    torch.testing.assert_close(found, gradient(), atol=1e-4, rtol=1e-3)


def test_other_values_never_reuse_a_cached_score(model):
    prompt = encode(model, TEXTS[0])
    runs = [[Run(prompt, [Patch(1, -1, torch.randn(WIDTH))])] for _ in range(2)]
    assert score(model, runs[0], ["tea"]) != score(model, runs[1], ["tea"])


def test_values_of_the_wrong_shape_are_refused():
    model = toys.model("llama")
    with pytest.raises(TomutilsError, match=r"shaped \(2, 1, d_model\)"):
        Patch([0, 1], -1, torch.zeros(WIDTH))
    with pytest.raises(TomutilsError, match=f"{WIDTH} wide, not 5"):
        logits(model, [Run(encode(model, TEXTS[0]), [Patch(0, -1, torch.zeros(5))])])


@pytest.mark.parametrize(
    "rows", [[[3.0, 0, 0]], [[0.5, 0, 0]], [[1, 0, 0], [0.6, 0.8, 0]], [[1, 0, 0]] * 3, [[0, 0, 0]]]
)
def test_rows_that_are_not_orthonormal_are_refused(rows):
    with pytest.raises(TomutilsError, match="length 1 and be at right angles"):
        Subspace(torch.tensor(rows))


def test_rows_that_an_optimiser_has_moved_are_refused(model):
    prompt, subspace = encode(model, "Amy fills"), Subspace(torch.eye(WIDTH)[:2])
    subspace.basis.mul_(3)
    with pytest.raises(TomutilsError, match="length 1"):
        logits(model, [Run(prompt, [Patch(1, 0, prompt, subspace=subspace)])])


def test_a_large_basis_may_be_rounded_to_bfloat16():
    rows = torch.linalg.qr(torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0))).Q
    assert Subspace(rows.bfloat16()).basis.shape == (1024, 1024)


def test_numpy_arrays_serve_as_tensors(model):
    subspace = Subspace(np.eye(3)[1::-1], np.array([0.5, 1]))
    assert subspace.mix(torch.zeros(3), torch.full((3,), 4.0)).tolist() == [4, 2, 0]
    prompt, values = encode(model, "Amy fills"), torch.arange(float(WIDTH))
    both = logits(model, [Run(prompt, [Patch(1, 0, own)]) for own in (values, values.numpy())])
    torch.testing.assert_close(*both)
