"""Which attention heads can read a subspace."""

import copy
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from accelerate.utils import align_module_device, has_offloaded_params

from tomutils.engine import LanguageModel
from tomutils.engine.measuring import measured
from tomutils.engine.stored import replay_of
from tomutils.lookback.figures import alignment_figure
from tomutils.lookback.masks import Mask
from tomutils.lookback.study import Study
from tomutils.lookback.verdicts import note_on
from tomutils.report.findings import Finding


def bridge_of(model: LanguageModel) -> Any:
    """A TransformerLens view of the model's weights, on a twin, as it rewrites what it wraps."""
    return _bridge(model.network, model.tokenizer)


def _bridge(network: Any, tokenizer: Any) -> Any:
    from transformer_lens.model_bridge import TransformerBridge  # slow to import

    return TransformerBridge.boot_transformers(
        network.name_or_path, hf_model=_twin(network), tokenizer=copy.deepcopy(tokenizer)
    )


def _twin(network: Any) -> Any:
    """A copy of the network that shares its weights, with offloaded ones loaded and LoRA merged."""
    from peft.tuners.tuners_utils import BaseTunerLayer  # slow to import

    hooks = [getattr(module, "_hf_hook", None) for module in network.modules()]  # they hold weights
    twin = copy.deepcopy(network, {id(part): part for part in (*network.parameters(), *hooks)})
    for module in filter(has_offloaded_params, twin.modules()):
        with align_module_device(module, "cpu"):
            fetched = dict(module.named_parameters(recurse=False))
        for name, weight in fetched.items():
            setattr(module, name, weight)
        add_hook_to_module(module, AlignDevicesHook("cpu", io_same_device=True))
    vars(twin).pop("hf_device_map", None)  # nothing is offloaded any longer
    for module in twin.modules():
        if isinstance(module, BaseTunerLayer) and not (module.merged or module.disable_adapters):
            base = module.get_base_layer()
            for name, weight in list(base.named_parameters(recurse=False)):
                setattr(base, name, copy.deepcopy(weight))  # as merging writes to it
            module.merge()
    return twin


def head_alignment(weights: torch.Tensor, vectors: torch.Tensor, n_heads: int) -> torch.Tensor:
    """For each query head, the Frobenius norm of `vectors` (rank, d_model) under its weights.

    `weights` is (head, d_model, d_head), and each input dimension is first scaled to unit norm.
    With grouped-query attention W_V has fewer heads, and neighbouring query heads share one.
    """
    weights = weights.detach().float().cpu()
    weights = weights / weights.norm(dim=(0, 2), keepdim=True)
    norms = torch.einsum("rm,hmd->hrd", vectors, weights).norm(dim=(1, 2))
    return norms.repeat_interleave(n_heads // len(weights))


def alignment_table(model: LanguageModel, masks: Mapping[int, Mask], matrix: str) -> pd.DataFrame:
    """Each head's alignment with the mask of the layer below, in a row for each layer and head.

    Block L + 1 is the first to read what block L wrote, so its heads meet layer L's mask.
    """
    layers = [layer for layer in masks if layer + 1 < model.n_layers]
    requests = [(layer + 1, masks[layer].subspaces()[layer, "LAST"].basis) for layer in layers]

    def measure(batch: list[tuple[int, torch.Tensor]]) -> list[list[float]]:
        blocks = _bridge(model._network, model.tokenizer).blocks  # which only reads the weights
        n_heads = model.config.num_attention_heads
        return [
            head_alignment(getattr(blocks[reader].attn, matrix), vectors, n_heads).tolist()
            for reader, vectors in batch
        ]

    alignments = measured(
        replay_of(model), "head alignment", requests, measure, common=[model, matrix, "Frobenius"]
    )
    rows = [
        [layer + 1, head, value, masks[layer].rank]
        for layer, values in zip(layers, alignments, strict=True)
        for head, value in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["layer", "head", "alignment", "rank"])


def save_alignment(study: Study, slug: str, title: str, tables: Mapping[str, pd.DataFrame]) -> None:
    """Save the alignment exhibit. `tables` holds an `alignment_table` for each subject's label."""
    texts = {}
    for label, table in tables.items():
        if not table["rank"].any():
            texts[label] = "no subspace was learnt"
            continue
        # The norm grows with rank, so heads are compared within their layer.
        lift = table.alignment / table.groupby("layer").alignment.transform("mean")
        top = table.loc[lift.idxmax()]
        texts[label] = (
            f"layer {top.layer:.0f} head {top['head']:.0f} stands out most, at {lift.max():.1f} "
            f"times its layer's mean, in a subspace of rank {top['rank']:.0f}"
        )
    lead = next((label for label in tables if tables[label]["rank"].any()), None)
    verdict, lead = ("measured", lead) if lead else ("untestable", next(iter(tables)))
    note = f"n counts heads. {note_on(texts, lead)}".strip()
    rows = {label: t if len(t) else pd.DataFrame({"rank": [0]}) for label, t in tables.items()}
    table = pd.concat(rows, names=["subject"]).reset_index("subject")
    finding = Finding(verdict, texts[lead], len(tables[lead]), lead, note)
    study.report.save(slug, table, finding, figure=alignment_figure(title, table))
