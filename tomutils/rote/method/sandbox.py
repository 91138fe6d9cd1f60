"""Model-written Python, run by pydantic-monty: another interpreter, in another process.

A program gets no files, network, environment or host functions, and little time and memory.
"""

import ast
import atexit
import builtins
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pydantic_monty as monty

from tomutils.rote.data.world import ACTIONS, Observation
from tomutils.rote.method.programs import ProgramError

SECONDS, BYTES, MOST_CHARACTERS = 1.0, 64 << 20, 50_000  # SECONDS is for each call of `act`
CHARACTERS_PER_NAT = 100  # the prior: a program this much longer is e times less likely
_LIMITS: Any = {"max_feed_duration_secs": SECONDS, "max_memory": BYTES, "max_total_sleep_secs": 0.1}
_REPEATABLE: Any = {"random_start": {"seed": 0}}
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

    @property
    def log_prior(self) -> float:
        return -len(self.source) / CHARACTERS_PER_NAT

    def __str__(self) -> str:
        return self.source

    def run(self, observations: Sequence[Observation], memory: bytes | None = None) -> tuple:
        """The memory is a snapshot of the whole interpreter, so globals are covered too."""
        if memory is None:
            _check_syntax(self.source)
        quiet: Any = {"print_callback": lambda stream, text: None}
        try:
            with _pool().checkout(limits=_LIMITS, os_policy=_REPEATABLE) as box:
                if memory is None:
                    blocks = len(observations[0].get("block_locations", []))
                    box.feed_run(self.prelude, **quiet)
                    box.feed_run(f"{self.source}\n_agent = FSMAgent(1, {blocks})", **quiet)
                else:
                    box.load_session(memory)
                actions = [
                    self._action(box.feed_run("_agent.act(_obs)", inputs={"_obs": obs}, **quiet))
                    for obs in observations
                ]
                return actions, box.dump()
        except monty.MontyError as error:
            raise ProgramError(_kind(error), str(error)[:300]) from None

    def _action(self, returned: object) -> Any:
        """A tool may come as (tool, target, None), of which only the tool is scored."""
        action = returned[0] if isinstance(returned, tuple | list) and returned else returned
        if type(action) not in {int, str, *map(type, self.actions)} or action not in self.actions:
            problem = f"act returned {_shown(action)}, not one of {self.actions}"
            raise ProgramError("no action", problem)
        return action


def _shown(value: object) -> str:
    """A program's containers are never walked here, as they can be of any depth or size."""
    if isinstance(value, str):
        return repr(value[:60])
    is_small = value is None or (isinstance(value, int | float) and abs(value) < 1e9)
    return repr(value) if is_small else f"a value of type {type(value).__name__}"


def _check_syntax(source: str) -> None:
    """Parsing runs nothing. It tells bad Python from Python that the sandbox does not know."""
    if len(source) > MOST_CHARACTERS:
        raise ProgramError("out of memory", f"the program is over {MOST_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ProgramError("syntax error", str(error).replace("<unknown>, ", "")) from None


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
    """Such as `dict.get` when it is passed as a key."""
    return hasattr(builtins, kind) and hasattr(getattr(builtins, kind), attribute)
