"""Whatever is done to a model, it gives its own answers, and leaves the cache true for others."""

import copy
from contextlib import ExitStack
from functools import partial
from unittest import mock

import pytest
import torch
import toys
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama import modeling_llama

from tomutils import engine
from tomutils.engine import contents
from tomutils.engine.identity import is_cacheable, model_key
from tomutils.engine.prompts import with_answer
from tomutils.models.backends import LocalBackend, Request

SHARED = "Amy fills a jar with tea. " * 12  # long enough to be kept from call to call
OLD, NEW = f"{SHARED}The jar holds", f"{SHARED}Ben says it holds"


def load(folder, dtype="float32"):
    return engine.load_model(folder, device="cpu", dtype=dtype)


def plain_logp(model, text):
    """Of the answer "tea", by the network's own forward pass."""
    ids, start = with_answer(model, engine.encode(model, text), "tea")
    logp = model.network(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(logp[at - 1, ids[at]].item() for at in range(start, len(ids)))


def scored(model, text):
    return engine.score(model, [text], ["tea"])[0].logp["tea"]


def replied(backend, text):
    return backend.ask([Request(0, text, "Answer:", ("tea",))])[0].logp["tea"]


class Halved(torch.nn.Module):
    def forward(self, hidden):
        return hidden / 2


def through_data(network, undo):
    network.model.layers[0].mlp.down_proj.weight.data[:, 7] = 30


def through_numpy(network, undo):
    network.model.layers[0].mlp.down_proj.weight.numpy()[3, 7] = 30


def buffer(network, undo):
    network.model.rotary_emb.inv_freq.data.mul_(3)


def attribute(network, undo):
    network.model.layers[1].self_attn.scaling = 3.0


def forward_at_one_position(network, undo):
    mlp = network.model.layers[1].mlp
    forward = mlp.forward
    mlp.forward = lambda hidden: forward(hidden).index_fill(1, torch.tensor([2]), 9.0)


def forward_of_another_layer(network, undo):
    network.model.layers[1].mlp.forward = network.model.layers[2].mlp.forward


def module_of_torch(network, undo):
    network.model.layers[1].mlp.act_fn = torch.nn.Tanh()


def module_of_the_user(network, undo):
    network.model.layers[1].mlp.act_fn = Halved().eval()


def new_list_of_blocks(network, undo):
    layers = network.model.layers
    layers[1].mlp, layers[2].mlp = layers[2].mlp, layers[1].mlp
    network.model.layers = torch.nn.ModuleList(copy.deepcopy(list(layers))).eval()


def hook(network, undo):
    network.model.layers[1].mlp.register_forward_hook(lambda module, args, out: out * 0)


def hook_on_all_modules(network, undo):
    def zeroed(module, args, out):
        return out * 0 if module is network.model.layers[1].mlp else None

    undo.enter_context(torch.nn.modules.module.register_module_forward_hook(zeroed))


def method_of_the_class(network, undo):
    undo.enter_context(mock.patch.object(modeling_llama.LlamaMLP, "forward", lambda _, x: x))


def function_of_the_architecture(network, undo):
    undo.enter_context(mock.patch.object(modeling_llama, "rotate_half", lambda x: x))


EDITS = [
    through_data, through_numpy, buffer, attribute, forward_at_one_position,
    forward_of_another_layer, module_of_torch, module_of_the_user, new_list_of_blocks, hook,
    hook_on_all_modules, method_of_the_class, function_of_the_architecture,
]  # fmt: skip


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_gives_its_own_answers_and_a_fresh_one_gives_the_old(checkpoint, edit):
    model, close = load(checkpoint), partial(pytest.approx, abs=1e-3)
    network, backend = model.network, LocalBackend(model)  # the reference is kept from earlier
    usual = {text: plain_logp(model, text) for text in (OLD, NEW, f"{NEW}\nAnswer:")}
    assert scored(model, OLD) == close(usual[OLD])
    replied(backend, OLD)
    with ExitStack() as undo:
        with engine.holding(model, [engine.encode(model, OLD)]):
            engine.logits(model, [OLD])
            edit(network, undo)
            assert plain_logp(model, OLD) != close(usual[OLD])
            assert scored(model, OLD) == close(plain_logp(model, OLD))
        assert scored(model, NEW) == close(plain_logp(model, NEW))
        for text in (OLD, NEW):
            assert replied(backend, text) == close(plain_logp(model, f"{text}\nAnswer:"))
    fresh = load(checkpoint)
    assert [scored(fresh, OLD), scored(fresh, NEW)] == close([usual[OLD], usual[NEW]])
    assert replied(LocalBackend(fresh), NEW) == close(usual[f"{NEW}\nAnswer:"])


def test_a_hook_whose_strength_changes_is_followed_within_one_history(model):
    backend, strength = LocalBackend(model), [1.0]
    with toys.hooks(model, lambda layer, hidden: hidden + strength[0]):
        replied(backend, OLD)
        strength[0] = -1.0
        expected = plain_logp(model, f"{OLD}\nAnswer:")
        assert replied(backend, OLD) == pytest.approx(expected, abs=1e-3)


def test_a_model_is_followed_through_its_copy(checkpoint):
    model = load(checkpoint)
    before = scored(model, OLD)
    through_data(copy.copy(model).network, None)
    assert scored(model, OLD) != pytest.approx(before)


def test_a_config_that_came_too_late_is_not_taken_for_that_of_a_checkpoint(checkpoint, tmp_path):
    model = load(checkpoint)
    model.config.rms_norm_eps = 1.0  # the norms have read it already
    other = load(toys.save(toys.model("llama", rms_norm_eps=1.0), tmp_path / "other"))
    assert scored(model, OLD) != pytest.approx(scored(other, OLD))
    assert scored(other, OLD) == pytest.approx(plain_logp(other, OLD), abs=1e-3)


def test_a_network_that_was_edited_before_it_was_wrapped_has_its_own_key(checkpoint):
    usual, other = load(checkpoint), load(checkpoint)
    attribute(other.network, None)
    wrapped = engine.LanguageModel(other.network, other.tokenizer, "wrapped")
    assert scored(wrapped, OLD) != pytest.approx(scored(usual, OLD))


def test_an_attention_function_of_the_users_is_not_known_by_its_name(checkpoint, monkeypatch):
    def attention(*args, scaling, **options):
        return sdpa_attention_forward(*args, scaling=scale, **options)

    monkeypatch.setitem(AttentionInterface._global_mapping, "mine", attention)
    model, scale = load(checkpoint), 1.0
    model.config._attn_implementation = "mine"
    before, scale = scored(model, OLD), 3.0
    assert scored(model, OLD) != pytest.approx(before)


def test_results_under_autocast_are_not_served_outside_it(checkpoint):
    model = load(checkpoint)
    with torch.autocast("cpu", torch.bfloat16):
        scored(model, OLD)
    assert scored(model, OLD) == pytest.approx(plain_logp(model, OLD), abs=1e-4)


def test_a_packed_output_layer_follows_the_embeddings_that_it_is_tied_to(tmp_path):
    toy = toys.model("llama", tie_word_embeddings=True)
    toy.network.bfloat16()
    models = [load(toys.save(toy, tmp_path / "tied"), d) for d in ("fp16-weights", "float32")]
    for model in models:
        scored(model, OLD)
        model.network.get_input_embeddings().weight.data *= 2
    assert scored(models[0], OLD) == pytest.approx(plain_logp(models[1], OLD), abs=1e-3)


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_looking_at_a_network_keeps_its_cache(tmp_path, architecture):
    model = load(toys.save(toys.model(architecture), tmp_path / "toy"))
    key, mlp = model_key(model), model.blocks[0].mlp
    mlp.forward = mlp.forward  # as after a replacement was undone
    engine.attention_patterns(model, ["Amy fills"])
    assert is_cacheable(model) and model_key(model) == key


def test_a_model_that_was_never_handed_out_is_hashed_once(checkpoint):
    model = load(checkpoint)
    prompt = engine.encode(model, OLD)
    with mock.patch.object(contents, "weight_digests", wraps=contents.weight_digests) as hashed:
        for text in (OLD, NEW):
            scored(model, text)
            replied(LocalBackend(model), text)
            engine.generate(model, [text], max_new_tokens=2)
            engine.attribute(model, prompt, engine.freeze(1, 2, site="mlp"), ["tea", "milk"])
    assert hashed.call_count == 1 and model.is_untouched
