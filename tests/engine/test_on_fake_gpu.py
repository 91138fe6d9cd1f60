"""The engine gives a CPU's results on one simulated GPU, on two, and with layers offloaded."""

import fake_gpu
import pytest
import torch
import toys

from tomutils import engine
from tomutils.engine import Knockout, Patch, Run, Subspace
from tomutils.engine.deferred import deferred
from tomutils.models import tuning
from tomutils.models.backends import LocalBackend, Request

PLACES = {"one GPU": {0: 9}, "two GPUs": {0: 0.75, 1: 9}, "offloaded": {0: 0.97}}  # in models


def results(folder):
    model = engine.load_model(folder, dtype="float32", use_cache=False)
    a, b = (engine.encode(model, f"{who} fills a jar. It holds") for who in ("Amy", "Ben"))
    weights, basis = torch.ones(4, requires_grad=True), torch.eye(4, toys.WIDTH)
    runs = [Run(a, [Patch(at, -1, b, subspace=Subspace(basis, weights))]) for at in range(4)]
    runs += [Run(a, [Patch(at, -1, b, site="head", heads=1)]) for at in (0, 3)]
    runs += [Run(a, [engine.steer(model, 1, -1, basis[0])], [Knockout(range(4), -1, [1, 2])])]
    with engine.holding(model, [a, b]):
        (logits := engine.logits(model, runs))[:, 5].sum().backward()
    backend = LocalBackend(model)
    scored = backend.ask([Request(i, "Amy " * i + "jar", options=("tea", "milk")) for i in (1, 2)])
    drawn = backend.ask([Request(i, "Amy", temperature=1.0, seed=i) for i in range(3)])
    texts = engine.generate(model, [a, b, "Amy"], max_new_tokens=5) + [r.text for r in drawn]
    adapter = tuning.tune(str(folder), [[("Amy fills", "tea")]] * 2, seed=0, dtype="float32")
    return model, [
        [logits.detach(), weights.grad, [reply.logp for reply in scored]],
        list("".join(texts).encode()),
        engine.trace(model, [a], layers=[0, 3], positions=[[1, 2]], max_new_tokens=3)[0].residuals,
        [engine.logit_lens(model, [a]), engine.attention_patterns(model, [a])],
        engine.attribute(model, a, Patch(range(4), -1, b), ["tea", "milk"]),
        engine.logits(engine.load_model(folder, adapter=adapter, dtype="float32"), [a]),
    ]


@pytest.mark.parametrize(
    ("architecture", "place"),
    [("glm4", "one GPU"), ("gemma2", "two GPUs"), ("llama", "offloaded")],
)
def test_a_gpu_changes_no_result(architecture, place, tmp_path, monkeypatch):
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "cpu"))
    model, expected = results(folder := toys.save(toys.model(architecture), tmp_path / "toy"))
    limits = {gpu: int(share * 4 * model.n_weights) for gpu, share in PLACES[place].items()}
    where = {"device_map": "auto", "max_memory": limits | {"cpu": 10**9}}
    monkeypatch.setattr("tomutils.engine.loading.placement", lambda *_: where)
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "gpu"))
    with fake_gpu.cuda(n=len(limits)):
        model, found = results(folder)
        places = set(getattr(model._network, "hf_device_map", {"": model.device.index}).values())
        assert places == {*limits, *["cpu"] * (place == "offloaded")}
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


def test_the_fake_refuses_what_a_gpu_would():
    with fake_gpu.cuda(memory=1000):
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        with pytest.raises(RuntimeError, match="generator"):
            torch.multinomial(there, 1, generator=torch.Generator())
        with pytest.raises(torch.OutOfMemoryError):
            there.repeat(100)


def test_a_deferred_tensor_moves_to_the_fake():
    with fake_gpu.cuda():
        assert deferred([2], "ones", lambda: torch.ones(2)).to("cuda").sum().is_cuda
