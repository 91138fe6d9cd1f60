"""The places in a block that can be read and patched, and where each architecture keeps them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from tomutils.engine.model import LanguageModel
from tomutils.errors import TomutilsError

RESIDUAL = "residual"
PER_HEAD = ("query", "key", "value", "head")
SITES = (RESIDUAL, "attention", "mlp", *PER_HEAD)

_ATTENTION_OUT = ("o_proj", "c_proj", "dense", "out_proj")
_MLP = ("mlp", "feed_forward", "ffn", "block_sparse_moe", "shared_mlp", "experts", "fc2")
_MLP_OUT = ("down_proj", "c_proj", "dense_4h_to_h", "fc_out", "fc2")
# One matrix gives all queries, then all keys, then all values.
_STACKED = {"gpt2": "c_attn", "phi3": "qkv_proj", "mpt": "Wqkv"}
# One matrix gives each key and value after the queries that use them.
_INTERLEAVED = dict.fromkeys(("gpt_neox", "bloom", "falcon"), "query_key_value")

Heads = tuple[int, ...] | None  # None is all of them


@dataclass(frozen=True, eq=False)
class Tap:
    """A site in one block. A site without heads counts as a single head."""

    module: nn.Module
    shape: tuple[int, int]  # (head, width)
    is_input: bool = False
    columns: torch.Tensor | None = None  # where the module gives more than this site

    def hook(self, edit: Callable[[torch.Tensor], torch.Tensor]) -> RemovableHandle:
        """Pass the site's values, shaped (token, head, width), through `edit`."""
        if self.is_input:
            return self.module.register_forward_pre_hook(lambda _, args: self._edited(args, edit))
        return self.module.register_forward_hook(lambda _, args, out: self._edited(out, edit))

    def _edited(self, activations: Any, edit: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        if not isinstance(activations, torch.Tensor):
            return (self._edited(activations[0], edit), *activations[1:])
        rows = activations.reshape(-1, activations.shape[-1])
        if self.columns is None:
            return edit(rows.unflatten(1, (self.shape[0], -1))).reshape(activations.shape)
        columns = self.columns.to(rows.device)
        new = edit(rows[:, columns]).flatten(1)
        return rows.index_copy(1, columns.flatten(), new).reshape(activations.shape)


def taps(model: LanguageModel, layer: int) -> dict[str, Tap]:
    """The tap of each site that one block has, by site name."""
    block, whole = model._blocks[layer], (1, model.config.hidden_size)
    by_site = {RESIDUAL: Tap(block, whole)}
    if len(parts := _children(block, _MLP)) == 1:  # several would each be a part of the output
        # Some MLPs add the residual themselves, so their last projection is used if there is one.
        by_site["mlp"] = Tap([*_children(parts[0], _MLP_OUT), *parts][0], whole)
    if (attention := attention_of(block)) is not None:
        (out,) = _children(attention, _ATTENTION_OUT)
        n_heads = model.config.num_attention_heads
        width = _widths(out)[0] // n_heads
        by_site["attention"] = Tap(out, whole)
        by_site |= _projections(attention, model.config.model_type, n_heads, width)
        by_site["head"] = Tap(out, (n_heads, width), is_input=True)
    return {site: by_site[site] for site in SITES if site in by_site}


def attention_of(block: nn.Module) -> nn.Module | None:
    """The block's softmax attention module, or None if it has none."""
    for module in block.modules():
        kind = type(module).__name__
        is_softmax = "Attention" in kind and not any(k in kind for k in ("Linear", "Lightning"))
        if is_softmax and len(_children(module, _ATTENTION_OUT)) == 1:
            return module
    return None


def _projections(attention: nn.Module, kind: str, n_heads: int, width: int) -> dict[str, Tap]:
    """Taps for queries, keys and values as they are projected: before any norm or rotation."""
    names = PER_HEAD[:3]
    if fused := _children(attention, [(_STACKED | _INTERLEAVED).get(kind, "")]):
        heads = torch.arange(_widths(fused[0])[1]).view(-1, width)
        n_keys = (len(heads) - n_heads) // 2
        if kind in _STACKED:
            columns = heads.split([n_heads, n_keys, n_keys])
        else:
            groups = heads.view(n_keys, -1, width)
            columns = groups[:, :-2].flatten(0, 1), groups[:, -2], groups[:, -1]
        return {
            site: Tap(fused[0], (len(site_columns), width), columns=site_columns)
            for site, site_columns in zip(names, columns, strict=True)
        }
    by_site = {}
    for query in _children(attention, ["q_proj"]):
        if _widths(query)[1] == n_heads * width:  # a wider one also holds gates or positions
            by_site["query"] = Tap(query, (n_heads, width))
    if len(pair := _children(attention, ["k_proj", "v_proj"])) == 2:
        n_keys = _widths(pair[1])[1] // width
        for site, module in zip(names[1:], pair, strict=True):
            by_site[site] = Tap(module, (n_keys, _widths(module)[1] // n_keys))
    return by_site


def _children(module: nn.Module, names: Iterable[str]) -> list[nn.Module]:
    return [child for name in names if isinstance(child := getattr(module, name, None), nn.Module)]


def _widths(projection: Any) -> tuple[int, int]:
    if hasattr(projection, "in_features"):
        return projection.in_features, projection.out_features
    return projection.nx, projection.nf  # GPT-2's Conv1D


def shape_of(
    model: LanguageModel, site: str, layers: Sequence[int], heads: Heads = None
) -> tuple[int, ...]:
    """The shape of one token's values: (head, width), or (width,). Refuses what the model lacks."""
    if heads is not None and site in SITES and site not in PER_HEAD:
        raise TomutilsError(f"The site {site!r} has no heads. These do: {', '.join(PER_HEAD)}.")
    if site == RESIDUAL:
        return (model.config.hidden_size,)
    shapes = set()
    for layer in layers:
        if site not in (layer_taps := taps(model.outline, layer)):
            raise TomutilsError(
                f"Layer {layer} of {model.name} has no site {site!r}. "
                f"It has: {', '.join(layer_taps)}."
            )
        n_heads, width = layer_taps[site].shape
        if lacking := [head for head in heads or () if not 0 <= head < n_heads]:
            total = model.config.num_attention_heads
            shared = f" Each serves {total // n_heads} query heads." * (n_heads < total)
            raise TomutilsError(
                f"Layer {layer} of {model.name} has no head {lacking[0]} at the site {site!r}. "
                f"It has heads 0 to {n_heads - 1}.{shared}"
            )
        shapes.add((len(heads) if heads else n_heads, width) if site in PER_HEAD else (width,))
    if len(shapes) > 1:
        raise TomutilsError(f"The site {site!r} differs in shape by layer. Take one at a time.")
    return shapes.pop()


def select(values: torch.Tensor, rows: Sequence[int], site: str, heads: Heads) -> torch.Tensor:
    """A tap's values at `rows` and `heads`, each token shaped as `shape_of` says."""
    chosen = values[list(rows)]
    if site not in PER_HEAD:
        return chosen[:, 0]
    return chosen if heads is None else chosen[:, list(heads)]


def replaced(
    values: torch.Tensor, rows: Sequence[int], heads: Heads, new: torch.Tensor
) -> torch.Tensor:
    """A tap's values, with `new` in place of what `select` would give."""
    tokens = torch.tensor(rows, device=values.device)[:, None]
    chosen = torch.tensor(heads or range(values.shape[1]), device=values.device)
    return values.index_put((tokens, chosen), new.to(values).view(len(rows), len(chosen), -1))
