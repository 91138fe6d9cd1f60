"""A saved model gives what plain transformers and peft give, or it is refused by name."""

import json
import random
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import peft
import pytest
import torch
import toys
import transformers
import zoo
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tomutils import TomutilsError, engine
from tomutils.engine import Knockout, Patch, Run
from tomutils.engine.context import READ_IN_CHUNKS, Context
from tomutils.engine.identity import model_key
from tomutils.engine.jobs import Job
from tomutils.engine.kv_cache import KVCache
from tomutils.engine.prompts import token_ids
from tomutils.models.backends import LocalBackend, Request

TEXT, DONOR = "Amy takes an opaque jar and fills it with tea.", "Bob grabs an opaque cup of gin."
N_NEW = 10
NO_STREAM = ("gemma3n_text",)  # its blocks pass on four vectors a token
RECURRENT = {"qwen3_5_text": 3, "jamba": 1, "bamba": 1, "mamba": None}  # and a layer that attends


def load(folder, **options):
    return engine.load_model(folder, device="cpu", dtype="float32", **options)


def library(folder):
    capped = json.loads((folder / "config.json").read_text()).get("attn_logit_softcapping")
    options = {"attn_implementation": "eager"} if capped else {}
    return AutoModelForCausalLM.from_pretrained(folder, **options).requires_grad_(False)


def forward(network, ids):
    return network(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4 * float(expected.abs().max()), rtol=0)


def written(network, words, text):
    ids = words(text).input_ids
    inputs = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids)).long()}
    whole = network.generate(**inputs, max_new_tokens=N_NEW, do_sample=False)[0].tolist()
    return words.decode(whole[:-1] if whole[-1] == 1 else whole)[len(words.decode(ids)) :]


def patched(network, ids, donor_ids, layers, positions, donor_positions):
    """By hooks on the library's own model."""
    lists = (module for module in network.modules() if isinstance(module, torch.nn.ModuleList))
    blocks = next(found for found in lists if len(found) >= 4)
    holder, seen = SimpleNamespace(blocks=blocks), {}
    with toys.hooks(holder, seen.setdefault):
        forward(network, donor_ids)

    def edit(layer, hidden):
        hidden = hidden.clone()
        if layer in layers:
            hidden[0, positions] = seen[layer][0, donor_positions]
        return hidden

    with toys.hooks(holder, edit):
        return forward(network, ids)[-1]


@contextmanager
def tokens_read(model):
    """Counts without a hook, which would turn the fast path off."""
    counts, original = [], model.network.forward

    def counting(**inputs):
        counts.append(inputs["input_ids"].numel())
        return original(**inputs)

    counting.__wrapped__ = original
    with toys.spying({model.network: counting}):
        yield counts


def check_text(model, network, words):
    """Tokens, logits, an answer's score, and a reply by both routes."""
    prompt, ids = engine.encode(model, TEXT), words(TEXT).input_ids
    assert [prompt.ids] == token_ids(model, [TEXT]) == [tuple(ids)]
    assert "".join(prompt.pieces) == TEXT
    close(engine.logits(model, [prompt])[0], forward(network, ids)[-1])

    whole = words(f"{TEXT} iced gin").input_ids
    logp = forward(network, whole[:-1]).log_softmax(-1)
    expected = sum(float(logp[at - 1, whole[at]]) for at in range(len(ids), len(whole)))
    (scores,) = engine.score(model, [prompt], ["iced gin"])
    assert scores.logp["iced gin"] == pytest.approx(expected, abs=2e-3)

    # The fast path pads a prompt to twice its length, and a rope switch or window rereads it once.
    most, backend = 2 * (len(ids) + N_NEW), LocalBackend(model)
    with tokens_read(model) as counts:
        (reply,) = engine.generate(model, [prompt], max_new_tokens=N_NEW)
    assert reply == written(network, words, TEXT) != ""
    assert sum(counts) <= most
    request = Request(0, TEXT, "Answer:", max_tokens=N_NEW)
    with tokens_read(model) as counts:
        (said,) = backend.ask([request])
    assert said.text == written(network, words, backend.text_of(request)).strip()
    assert sum(counts) <= most + 2 * len(words("\nAnswer:").input_ids)


def check_patch(model, network):
    prompt, donor = engine.encode(model, TEXT), engine.encode(model, DONOR)
    where = [1, 2], [0, 5, -1], [3, 4, -2]
    run = Run(prompt, [Patch(*where[:2], donor, where[2])])
    expected = patched(network, prompt.ids, donor.ids, *where)
    assert (expected - forward(network, prompt.ids)[-1]).abs().max() > 0.01
    close(engine.logits(model, [run])[0], expected)


@pytest.fixture(scope="module", params=zoo.MODELS)
def saved(request, tmp_path_factory):
    """The architectures take the tokenizers in turn."""
    name, styles = request.param, list(zoo.TOKENIZERS.values())
    words = zoo.tokenizer(*styles[list(zoo.MODELS).index(name) % len(styles)])
    folder = zoo.save(name, tmp_path_factory.mktemp("toy"), words)
    words = AutoTokenizer.from_pretrained(folder)
    return SimpleNamespace(name=name, model=load(folder), network=library(folder), words=words)


def test_tokens_logits_and_replies(saved):
    if "longrope" in saved.name:
        assert zoo.SWITCH - N_NEW + 4 < len(saved.words(TEXT).input_ids) < zoo.SWITCH
    check_text(saved.model, saved.network, saved.words)


def test_many_unpatched_prompts_after_two_prefixes(saved):
    """Of several lengths, so that they are padded, and written in more than one batch."""
    model, network, rng = saved.model, saved.network, random.Random(0)
    one, other = (tuple(rng.sample(range(2, 200), n)) for n in (40, 7))
    endings = [tuple(rng.sample(range(2, 200), n)) for n in (1, 3, 3, 3, 5, 8)]
    rows = [start + end for start in (one, other) for end in endings] + [one + endings[1]]
    prompts = [replace(engine.encode(model, TEXT), ids=ids) for ids in rows]
    with tokens_read(model) as counts:
        found = engine.logits(model, prompts)
    close(found, torch.stack([forward(network, ids)[-1] for ids in rows]))
    if saved.name not in ("phi3 longrope", "mamba", "jamba"):
        assert len(counts) < len(rows) and sum(counts) < 0.7 * sum(map(len, rows))

    def alone(work):
        model.fast = False
        try:
            return work()
        finally:
            model.fast = True

    # The pattern ends the replies at different steps.
    write = partial(engine.generate, model, prompts, max_new_tokens=5, until="[a-e]")
    assert write() == alone(write)
    if saved.name not in NO_STREAM:
        capture = partial(engine.capture, model, prompts, layers=[0, 2], positions=[-2, -1])
        close(torch.stack(capture()), torch.stack(alone(capture)))


def test_a_donor_patch(saved):
    if saved.name not in NO_STREAM:
        return check_patch(saved.model, saved.network)
    with pytest.raises(TomutilsError, match=f"{saved.name}.*cannot be patched"):
        engine.capture(saved.model, [TEXT])


def test_a_knockout(saved):
    """A token that no later one may attend to has no effect, and an idle knockout has none."""
    model, prompt = saved.model, engine.encode(saved.model, TEXT)
    n, clean = len(prompt.ids), forward(saved.network, prompt.ids)[-1]
    other = replace(prompt, ids=(*prompt.ids[:-3], 77, *prompt.ids[-2:]))
    layers = range(4)
    if saved.name in RECURRENT:
        with pytest.raises(TomutilsError, match=f"layer 0 .*{saved.name}"):
            engine.logits(model, [Run(prompt, knockouts=[Knockout(layers, [-1], [0])])])
        if (layer := RECURRENT[saved.name]) is None:
            return
        layers = [layer]
    cut, idle = Knockout(layers, [n - 2, n - 1], [n - 3]), Knockout(layers, [2], [5])
    runs = [Run(prompt, [], [cut]), Run(other, [], [cut]), Run(prompt, [], [idle])]
    found, despite_other, unchanged = engine.logits(model, runs)
    close(unchanged, clean)
    assert (found - clean).abs().max() > 1e-3
    if saved.name not in RECURRENT:
        close(found, despite_other)


def test_histories_that_grow_shrink_and_branch(saved):
    rng, threads = random.Random(0), KVCache(saved.model)
    texts = dict.fromkeys("ab", tuple(range(2, 12)))
    for cut, added in [(0, 3), (0, 9), (3, 4), (12, 1)]:
        jobs = []
        for name, text in texts.items():
            texts[name] = text[: len(text) - cut] + tuple(rng.sample(range(2, 200), added))
            jobs += [(name, Job(texts[name] + end, n_logits=2)) for end in [(), (7, 8)]]
        for (_, job), found in zip(jobs, threads.logits(jobs), strict=True):
            close(found, forward(saved.network, job.ids)[-2:])


@pytest.mark.parametrize("name", ["mixtral", "gemma4_text", *READ_IN_CHUNKS])
def test_a_game_reads_each_round_a_few_times_at_most(name):
    model = engine.LanguageModel(zoo.network(name, 200), toys.tokenizer(), name)
    context, history, question = Context(model), tuple(range(2, 102)), (150, 151, 152)
    with tokens_read(model) as counts:
        for turn in range(4):
            history += (110 + turn, 120 + turn)
            for option in (160, 161):
                found = context.logits((*history, *question, option), 2)
    close(found, forward(model.network, (*history, *question, 161))[-2:])
    assert sum(counts) < 3.5 * len(history)  # against 8 times


def test_long_rope_leaves_the_cache_key_alone(tmp_path):
    folder = zoo.save("phi3 longrope", tmp_path)
    engine.logits(used := load(folder), [TEXT * 3])
    assert model_key(used) == model_key(load(folder))


def test_an_end_token_after_the_text_is_left_off_and_any_other_is_refused(tmp_path):
    ended = zoo.tokenizer(layout="<s> $A </s>")
    model = load(zoo.save("llama", tmp_path / "ended", ended))
    assert engine.encode(model, TEXT).ids == tuple(ended(TEXT).input_ids[:-1])
    model = load(zoo.save("llama", tmp_path / "odd", zoo.tokenizer(layout="$A [gMASK] <sop>")))
    with pytest.raises(TomutilsError, match=r"odd puts '\[gMASK\]<sop>' after"):
        engine.encode(model, TEXT)


def test_a_token_without_an_embedding_is_refused(tmp_path):
    model = load(zoo.save("llama", tmp_path, vocab_size=len(zoo.tokenizer()) - 1))
    with pytest.raises(TomutilsError, match="no embedding for the token '<sop>'"):
        engine.logits(model, ["a <sop>"])


def test_a_chat_template_has_one_opening_and_a_fixed_date(tmp_path, monkeypatch):
    date = "{{ 'Today is ' + strftime_now('%A %-d %b %Y, %m/%d %H:%M') }}"
    template = "[gMASK]<sop>" + date + ". {{ messages[0].content }}"
    words = zoo.tokenizer(layout="[gMASK] <sop> $A", template=template)
    prompt = engine.encode_chat(load(zoo.save("glm4", tmp_path, words)), "Why?")
    clock = SimpleNamespace(now=lambda: datetime(2024, 7, 26))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    expected = words.apply_chat_template([{"role": "user", "content": "Why?"}])
    assert prompt.ids == tuple(expected["input_ids"])


ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
PREFIX = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}


def lora(*targets, **options):
    return peft.LoraConfig(r=2, target_modules=list(targets or ["q_proj"]), **options)


ADAPTERS = {
    "LoRA": ("llama", lora("q_proj", "down_proj", use_rslora=True)),
    "LoRA on Conv1D": ("gpt2", lora("c_attn", fan_in_fan_out=True)),
    "LoRA on an untied head": ("llama", lora("lm_head")),
    "LoRA on a tied head": ("qwen2", lora("lm_head", "q_proj")),
    "LoRA on tied embeddings": ("qwen2", lora("embed_tokens")),
    "LoRA on scaled embeddings": ("gemma3_text", lora("embed_tokens", "lm_head")),
    "LoRA that keeps the tie": ("qwen2", lora("embed_tokens", ensure_weight_tying=True)),
    "LoRA with a bias": ("llama", lora(lora_bias=True)),
    "LoRA on experts": ("mixtral", lora(target_parameters=["mlp.experts.down_proj"])),
    "LoRA on repeated layers": ("llama", lora(layer_replication=[[0, 3], [2, 4]])),
    "a saved head": ("qwen2", lora(modules_to_save=["lm_head"])),
    "saved embeddings and norms": ("llama", lora(modules_to_save=["embed_tokens", "norm"])),
    "trained tokens": ("qwen2", lora(trainable_token_indices=list(range(200, 500)))),
    "DoRA": ("llama", lora("q_proj", "lm_head", use_dora=True)),
    "IA3": (
        "qwen2",
        peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
    ),
    "LoHa": ("llama", peft.LoHaConfig(r=2, **ATTENTION)),
    "layer norms": ("llama", peft.LNTuningConfig(target_modules=["input_layernorm"])),
}
REFUSED_ADAPTERS = {
    "PROMPT_TUNING": peft.PromptTuningConfig(**PREFIX),
    "PREFIX_TUNING": peft.PrefixTuningConfig(**PREFIX),
    "aLoRA": lora(alora_invocation_tokens=[5, 6], task_type="CAUSAL_LM"),
    "FEATURE_EXTRACTION": lora(task_type="FEATURE_EXTRACTION"),
}


def trained(network, config, folder):
    """Saves an adapter of random weights."""
    wrapped = peft.get_peft_model(network, config)
    torch.manual_seed(1)
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    wrapped.save_pretrained(folder)
    return wrapped.eval().requires_grad_(False)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::peft.utils.PeftWarning")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_applies_whole(kind, tmp_path):
    name, config = ADAPTERS[kind]
    base, adapter = zoo.save(name, tmp_path / "base"), tmp_path / "adapter"
    trained(library(base), config, adapter)
    network, model = (
        peft.PeftModel.from_pretrained(library(base), adapter),
        load(base, adapter=adapter),
    )
    ids = engine.encode(model, TEXT).ids
    assert (forward(network, ids) - forward(library(base), ids)).abs().max() > 0.01
    check_text(model, network, AutoTokenizer.from_pretrained(base))
    check_patch(model, network)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_an_adapter_brings_its_added_tokens(name, tmp_path):
    base, adapter = zoo.save(name, tmp_path / "base"), tmp_path / "adapter"
    words, network = AutoTokenizer.from_pretrained(base), library(base)
    words.add_tokens(["opaque jar"])
    network.resize_token_embeddings(len(words), pad_to_multiple_of=16, mean_resizing=False)
    network = trained(network, lora(), adapter)
    words.save_pretrained(adapter)
    assert len(words) - 1 in words(TEXT).input_ids
    check_text(load(base, adapter=adapter), network, words)


@pytest.mark.parametrize("kind", REFUSED_ADAPTERS)
def test_an_adapter_that_is_more_than_weights_is_refused(kind, checkpoint, tmp_path):
    wrapped = trained(library(checkpoint), REFUSED_ADAPTERS[kind], tmp_path / "adapter")
    with pytest.raises(TomutilsError, match=kind):
        load(checkpoint, adapter=tmp_path / "adapter")
    with pytest.raises(TomutilsError, match=kind):
        engine.LanguageModel(wrapped, toys.tokenizer(), "held")


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("missing", lambda weights: dict(list(weights.items())[1:])),
        (
            "unexpected",
            lambda weights: weights | {"base_model.model.x.lora_A.weight": torch.ones(1)},
        ),
        ("size mismatch", lambda weights: {name: w[:1].clone() for name, w in weights.items()}),
    ],
)
def test_an_adapter_for_another_model_is_refused(cause, damage, checkpoint, tmp_path):
    trained(library(checkpoint), lora(), tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file(damage(load_file(path)), path)
    with pytest.raises(TomutilsError, match=f"{cause}.*adapter for this model"):
        load(checkpoint, adapter=path.parent)


@pytest.mark.parametrize(
    ("name", "maker", "options"),
    [
        ("bert", "AutoModelForMaskedLM", {}),
        ("roberta", "AutoModel", {}),
        ("modernbert", "AutoModelForMaskedLM", {}),
        ("t5", "AutoModelForSeq2SeqLM", {"d_ff": 48}),
        ("bart", "AutoModelForSeq2SeqLM", {"decoder_layers": 1, "decoder_attention_heads": 4}),
        ("gemma3_text", "AutoModel", {"use_bidirectional_attention": True}),
        ("llama", "AutoModelForCausalLM", {"is_causal": False}),
        ("qwen2", "AutoModelForSequenceClassification", {}),
    ],
)
def test_a_model_that_is_not_causal_is_refused(name, maker, options, tmp_path):
    folder = zoo.save(name, tmp_path / name, maker=getattr(transformers, maker), **options)
    with pytest.raises(TomutilsError, match=f"{name} .* is not a causal language model"):
        load(folder)


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_an_encoder_that_was_made_a_decoder_runs(name, tmp_path):
    model = load(zoo.save(name, tmp_path, is_decoder=True))
    ids, context = tuple(range(2, 12)), Context(model)
    context.logits(ids[:6], 1)
    close(context.logits(ids, 2), forward(library(tmp_path), ids)[-2:])


@pytest.mark.parametrize(
    ("package", "recipe", "message"),
    [
        (
            "bitsandbytes",
            {"quant_method": "bitsandbytes", "load_in_4bit": True},
            "install.*bitsandbytes",
        ),
        ("gptqmodel", {"quant_method": "gptq", "bits": 4}, "install.*(optimum|gptqmodel)"),
        ("gptqmodel", {"quant_method": "awq", "bits": 4}, "install.*gptqmodel"),
        (
            "compressed_tensors",
            {"quant_method": "compressed-tensors"},
            "install.*compressed.tensors",
        ),
        ("exllamav2", {"quant_method": "exl2"}, "quantised by 'exl2'"),
    ],
)
def test_a_quantised_checkpoint_says_what_it_needs(package, recipe, message, checkpoint):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    path = checkpoint / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": recipe}))
    with pytest.raises(TomutilsError, match=message):
        load(checkpoint)
