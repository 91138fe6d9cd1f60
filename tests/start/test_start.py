import pandas as pd
import pytest
import toys

from tomutils import TomutilsError
from tomutils.engine._fast import executor
from tomutils.start import check_model, costs, estimate_costs, support, supported_experiments
from tomutils.storage.files import DATA, NOTEBOOKS

TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}"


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
