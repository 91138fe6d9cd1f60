import pytest
import torch
import toys
from torch.nn.utils import clip_grad_norm_

from tomutils.engine import load_model, logits, score
from tomutils.models import tuning

BATCH = [("What is in the jar? Answer:", "tea"), ("What is in the cup? Answer:", "iced coffee")]
PROMPTS, ANSWERS = zip(*BATCH, strict=True)


def tuned(checkpoint, steps, seed=0):
    adapter = tuning.tune(str(checkpoint), [BATCH] * steps, seed=seed, dtype="float32")
    return load_model(checkpoint, adapter=adapter, dtype="float32")


def count_steps(monkeypatch, die_at=None):
    calls = []

    def counting(*args):
        calls.append(1)
        if len(calls) == die_at:
            raise KeyboardInterrupt
        return clip_grad_norm_(*args)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", counting)
    return calls


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_tuning_teaches_the_answers_and_leaves_the_base_alone(tmp_path, architecture):
    checkpoint = toys.save(toys.model(architecture), tmp_path / "toy")
    base = load_model(checkpoint, dtype="float32")
    before = logits(base, PROMPTS)
    assert tuple(s.best for s in score(tuned(checkpoint, 60), PROMPTS, ANSWERS)) == ANSWERS
    assert torch.equal(logits(base, PROMPTS), before)


def test_an_interrupted_tuning_resumes_to_the_same_weights(checkpoint, tmp_path, monkeypatch):
    expected = logits(tuned(checkpoint, 25), PROMPTS)
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "other"))
    count_steps(monkeypatch, die_at=23)
    with pytest.raises(KeyboardInterrupt):
        tuned(checkpoint, 25)
    calls = count_steps(monkeypatch)
    assert torch.equal(logits(tuned(checkpoint, 25), PROMPTS), expected)
    tuned(checkpoint, 25)
    assert len(calls) == 5
    tuned(checkpoint, 25, seed=1)
    assert len(calls) == 30


def test_a_decaying_run_reuses_no_checkpoint_of_another_length(checkpoint, monkeypatch):
    tuning.tune(str(checkpoint), [BATCH] * 2, seed=0, decay=True)
    calls = count_steps(monkeypatch)
    tuning.tune(str(checkpoint), [BATCH] * 3, seed=0, decay=True)
    assert len(calls) == 3


def test_a_damaged_adapter_is_trained_again(checkpoint):
    expected = logits(tuned(checkpoint, 3), PROMPTS)
    adapter = tuning.tune(str(checkpoint), [BATCH] * 3, seed=0, dtype="float32")
    (adapter / "adapter_model.safetensors").write_bytes(b"cut short")
    assert torch.equal(logits(tuned(checkpoint, 3), PROMPTS), expected)
