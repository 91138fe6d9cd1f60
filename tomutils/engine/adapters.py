"""Apply a PEFT adapter whole, or refuse it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from accelerate.utils import align_module_device, has_offloaded_params
from peft import PeftConfig, PeftModel, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper
from transformers.pytorch_utils import Conv1D

from tomutils.engine.model import check_adapter, is_offloaded
from tomutils.errors import TomutilsError


def adapted(
    network: Any, adapter: str, n_words: int, settle: Callable[[Any], None] | None = None
) -> Any:
    """The network with the adapter merged in, or beside its weights where merging would differ.

    If `settle` is given, each layer in turn is widened to float32, merged, and passed to `settle`.
    """
    config = PeftConfig.from_pretrained(adapter)
    check_adapter(config, adapter)
    weights, offloaded = load_peft_weights(adapter, "cpu"), is_offloaded(network)
    if offloaded and not _is_plain_lora(config, weights):
        raise TomutilsError(
            f"The adapter {adapter} needs weights that are offloaded, as the model does not fit on "
            "its device. Only a plain LoRA works there. Merge the adapter into a checkpoint first."
        )
    _fit_vocabulary(network, weights, n_words)
    with fetched(network):
        wrapped = PeftModel.from_pretrained(
            network, adapter, torch_device="cpu", strict_adapter_check="error"
        )
    merges = not offloaded and _merges_exactly(network, config)
    if merges and settle:
        layers = [module for module in network.modules() if isinstance(module, BaseTunerLayer)]
        merged = {layer.get_base_layer(): layer for layer in layers}
        network = wrapped.unload()
        for base, layer in merged.items():
            layer.float().merge()
            settle(base)
        return network
    return wrapped.merge_and_unload() if merges else wrapped.get_base_model()


def only_adds_to_blocks(adapter: str) -> bool:
    """Whether the adapter is a plain LoRA that leaves the embeddings alone."""
    config = PeftConfig.from_pretrained(adapter)
    check_adapter(config, adapter)
    weights = load_peft_weights(adapter, "cpu")
    return _is_plain_lora(config, weights) and all(re.search(r"\.\d+\.", name) for name in weights)


@contextmanager
def fetched(network: Any) -> Iterator[None]:
    """Bring offloaded weights to the CPU within this block, so that adapters can be added.

    Beside an offloaded weight, PEFT would make an adapter without values.
    """
    offloaded = [module for module in network.modules() if has_offloaded_params(module)]
    device_map = vars(network).pop("hf_device_map", None)  # or PEFT would place all layers anew
    with ExitStack() as stack:
        if device_map:
            stack.callback(setattr, network, "hf_device_map", device_map)
        for module in offloaded:
            stack.enter_context(align_module_device(module, "cpu"))
        yield
    for layer in network.modules():
        if isinstance(layer, BaseTunerLayer) and has_offloaded_params(base := layer.base_layer):
            for part in set(layer.children()) - {base}:
                part.to(base._hf_hook.execution_device)


def _is_plain_lora(config: Any, weights: dict[str, torch.Tensor]) -> bool:
    """Whether the adapter only adds to layers' outputs, and neither reads nor alters a weight."""
    return (
        all(name.endswith((".lora_A.weight", ".lora_B.weight")) for name in weights)
        and not any(".experts." in name for name in weights)
        and config.init_lora_weights in (True, False, "gaussian")
        and not (config.target_parameters or config.layer_replication)
    )


def _merges_exactly(network: Any, config: Any) -> bool:
    """Whether merging the adapter leaves the network's results the same.

    A merge would round a quantised weight, and would also alter whatever shares a weight.
    """
    if getattr(network, "is_quantized", False) or getattr(config, "lora_bias", False):
        return False
    uses = Counter(w.data_ptr() for _, w in network.named_parameters(remove_duplicate=False))
    layers = [module for module in network.modules() if isinstance(module, BaseTunerLayer)]
    copies = any(isinstance(module, AuxiliaryTrainingWrapper) for module in network.modules())
    return not (copies and network.config.get_text_config().tie_word_embeddings) and all(
        type(base := layer.get_base_layer()) in (torch.nn.Linear, Conv1D)
        and uses[base.weight.data_ptr()] == 1
        and type(layer).merge is not BaseTunerLayer.merge
        for layer in layers
    )


def _fit_vocabulary(network: Any, weights: dict[str, torch.Tensor], n_words: int) -> None:
    """Resize the embeddings to the adapter's, which differ if it was trained with added tokens."""
    embeddings = network.get_input_embeddings()
    path = next(path for path, module in network.named_modules() if module is embeddings)
    ends = f"{path}.weight", f"{path}.base_layer.weight"
    saved = [w for name, w in weights.items() if name.endswith(ends)]
    if saved and len(saved[0]) != len(embeddings.weight) and len(saved[0]) >= n_words:
        network.resize_token_embeddings(len(saved[0]), mean_resizing=False)
