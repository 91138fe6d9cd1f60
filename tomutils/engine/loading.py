"""Load a causal language model by Hugging Face id or from a folder."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from huggingface_hub import constants, errors, try_to_load_from_cache
from safetensors import SafetensorError
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.quantizers import AutoHfQuantizer
from transformers.utils import cached_file, find_adapter_config_file
from transformers.utils.logging import set_tqdm_hook

from tomutils.engine.executor import ARCHITECTURES
from tomutils.engine.hardware import (
    NARROW,
    pick_device,
    pick_dtype,
    pick_precision,
    placement,
    release_freed_memory,
)
from tomutils.engine.model import LanguageModel, check_causal
from tomutils.engine.precision import n_bytes, narrow, narrow_layer, prefer_onednn
from tomutils.errors import TomutilsError
from tomutils.progress import bar_options
from tomutils.storage import cache
from tomutils.storage.files import is_disk_full

# These architectures, loaded in 16 bits and widened, give the float32 model. Gemma rounds a scale.
WIDEN_EXACTLY = {kind for kind in ARCHITECTURES if not kind.startswith("gemma")}
ADAPTER = "a PEFT adapter for this model"
_VERBATIM: Any = {"clean_up_tokenization_spaces": False}  # decoding drops no space


def load_model(
    name: str | os.PathLike[str],
    *,
    device: str = "auto",
    dtype: str = "auto",
    revision: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    use_cache: bool = True,
) -> LanguageModel:
    """A fresh copy of the model, with frozen weights. A PEFT `adapter` is applied to it.

    The memory needed is checked before any weights are downloaded.
    """
    device = pick_device(device)
    pick_dtype(dtype, device)  # a bad name is refused before any download
    folder = Path(name).expanduser()
    source = _source(name)
    short_name = folder.resolve().name if folder.is_dir() else source
    if device != "cpu":
        gc.collect()  # the precision depends on what is free, and garbage may hold weights
    release_freed_memory()
    with _explained(source), text_bars():
        config, outline = _outline(source, revision)
        _check_unadapted(source, revision)
        n_weights, quantised = outline.num_parameters(), _is_quantised(config, short_name)
        if not quantised or device == "cpu":  # a GPU's quantised kernels take its own 16 bits
            dtype = pick_precision(dtype, device, 0 if quantised else n_weights)
        precision = pick_dtype(dtype, device)
        # A quantised checkpoint is taken to need half a byte a weight, the least that is usual.
        size = int(n_weights * (0.5 if quantised else precision.itemsize))
        as_stored = dtype in NARROW and config.model_type in WIDEN_EXACTLY
        as_stored = as_stored and (adapter is None or _merges_by_layer(adapter))
        placement_options = placement(
            short_name, n_bytes(outline, dtype) if as_stored else size, device
        )
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, **_VERBATIM)
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise OSError("it has no tokenizer files")
        # Only eager attention applies the soft cap of Gemma 2.
        capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
        network, report = AutoModelForCausalLM.from_pretrained(
            source,
            revision=revision,
            dtype="auto" if as_stored else precision,
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
            **placement_options,
        )
    if missing := sorted(report["missing_keys"]):
        raise TomutilsError(
            f"{short_name} lacks {len(missing)} weights of a causal language model, such as "
            f"{missing[0]}. Choose a complete text-generation checkpoint."
        )
    if adapter is not None:
        from tomutils.engine.adapters import adapted  # peft is slow to import

        with _explained(location := _source(adapter), ADAPTER):
            tokenizer = _adapter_tokenizer(location) or tokenizer
            settle = partial(narrow_layer, precision=dtype) if as_stored else None
            network = adapted(network, location, len(tokenizer), settle)
    network.requires_grad_(False)
    if dtype in NARROW:
        narrow(network, dtype)
    if device == "cpu":
        prefer_onednn(network)
    commit = None if folder.is_dir() else _commit(source, revision)
    model = LanguageModel(network, tokenizer, short_name, revision=commit, use_cache=use_cache)
    model._custody.take()
    return model


def load_outline(name: str, revision: str | None = None) -> LanguageModel:
    """The model's tokenizer and modules. No weights are downloaded, so it cannot be run."""
    folder = Path(name).expanduser()
    with _explained(source := _source(name)):
        network = _outline(source, revision)[1]
        tokenizer = _pinned_tokenizer(source, revision)
        with suppress(OSError):  # not every model has this file
            network.generation_config = GenerationConfig.from_pretrained(source, revision=revision)
    if folder.is_dir():
        outline = LanguageModel(network, tokenizer, folder.resolve().name)
    else:
        outline = LanguageModel(network, tokenizer, source, revision=_commit(source, revision))
    outline._custody.take()
    return outline


def _pinned_tokenizer(source: str, revision: str | None) -> Any:
    """The model's tokenizer. The Hub is asked about a fixed commit's files only the first time."""
    load = partial(AutoTokenizer.from_pretrained, source, revision=revision, **_VERBATIM)
    if not re.fullmatch("[0-9a-f]{40}", revision or "") or Path(source).is_dir():
        return load()
    file = try_to_load_from_cache(source, "tokenizer.json", revision=revision)
    key = cache.key_of("tokenizer downloaded", source, revision)
    is_downloaded = isinstance(file, str) and bool(cache.read([key]))
    tokenizer = load(local_files_only=is_downloaded)
    if not is_downloaded:
        cache.write({key: True})
    return tokenizer


def count_parameters(name: str) -> int:
    """The model's number of parameters, from its configuration. No weights are downloaded."""
    with _explained(source := _source(name)):
        return _outline(source, None)[1].num_parameters()


def _source(name: str | os.PathLike[str]) -> str:
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else os.fspath(name)


def _merges_by_layer(adapter: str | os.PathLike[str]) -> bool:
    from tomutils.engine.adapters import only_adds_to_blocks  # peft is slow to import

    with _explained(location := _source(adapter), ADAPTER):
        return only_adds_to_blocks(location)


def _outline(source: str, revision: str | None) -> tuple[Any, Any]:
    """The model's config, and its modules without weights."""
    config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    check_causal(config, source)
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    return config, outline


def _check_unadapted(source: str, revision: str | None) -> None:
    """Refuse a checkpoint that has an adapter beside its weights.

    transformers would add that adapter even if the weights already hold it.
    """
    if find_adapter_config_file(source, revision=revision):
        raise TomutilsError(
            f"{source} holds both a whole model and an adapter, and nothing says whether the two "
            "are merged already. Move the adapter_* files into a folder of their own (in a "
            "downloaded copy, if it is on the Hub). If they are not merged, give that as `adapter`."
        )


def _is_quantised(config: Any, name: str) -> bool:
    recipe = getattr(config, "quantization_config", None)
    if recipe and not AutoHfQuantizer.supports_quant_method(recipe):  # it would be ignored
        raise TomutilsError(
            f"{name} is quantised by {recipe['quant_method']!r}, which transformers cannot read. "
            "Choose a checkpoint that is not quantised."
        )
    return bool(recipe)


def _adapter_tokenizer(adapter: str) -> Any:
    """The tokenizer that was saved with an adapter, if any. It may have added tokens."""
    try:
        cached_file(adapter, "tokenizer.json")
    except OSError:
        return None
    return AutoTokenizer.from_pretrained(adapter, trust_remote_code=False, **_VERBATIM)


def _commit(name: str, revision: str | None) -> str | None:
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


@contextmanager
def text_bars() -> Iterator[None]:
    """Give transformers our progress bars. Its own are widgets, which break in a saved notebook."""
    earlier = set_tqdm_hook(lambda _, args, options: tqdm(*args, **options | bar_options()))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)


@contextmanager
def _explained(
    name: str, kind: str = "a causal language model and its tokenizer"
) -> Iterator[None]:
    """Turn a failure to load `name` into a `TomutilsError` that suggests a remedy."""
    try:
        yield
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        raise TomutilsError(f"Cannot load {name!r}: {_diagnosis(name, kind, error)}") from error


def _diagnosis(name: str, kind: str, error: BaseException) -> str:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    detail = str(error).strip().split("\n")[0].rstrip(".")
    if any(map(is_disk_full, causes)):
        return "the disk is full. Free some space, or point HF_HOME at a larger disk."
    if isinstance(error, ImportError):
        library = getattr(error, "name", None)
        remedy = f"Run `pip install {library.split('.')[0]}`" if library else "Install that"
        return f"a library is missing. {' '.join(str(error).split()).rstrip('.')}. {remedy}."
    if isinstance(error, RuntimeError):  # such as weights of the wrong shape, listed line by line
        return f"{shorten(str(error), 300).rstrip('.')}. It must be {kind}, and run on this device."
    if Path(name).is_dir():
        return f"{detail}. The folder must hold {kind}."
    if caused_by(errors.GatedRepoError):
        return "it is gated. Accept its licence on huggingface.co, then run `hf auth login`."
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError):
        return "no such folder or Hugging Face model. Check the spelling (OWNER/NAME, or a path)."
    if constants.HF_HUB_OFFLINE:
        return "it is not downloaded and HF_HUB_OFFLINE is set. Unset that, or give a local folder."
    if caused_by(errors.LocalEntryNotFoundError, errors.HfHubHTTPError, ConnectionError):
        return (
            "it is not on this machine and huggingface.co did not supply it. "
            "Check the spelling and the connection, or give a local folder."
        )
    return f"{detail}. Choose a causal language model that transformers supports."
