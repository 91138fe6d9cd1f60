"""A model-free proposer for any domain: small decision trees, written out as Python.

A tree tests this observation, the one before it, and the number of the step.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier

from tomutils.rote.sandbox import Sandboxed
from tomutils.rote.trajectories import Step

LEAVES, PERIODS = (2, 3, 4, 6, 9, 13, 20, 30), (2, 3, 4, 5, 6, 7)
MOST_FIELDS, MOST_TESTS, MOST_PAIRED = 200, 24, 10  # the second is for one field
MARGIN = 5.0  # a tree that is worse than the best by more nats is not proposed
RECALL = 2.0  # the further nats for a test that needs memory
_HELPERS = """
def at(value, *path):
    for part in path:
        if isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value

def below(value, limit):
    return isinstance(value, (int, float)) and value < limit
"""
_HEAD = """class FSMAgent:
    def __init__(self, num_agents, num_blocks):
        self.step, self.seen = -1, {}

    def act(self, obs):
        self.step, before, self.seen = self.step + 1, self.seen, obs"""
Tests = dict[str, list[bool]]  # Python conditions, and whether each holds at each step


@dataclass(frozen=True)
class Tree(Sandboxed):
    """A decision tree as a `Program`. It quotes the log, so it runs in the sandbox."""

    nats: float = 0.0  # the information needed to name its tests and its leaves' actions

    @property
    def log_prior(self) -> float:
        return -self.nats


def trees(actions: tuple, steps: Sequence[Step], n: int, seed: int = 0) -> list[Tree]:
    """Up to `n` trees with the shortest description of themselves and of their mistakes."""
    taken = np.array([actions.index(step["action"]) for step in steps])
    fields = {name: tests for name, values in _fields(steps) if (tests := _tests(name, values))}
    per_test = math.log(2 * max(1, sum(map(len, fields.values()))))
    scores: dict[Tree, float] = {}

    def add(lines: list[str], hits: int) -> None:
        leaves = sum(line.lstrip().startswith("return") for line in lines)
        recalling = sum(bool(re.match(r" *if [\w(]*(before|self)\b", line)) for line in lines)
        nats = (leaves - 1) * per_test + leaves * math.log(len(actions)) + recalling * RECALL
        right, misses = max(hits / len(taken), 1 / len(actions)), len(taken) - hits
        fit = xlogy(hits, right) + xlogy(misses, (1 - right) / (len(actions) - 1))
        fit -= bool(misses) * math.log(len(taken)) / 2  # for naming the rate of mistakes
        scores[Tree("\n        ".join([_HEAD, *lines]), actions, _HELPERS, nats)] = fit - nats

    add([f"return {actions[np.bincount(taken).argmax()]!r}"], np.bincount(taken).max())
    for tests in _subsets(fields, taken):
        table = np.array(list(tests.values())).T
        for leaves in LEAVES:
            tree = DecisionTreeClassifier(
                criterion="entropy", max_leaf_nodes=leaves, random_state=0
            )
            hits = (tree.fit(table, taken).predict(table) == taken).sum()
            add(_lines(tree, list(tests), actions), hits)
            if tree.get_n_leaves() < leaves:
                break
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:n]
    near = [tree for tree in best if scores[tree] >= scores[best[0]] - MARGIN]
    # Inference takes slips to be rare, so it would favour a larger tree that only fits the noise.
    return [tree for tree in near if tree.nats <= near[0].nats + RECALL]


def _fields(steps: Sequence[Step]) -> Iterator[tuple[str, list]]:
    """Python for each thing that may be tested, and its value at each step."""
    flat_rows = [dict(_flattened(step["observation"])) for step in steps]
    paths = [
        path for path, _ in Counter(p for row in flat_rows for p in row).most_common(MOST_FIELDS)
    ]
    for name, observations in (("obs", flat_rows), ("before", [{}, *flat_rows[:-1]])):
        for path in paths:
            parts = ", ".join(map(repr, path))
            code = f"at({name}, {parts})" if path[1:] else f"{name}.get({parts})"
            yield code, [row.get(path) for row in observations]
    for period in PERIODS:
        yield f"self.step % {period}", [step % period for step in range(len(steps))]


def _flattened(value: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(value, dict | list):
        yield from [(path, ...)] * bool(path)  # a value that no test matches
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(inner, (*path, part))
    else:
        yield path, value


def _tests(code: str, values: list) -> Tests:
    counts = Counter(value for value in values if value is not ...)
    common = [value for value, count in counts.most_common(MOST_TESTS) if count > 1]
    numbers = sorted(value for value in counts if type(value) in (int, float))
    tests: Tests = {}
    if len(numbers) > 2 and not code.startswith("self"):
        gaps = list(pairwise(numbers))
        for low, high in gaps[:: math.ceil(len(gaps) / (4 * MOST_TESTS))]:
            limit = high if isinstance(high, int) else float(f"{(low + high) / 2:.12g}")
            holds = [isinstance(value, int | float) and value < limit for value in values]
            tests[f"below({code}, {limit})"] = holds
    tests |= {
        f"{code} == {constant!r}": [value == constant for value in values] for constant in common
    }
    return {test: holds for test, holds in tests.items() if any(holds) and not all(holds)}


def _subsets(fields: dict[str, Tests], taken: np.ndarray) -> Iterator[Tests]:
    """The sets of tests to fit trees on: all fields, each field, and pairs of the best fields.

    A tree grows greedily, so without the pairs it misses two fields that matter only together.
    """

    def worth(name: str) -> tuple[bool, float]:
        _, values = np.unique(np.array([*fields[name].values()]), axis=1, return_inverse=True)
        luck = values.max() * taken.max() / (2 * len(taken))
        return name.removeprefix("at(").startswith("obs"), mutual_info_score(taken, values) - luck

    if fields:
        yield {test: holds for tests in fields.values() for test, holds in tests.items()}
    yield from fields.values()
    for first, second in combinations(sorted(fields, key=worth, reverse=True)[:MOST_PAIRED], 2):
        yield fields[first] | fields[second]


def _lines(fitted: DecisionTreeClassifier, tests: list[str], actions: tuple, node: int = 0) -> list:
    tree = fitted.tree_
    if tree.children_left[node] < 0:
        return [f"return {actions[fitted.classes_[tree.value[node].argmax()]]!r}"]
    no, yes = (
        _lines(fitted, tests, actions, side[node])
        for side in (tree.children_left, tree.children_right)
    )
    if yes == no:
        return yes
    return [f"if {tests[tree.feature[node]]}:", *(f"    {line}" for line in yes), *no]
