"""The same patches, made with each tool. Calling a tool prepares it; its result is what is timed.

Every peer runs the donors once, fills batches with several cells, runs without gradients and
computes logits at the last position only.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch

from benchmarks.workloads import Cell, Workload
from tomutils import engine
from tomutils.engine import LanguageModel

BATCH_TOKENS = 2048  # as for the engine
ByCell = dict[Cell, torch.Tensor]
Timed = Callable[[], torch.Tensor]


def tomutils(model: LanguageModel, work: Workload) -> Timed:
    def timed() -> torch.Tensor:
        site = "head" if work.by_head else "residual"
        runs = [
            engine.Run(original, [engine.Patch(layer, position, donor, site=site, heads=head)])
            for layer, position, head in work.cells
            for original, donor in zip(work.originals, work.donors, strict=True)
        ]
        return engine.logits(model, runs).unflatten(0, (len(work.cells), -1))

    return timed


def plain_hooks(model: LanguageModel, work: Workload, cached: bool = False) -> Timed:
    """With `cached`, the tokens before a batch's first patch come from a key-value cache."""
    originals, donors = ids_of(model, work.originals), ids_of(model, work.donors)

    def timed() -> torch.Tensor:
        seen = _activations(model, work, donors)
        past = model.network(originals, logits_to_keep=1).past_key_values if cached else None
        found = ByCell()
        for batch in _batches(work, cached):
            start, context = min(cell.position for cell in batch) if cached else 0, None
            if past is not None:
                context = part_of(past, torch.arange(len(originals)).repeat(len(batch)), start)
            with ExitStack() as hooks:
                for layer in {cell.layer for cell in batch}:
                    swap = partial(_swap, model, batch, seen, layer, start)
                    hooks.enter_context(_hook(model.blocks[layer], work, swap))
                ids = originals[:, start:].repeat(len(batch), 1)
                out = model.network(
                    ids, past_key_values=context, use_cache=cached, logits_to_keep=1
                )
            found |= _by_cell(batch, out.logits)
        return torch.stack([found[cell] for cell in work.cells])

    return timed


def with_pyvene(model: LanguageModel, work: Workload) -> Timed:
    import pyvene

    originals, donors = ids_of(model, work.originals), ids_of(model, work.donors)
    wrapped = {
        layer: pyvene.IntervenableModel(
            {
                "layer": layer,
                "component": "head_attention_value_output" if work.by_head else "block_output",
                "unit": "h.pos" if work.by_head else "pos",
                "intervention_type": pyvene.VanillaIntervention,
            },
            model.network,
        )
        for layer in {cell.layer for cell in work.cells}
    }

    def timed() -> torch.Tensor:
        seen, found = _activations(model, work, donors), ByCell()
        for batch in _batches(work):
            layer = batch[0].layer
            new = torch.cat([seen[layer][:, [c.position], _columns(model, c)] for c in batch])
            where: list = [[cell.position] for cell in batch for _ in originals]
            if work.by_head:
                new, where = new[:, None], [[[c.head] for c in batch for _ in originals], where]
            _, out = wrapped[layer](
                {"input_ids": originals.repeat(len(batch), 1), "logits_to_keep": 1},
                source_representations=[new],
                unit_locations={"base": [where]},
                use_cache=False,
            )
            found |= _by_cell(batch, out.logits)
        return torch.stack([found[cell] for cell in work.cells])

    return timed


def with_transformer_lens(model: LanguageModel, work: Workload) -> Timed:
    originals, donors = ids_of(model, work.originals), ids_of(model, work.donors)
    name = "attn.hook_z" if work.by_head else "hook_out"
    bridge, sites = bridge_of(model), [f"blocks.{i}.{name}" for i in range(model.n_layers)]

    def timed() -> torch.Tensor:
        _, cache = bridge.run_with_cache(donors, names_filter=sites, logits_to_keep=1)
        seen, found = [cache[site].flatten(2) for site in sites], ByCell()
        for batch in _batches(work):
            swap = partial(_swap, model, batch, seen, batch[0].layer, 0)
            logits = bridge.run_with_hooks(
                originals.repeat(len(batch), 1),
                fwd_hooks=[(sites[batch[0].layer], lambda hidden, hook, f=swap: f(hidden))],
                logits_to_keep=1,
                use_cache=False,
            )
            found |= _by_cell(batch, logits)
        return torch.stack([found[cell] for cell in work.cells])

    return timed


def with_nnsight(model: LanguageModel, work: Workload) -> Timed:
    import nnsight

    originals, donors = ids_of(model, work.originals), ids_of(model, work.donors)
    wrapped = nnsight.NNsight(twin_of(model))

    def timed() -> torch.Tensor:
        seen, found = _activations(model, work, donors), ByCell()
        for batch in _batches(work):
            block = wrapped.model.layers[layer := batch[0].layer]
            with wrapped.trace(originals.repeat(len(batch), 1), logits_to_keep=1, use_cache=False):
                hidden = block.self_attn.o_proj.input if work.by_head else block.output
                _swap(model, batch, seen, layer, 0, hidden)
                logits = nnsight.save(wrapped.lm_head.output)
            found |= _by_cell(batch, logits)
        return torch.stack([found[cell] for cell in work.cells])

    return timed


TOOLS: dict[str, Callable[[LanguageModel, Workload], Timed]] = {
    "tomutils": tomutils,
    "plain hooks": plain_hooks,
    "pyvene": with_pyvene,
    "TransformerLens": with_transformer_lens,
    "nnsight": with_nnsight,
    "hooks with a hand-built KV cache": partial(plain_hooks, cached=True),
}


def twin_of(model: LanguageModel) -> Any:
    """New modules with the same weights, for a library that changes what it wraps."""
    return copy.deepcopy(model.network, {id(w): w for w in model.network.parameters()})


def bridge_of(model: LanguageModel) -> Any:
    from transformer_lens.model_bridge import TransformerBridge

    words = copy.deepcopy(model.tokenizer)
    return TransformerBridge.boot_transformers(model.name, hf_model=twin_of(model), tokenizer=words)


def part_of(past: Any, rows: torch.Tensor, length: int) -> Any:
    """A new key-value cache, with the first `length` tokens of these rows of `past`."""
    context = copy.copy(past)
    context.layers = [copy.copy(layer) for layer in past.layers]
    context.crop(length - past.get_seq_length())
    context.batch_select_indices(rows)
    return context


def ids_of(model: LanguageModel, prompts: Sequence[engine.Prompt]) -> torch.Tensor:
    return torch.tensor([prompt.ids for prompt in prompts], device=model.device)


def _hook(block: Any, work: Workload, visit: Callable[[torch.Tensor], object]) -> Any:
    """`visit` gets the block's output or the heads', and may write to it."""

    def hook(module: object, args: tuple, output: torch.Tensor | None = None) -> None:
        visit(args[0] if output is None else output)

    if work.by_head:
        return block.self_attn.o_proj.register_forward_pre_hook(hook)
    return block.register_forward_hook(hook)


def _activations(model: LanguageModel, work: Workload, ids: torch.Tensor) -> list[torch.Tensor]:
    seen: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for block in model.blocks:
            hooks.enter_context(_hook(block, work, seen.append))
        model.network(ids, use_cache=False, logits_to_keep=1)
    return seen


def _batches(work: Workload, cached: bool = False) -> Iterator[list[Cell]]:
    """Cells of one layer, or with a cache those of one position, up to the token budget."""
    length, by = len(work.originals[0].ids), int(cached)
    for key, group in groupby(sorted(work.cells, key=itemgetter(by)), itemgetter(by)):
        cells = list(group)
        size = max(1, BATCH_TOKENS // (len(work.originals) * (length - key * cached)))
        yield from (cells[i : i + size] for i in range(0, len(cells), size))


def _columns(model: LanguageModel, cell: Cell) -> slice:
    width = model.config.head_dim
    return slice(None) if cell.head is None else slice(cell.head * width, (cell.head + 1) * width)


def _swap(
    model: LanguageModel,
    batch: list[Cell],
    seen: list[torch.Tensor],
    layer: int,
    start: int,
    hidden: torch.Tensor,
) -> torch.Tensor:
    for rows, cell in zip(hidden.view(*hidden.shape[:2], -1).chunk(len(batch)), batch, strict=True):
        if cell.layer == layer:
            columns = _columns(model, cell)
            rows[:, cell.position - start, columns] = seen[layer][:, cell.position, columns]
    return hidden


def _by_cell(batch: list[Cell], logits: torch.Tensor) -> ByCell:
    return dict(zip(batch, logits[:, -1].float().cpu().chunk(len(batch)), strict=True))
