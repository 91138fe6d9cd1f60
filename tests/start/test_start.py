from dataclasses import replace

import fake_gpu
import pandas as pd
import pytest
import t4
import torch
import toys
from peft import LoraConfig, get_peft_model

from tomutils import TomutilsError
from tomutils.engine import executor
from tomutils.models import tuning
from tomutils.settings.papers import PAPERS, sized
from tomutils.start import check_model, costs, estimate_costs, support, supported_experiments
from tomutils.storage.files import DATA, NOTEBOOKS

TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
SHAPE = costs.Shape(10**9, layers=2, width=10, mlp_width=30, heads=2, key_width=5, vocabulary=100)


def failures(model):
    return set(check_model(model).query("result == 'FAILS'").check)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(support.AutoTokenizer, "from_pretrained", lambda name: toys.tokenizer())


def test_a_sound_model_passes(any_model):
    assert check_model(any_model).result.tolist() == ["ok", "note", "ok", "ok", "ok", "ok"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [(TEMPLATE, set()), ("<s><s>" + TEMPLATE, {"BOS"}), ("Hello", {"Chat template"})],
)
def test_faulty_templates_are_caught(template, expected):
    assert failures(toys.model("llama", toys.tokenizer(bos=True, template=template))) == expected


def test_overflow_is_caught_and_rules_everything_out(model):
    next(model.blocks[0].parameters()).fill_(float("nan"))
    assert failures(model) == {"Finite scores", "Batch invariance", "Working patches"}
    assert supported_experiments(model, check_model(model), "quick").supported.tolist() == ["no"]


def test_a_network_that_mixes_up_its_batch_is_caught(model):
    mlp = model.blocks[0].mlp
    forward = mlp.forward
    with toys.spying({mlp: lambda hidden: forward(hidden) * hidden.numel() / 300}):
        assert executor.exact_up_to(model) and "Batch invariance" in failures(model)


def test_support_follows_context_vocabulary_and_skill(offline):
    def verdicts(model):
        table = supported_experiments(model, check_model(model), "quick")
        return table.set_index("experiment").supported

    roomy = verdicts(toys.model("llama", max_position_embeddings=50_000))
    assert roomy["Games of 100 rounds"] == roomy["Guidance by token"] == "yes"
    assert roomy["Answer and binding lookbacks"] == "no"
    other = verdicts(toys.model("llama", toys.tokenizer("metaspace"), max_position_embeddings=900))
    assert (other["Games of 100 rounds"], other["Guidance by token"]) == ("partly", "no")


@pytest.fixture
def known_models(monkeypatch):
    def count(name):
        if name.startswith("meta-llama"):
            raise TomutilsError("It is gated.")
        return {"huge": 1e12, "double": 2e8}.get(name, 1e8)

    monkeypatch.setattr(costs, "count_parameters", count)
    monkeypatch.setattr(costs, "shape_of", lambda name: replace(SHAPE, n_weights=count(name)))
    monkeypatch.setattr(costs, "gflops", lambda device, dtype: 100)


@pytest.mark.parametrize("size", ["quick", "cpu"])
def test_on_its_own_machine_the_estimate_is_the_measurement(size, known_models, monkeypatch):
    measured = pd.read_csv(DATA / "costs.csv", dtype={"notebook": str}).query("size == @size")
    measured = measured.dropna(subset="peak_gb")  # an estimate starts only from a whole row
    numbers = [path.stem.partition("_")[0] for path in sorted(NOTEBOOKS.glob("*.ipynb"))]
    for (speed, each), own in measured.groupby(["gflops", "weight_bytes"]):
        monkeypatch.setattr(costs, "gflops", lambda device, dtype, speed=speed: speed)
        found = estimate_costs(size, device="cpu", dtype={2: "bfloat16", 4: "float32"}[each])
        assert found.notebook.tolist() == numbers[1:]
        assert found.minutes.notna().all()
        both = own.merge(found)
        assert both.minutes.tolist() == pytest.approx((own.seconds / 60).tolist())
        assert both["memory, GB"].tolist() == pytest.approx(own.peak_gb.tolist())


def test_estimates_grow_with_the_model_and_admit_what_is_unknown(known_models):
    usual, double = (estimate_costs("cpu", name, "cpu", "bfloat16") for name in (None, "double"))
    assert (double.minutes / usual.minutes).tolist() == pytest.approx([1.5] * len(usual))
    assert set(estimate_costs("gpu", "huge", "cpu").iloc[:, -1]) == {"no"}
    first = estimate_costs("paper", device="cpu").iloc[0]
    assert pd.isna(first.minutes) and first.iloc[-1].startswith("No configuration for meta-llama")


def test_working_memory_by_hand():
    """A token leaves 3 × 30 + 7 × 10 = 160 numbers in a block, and 2 × 5 + 10 in the cache."""
    cache, block, scores, logits = 8 * 2 * 20, 8 * 160, 2 * 8 * 8, 2 * 2 * 100
    reading = costs.Stage(["a"], "", context=8, gradient=0)
    assert reading.working_bytes(SHAPE, 2) == 2 * (cache + block) + 4 * (scores + logits)
    learning = replace(reading, gradient=3)
    assert learning.working_bytes(SHAPE, 2) - reading.working_bytes(SHAPE, 2) == 2 * 3 * 2 * 160


@pytest.mark.parametrize("method", ["LoRA", "full"])
def test_a_token_is_charged_what_autograd_keeps_of_it(method):
    def kept(layers):
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
        sizes |= {"num_key_value_heads": 3, "head_dim": 64, "num_hidden_layers": layers}
        model, saved = toys.model("llama", **sizes), {}
        model.network.requires_grad_(method == "full")
        if method == "LoRA":
            get_peft_model(
                model.network, LoraConfig(r=16, target_modules=tuning.ATTENTION_PROJECTIONS)
            )
        weights = {weight.data_ptr() for weight in model.network.parameters()}

        def note(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            tuning.answer_loss(model, [("~" * 100, "unknown")])
        return sum(size for address, size in saved.items() if address not in weights)

    shape = replace(SHAPE, layers=1, width=576, mlp_width=1536)
    charged = [costs.Stage(["a"], method, 0, n).working_bytes(shape, 4) for n in (0, 100)]
    assert kept(3) - kept(2) == pytest.approx(charged[1] - charged[0], rel=0.1)


@pytest.mark.parametrize(
    ("billions", "method", "gigabytes", "verdict"),
    [
        ([2], "", 8, "whole"),  # in float32
        ([3], "", 6, "whole"),  # in 16 bits
        ([3, 1.5], "", 6 + 3, "whole"),  # the second would be in float32 if it were alone
        ([3, 1.5], "LoRA", 6 + 6, "whole"),  # a T4 tunes in float32
        ([7], "", 14, "offloaded"),
        ([7, 3], "", 14 + 6, "refused"),
        ([1], "full", 4, "refused"),  # for the optimiser's 16 GB
    ],
)
def test_models_are_placed_in_turn_by_the_rule_of_loading(
    billions, method, gigabytes, verdict, monkeypatch
):
    monkeypatch.setattr("tomutils.engine.hardware.free_bytes", lambda device: t4.MAIN_MEMORY)
    shapes = {str(n): replace(SHAPE, n_weights=int(n * 1e9)) for n in billions}
    with fake_gpu.cuda(memory=t4.CARD):
        found = costs.need(costs.Stage(list(shapes), method, 8, 8), shapes, "gpus", "auto", t4.CARD)
    assert (found.weights, found.fit) == (gigabytes * 1e9, verdict)


def test_a_model_in_two_roles_is_held_once_and_a_tuned_one_apart():
    settings = {"model": "a", "reasoning_model": "a", "other_models": ["b", "c"], "tuned_base": "a"}
    assert [s.models for s in costs.stages("04", settings)] == [["a", "b"], ["a", "c"], ["a"]]
    assert [s.models for s in costs.stages("06", settings)] == [["a", "a"], ["a", "a"]]


def test_size_gpu_fits_a_t4_whole_and_not_a_card_of_half_the_size(tmp_path, monkeypatch):
    t4.save_configs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(costs, "gflops", lambda device, dtype: 100)
    assert costs.shape_of("HuggingFaceTB/SmolLM3-3B").n_weights == 3_075_098_624
    with fake_gpu.cuda(memory=t4.CARD):
        found = estimate_costs("gpu").set_index("notebook")
    assert set(found["fits in 15 GB"]) == {"yes"} and found["memory, GB"].max() < 15
    with fake_gpu.cuda(memory=7e9):
        assert estimate_costs("gpu").set_index("notebook")["fits in 7 GB"]["01"] == "no"


@pytest.mark.parametrize("paper", PAPERS)
def test_size_gpu_keeps_the_stored_runs_large_model_and_has_no_fewer_items(paper):
    cpu, gpu = sized(paper, "cpu"), sized(paper, "gpu")
    for name, stored in cpu.items():
        if stored == "HuggingFaceTB/SmolLM3-3B":
            assert gpu[name] == stored
        elif name == "layer_step":
            assert gpu[name] <= stored
        elif name in ("tuned_pairs", "most_rounds"):  # caps, which size gpu lifts
            assert not gpu[name]
        elif name == "refusal_models":  # they are tried only where that task is not run
            assert "Refusal" in gpu["tasks"]
        elif type(stored) is int:
            assert gpu[name] >= stored, name
        elif isinstance(stored, list):
            assert set(gpu[name]) >= set(stored), name
