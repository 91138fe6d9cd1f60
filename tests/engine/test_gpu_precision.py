"""16 bits on a simulated GPU: when they are chosen, and what stays in float32."""

import gc

import fake_gpu
import pytest
import torch
import toys

from tomutils import TomutilsError, engine
from tomutils.engine import identity
from tomutils.engine.model import is_offloaded
from tomutils.engine.planning import Plan, plan
from tomutils.lookback import heads
from tomutils.models import tuning
from tomutils.models.backends import LocalBackend, Request
from tomutils.storage import cache

GB = 10**9
PROMPTS = [f"{who} fills a jar with" for who in ("Amy", "Ben", "Ann", "Max", "Lee", "Sue")]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    toy = toys.model("llama")
    return toys.save(toy, tmp_path_factory.mktemp("llama")), toy.n_weights


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """As in Qwen2, biases add a large constant to every score: here 300 × 300 to q·k."""
    toy = toys.model("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    for block in toy.blocks:
        for layer in (block.self_attn.q_proj, block.self_attn.k_proj):
            layer.weight[3::4] = 0  # the dimensions that rope hardly turns
            layer.bias[3::8] = 300
    return toys.save(toy, tmp_path_factory.mktemp("qwen"))


@pytest.mark.parametrize(
    ("n_weights", "free", "expected"),
    [
        (1 * GB, 15, Plan("float32", "whole", 4 * GB, 11 * GB)),
        (3 * GB, 15, Plan("float16", "whole", 6 * GB, 9 * GB)),  # SmolLM3-3B on a T4
        (3 * GB, 40, Plan("float32", "whole", 12 * GB, 28 * GB)),
        (7 * GB, 15, Plan("float16", "offloaded", 14 * GB, 2_250_000_000)),
        (9 * GB, 15, Plan("float16", "refused", 18 * GB, 15 * GB)),
    ],
)
def test_a_plan_needs_neither_weights_nor_a_gpu(n_weights, free, expected):
    assert plan(n_weights, free=free * GB, main=12 * GB) == expected


@pytest.mark.parametrize(
    ("bytes_a_weight", "precision", "placement"),
    [
        (7, "float32", "whole"),
        (6, "float16", "whole"),
        (2.4, "float16", "whole"),
        (2, "float16", "offloaded"),
        (1, "float16", "refused"),
    ],
)
def test_loading_follows_the_plan_and_never_takes_bfloat16(
    llama, bytes_a_weight, precision, placement
):
    folder, n_weights = llama
    with fake_gpu.cuda(bfloat16=True, memory=bytes_a_weight * n_weights):
        planned = plan(n_weights)
        assert (planned.precision, planned.placement) == (precision, placement)
        if placement == "refused":
            with pytest.raises(TomutilsError, match="needs about"):
                engine.load_model(folder)
        else:
            model = engine.load_model(folder)
            assert model.dtype_name == precision
            assert is_offloaded(model._network) == (placement == "offloaded")


@pytest.mark.parametrize(("bytes_a_weight", "precision"), [(7, "float32"), (6, "bfloat16")])
def test_tuning_takes_float32_where_it_fits(llama, bytes_a_weight, precision):
    folder, n_weights = llama
    with fake_gpu.cuda(bfloat16=True, memory=bytes_a_weight * n_weights):
        assert tuning.trainable(str(folder), "auto", "auto").dtype_name == precision


@pytest.mark.parametrize("n_gpus", [1, 2])
def test_a_model_that_is_spread_out_is_freed_when_dropped(llama, n_gpus):
    folder, n_weights = llama
    with fake_gpu.cuda(n=n_gpus, memory=2 * n_weights / n_gpus):
        gc.disable()
        try:
            model = engine.load_model(folder)
            assert sum(fake_gpu.used.values()) > 0
            del model
            assert sum(fake_gpu.used.values()) == 0
        finally:
            gc.enable()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.08)])
def test_large_attention_scores_leave_a_reply_as_the_network_writes_it(qwen, dtype, tolerance):
    def second_tokens_logp():
        traces = engine.trace(model, PROMPTS, layers=0, positions=[0] * 6, max_new_tokens=2)
        return [trace.top_logp[1, 0].item() for trace in traces]

    with fake_gpu.cuda():
        model = engine.load_model(qwen, dtype=dtype, use_cache=False)
        found = second_tokens_logp()
        model.fast = False
        assert found == pytest.approx(second_tokens_logp(), abs=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("bfloat16", 0.1)])
def test_large_attention_scores_leave_patterns_as_in_float32(qwen, dtype, tolerance):
    expected = engine.attention_patterns(engine.load_model(qwen), PROMPTS[:1])
    with fake_gpu.cuda():
        found = engine.attention_patterns(engine.load_model(qwen, dtype=dtype), PROMPTS[:1])
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("device", "dtype", "is_served"),
    [("cuda", "float16", False), ("cuda", "float32", True), ("cpu", "float16", True)],
)
def test_replies_cached_from_16_bit_scores_are_not_served(
    llama, monkeypatch, device, dtype, is_served
):
    def write():
        engine.generate(model, ["Amy"], max_new_tokens=2)
        LocalBackend(model).ask([Request(0, "Amy", max_tokens=2)])

    with fake_gpu.cuda():
        model = engine.load_model(llama[0], device=device, dtype=dtype)
        with monkeypatch.context() as before:
            for module in ("engine.generation", "models.backends"):
                before.setattr(f"tomutils.{module}.decoding_key", lambda _: [])
            write()
        monkeypatch.setattr(cache, "write", (written := []).append)
        write()
        assert len(written) == (0 if is_served else 4)  # two replies, and their seals
        assert bool(identity.decoding_key(model)) != is_served


def test_heads_are_read_from_a_model_that_is_partly_on_a_gpu(llama):
    folder, n_weights = llama
    expected = engine.load_model(folder, dtype="float16").blocks[3].self_attn.q_proj.weight
    with fake_gpu.cuda(memory=2 * n_weights):
        model = engine.load_model(folder)
        assert {0, "cpu"} == set(model._network.hf_device_map.values())
        found = heads.bridge_of(model).blocks[3].attn.W_Q.cpu()
    assert torch.equal(found.transpose(1, 2).flatten(0, 1).half(), expected)


def test_no_bridge_is_built_when_there_is_no_mask(monkeypatch):
    monkeypatch.delattr(heads, "_bridge")
    assert heads.alignment_table(toys.model("llama"), {}, "W_Q").empty
