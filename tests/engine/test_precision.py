"""The precisions that narrow only linear layers."""

import copy
from functools import partial

import pandas as pd
import pytest
import torch
import toys
import zoo
from peft import LoraConfig, get_peft_model

from benchmarks.precision import RESULTS
from tomutils import TomutilsError, engine
from tomutils.engine import Patch, Run, hardware, kernels
from tomutils.engine.hardware import NARROW
from tomutils.engine.identity import model_key
from tomutils.engine.kernels import Int8Kernel, PackedLinear
from tomutils.engine.precision import n_bytes
from tomutils.lookback.heads import bridge_of
from tomutils.models import checkpoints, tuning

pytestmark = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="needs an x86 processor"
)
TEXT = "Amy takes an opaque jar and fills it with tea. The jar holds"
# The relative error of the logits that rounding the toy's weights and inputs explains.
ERROR = {"fp16-weights": 0.008, "bf16-mixed": 0.03, "int8": 0.12}
# Without VNNI, inputs are rounded twice as coarsely as weights, and the two errors add in squares.
ERROR["int8"] *= ((1 + (127 / kernels.Int8Kernel.levels) ** 2) / 2) ** 0.5


def load(folder, dtype, **options):
    return engine.load_model(folder, device="cpu", dtype=dtype, **options)


def error(ours, truth):
    return float((ours - truth).norm() / truth.norm())


def packed(model):
    return [name for name, m in model._network.named_modules() if isinstance(m, PackedLinear)]


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2", "gemma2", "phi3", "smollm3", "mixtral"])
def test_logits_and_gradients_are_near_those_of_float32(tmp_path, name, dtype):
    def measured(model):
        vector = torch.linspace(-1, 1, 32, requires_grad=True)
        logits = engine.logits(
            model, [Run(engine.encode(model, "Amy fills"), [Patch(1, 0, vector)])]
        )
        logits.square().sum().backward()
        return logits.detach(), vector.grad

    def as_rounded(other, layer, inputs, output):
        return output + (other(*inputs) - output).detach()

    folder = zoo.save(name, tmp_path)
    narrow, whole = load(folder, dtype), load(folder, "float32")
    logits, gradient = measured(narrow)
    assert error(logits, measured(whole)[0]) < ERROR[dtype]

    # A toy's gradient changes steeply with its activations, so both are taken at the same ones.
    for path, layer in whole.network.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(partial(as_rounded, narrow.network.get_submodule(path)))
    assert error(gradient, measured(whole)[1]) < ERROR[dtype]


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_16_bit_weights_lose_nothing_of_a_16_bit_checkpoint(tmp_path, architecture):
    toy = toys.model(architecture, tie_word_embeddings=True)
    toy.network.bfloat16()
    narrow, whole = (load(toys.save(toy, tmp_path), d) for d in ("fp16-weights", "float32"))
    layers = packed(narrow)
    ours, truth = (engine.logits(model, [TEXT]) for model in (narrow, whole))
    torch.testing.assert_close(ours, truth, atol=1e-4, rtol=0)
    assert engine.generate(narrow, [TEXT]) == engine.generate(whole, [TEXT])
    assert packed(narrow) == layers != []
    ends = narrow.network.get_output_embeddings(), narrow.network.get_input_embeddings()
    assert ends[0].weight is ends[1].weight


def test_a_gradient_is_the_same_without_room_for_a_transpose(monkeypatch):
    weight, gradient = torch.randn(8, 24).bfloat16().float(), torch.randn(3, 8)
    for room in (1e9, 0):
        monkeypatch.setattr(kernels, "TRANSPOSE_BYTES", room)
        kernel = kernels.Kernel(weight)
        torch.testing.assert_close(kernel.backward(gradient), gradient @ weight)
        assert (kernel in kernels._transposes) == bool(room)


def test_a_default_is_a_precision_that_met_the_rule_in_every_paper(checkpoint, monkeypatch):
    table = pd.read_csv(RESULTS)
    for large, expected in ((1e9, "float32"), (1e3, "fp16-weights")):
        monkeypatch.setattr(hardware, "LARGE", large)
        assert load(checkpoint, "auto").dtype_name == expected
        rows = table[table.precision == expected]
        assert set(rows.paper) == {"lookback", "ood", "bip", "games", "rote"}
        assert rows.agreement.min() >= 0.98 and rows.iia_gap.max() <= 0.03


def test_8_bits_survive_a_huge_input_and_ignore_the_rest_of_the_batch(monkeypatch):
    torch.manual_seed(0)
    weight, rows = torch.randn(48, 128), torch.randn(5, 128)
    weight[:, 3], rows[:, 3], rows[0] = 0, 60, 1000 * rows[0]
    kernel = Int8Kernel(weight)
    assert error(kernel(rows)[1:], rows[1:] @ weight.T) < 0.06
    torch.testing.assert_close(kernel(rows[2:3]), kernel(rows)[2:3], atol=1e-3, rtol=0)
    monkeypatch.setattr(kernels, "BLOCK", 1)
    assert error(Int8Kernel(weight)(rows)[1:], rows[1:] @ weight.T) > 0.1


def test_the_precision_is_named_and_is_part_of_the_cache_key(checkpoint, tmp_path):
    models = [load(checkpoint, dtype) for dtype in ("float32", "bfloat16", *NARROW)]
    assert [model.dtype_name for model in models] == ["float32", "bfloat16", *NARROW]
    assert len(set(map(model_key, models))) == len(models)
    other = toys.model("llama")
    other.blocks[2].mlp.up_proj.weight[0, 0] += 1
    assert model_key(load(toys.save(other, tmp_path / "b"), "int8")) != model_key(models[-1])
    assert model_key(load(checkpoint, "int8")) == model_key(models[-1])


def test_a_change_to_a_packed_weight_is_never_lost(checkpoint, tmp_path):
    models = load(checkpoint, "fp16-weights"), load(checkpoint, "float32")
    before = engine.score(models[0], [TEXT], ["tea"])
    for model in models:
        model.blocks[1].mlp.up_proj.weight.zero_()
        model.blocks[2].mlp.up_proj.weight = torch.nn.Parameter(torch.ones(48, 32) / 9, False)
        model.network.load_state_dict(
            {"lm_head.weight": torch.eye(*model.network.lm_head.weight.shape)}, strict=False
        )
    assert engine.score(models[0], [TEXT], ["tea"]) != before
    expected = engine.logits(models[1], [TEXT])
    twin = copy.deepcopy(models[0])
    assert error(engine.logits(twin, [TEXT]), expected) < ERROR["fp16-weights"]
    saved = load(toys.save(twin, tmp_path / "saved"), "float32")
    assert error(engine.logits(saved, [TEXT]), expected) < ERROR["fp16-weights"]
    assert packed(models[0]) and not packed(twin)
    assert models[0].network.double().dtype == torch.float64 and not packed(models[0])


@pytest.mark.parametrize("dtype", NARROW)
def test_adapters_tuning_and_transformer_lens_work(checkpoint, tmp_path, dtype):
    config = LoraConfig(target_modules=["q_proj", "lm_head"], init_lora_weights=False)
    get_peft_model(toys.model("llama").network, config).save_pretrained(tmp_path / "lora")
    ours, truth = (load(checkpoint, d, adapter=tmp_path / "lora") for d in (dtype, "float32"))
    assert error(engine.logits(ours, [TEXT]), engine.logits(truth, [TEXT])) < ERROR[dtype]

    base, batches = load(checkpoint, dtype), [[(TEXT, "tea")]] * 6
    hardware = {"device": "cpu", "dtype": dtype}
    lora = load(
        checkpoint, dtype, adapter=tuning.tune(str(checkpoint), batches, seed=0, **hardware)
    )
    whole = load(checkpoints.tune_fully(str(checkpoint), batches * 3, **hardware), dtype)
    losses = [tuning.answer_loss(model, batches[0]) for model in (base, lora, whole)]
    assert max(losses[1:]) < losses[0] - 0.1

    n_packed = len(packed(base))
    queries = bridge_of(base).blocks[1].attn.W_Q.float()
    assert error(queries, bridge_of(load(checkpoint, "float32")).blocks[1].attn.W_Q) < 0.01
    assert len(packed(base)) == n_packed


def test_the_other_float32_kernel_changes_no_value_or_derivative():
    torch.manual_seed(0)
    usual, rows = torch.nn.Linear(24, 8).requires_grad_(False), torch.randn(2, 5, 24)
    other = copy.deepcopy(usual)
    other.__class__ = kernels.OneDNNLinear

    def derivatives(layer):
        def loss(x):
            return layer(x).sin().sum()

        first = torch.func.jacrev(layer)(rows)
        second = torch.autograd.functional.hvp(loss, rows, rows)[1]
        return (
            layer(rows),
            first,
            second,
            torch.autograd.grad(layer.requires_grad_()(rows).sum(), layer.weight),
        )

    torch.testing.assert_close(derivatives(other), derivatives(usual))


def test_memory_is_counted_by_hand():
    network = toys.model("llama").network
    words, blocks = network.config.vocab_size * 32, 4 * 32 * (32 + 16 + 16 + 32 + 3 * 48)
    rest = 4 * (words + 9 * 32)
    assert n_bytes(network, "int8") == blocks + 2 * words + rest
    assert n_bytes(network, "bf16-mixed") == 2 * blocks + 4 * words + rest


def test_they_are_refused_off_the_processor():
    with pytest.raises(TomutilsError, match="needs device='cpu'"):
        hardware.pick_dtype("int8", "mps")


@pytest.mark.parametrize("dtype", NARROW)
def test_an_adapter_on_a_16_bit_checkpoint_is_merged_in_float32(tmp_path, dtype):
    toy = toys.model("llama")
    toy.network.bfloat16()
    folder = toys.save(toy, tmp_path / "half")
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    get_peft_model(load(folder, "float32").network, config).save_pretrained(tmp_path / "lora")
    merged = toys.save(load(folder, "float32", adapter=tmp_path / "lora"), tmp_path / "merged")
    ours, truth = load(folder, dtype, adapter=tmp_path / "lora"), load(merged, dtype)
    assert error(engine.logits(ours, [TEXT]), engine.logits(truth, [TEXT])) < 1e-5
    assert ours.n_weights == toy.network.num_parameters()


def test_a_large_model_is_tuned_as_in_float32_without_being_held_in_it(tmp_path, monkeypatch):
    toy = toys.model("llama")
    toy.network.bfloat16()
    folder = str(toys.save(toy, tmp_path / "half"))
    for check in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, check, lambda: False, raising=False)
    monkeypatch.setattr(hardware, "LARGE", 0)
    monkeypatch.setattr(tuning, "TOO_LARGE_TO_WIDEN", 0)
    held = []

    def loss(model, batch):
        held.append(model.blocks[0].mlp.up_proj.weight.dtype)
        return tuning.answer_loss(model, batch)

    options = {"seed": 0, "device": "cpu", "objective": tuning.Objective("watched", loss)}
    folders = [
        tuning.tune(folder, [[(TEXT, "tea")]] * 3, dtype=d, **options) for d in ("auto", "float32")
    ]
    assert held == [torch.bfloat16] * 3 + [torch.float32] * 3
    ours, truth = (engine.logits(load(folder, "float32", adapter=a), [TEXT]) for a in folders)
    assert error(ours, truth) < error(engine.logits(load(folder, "float32"), [TEXT]), truth) / 20
