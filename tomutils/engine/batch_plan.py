"""Work out the least computation that a batch of patched forward passes needs.

A *cell* is one token's residual after one layer. A block computes a cell from that token's
cell in the layer below and from the cells of the tokens before it, so at each layer the jobs
form a tree: a *node* is a (parent node, input cell) pair, and equal pairs are computed once.
Shared prefixes, tokens before a patch and layers below it all fall out of this one rule.

Unpatched nodes keep their `Trie` number at every layer. Nodes that a patch has changed get
higher numbers, afresh at each layer. A node's output cell has the node's number. A knockout, or a
patch inside a block, also makes a node distinct.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import torch

from tomutils.engine.jobs import Ids, Job
from tomutils.engine.patches import Patch, Subspace
from tomutils.engine.sites import RESIDUAL, Heads

ROOT = -1
SEEN_BY_OTHERS = ("key", "value")  # the sites of a node that matter even if its output does not


class Edit(NamedTuple):
    """A patch inside a block, on one node."""

    site: str
    heads: Heads
    subspace: Subspace | None
    source: int | torch.Tensor  # a donor's node, or stored values


class Peek(NamedTuple):
    """A request to read the values at a site inside a block, for some nodes."""

    site: str
    heads: Heads
    nodes: list[int]


class Trie:
    """The unpatched tokens of all jobs and donors, with common prefixes merged.

    The nodes of an `earlier` trie come first, and keep their numbers.
    """

    def __init__(self, sequences: Iterable[Ids], earlier: "Trie | None" = None) -> None:
        self.parent: list[int] = list(earlier.parent) if earlier else []
        self.token: list[int] = list(earlier.token) if earlier else []
        self.paths: dict[Ids, list[int]] = dict(earlier.paths) if earlier else {}
        self.child: dict[tuple[int, int], int] = dict(earlier.child) if earlier else {}
        child = self.child
        for ids in sequences:
            if ids in self.paths:
                continue
            node, path = ROOT, []
            for token in ids:
                if (node, token) not in child:
                    child[node, token] = len(self.parent)
                    self.parent.append(node)
                    self.token.append(token)
                node = child[node, token]
                path.append(node)
            self.paths[ids] = path


@dataclass
class LayerPlan:
    """What one block does. `reads`, `peeks` and `ends` are keyed by the job's index."""

    nodes: dict[int, tuple[int, int]] = field(default_factory=dict)  # changed: (parent, input)
    blind: dict[int, frozenset[int]] = field(default_factory=dict)  # node: positions knocked out
    edits: dict[int, tuple[Edit, ...]] = field(default_factory=dict)  # by node
    peeks: dict[int, Peek] = field(default_factory=dict)
    mixes: dict[int, tuple[Subspace, int, int]] = field(default_factory=dict)  # original, donor
    given: dict[int, torch.Tensor] = field(default_factory=dict)  # cells of stored values
    reads: dict[int, list[int]] = field(default_factory=dict)  # cells to hand back
    ends: dict[int, int] = field(default_factory=dict)  # last nodes of the contexts to hand back

    recalled: list[int] = field(default_factory=list)  # needed, and known from an earlier batch
    reused: list[int] = field(default_factory=list)  # recalled nodes whose output is read
    # Needed: first those whose output is read, in depth-first order, then those only attended to.
    computed: list[int] = field(default_factory=list)
    n_outputs: int = 0
    inputs: list[int] = field(default_factory=list)  # the input cell of each computed node
    # These cover recalled + computed. Node j is visible to i if enter[j] <= enter[i] < leave[j].
    positions: list[int] = field(default_factory=list)
    enter: list[int] = field(default_factory=list)
    leave: list[int] = field(default_factory=list)

    @property
    def computed_positions(self) -> list[int]:
        return self.positions[len(self.recalled) :]


def plan(
    jobs: Sequence[Job], trie: Trie, known: Sequence[Container[int]], keep: Container[int]
) -> tuple[list[LayerPlan], list[list[int]]]:
    """Each layer's work, and each job's top-layer cells that need logits.

    `known[layer]` holds the unpatched nodes that need no computing, and `keep` those whose
    outputs a later batch may read.
    """
    layers = [LayerPlan() for _ in known]
    states = [_State(job, trie) for job in jobs]
    for depth, layer in enumerate(layers):
        _number_nodes(depth, layer, states, trie)
    finals = [s.cells(range(len(s.path) - s.job.n_logits, len(s.path))) for s in states]

    wanted = {cell for cells in finals for cell in cells}
    for layer, at_hand in zip(reversed(layers), reversed(known), strict=True):
        _keep_needed(layer, wanted, trie, at_hand, keep)
        wanted = set(layer.inputs)
    return layers, finals


class _State:
    """A job's cells at the current layer: its unpatched path, then a `tail` from `start` on."""

    def __init__(self, job: Job, trie: Trie) -> None:
        self.job, self.path = job, trie.paths[job.ids]
        self.start = len(self.path)
        self.tail: list[int] = []
        self.patches: dict[int, list[tuple[Patch, list[int]]]] = defaultdict(list)
        for patch in job.patches:
            donor = trie.paths[patch.donor.ids] if patch.donor else None
            cells = [donor[at] for at in patch.donor_positions] if donor else []
            for layer in patch.layers:
                self.patches[layer].append((patch, cells))

    def cell(self, at: int) -> int:
        return self.path[at] if at < self.start else self.tail[at - self.start]

    def cells(self, positions: Sequence[int]) -> list[int]:
        return [self.cell(at) for at in positions]

    def blind_spots(self, depth: int) -> dict[int, frozenset[int]]:
        """For each position knocked out at this layer, what it may not see."""
        spots: dict[int, frozenset[int]] = {}
        for cut in self.job.knockouts:
            if depth in cut.layers:
                for at in cut.queries:
                    spots[at] = spots.get(at, frozenset()).union(cut.keys)
                    self.write(at, self.cell(at))  # extends the tail back to here
        return spots

    def edits(self, depth: int) -> dict[int, tuple[Edit, ...]]:
        """For each position, its patches inside this layer's block."""
        by_position: dict[int, tuple[Edit, ...]] = {}
        for patch, donors in self.patches.get(depth, ()):
            if patch.site != RESIDUAL:
                values = patch.values
                sources = donors if values is None else list(values[patch.layers.index(depth)])
                for at, source in zip(patch.positions, sources, strict=True):
                    edit = Edit(patch.site, patch.heads, patch.subspace, source)
                    by_position[at] = (*by_position.get(at, ()), edit)
                    self.write(at, self.cell(at))
        return by_position

    def write(self, at: int, cell: int) -> None:
        if at < self.start:
            self.tail[:0] = self.path[at : self.start]
            self.start = at
        self.tail[at - self.start] = cell


def _number_nodes(depth: int, layer: LayerPlan, states: list[_State], trie: Trie) -> None:
    """Carry every job through one block, then apply that layer's patches."""
    n_unpatched = len(trie.parent)
    fresh = count(n_unpatched).__next__
    nodes: dict[tuple, int] = defaultdict(fresh)  # by parent, input, blind spots and edits
    mixes: dict[tuple[Subspace, int, int], int] = defaultdict(fresh)
    for index, state in enumerate(states):
        job, spots, edits = state.job, state.blind_spots(depth), state.edits(depth)
        node = state.path[state.start - 1] if state.start else ROOT
        for i, cell in enumerate(state.tail):
            blind, edit = spots.get(state.start + i), edits.get(state.start + i)
            unchanged = cell < n_unpatched and trie.parent[cell] == node and not (blind or edit)
            node = state.tail[i] = cell if unchanged else nodes[node, cell, blind, edit]
        if job.keep_context:
            layer.ends[index] = node
        if job.site != RESIDUAL and depth in job.layers:
            layer.peeks[index] = Peek(job.site, job.heads, state.cells(job.positions))
        for patch, donor_cells in state.patches.get(depth, ()):
            if patch.site != RESIDUAL:
                continue
            if patch.values is not None:
                stored_cells = {
                    fresh(): vector for vector in patch.values[patch.layers.index(depth)]
                }
                layer.given |= stored_cells
                donor_cells = list(stored_cells)
            for at, cell in zip(patch.positions, donor_cells, strict=True):
                if patch.subspace is not None:
                    cell = mixes[patch.subspace, state.cell(at), cell]
                state.write(at, cell)
        if job.site == RESIDUAL and depth in job.layers:
            layer.reads[index] = state.cells(job.positions)
    layer.nodes = {number: (parent, cell) for (parent, cell, _, _), number in nodes.items()}
    layer.blind = {number: blind for (_, _, blind, _), number in nodes.items() if blind}
    layer.edits = {number: edit for (_, _, _, edit), number in nodes.items() if edit}
    layer.mixes = {number: mix for mix, number in mixes.items()}


def _keep_needed(
    layer: LayerPlan, wanted: set[int], trie: Trie, known: Container[int], keep: Container[int]
) -> None:
    """Fill in the nodes that the `wanted` cells and the layer's own reads depend on."""
    wanted = wanted.union(layer.ends.values(), *layer.reads.values())
    layer.mixes = {cell: mix for cell, mix in layer.mixes.items() if cell in wanted}
    wanted.difference_update(layer.mixes)
    for _, original, donor in layer.mixes.values():
        wanted.update((original, donor))
    layer.given = {cell: vector for cell, vector in layer.given.items() if cell in wanted}
    wanted.difference_update(layer.given)

    changed = layer.nodes
    parent: dict[int, int] = {}

    def reach(nodes: Iterable[int]) -> None:
        for node in nodes:
            while node != ROOT and node not in parent:
                above = changed[node][0] if node in changed else trie.parent[node]
                parent[node] = above
                node = above

    # What happens inside a block is not remembered, so these are computed even if they are known.
    opened = {node for peek in layer.peeks.values() for node in peek.nodes}
    reach(wanted := wanted | opened)
    layer.edits = {
        node: tuple(e for e in edits if node in wanted or e.site in SEEN_BY_OTHERS)
        for node, edits in layer.edits.items()
        if node in parent
    }
    opened |= {
        e.source for edits in layer.edits.values() for e in edits if isinstance(e.source, int)
    }
    reach(opened)

    order = sorted(parent)  # a parent's number is always below its children's
    size = dict.fromkeys([ROOT, *order], 1)
    for node in reversed(order):
        size[parent[node]] += size[node]
    enter, free, position = {}, {ROOT: 0}, {ROOT: -1}
    for node in order:
        above = parent[node]
        enter[node] = free[above]
        free[above] += size[node]
        free[node] = enter[node] + 1
        position[node] = position[above] + 1

    layer.recalled = [node for node in order if node in known and node not in opened]
    layer.reused = [node for node in layer.recalled if node in wanted]
    new = sorted((n for n in order if n not in known or n in opened), key=enter.__getitem__)
    read = {node for node in new if node in wanted or node in opened or node in keep}
    layer.computed = [node for node in new if node in read] + [n for n in new if n not in read]
    layer.n_outputs = len(read)
    layer.inputs = [changed[node][1] if node in changed else node for node in layer.computed]
    layer.positions = [position[node] for node in layer.recalled + layer.computed]
    layer.enter = [enter[node] for node in layer.recalled + layer.computed]
    layer.leave = [enter[node] + size[node] for node in layer.recalled + layer.computed]
    layer.nodes = {}
