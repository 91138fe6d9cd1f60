import pytest
import torch
import toys

from tomutils import TomutilsError, engine
from tomutils.engine import Patch, Run, Subspace

TEXT = "Amy takes an opaque jar and fills it with tea."


def direction(model):
    return torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("fast", [True, False])
def test_steering_equals_adding_in_a_hook(any_model, fast, monkeypatch):
    model, vector = any_model, direction(any_model)
    prompt = engine.encode(model, TEXT)

    def edit(layer, hidden):
        places = torch.zeros(len(prompt.ids), 1).index_fill(0, torch.tensor([2, prompt.last]), 1)
        return hidden + places * vector * (layer in (0, 2))

    with toys.hooks(model, edit):
        expected = model.network(torch.tensor([prompt.ids])).logits[0, -1]
    monkeypatch.setattr(model, "fast", fast and model.fast)
    plain, steered = engine.logits(
        model, [prompt, Run(prompt, [engine.steer(model, [0, 2], [2, -1], vector)])]
    )
    assert torch.allclose(steered, expected, atol=1e-4)
    assert not torch.allclose(steered, plain, atol=1e-2)


def test_steering_a_head_equals_patching_in_the_sum(model):
    prompt, where = engine.encode(model, TEXT), {"site": "head", "heads": [1]}
    (seen,) = engine.capture(model, [prompt], layers=1, positions=-1, **where)
    patches = engine.steer(model, 1, -1, 2 * seen, **where), Patch(1, -1, 3 * seen, **where)
    assert torch.allclose(*engine.logits(model, [Run(prompt, [p]) for p in patches]), atol=1e-5)


def test_the_cache_tells_adding_from_overwriting(model):
    prompt, vector = engine.encode(model, TEXT), direction(model)
    nothing = Subspace(torch.empty(0, len(vector)))
    patches = Patch(1, -1, vector), Patch(1, -1, vector, subspace=nothing)
    found = [
        engine.score(model, [Run(prompt, [patch])], ["tea"])[0].logp["tea"]
        for patch in (*patches, engine.steer(model, 1, -1, vector))
    ]
    assert len(set(found)) == 3


def test_a_gradient_reaches_the_vector(model):
    vector = direction(model).requires_grad_()
    run = Run(engine.encode(model, TEXT), [engine.steer(model, 1, -1, vector)])
    engine.answer_logp(model, [run], ["tea"])[0].sum().backward()
    assert vector.grad.abs().sum() > 0


def test_a_bad_vector_is_refused(model):
    for vector in (torch.ones(3), torch.ones(1), torch.ones(5, model.config.hidden_size)):
        with pytest.raises(TomutilsError, match="must be shaped"):
            engine.steer(model, 1, -1, vector)
    with pytest.raises(TomutilsError, match="NaN"):
        engine.steer(model, 1, -1, direction(model) * torch.nan)
