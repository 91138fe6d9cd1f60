from collections import Counter

import pytest
import torch
import toys
from toys import reference

from tomutils import TomutilsError
from tomutils.engine import Patch, Run, encode, generate, logits

SHORT, LONG = "What? Answer:", "Story: Amy takes an opaque jar and fills it with tea. Answer:"


def slow_greedy(model, run, n):
    tokens = []
    while len(tokens) < n and (token := reference(model, run, tokens)[0][-1].argmax().item()) != 1:
        tokens.append(token)
    return model.tokenizer.decode(tokens)


def assert_greedy_matches(model):
    short, long = encode(model, SHORT), encode(model, LONG)
    runs = [Run(short), Run(long), Run(long, [Patch(1, [3, -1], short, [0, -1])])]
    assert generate(model, runs, max_new_tokens=6) == [slow_greedy(model, run, 6) for run in runs]


def test_batched_generation_equals_rerunning_each_prompt(any_model):
    assert_greedy_matches(any_model)


@pytest.mark.parametrize(
    ("architecture", "settings"), [("mistral", {"sliding_window": 6}), ("bloom", {}), ("mamba", {})]
)
def test_generation_on_the_plain_path(architecture, settings):
    assert_greedy_matches(toys.model(architecture, **settings))


def test_generation_stops_at_a_stop_string_or_the_end_token(model):
    (text,) = generate(model, [LONG], max_new_tokens=8)
    stop = text[8:11]
    assert generate(model, [LONG], max_new_tokens=8, stop=stop) == [text[: text.index(stop)]]
    model.network.generation_config.eos_token_id = [logits(model, [LONG]).argmax().item()]
    assert generate(model, [LONG]) == [""]


def test_samples_depend_on_the_seed_and_not_on_the_batch(model):
    model.use_cache = False

    def sample(prompts, seed):
        return generate(model, prompts, max_new_tokens=5, temperature=1.0, seed=seed)

    first, _, second = sample([SHORT, LONG, SHORT], seed=0)
    assert first != second
    assert sample([SHORT], seed=0) == [first] != sample([SHORT], seed=1)


def test_samples_follow_the_tempered_distribution(model):
    p, token = (logits(model, [SHORT])[0] / 0.25).softmax(-1).max(dim=0)
    counts = Counter(generate(model, [SHORT] * 600, max_new_tokens=1, temperature=0.25))
    assert counts[model.tokenizer.decode(token)] / 600 == pytest.approx(p.item(), abs=0.07)


def test_generation_shrinks_its_batch_when_memory_runs_out(model):
    model.use_cache = False
    prompts = [f"{word} Answer:" for word in ("tea", "gin", "rum", "ale")] * 10
    expected = generate(model, prompts, max_new_tokens=3)
    error = torch.OutOfMemoryError("CUDA out of memory")
    with toys.failing(model, error, lambda hidden: len(hidden) > 30):
        assert generate(model, prompts, max_new_tokens=3) == expected


def test_generating_past_the_context_is_refused():
    with pytest.raises(TomutilsError, match="at most 16"):
        generate(toys.model("gpt2", n_positions=16), [SHORT], max_new_tokens=20)
