import functools
import random

import pytest
import torch
import toys
from accelerate.utils import send_to_device

from tomutils import engine
from tomutils.engine.attention import kernel
from tomutils.engine.jobs import Job
from tomutils.engine.kv_cache import GROWTH, KVCache
from tomutils.engine.prompts import token_ids
from tomutils.errors import TomutilsError
from tomutils.models.backends import LocalBackend, Request


def held_bytes(cache):
    return sum(t.nbytes for thread in cache._threads.values() for t in thread.layers.values())


def plain(model, job):
    return model.network(torch.tensor([job.ids])).logits[0, -job.n_logits :]


def check_random_edits(model, calls=6):
    rng, threads = random.Random(0), KVCache(model)
    opening = [rng.randrange(2, 500) for _ in range(40)]
    texts = {name: list(opening) for name in "abc"}
    for _ in range(calls):
        jobs = []
        for name in rng.sample("abc", rng.randint(1, 3)):
            kept = texts[name][: len(texts[name]) - rng.choice([0, 0, 5])]
            texts[name] = kept + [rng.randrange(2, 500) for _ in range(rng.randint(0, 6))]
            for _ in range(rng.randint(1, 3)):
                branch = [rng.randrange(2, 5) for _ in range(rng.randint(0, 3))]
                jobs.append((name, Job((*texts[name], *branch), n_logits=rng.randint(1, 3))))
        for (_, job), found in zip(jobs, threads.logits(jobs), strict=True):
            torch.testing.assert_close(found, plain(model, job), atol=2e-4, rtol=1e-4)


def test_growing_shrinking_and_branching_texts_match_whole_forwards(any_model):
    check_random_edits(any_model)


@pytest.mark.parametrize("options", [{"sliding_window": 44}, {"attention": "eager"}])
def test_sliding_windows_and_eager_attention_stay_correct(options):
    check_random_edits(toys.model("mistral", **options), calls=10)


def test_the_kernel_that_a_gpu_would_use_agrees(model, monkeypatch):
    monkeypatch.setattr(
        "tomutils.engine.kv_cache.kernel", lambda module, *_: kernel(module, False, False)
    )
    check_random_edits(model)


def test_each_token_is_computed_once_and_a_shared_opening_once_for_all(model):
    threads, opening = KVCache(model), tuple(range(2, 52))
    with toys.counted(model) as counts:
        for n in range(1, 11):
            threads.logits([(i, Job(opening + (60 + i,) * n, n_logits=1)) for i in range(3)])
    assert counts[0] == 50 + 3 * 10


def test_memory_is_linear_in_the_length_of_the_text(model):
    threads, per_token = KVCache(model), toys.LAYERS * 2 * 2 * 8 * 4
    for length in range(100, 1300, 100):
        threads.logits([(0, Job(tuple(2 + i % 400 for i in range(length)), n_logits=1))])
        assert length * per_token <= held_bytes(threads) <= (length + GROWTH) * per_token


@pytest.mark.parametrize("fast", [True, False])
def test_an_interrupted_call_leaves_no_stale_keys(model, fast):
    model.fast = fast
    threads, first = KVCache(model), Job(tuple(range(2, 30)), n_logits=1)
    threads.logits([(0, first)])
    with toys.failing(model, KeyboardInterrupt(), lambda _: True), pytest.raises(KeyboardInterrupt):
        threads.logits([(0, Job((2, 3, *range(50, 70)), n_logits=1))])
    assert model.config._attn_implementation == "sdpa"
    torch.testing.assert_close(threads.logits([(0, first)])[0], plain(model, first))


@pytest.mark.parametrize("threads", [range(12), [0] * 12])
def test_twelve_requests_run_where_memory_holds_one(model, threads):
    jobs = [(name, Job(tuple(range(10 + i, 20 + i)), n_logits=2)) for i, name in enumerate(threads)]
    error = torch.OutOfMemoryError("CUDA out of memory")
    with toys.failing(model, error, lambda hidden: hidden.shape[1] > 10):
        found = KVCache(model).logits(jobs)
        with pytest.raises(TomutilsError, match="single prompt of 11 tokens"):
            KVCache(model).logits([*jobs, (0, Job((5,) * 11, n_logits=1))])
    for (_, job), logits in zip(jobs, found, strict=True):
        torch.testing.assert_close(logits, plain(model, job), atol=2e-4, rtol=1e-4)


def test_other_threads_make_room_for_a_request(model):
    threads, job = KVCache(model), Job(tuple(range(2, 12)), n_logits=1)
    threads.logits([(0, Job((5,) * 300, n_logits=1))])
    room = held_bytes(threads)
    with toys.failing(model, MemoryError(), lambda _: held_bytes(threads) > room):
        torch.testing.assert_close(threads.logits([(1, job)])[0], plain(model, job))


@pytest.mark.parametrize("fast", [True, False])
def test_rows_of_logits_are_chosen_on_any_device(model, fast):
    """Over several GPUs, accelerate moves each tensor argument to the first, away from the head."""
    model.fast, job, forward = fast, Job(tuple(range(2, 12)), n_logits=2), model.network.forward
    expected = plain(model, job)

    def split(logits_to_keep, **inputs):
        return forward(logits_to_keep=send_to_device(logits_to_keep, "meta"), **inputs)

    with toys.spying({model.network: functools.wraps(forward)(split)}):
        torch.testing.assert_close(KVCache(model).logits([(0, job)])[0], expected)


def test_a_text_beyond_the_context_is_refused():
    model = toys.model("gpt2", n_positions=20)
    with pytest.raises(TomutilsError, match=r"21 tokens.*at most 20"):
        KVCache(model).logits([(0, Job((5,) * 21, n_logits=1))])


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize("bos", [False, True])
def test_a_speaker_scores_and_writes_as_the_engine_does(kind, bos):
    model = toys.model("llama", toys.tokenizer(kind, bos))
    speaker, options = LocalBackend(model), ("J", "Zorp", "iced tea")
    text = "Round 1: you chose J, they chose F"
    scored, written = speaker.ask(
        [Request(0, text, "Round 2: you chose", options), Request(1, text, "Answer:")]
    )
    (expected,) = engine.score(model, [f"{text}\nRound 2: you chose"], options)
    assert scored.logp == pytest.approx(expected.logp, abs=1e-3)
    prompt = engine.encode_chat(model, text, reply_start="Answer:")
    assert written.text == engine.generate(model, [prompt], max_new_tokens=8)[0].strip()
    assert token_ids(model, [text, "<s>" + text]) == [
        engine.encode(model, own).ids for own in (text, "<s>" + text)
    ]


def test_replies_are_cached_and_sampled_by_seed(model):
    requests = [Request(i, "Choose.", temperature=1.0, seed=i % 2) for i in range(3)]
    first = LocalBackend(model).ask(requests)
    assert first[0] == first[2] != first[1]
    speaker = LocalBackend(model)
    with toys.counted(model) as counts:
        assert speaker.ask(requests) == first
    assert counts[0] == 0


def test_a_thought_that_never_ends_is_no_reply():
    template = "{{ messages[0].content }}<think>\n"
    model = toys.model("llama", toys.tokenizer(template=template))
    request = Request(0, "Choose.", "Answer:")
    thinker, hurried = LocalBackend(model, thinking_tokens=5), LocalBackend(model)
    assert thinker.text_of(request).endswith("<think>")
    assert hurried.text_of(request).endswith("</think>\n\nAnswer:")
    assert thinker.ask([request])[0].text == ""
