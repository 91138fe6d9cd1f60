"""A model-free proposer for tool logs: short lists of rules about the agent's status."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence

from tomutils.rote.trajectories import Step

MOST_RULES, BEAM = 3, 30
_HEAD = """class FSMAgent:
    def __init__(self, num_agents, num_blocks):
        self.graph = None

    def act(self, obs):"""


def decision_lists(steps: Sequence[Step], n: int, seed: int = 0) -> list[str]:
    """Python for the `n` rule lists that fit best. It quotes the log, so it runs in the sandbox."""
    tests, actions = _tests(steps), [step["action"] for step in steps]

    def fitted(rules: tuple[str, ...]) -> tuple[int, list[str]]:
        """The number of matches, and the commonest tool for each rule and then the default."""
        uncovered, matches, tools = set(range(len(steps))), 0, list[str]()
        for covered in [*(tests[rule] for rule in rules), set(uncovered)]:
            tool_counts = Counter(actions[i] for i in sorted(covered & uncovered))
            ((tool, count),) = tool_counts.most_common(1) or [("", 0)]
            uncovered, matches, tools = uncovered - covered, matches + count, [*tools, tool]
        return matches if all(tools) else -1, tools

    candidates = beam = [tuple[str, ...]()]
    for _ in range(MOST_RULES):
        longer = [(*rules, test) for rules in beam for test in tests]
        beam = [r for r in heapq.nlargest(BEAM, longer, lambda r: fitted(r)[0]) if fitted(r)[0] > 0]
        candidates = candidates + beam
    best = heapq.nlargest(n, candidates, lambda rules: (fitted(rules)[0], -len(rules)))
    return [_source(rules, fitted(rules)[1]) for rules in best]


def _tests(steps: Sequence[Step]) -> dict[str, set[int]]:
    """Python conditions, each with the steps at which it holds."""
    tests: dict[str, set[int]] = {}
    for i, step in enumerate(steps):
        state = step["observation"]["agent_state"]
        if isinstance(state, Mapping):
            holding = [f"{'' if v else 'not '}state.get({k!r})" for k, v in state.items()]
            holding += [
                f"state.get({k!r}) == {v!r}" for k, v in state.items() if isinstance(v, str)
            ]
        else:
            holding = [f"{word!r} in str(state).split()" for word in str(state).split()]
        if i and step["observation"]["scene_graph"] != steps[i - 1]["observation"]["scene_graph"]:
            holding.append("saw_more")
        for test in holding:
            tests.setdefault(test, set()).add(i)
    return tests


def _source(rules: tuple[str, ...], tools: list[str]) -> str:
    act = ['state = obs["agent_state"]']
    if "saw_more" in rules:
        act += ['saw_more = self.graph not in (None, obs["scene_graph"])']
        act += ['self.graph = obs["scene_graph"]']
    for rule, tool in zip(rules, tools, strict=False):
        act += [f"if {rule}:", f"    return {tool!r}"]
    return "\n        ".join([_HEAD, *act, f"return {tools[-1]!r}"])
