import errno
import os
import subprocess
import sys

import pytest
import torch
import toys
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from tomutils import TomutilsError
from tomutils.engine import hardware, load_model, logits


def test_a_folder_loads_frozen_and_gives_the_same_logits(checkpoint, model):
    loaded = load_model(checkpoint, dtype="float32", device="cpu")
    assert loaded.name == "toy"
    assert not any(weight.requires_grad for weight in loaded.network.parameters())
    torch.testing.assert_close(logits(loaded, ["Answer:"]), logits(model, ["Answer:"]))


def test_gemma2_keeps_its_attention_cap(tmp_path):
    toy = toys.model("gemma2")
    loaded = load_model(toys.save(toy, tmp_path / "gemma"), dtype="float32", device="cpu")
    loaded.tokenizer = toy.tokenizer
    torch.testing.assert_close(logits(loaded, ["a b c d"]), logits(toy, ["a b c d"]))


def test_a_model_too_big_is_refused_before_its_weights_are_read(tmp_path):
    sizes = {"hidden_size": 65536, "num_attention_heads": 64, "num_hidden_layers": 200}
    AutoConfig.for_model("llama", **sizes).save_pretrained(tmp_path)
    with pytest.raises(TomutilsError, match=r"needs about \d+\.\d GB.*smaller model"):
        load_model(tmp_path)


@pytest.mark.parametrize("lost", ["model.safetensors", "config.json", "tokenizer.json"])
def test_an_incomplete_folder_is_explained(checkpoint, lost):
    (checkpoint / lost).unlink()
    with pytest.raises(TomutilsError, match="The folder must hold"):
        load_model(checkpoint)


def test_a_checkpoint_without_its_head_is_refused(model, checkpoint):
    model.network.model.save_pretrained(checkpoint)
    with pytest.raises(TomutilsError, match=r"lacks 1 weights.*lm_head"):
        load_model(checkpoint)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"dtype": "bfloat"}, "Did you mean 'bfloat16'"), ({"device": "cuda:99"}, "device 'cuda:99'")],
)
def test_unknown_settings_are_refused(checkpoint, settings, message):
    with pytest.raises(TomutilsError, match=message):
        load_model(checkpoint, **settings)


def test_a_mistyped_path_is_explained(tmp_path):
    with pytest.raises(TomutilsError, match="no such folder or Hugging Face model"):
        load_model(tmp_path / "nowhere")


def test_a_download_onto_a_full_disk_is_explained(checkpoint, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("Can't load") from OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", fail)
    with pytest.raises(TomutilsError, match=r"disk is full.*HF_HOME"):
        load_model(checkpoint)


@pytest.mark.slow
def test_a_missing_download_is_explained():
    program = "from tomutils.engine import load_model; load_model('nobody/nothing')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=offline, capture_output=True)
    assert b"not downloaded and HF_HUB_OFFLINE is set" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("n_gpus", "mps", "bf16", "device", "dtype"),
    [
        (1, False, False, "gpus", torch.float16),
        (4, False, True, "gpus", torch.bfloat16),
        (0, True, True, "mps", torch.bfloat16),
        (0, False, True, "cpu", torch.bfloat16),
        (0, False, False, "cpu", torch.float32),
    ],
)
def test_device_and_dtype_follow_the_hardware(monkeypatch, n_gpus, mps, bf16, device, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bf16)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *version: bf16)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert hardware.pick_device("auto") == device
    assert hardware.pick_dtype("auto", device) == dtype


def test_a_model_may_spill_a_little_from_its_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(hardware, "free_bytes", lambda device: 10**10)
    limits = hardware.placement("model", 20 * 10**9, "gpus")["max_memory"]
    assert limits == {0: 8.5e9, 1: 8.5e9, "cpu": 1e10}
    with pytest.raises(TomutilsError, match=r"needs about 40\.0 GB.*20\.0 GB is free"):
        hardware.placement("model", 34 * 10**9, "gpus")


def test_merged_weights_beside_their_adapter_are_refused(tmp_path):
    toy, folder = toys.model("llama"), tmp_path / "both"
    adapted = get_peft_model(toy.network, LoraConfig(init_lora_weights=False))
    adapted.save_pretrained(folder)
    adapted.merge_and_unload()
    with pytest.raises(TomutilsError, match="both a whole model and an adapter"):
        load_model(toys.save(toy, folder))
    for path in folder.glob("adapter_*"):
        path.unlink()
    torch.testing.assert_close(logits(load_model(folder), ["Amy"]), logits(toy, ["Amy"]))
