"""Model-written Python, run by pydantic-monty: another interpreter, in another process.

A program gets no files, network, environment or host functions, and little time and memory.
"""

import ast
import atexit
import builtins
import copy
import re
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import pydantic_monty as monty

from tomutils.rote.programs import ProgramError
from tomutils.rote.world import ACTIONS, Observation

SECONDS, BYTES, MOST_CHARACTERS = 1.0, 64 << 20, 50_000  # SECONDS is for each action
CHARACTERS_PER_NAT = 100  # the prior: a program this much longer is e times less likely
_LIMITS: Any = {"max_feed_duration_secs": SECONDS, "max_memory": BYTES, "max_total_sleep_secs": 0.1}
_OVER = {
    "time-out": f"it loops, or gives no action within {SECONDS:g} s",
    "out of memory": f"it needs more than {BYTES >> 20} MB",
}
_REPEATABLE: Any = {"random_start": {"seed": 0}}
_QUIET: Any = {"print_callback": lambda stream, text: None}
# `_acted` is defined nowhere, so calling it pauses the interpreter until it is given a value.
_ACT = """
obs, _idle = None, 0

def act(action, times=1, *_):
    global obs, _idle
    for _ in range(times if isinstance(times, int) else 1):
        obs, _idle = _acted(action), 0

def _wait():  # a helper calls this, so that a loop without an action fails at once
    global _idle
    _idle += 1
    if _idle > 1000:
        raise TimeoutError("the script loops without acting")
"""
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "jax", "scipy", "torch"}


@cache
def _pool() -> monty.Monty:
    pool = monty.Monty(request_timeout=10 * SECONDS).__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


@dataclass(frozen=True)
class Sandboxed:
    """A `Program` whose source defines `FSMAgent(num_agents, num_blocks)` with `act(obs)`."""

    source: str
    actions: tuple = ACTIONS
    prelude: str = ""  # runs first, and does not count towards the length
    logp: float | None = field(default=None, compare=False, kw_only=True)  # as its writer gave it

    @property
    def log_prior(self) -> float:
        return -len(self.source) / CHARACTERS_PER_NAT if self.logp is None else self.logp

    def __str__(self) -> str:
        return self.source

    @cached_property
    def _endless(self) -> list[tuple]:
        """The observations and memories that have timed out, kept so as not to wait twice."""
        return []

    def run(self, observations: Sequence[Observation], memory: bytes | None = None) -> tuple:
        """The actions, and a snapshot of the whole interpreter as memory, globals included."""
        if memory is None:
            _parsed(self.source)
        if (inputs := (list(observations), memory)) in self._endless:
            raise ProgramError("time-out", _OVER["time-out"])
        try:
            return self._run(observations, memory)
        except ProgramError as error:
            if error.kind == "time-out":
                self._endless.append(copy.deepcopy(inputs))
            raise

    def _run(self, observations: Sequence[Observation], memory: bytes | None) -> tuple:
        try:
            with _pool().checkout(limits=_LIMITS, os_policy=_REPEATABLE) as box:
                if memory is None:
                    blocks = len(observations[0].get("block_locations", []))
                    box.feed_run(self.prelude, **_QUIET)
                    box.feed_run(f"{self.source}\n_agent = FSMAgent(1, {blocks})", **_QUIET)
                else:
                    box.load_session(memory)
                actions = [
                    self._action(box.feed_run("_agent.act(_obs)", inputs={"_obs": obs}, **_QUIET))
                    for obs in observations
                ]
                return actions, box.dump()
        except monty.MontyError as error:
            raise _failure(error) from None

    def _action(self, returned: object) -> Any:
        """The action that `act` returned. Of (tool, target, None), only the tool is scored."""
        action = returned[0] if isinstance(returned, tuple | list) and returned else returned
        return _one_of(self.actions, action, "act returned")


@dataclass(frozen=True)
class Script(Sandboxed):
    """A `Program` that runs from top to bottom, and pauses at each call of `act(action)`.

    `obs` is always the present observation. A script that ends begins again.
    """

    words: tuple = ()  # what the script calls each of the `actions`, if not by its own value
    unpacked: tuple[str, ...] = ()  # fields whose own entries may also be read straight from `obs`

    def _run(self, observations: Sequence[Observation], memory: bytes | None) -> tuple:
        limits = _LIMITS | {"max_suspensions": 1000 + len(observations)}
        limits["max_turn_duration_secs"] = limits.pop("max_feed_duration_secs")
        words, actions = self.words or self.actions, []
        try:
            with _pool().checkout(limits=limits, os_policy=_REPEATABLE) as box:
                paused: Any = memory and box.load_snapshot(memory, **_QUIET)
                if not paused:
                    box.feed_run(f"{_ACT}\n{self.prelude}", **_QUIET)
                for obs in map(self._seen, observations):
                    paused = paused and _until_action(paused.resume({"return_value": obs}))
                    paused = paused or _until_action(
                        box.feed_start(self._guarded, inputs={"obs": obs}, **_QUIET)
                    )
                    if not paused:
                        raise ProgramError("no action", "the script ended without calling act")
                    word = _one_of(words, next(iter(paused.args), None), "act was given")
                    actions.append(self.actions[words.index(word)])
                return actions, paused.dump()
        except monty.MontyError as error:
            raise _failure(error) from None

    @cached_property
    def _guarded(self) -> str:
        """The source, with a call of `_wait` in the test of each loop that only tests and acts.

        If such a loop once passes without acting, it would spin until the time limit.
        """
        lines = self.source.encode().splitlines(keepends=True)
        for loop in ast.walk(_parsed(self.source)):
            if isinstance(loop, ast.While) and not any(map(_may_change_state, ast.walk(loop))):
                row, column = loop.test.lineno - 1, loop.test.col_offset
                lines[row] = lines[row][:column] + b"_wait() or " + lines[row][column:]
        return b"".join(lines).decode()

    def _seen(self, obs: Observation) -> Observation:
        inner = [obs[name] for name in self.unpacked if isinstance(obs.get(name), dict)]
        return {key: value for part in (*inner, obs) for key, value in part.items()}


def _may_change_state(node: ast.AST) -> bool:
    """Whether a node assigns, deletes, or calls anything but `act`."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", "") != "act"
    return isinstance(node, ast.Store | ast.Del)


def _until_action(paused: Any) -> monty.FunctionSnapshot | None:
    """The script paused at its next action, or None if it ends. Other host calls are refused."""
    deadline = time.monotonic() + SECONDS
    while not isinstance(paused, monty.MontyComplete):
        if isinstance(paused, monty.FunctionSnapshot) and paused.function_name == "_acted":
            return paused
        if time.monotonic() > deadline:
            raise ProgramError("time-out", _OVER["time-out"])
        paused = paused.resume_auto()
    return None


def _one_of(actions: tuple, action: Any, origin: str) -> Any:
    if type(action) not in {int, str, *map(type, actions)} or action not in actions:
        raise ProgramError("no action", f"{origin} {_shown(action)}, not one of {actions}")
    return action


def _shown(value: object) -> str:
    """A value as short text. Containers are never walked, as they can be of any depth or size."""
    if isinstance(value, str):
        return repr(value[:60])
    is_small = value is None or (isinstance(value, int | float) and abs(value) < 1e9)
    return repr(value) if is_small else f"a value of type {type(value).__name__}"


def _parsed(source: str) -> ast.Module:
    """The source's syntax tree. Overlong or invalid source is refused, without running it.

    This tells bad Python from Python that the sandbox does not know.
    """
    if len(source) > MOST_CHARACTERS:
        raise ProgramError("out of memory", f"the program is over {MOST_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ProgramError("syntax error", str(error).replace("<unknown>, ", "")) from None


def _failure(error: monty.MontyError) -> ProgramError:
    """A sandbox error as a `ProgramError`.

    A limit's message leaves out what was spent, which varies: it may go into a prompt.
    """
    kind = _kind(error)
    return ProgramError(kind, _OVER.get(kind, str(error)[:300]))


def _kind(error: monty.MontyError) -> str:
    if isinstance(error, monty.MontyCrashedError):
        return "time-out" if error.timed_out else "crash"
    cause, named = error.exception(), re.findall(r"'(\w+)", str(error))
    if isinstance(cause, TimeoutError | MemoryError):
        return "time-out" if isinstance(cause, TimeoutError) else "out of memory"
    unsupported = (
        isinstance(cause, NotImplementedError)
        or (isinstance(cause, ImportError) and bool(_LIBRARIES & set(named)))
        or (isinstance(cause, NameError) and any(hasattr(builtins, name) for name in named))
        or (isinstance(cause, AttributeError) and _exists_in_python(*named[:2]))
    )
    if unsupported:
        return "unsupported feature"
    return "syntax error" if isinstance(cause, SyntaxError) else "crash"


def _exists_in_python(kind: str = "", attribute: str = "") -> bool:
    """Whether a built-in has this attribute, such as `dict.get` when it is passed as a key."""
    return hasattr(builtins, kind) and hasattr(getattr(builtins, kind), attribute)
