"""The precisions in which a CPU keeps activations in float32, and narrows only linear layers."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from tomutils.engine.hardware import BF16_MIXED, FP16_WEIGHTS, INT8, page_out, release_freed_memory
from tomutils.engine.kernels import (
    BFloat16Linear,
    Int8Kernel,
    Kernel,
    OneDNNLinear,
    PackedLinear,
    WideningLinear,
)

WEIGHT_BYTES = {BF16_MIXED: 2, FP16_WEIGHTS: 2, INT8: 1}
LEAST_WEIGHTS = 100_000  # in a smaller layer, oneDNN's set-up for each new shape does not pay


def n_bytes(outline: Any, precision: str) -> int:
    """The bytes that a network will take after `narrow`."""
    total, uses = 4 * outline.num_parameters(), _uses(outline)
    for layer in _linear_layers(outline):
        if layer is not outline.get_output_embeddings():
            total -= (4 - WEIGHT_BYTES[precision]) * layer.weight.numel()
        elif precision != BF16_MIXED:  # a tied weight also stays with the embeddings
            total += (2 if uses[id(layer.weight)] > 1 else -2) * layer.weight.numel()
    return total


@torch.no_grad()
def narrow(network: Any, precision: str) -> None:
    """Convert the network's linear layers to `precision`, in place.

    Each core takes one layer at a time, so the network is never whole in float32.
    The unembedding gives the logits, so its products are always summed and kept in float32.
    """
    head, uses, layers = network.get_output_embeddings(), _uses(network), _linear_layers(network)
    # The rest is widened first, so a checkpoint's file is unmapped once its last layer is packed.
    for module in network.modules():
        for name, weight in (*module.named_parameters("", False), *module.named_buffers("", False)):
            is_narrow = name == "weight" and (module in layers or type(module) is BFloat16Linear)
            if weight.is_floating_point() and not is_narrow:
                weight.data = weight.float()

    def settle(layer: nn.Linear) -> None:
        if layer is not head:
            narrow_layer(layer, precision, is_tied=uses[id(layer.weight)] > 1)
        elif precision == BF16_MIXED:
            layer.weight.data = layer.weight.float()
        else:
            narrow_layer(layer, FP16_WEIGHTS, is_tied=uses[id(layer.weight)] > 1)

    # torch packs a layer on one core. The int8 kernel sets filters, which threads could leave on.
    with warnings.catch_warnings(), ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        list(pool.map(settle, sorted(layers, key=lambda layer: layer is not head)))
    network.config.dtype, network.tomutils_precision = torch.float32, precision
    release_freed_memory()


def narrow_layer(layer: nn.Module, precision: str, is_tied: bool = False) -> None:
    """Convert one ordinary linear layer to `precision`, in place. Other layers are left alone."""
    if type(layer) is not nn.Linear:
        return
    if precision == BF16_MIXED:
        layer.weight.data, layer.__class__ = layer.weight.bfloat16(), BFloat16Linear
    else:
        weight = layer.weight
        PackedLinear.adopt(layer, Int8Kernel if precision == INT8 else Kernel, is_tied)
        page_out(weight)


def widen_on_use(network: nn.Module) -> None:
    """Make a network in `bf16-mixed` multiply in float32. Its weights stay in bfloat16."""
    for layer in network.modules():
        if type(layer) is BFloat16Linear:
            layer.__class__ = WideningLinear  # type: ignore[assignment]
    vars(network)["tomutils_precision"] = "bfloat16 weights"


def prefer_onednn(network: nn.Module) -> None:
    """On an AMD processor, make large float32 linear layers multiply with oneDNN.

    The precision stays as it is, so results differ only by the order of sums.
    """
    abilities = getattr(torch.cpu, "get_capabilities", dict[str, str])()
    if "AMD" in abilities.get("cpu_name", "") and torch.backends.mkldnn.is_available():
        for layer in _linear_layers(network):
            if layer.weight.dtype == torch.float32 and layer.weight.numel() >= LEAST_WEIGHTS:
                layer.__class__ = OneDNNLinear


def _uses(network: nn.Module) -> Counter[int]:
    """How many modules hold each weight, by the weight's id."""
    return Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))


def _linear_layers(network: nn.Module) -> list[nn.Linear]:
    """The network's ordinary linear layers, except those of an adapter that was not merged."""
    adapted = [module for module in network.modules() if hasattr(module, "base_layer")]
    inside = {part for module in adapted for part in module.modules()}
    return [m for m in network.modules() if type(m) is nn.Linear and m not in inside]
