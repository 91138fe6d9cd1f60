"""`verify` accepts a choice that rounding could have turned, and no other."""

import json

import pytest
import torch
import toys

from tomutils import engine
from tomutils.engine.stored import StoredModel
from tomutils.storage.reference import Manifest
from tomutils.storage.replay import Order, Replay, Verdict

ASKS = {
    "text": lambda model: engine.generate(model, ["Amy"], max_new_tokens=12),
    "trace": lambda model: engine.trace(model, ["Amy"], layers=0, positions=[0], max_new_tokens=3),
    "top token": lambda model: engine.score(model, ["Amy"], ["jar"]),
    "greedy answer": lambda model: engine.score(model, ["Amy"], ["tea", "milk"]),
}


def leaning(lead):
    """Whatever it reads, " tea" has a logit of `lead`, " milk" of 0, and all else of -30."""
    model = toys.model("llama")
    head = model.network.lm_head = torch.nn.Linear(toys.WIDTH, len(model.tokenizer)).eval()
    head.requires_grad_(False).weight.zero_()
    head.bias.fill_(-30)
    head.bias[model.tokenizer.encode(" tea milk")] = torch.tensor([lead, 0.0])
    model._custody.take()
    return model


def verdict(ask, stored_lead, lead):
    def model(lead):
        return StoredModel(replay, leaning(0), "float32", [], lambda: leaning(lead))

    replay = Replay(Manifest(size="cpu", settings={}), {}, Order(aim="record"))
    with replay.order.given():
        ask(model(stored_lead))
    replay.order = Order(aim="verify", chosen=set(replay.rows))
    with replay.order.given():
        ask(model(lead))
        (noted,) = replay.order.notes("verified")
    (row,) = replay.rows.values()
    return json.loads(row.value), Verdict(*noted)


@pytest.mark.parametrize("kind", ASKS)
@pytest.mark.parametrize(("lead", "agrees"), [(-0.004, True), (-0.012, False)])
def test_a_choice_may_differ_only_within_the_tolerance_of_a_tie(kind, lead, agrees):
    stored, found = verdict(ASKS[kind], 0.001, lead)
    assert " tea" in str(stored) and " milk" in str(found.value)
    assert found.is_settled and found.agrees == agrees


def test_a_sample_may_differ_only_by_what_rounding_does_to_its_draws():
    def ask(model):
        return engine.generate(model, ["Amy"], max_new_tokens=30, temperature=0.004)

    stored, found = verdict(ask, 0.0, 0.008)
    assert found.value != stored and found.agrees
    assert not verdict(ask, 0.0, 0.03)[1].agrees
