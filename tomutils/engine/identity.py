"""Digests of everything that determines a result, for cache keys."""

from functools import cache
from itertools import chain
from weakref import WeakKeyDictionary

import torch
import transformers
import xxhash
from accelerate.utils import align_module_device

from tomutils.engine.model import LanguageModel, has_foreign_hooks
from tomutils.engine.patches import Addition, Run, Subspace
from tomutils.engine.sites import RESIDUAL
from tomutils.storage.cache import key_of

# Config entries that say where a model came from or how it was last called.
_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures", "use_cache")

_known_weights: WeakKeyDictionary[LanguageModel, tuple[list[object], str]] = WeakKeyDictionary()


def tensor_digest(tensor: torch.Tensor) -> str:
    raw = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{xxhash.xxh3_128_hexdigest(raw.data)}{tuple(tensor.shape)}{tensor.dtype}"


def _weights_digest(model: LanguageModel) -> str:
    """Hashes every weight, again only if one has moved or changed."""
    # Writes through `.data` leave `_version` alone, so a sample of the values is compared too.
    stamp: list[object] = [
        (w.data_ptr(), w._version, w.detach().reshape(-1)[:: w.numel() // 61 + 1].tolist())
        for w in chain(model.network.parameters(), model.network.buffers())
        if not w.is_meta
    ]
    if model not in _known_weights or _known_weights[model][0] != stamp:
        digests: dict[str, str] = {}
        for path, module in model.network.named_modules():
            with align_module_device(module):  # fetches weights that accelerate has offloaded
                tensors = module.named_parameters(path, False), module.named_buffers(path, False)
                digests |= {name: tensor_digest(w) for name, w in chain(*tensors)}
        for name in digests:  # long rope overwrites its frequencies to suit the last text
            digests[name] = digests.get(
                name.replace(".inv_freq", ".original_inv_freq"), digests[name]
            )
        _known_weights[model] = stamp, key_of(digests)
    return _known_weights[model][1]


def is_cacheable(model: LanguageModel) -> bool:
    """False where the weights in memory do not determine the results."""
    return model.use_cache and not model.network.training and not has_foreign_hooks(model)


def model_key(model: LanguageModel) -> str:
    """Depends on the weights themselves, never on the name or path they were loaded from."""
    config = {k: v for k, v in model.network.config.to_dict().items() if k not in _INCIDENTAL}
    adapters = [
        (module.disable_adapters, module.active_adapters, getattr(module, "scaling", None))
        for module in model.network.modules()
        if hasattr(module, "base_layer")
    ]
    return key_of(
        _weights_digest(model),
        repr(sorted(config.items())),
        repr(adapters),
        model.config._attn_implementation,
        model.device.type,
        model.fast,
        transformers.__version__,
    )


def hooks_key(model: LanguageModel) -> list[str]:
    """Sets apart results from hooks on unusual blocks. Those stored without it may be wrong."""
    signs = "num_kv_shared_layers", "altup_num_inputs", "hc_mult"
    return ["checked hooks"] * any(getattr(model.config, sign, None) for sign in signs)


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
