"""Digests of everything that determines a result, for cache keys."""

from functools import cache
from uuid import uuid4

import torch
import transformers

from tomutils.engine.contents import config_text, tensor_digest
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Addition, Run, Subspace
from tomutils.engine.sites import RESIDUAL
from tomutils.storage.cache import key_of


def is_knowable(model: LanguageModel) -> bool:
    """Whether what we can read of the model determines its results."""
    return not (model._custody.has_foreign_code() or torch.is_autocast_enabled(model.device.type))


def is_cacheable(model: LanguageModel) -> bool:
    """Whether the model's results may be read from and written to the disk cache."""
    return model.use_cache and is_knowable(model)


def model_key(model: LanguageModel) -> str:
    """A digest of the model itself, never of the name or path that it was loaded from.

    A model that is not knowable never gets the same key twice.
    """
    if not is_knowable(model):
        return uuid4().hex
    custody = model._custody
    adapters = [
        (module.disable_adapters, module.active_adapters, getattr(module, "scaling", None))
        for module in custody.modules()
        if "base_layer" in module._modules
    ]
    return key_of(
        custody.weights(),
        config_text(custody.network.config),
        repr(adapters),
        model.config._attn_implementation,
        model.device.type,
        model.fast,
        transformers.__version__,
        *custody.edits(),
    )


def memory_key(model: LanguageModel) -> str:
    """Like `model_key`, for what is kept only in memory. It hashes no private network's weights."""
    custody = model._custody
    if custody.is_private and is_knowable(model):
        return f"{custody.stamp} {model.fast} {custody.settings()}"
    return model_key(model)


def hooks_key(model: LanguageModel) -> list[str]:
    """A key part for results from hooks on unusual blocks. Those stored without it may be wrong."""
    signs = "num_kv_shared_layers", "altup_num_inputs", "hc_mult"
    return ["checked hooks"] * any(getattr(model.config, sign, None) for sign in signs)


def decoding_key(model: LanguageModel) -> list[str]:
    """A key part for replies written in 16 bits on a GPU. Those stored without it may be wrong."""
    places = {model.device.type, *getattr(model._network, "hf_device_map", {}).values()}
    is_affected = model._network.dtype.itemsize == 2 and not places <= {"cpu", "disk"}
    return ["float32 scores"] * is_affected


def run_keys(runs: list[Run], model: LanguageModel | None = None) -> list[str]:
    """One digest a run, of its tokens and its patches."""
    ids_key, hooked = cache(key_of), hooks_key(model) if model else []

    @cache
    def subspace_key(subspace: Subspace | None) -> list[str]:
        tensors = [] if subspace is None else [subspace.basis, subspace.weights]
        digests = [tensor_digest(tensor) for tensor in tensors if tensor is not None]
        return digests + ["added"] * isinstance(subspace, Addition)

    return [
        key_of(
            ids_key(run.prompt.ids),
            [
                [
                    patch.layers,
                    patch.positions,
                    patch.donor and ids_key(patch.donor.ids),
                    patch.donor_positions,
                    subspace_key(patch.subspace),
                    *([] if patch.values is None else [tensor_digest(patch.values)]),
                    *([] if patch.site == RESIDUAL else [patch.site, patch.heads]),
                ]
                for patch in run.patches
            ],
            [[cut.layers, cut.queries, cut.keys] for cut in run.knockouts],
            *(hooked if run.patches or run.knockouts else []),
        )
        for run in runs
    ]
