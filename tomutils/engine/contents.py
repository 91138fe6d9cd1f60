"""What a network is made of: its weights, its settings and its code."""

import inspect
import sys
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache, partial
from itertools import chain
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
import xxhash
from accelerate.hooks import AlignDevicesHook
from accelerate.utils import align_module_device
from torch import nn
from torch.nn.modules import module as torch_modules
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tomutils.storage.cache import key_of

# A module from one of these libraries does only what its weights and attributes say.
LIBRARIES = ("accelerate", "peft", "tomutils", "torch", "transformers")
# Config entries that say where a model came from or how it was last called.
_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures", "use_cache")
# Attributes that change no result, or that are covered in another way.
_PASSED_OVER = {
    *vars(nn.Module()), "name_or_path", "generation_config", "_output_capturing_hooks_installed",
    "forward", "_old_forward", "_hf_hook", "kernel", "_weight_conversions",
} - {"_modules"}  # fmt: skip
_PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device, Enum)


class _OpaqueError(Exception):
    """Raised for a part of a network whose behaviour cannot be read from its contents."""


def tensor_digest(tensor: torch.Tensor) -> str:
    raw = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{xxhash.xxh3_128_hexdigest(raw.data)}{tuple(tensor.shape)}{tensor.dtype}"


def weight_digests(network: nn.Module) -> dict[str, str]:
    """A digest of all the values of each parameter and buffer, by name."""
    digests: dict[str, str] = {}
    for path, module in network.named_modules():
        with align_module_device(module):  # fetches weights that accelerate has offloaded
            tensors = module.named_parameters(path, False), module.named_buffers(path, False)
            digests |= {name: tensor_digest(w) for name, w in chain(*tensors)}
    return digests


def config_text(config: Any) -> str:
    """The config's entries as text, without those that change no result."""
    return repr(sorted((k, v) for k, v in config.to_dict().items() if k not in _INCIDENTAL))


def attributes_digest(network: Any) -> str | None:
    """A digest of each module's class, children and attributes.

    Returns None if these do not determine what the network computes, as when it holds a function
    or a class of the user's.
    """
    paths = {module: path for path, module in network.named_modules()}
    named = {id(module): f"module {path}" for module, path in paths.items()}
    named[id(network.config)] = "config"
    try:
        return key_of([_module_described(module, named) for module in paths])
    except _OpaqueError:
        return None


def is_hooked(modules: Iterable[nn.Module]) -> bool:
    """Whether any module has a hook, other than those with which transformers records outputs."""
    hooks = [torch_modules._global_forward_hooks, torch_modules._global_forward_pre_hooks]
    for m in modules:
        hooks += m._forward_hooks, m._forward_pre_hooks, m._backward_hooks, m._backward_pre_hooks
    return any(_package(hook) != "transformers" for kind in hooks if kind for hook in kind.values())


def is_monkeypatched(classes: set[type], attention: str) -> bool:
    """Whether a function of the user's is in these classes or their files, or is `attention`."""
    owners: set[object] = {base for kind in classes for base in kind.__mro__}
    owners |= {sys.modules.get(kind.__module__, kind) for kind in classes}
    members = [value for owner in owners for value in vars(owner).values()]
    members.append(ALL_ATTENTION_FUNCTIONS.get(attention))
    return any(type(value) is FunctionType and not is_installed(value) for value in members)


@lru_cache(maxsize=4096)
def is_installed(function: FunctionType) -> bool:
    """Whether `function`, and any function that it decorates, comes from a library."""
    inner = inspect.unwrap(function)
    return all(
        is_library(getattr(candidate, "__globals__", vars(sys))) for candidate in (function, inner)
    )


def is_library(namespace: dict[str, Any]) -> bool:
    """Whether `namespace` holds the globals of an installed module, and not of the user's code."""
    package, file = namespace.get("__name__", "").partition(".")[0], namespace.get("__file__") or ""
    in_site_folder = "site-packages" in file or "dist-packages" in file
    return package in LIBRARIES or package in sys.stdlib_module_names or in_site_folder


def runs_own_forward(module: Any) -> bool:
    """Whether `module` runs its class's `forward`, which accelerate may wrap to move tensors."""
    forward = vars(module).get("forward")
    if isinstance(forward, partial) and type(vars(module).get("_hf_hook")) is AlignDevicesHook:
        forward = module._old_forward if _package(forward.func) == "accelerate" else forward
    return forward is None or forward == MethodType(type(module).forward, module)


def _package(value: object) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _module_described(module: nn.Module, named: dict[int, str]) -> list:
    if module.training or _package(type(module)) not in LIBRARIES or not runs_own_forward(module):
        raise _OpaqueError
    attributes = {k: _described(v, named) for k, v in vars(module).items() if k not in _PASSED_OVER}
    return [repr(type(module)), attributes]


def _described(value: Any, named: dict[int, str]) -> object:
    """`value` as JSON. `named` says what to call the objects that are described elsewhere."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) in named:
        return named[id(value)]
    if type(value) in (torch.Tensor, nn.Parameter) and not value.is_meta:
        return tensor_digest(value)
    if isinstance(value, dict):
        return [[_described(k, named), _described(v, named)] for k, v in value.items()]
    if isinstance(value, list | tuple):
        return [_described(part, named) for part in value]
    if isinstance(value, set | frozenset):
        return sorted((_described(part, named) for part in value), key=repr)
    if isinstance(value, MethodType):
        return _described([value.__func__, value.__self__], named)
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords], named)
    if _package(value) not in LIBRARIES or isinstance(value, nn.Module | torch.Tensor):
        raise _OpaqueError
    if isinstance(value, type | BuiltinFunctionType):
        return [value.__module__, value.__qualname__]
    inner = named | {id(value): f"object {len(named)}"}  # in case it refers to itself
    if isinstance(value, FunctionType) and is_installed(value):
        closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__module__, value.__qualname__, _described(closed_over, inner)]
    if callable(value) or not hasattr(value, "__dict__"):
        raise _OpaqueError
    return [repr(type(value)), _described(vars(value), inner)]
