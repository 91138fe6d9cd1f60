"""Carry out a plan on the model's own modules, and patch or read the sites inside its blocks.

The model's `forward` runs as usual, so its embedding scale, final norm and logit cap all
apply. Only the blocks and their MLPs are intercepted, to receive the nodes that the plan gives.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakSet

import torch

from tomutils.engine.attention import IMPLEMENTATION, TreeAttention, attending
from tomutils.engine.batch_plan import LayerPlan, Trie, plan
from tomutils.engine.jobs import Job, Output, sequences_of
from tomutils.engine.kept_nodes import CONTEXT, OUTPUTS, Memory, take
from tomutils.engine.model import LanguageModel
from tomutils.engine.sites import replaced, select, taps


@contextmanager
def opened(
    model: LanguageModel, depth: int, layer: LayerPlan, outputs: Sequence[Output]
) -> Iterator[None]:
    """Within this block, the plan's edits and peeks apply inside the block at `depth`."""
    sites = {edit.site for edits in layer.edits.values() for edit in edits}
    sites |= {peek.site for peek in layer.peeks.values()}

    def visit(site: str, values: torch.Tensor) -> torch.Tensor:
        row = dict(zip(layer.computed, count()))
        values = _edited(layer, site, values, row)
        for job, peek in layer.peeks.items():
            if peek.site == site:
                rows = [row[node] for node in peek.nodes]
                outputs[job].residuals[depth] = select(values, rows, site, peek.heads)
        return values

    with ExitStack() as hooks:
        for site in sites:
            hooks.enter_context(taps(model, depth)[site].hook(partial(visit, site)))
        yield


def _edited(layer: LayerPlan, site: str, values: torch.Tensor, row: dict[int, int]) -> torch.Tensor:
    """`values` after the layer's edits at `site`.

    Donors are unpatched nodes, so no edit changes what another one reads.
    """
    groups = defaultdict(list)
    for node, edits in layer.edits.items():
        for edit in edits:
            if edit.site == site:
                kind = edit.heads, edit.subspace, isinstance(edit.source, int)
                groups[kind].append((row[node], edit.source))
    for (heads, subspace, from_donors), group in groups.items():
        rows, sources = zip(*group, strict=True)
        if from_donors:
            new = select(values, [row[node] for node in sources], site, heads)
        else:
            new = torch.stack([stored.to(values) for stored in sources])
        if subspace is not None:
            new = subspace.mix(select(values, rows, site, heads), new)
        values = replaced(values, rows, heads, new)
    return values


# Architectures in which tokens meet only in attention. Each is tested against plain hooks.
ARCHITECTURES = (
    "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "olmo2", "phi3",
    "qwen2", "qwen3", "smollm3",
)  # fmt: skip
_warned_about: WeakSet[torch.nn.Module] = WeakSet()


def exact_up_to(model: LanguageModel) -> float:
    """The length of the longest sequence for which the fast path gives the plain path's results."""
    config = model._network.config
    if (
        model.fast
        and config.model_type not in ARCHITECTURES
        and model._network not in _warned_about
    ):
        _warned_about.add(model._network)
        warnings.warn(
            f"{model.name} ({config.model_type}) runs on plain hooks, one patched prompt at a "
            f"time. The results are the same. Faster architectures: {', '.join(ARCHITECTURES)}.",
            stacklevel=1,
        )
    rope = repr(getattr(config, "rope_parameters", ""))
    supported = (
        model.fast
        and config.model_type in ARCHITECTURES
        and config._attn_implementation in ("sdpa", "eager")
        and not any(kind in rope for kind in ("dynamic", "longrope"))  # these depend on length
        and not model._custody.has_foreign_code()  # which expects ordinary sequences
        # A copied block has a configuration of its own, and so would keep its own attention.
        and all(
            getattr(part, "config", config) is config
            for b in model._blocks
            for part in b.children()
        )
    )
    return (getattr(config, "sliding_window", None) or math.inf) if supported else 0


def run_batch(
    model: LanguageModel,
    jobs: Sequence[Job],
    trie: Trie,
    memory: Sequence[Memory],
    keep: Container[int],
) -> list[Output]:
    """The outputs of one forward pass for all `jobs`. Then `memory` holds the nodes in `keep`."""
    layers, finals = plan(jobs, trie, [layer.known() for layer in memory], keep)
    top = list(dict.fromkeys(cell for cells in finals for cell in cells))
    state = _Pass(model, layers, top, memory, keep, [Output() for _ in jobs])

    # After the tokens come blanks at every position, for which the model makes rotary tables.
    span = list(range(max(len(ids) for job in jobs for ids in sequences_of(job))))
    tokens = [trie.token[cell] for cell in layers[0].inputs] + [0] * len(span)
    ids = torch.tensor(tokens, device=model.device)[:, None]
    positions = torch.tensor(layers[0].computed_positions + span, device=model.device)[:, None]
    with _intercepted(model, state):
        logits = model._network(
            input_ids=ids,
            position_ids=positions,
            attention_mask=torch.ones_like(ids),
            use_cache=False,
        ).logits[:, 0]

    row = dict(zip(top, count()))
    rows = [row[cell] for cells in finals for cell in cells]
    wanted = logits[: len(top)] if len(rows) == len(top) else take(logits, rows)
    for output, read in zip(state.outputs, wanted.split(list(map(len, finals))), strict=True):
        output.logits = read
    return state.outputs


class _Pass:
    """The cells of the layer just finished, as the model's forward moves up the blocks."""

    def __init__(
        self,
        model: LanguageModel,
        layers: list[LayerPlan],
        top: list[int],
        memory: Sequence[Memory],
        keep: Container[int],
        outputs: list[Output],
    ) -> None:
        self.layers, self.top, self.memory, self.keep = layers, top, memory, keep
        self.model, self.outputs = model, outputs
        self.eager = model.config._attn_implementation == "eager"
        self.cells = torch.Tensor()  # (cell, 1, d_model)
        self.row = dict(zip(layers[0].inputs, count()))

    def padded(self, rows: list[int]) -> list[int]:
        """`rows`, padded if on a CPU in 16 bits, where each new shape compiles a kernel."""
        if self.cells.is_cpu and self.cells.dtype != torch.float32:
            return rows + rows[:1] * (-len(rows) % (16 if len(rows) < 256 else 64))
        return rows

    def take(self, cells: Sequence[int]) -> torch.Tensor:
        return take(self.cells, [self.row[cell] for cell in cells])

    def block(
        self, depth: int, forward: Callable[..., Any], hidden: torch.Tensor, *args: Any, **kw: Any
    ) -> torch.Tensor:
        """Stands in for a block. What it returns matters only at the top."""
        layer, memory = self.layers[depth], self.memory[depth]
        if depth == 0:
            self.cells = hidden
        keys, values = memory.recall(layer.recalled, CONTEXT) or (None, None)
        attention = TreeAttention(layer, self.eager, keys, values)
        cells, learnt = next(iter(memory.recall(layer.reused, OUTPUTS)), None), []
        if layer.computed:
            blanks = [len(self.layers[0].computed) + at for at in layer.computed_positions]
            if kw.get("position_embeddings") is not None:
                rows = self.padded(blanks)
                kw["position_embeddings"] = [take(t, rows) for t in kw["position_embeddings"]]
            kw["position_ids"] = None
            inputs = self.take(self.padded(layer.inputs))
            with opened(self.model, depth, layer, self.outputs):
                new = forward(inputs, *args, **kw, tree_attention=attention)[: len(layer.inputs)]
            cells = new if cells is None else torch.cat([cells, new])
            learnt = [new, *(tensor[len(layer.recalled) :] for tensor in attention.context)]

        self.row = dict(zip([*layer.reused, *layer.computed, *layer.given], count()))
        if cells is not None:
            memory.update(layer.computed, learnt, self.keep)
        if layer.given:
            like = hidden if cells is None else cells  # which may be on another device
            stored_cells = torch.stack([vector.to(like) for vector in layer.given.values()])[
                :, None
            ]
            cells = stored_cells if cells is None else torch.cat([cells, stored_cells])
        if cells is None:
            return hidden[:1]  # nothing is needed from this layer
        self.cells = cells
        self._mix(layer)
        for job, read in layer.reads.items():
            self.outputs[job].residuals[depth] = self.take(read)[:, 0]
        for job, end in layer.ends.items():
            rows = attention.ancestors(end).tolist()
            self.outputs[job].context.append([take(tensor, rows) for tensor in attention.context])
        at_top = self.top and layer is self.layers[-1]
        return self.take(self.padded(self.top)) if at_top else hidden[:1]

    def mlp(self, depth: int, forward: Callable[..., Any], hidden: torch.Tensor) -> torch.Tensor:
        """Stands in for a block's MLP, which a node that is only attended to does not need."""
        n_rows = len(self.padded(list(range(self.layers[depth].n_outputs))))
        if n_rows >= len(hidden):
            return forward(hidden)
        output = forward(hidden[:n_rows])
        return torch.cat([output, output.new_zeros(len(hidden) - n_rows, *output.shape[1:])])

    def _mix(self, layer: LayerPlan) -> None:
        """Add the cells that subspace patches make."""
        if not layer.mixes:
            return
        groups = defaultdict(list)  # subspaces that differ only in their weights mix together
        for cell, (subspace, _, _) in layer.mixes.items():
            groups[id(subspace.basis), subspace.weights is None].append(cell)
        order = [cell for group in groups.values() for cell in group]
        sizes = [len(group) for group in groups.values()]
        originals = self.take([layer.mixes[cell][1] for cell in order]).split(sizes)
        donors = self.take([layer.mixes[cell][2] for cell in order]).split(sizes)
        mixed = []
        for group, original, donor in zip(groups.values(), originals, donors, strict=True):
            subspaces = [layer.mixes[cell][0] for cell in group]
            weights = [s.weights for s in subspaces if s.weights is not None]
            joint = replace(
                subspaces[0], weights=torch.stack(weights)[:, None] if weights else None
            )
            mixed.append(joint.mix(original, donor))
        self.row.update(zip(order, count(len(self.cells))))
        self.cells = torch.cat([self.cells, *mixed])


@contextmanager
def _intercepted(model: LanguageModel, state: _Pass) -> Iterator[None]:
    """Within this block, the model's blocks and MLPs run through `state`."""
    stand_ins: dict[Any, Callable[..., torch.Tensor]] = {}
    for depth, block in enumerate(model._blocks):
        mlp = block.get_submodule("mlp")
        stand_ins[block] = partial(state.block, depth, block.forward)
        stand_ins[mlp] = partial(state.mlp, depth, mlp.forward)
    # accelerate sets `forward` on the modules themselves.
    originals = {module: vars(module).get("forward") for module in stand_ins}
    try:
        for module, stand_in in stand_ins.items():
            vars(module)["forward"] = stand_in
        with attending(model, IMPLEMENTATION):
            yield
    finally:
        for module, forward in originals.items():
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward
