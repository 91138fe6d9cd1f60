"""A simulated T4 on which each tiny model takes the room of the real one that it is named after.

`watch` runs in a notebook's kernel, and logs which models it loads, runs, tunes and drops.
"""

import gc
import json
import os
import sys
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partialmethod, wraps
from itertools import count
from pathlib import Path

import fake_gpu
import torch
import toys
from torch.utils._python_dispatch import _disable_current_modes
from transformers import AutoConfig, PreTrainedModel

from tomutils import engine
from tomutils.engine import loading
from tomutils.engine import model as engine_model
from tomutils.models import checkpoints, tuning
from tomutils.models.backends import LocalBackend
from tomutils.storage.runs import running_notebook

CARD, MAIN_MEMORY = 15e9, 12e9
SIMULATED_CALLS = 2  # in each notebook, of each way to ask a model
SIZES = (
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads",
    "num_key_value_heads", "vocab_size",
)  # fmt: skip
# From each model's config.json. All of them but OLMo tie their embeddings.
SHAPES = {
    "HuggingFaceTB/SmolLM2-135M": ("llama", 30, 576, 1536, 9, 3, 49152),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", 30, 576, 1536, 9, 3, 49152),
    "HuggingFaceTB/SmolLM2-360M": ("llama", 32, 960, 2560, 15, 5, 49152),
    "HuggingFaceTB/SmolLM2-360M-Instruct": ("llama", 32, 960, 2560, 15, 5, 49152),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": ("llama", 24, 2048, 8192, 32, 32, 49152),
    "HuggingFaceTB/SmolLM3-3B": ("smollm3", 36, 2048, 11008, 16, 4, 128256),
    "ibm-granite/granite-3.3-2b-instruct": ("granite", 40, 2048, 8192, 32, 8, 49159),
    "allenai/OLMo-2-0425-1B-Instruct": ("olmo2", 16, 2048, 8192, 16, 16, 100352),
    "openai-community/gpt2": ("gpt2", 12, 768, 3072, 12, 12, 50257),
}
_kernel = ExitStack()  # open for as long as the kernel lives


def save_configs(folder):
    """In `folder`, each real model's name is that of a folder with its configuration alone."""
    for name, (kind, *sizes) in SHAPES.items():
        sizes = dict(zip(SIZES, sizes, strict=True))
        config = AutoConfig.for_model(kind, tie_word_embeddings=kind != "olmo2", **sizes)
        config.save_pretrained(folder / name)


def save_toys(folder, configs, layers):
    """In `folder`, each real model's name is that of a folder with a tiny model."""
    for name in SHAPES:
        real = {"name": name, "n_weights": loading.count_parameters(str(configs / name))}
        sizes = {"num_hidden_layers": layers, "max_position_embeddings": 8192}
        toys.save(toys.model("llama", stands_for=real, **sizes), folder / name)


def environment(folder):
    """Under these variables, every kernel runs `watch`, and writes its log into `folder`."""
    startup = folder / "profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "t4.ipy").write_text(
        f"__import__('sys').path.append({str(Path(__file__).parent)!r})\n"
        f"__import__('t4').watch({str(folder)!r})\n"
    )
    return {"IPYTHONDIR": str(folder)}


def watch(folder):
    numbers, serial, fresh = weakref.WeakKeyDictionary(), count(), set()

    def log(event, number, **details):
        with Path(folder, running_notebook()).with_suffix(".jsonl").open("a") as file:
            print(json.dumps({"event": event, "number": number, **details}), file=file)

    def drop(number, size):
        fake_gpu.used[0] -= size
        log("drop", number)

    def load_model(name, **options):
        model = load(name, **options)
        assert model.is_untouched
        network, number = model._network, next(serial)
        numbers[model], size = number, model.n_weights * network.dtype.itemsize
        places = {weight.device.type for weight in network.parameters()}
        charged = size * (places != {"cpu"})
        fake_gpu.used[0] = fake_gpu.used.get(0, 0) + charged
        weakref.finalize(network, drop, number, charged).atexit = False
        source = [os.fspath(name), str(options.get("adapter") or "")]
        details = {"source": source, "bytes": size, "places": sorted(places)}
        details["itemsize"] = network.dtype.itemsize
        log("load", number, name=model.config.stands_for["name"], **details)
        fresh.clear()
        return model

    def logging(event, function):
        """Only the first such event since the last load is of interest."""

        def logged(model, *args):
            if model in numbers and (event, numbers[model]) not in fresh:
                fresh.add((event, numbers[model]))
                log(event, numbers[model])
            return function(model, *args)

        return logged

    load = loading.load_model
    _replace(load, load_model)
    _replace(engine_model.check_length, logging("run", engine_model.check_length))
    _replace(tuning._train, logging("LoRA", tuning._train))
    _replace(checkpoints._train, logging("full", checkpoints._train))
    # The engine would take a plain function here for a user's edit, and leave its fast path.
    PreTrainedModel.num_parameters = partialmethod(lambda own: own.config.stands_for["n_weights"])
    _kernel.enter_context(fake_gpu.cuda(memory=CARD))
    for function in (engine.score, engine.generate, engine.trace):
        _replace(function, _simulated_at_first(function))
    LocalBackend._answers = _simulated_at_first(LocalBackend._answers)
    gc.freeze()  # or the collection before each load would go through all the libraries


def _simulated_at_first(function):
    """The device makes each operator many times slower, so later calls go past it.

    This is only for functions whose results are all on the host.
    """
    calls = count()

    @wraps(function)
    def sampled(*args, **kwargs):
        if (call := next(calls)) < SIMULATED_CALLS:
            return function(*args, **kwargs)
        if call == SIMULATED_CALLS and isinstance(args[0], LocalBackend):
            args[0].forget()  # its keys and values are in the device's precision
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return function(*args, **kwargs)

    return sampled


@dataclass
class Model:
    number: int
    name: str  # of the real model
    source: list[str]  # its folder, and its adapter's
    bytes: int
    itemsize: int
    places: list[str]
    is_tuning: bool = False  # it was loaded to be tuned


@dataclass
class Moment:
    """A model has just been loaded, or is being tuned. It is the last of those `held`."""

    held: list[Model]
    tuning: str
    idle: list[Model]  # the others that are never run again


def moments(folder, notebook):
    lines = (folder / notebook.name).with_suffix(".jsonl").read_text().splitlines()
    events = [(entry.pop("event"), entry) for entry in map(json.loads, lines)]
    last_run = {entry["number"]: at for at, (event, entry) in enumerate(events) if event == "run"}
    held, found = {}, []
    for at, (event, entry) in enumerate(events):
        number = entry["number"]
        if event == "drop":
            del held[number]
        elif event != "run":
            if event == "load":
                held[number] = Model(**entry)
            held[number].is_tuning = event != "load"
            idle = [
                m for m in held.values() if m.number != number and last_run.get(m.number, 0) < at
            ]
            found.append(Moment(list(held.values()), "" if event == "load" else event, idle))
    return found


def covers(stage, held, tuning, shapes):
    """Whether `stage` has a model of its own, at least as large, for each that is `held`."""
    listed, real = (
        [shapes[n].n_weights for n in own] for own in (stage.models, [m.name for m in held])
    )
    if tuning and (stage.tuning != tuning or listed[-1] < real[-1]):
        return False
    pairs = zip(sorted(listed, reverse=True), sorted(real, reverse=True), strict=False)
    return len(listed) >= len(real) and all(most >= own for most, own in pairs)


def _replace(function, other):
    for name, module in list(sys.modules.items()):
        if name.startswith("tomutils") and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, other)
