"""What inference needs from a hypothesis, and what scoring needs from a predictor."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tomutils.errors import TomutilsError
from tomutils.rote.world import Observation
from tomutils.storage.fields import plain, shown

FAILURES = (
    "syntax error",
    "unsupported feature",
    "crash",
    "time-out",
    "out of memory",
    "no action",
)


class ProgramError(TomutilsError):
    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(f"{kind}: {reason}")
        self.kind = kind  # one of FAILURES


class Program(Protocol):
    """A hashable, stateless model of an agent. Its memory is a value that `run` takes and gives."""

    @property
    def source(self) -> str: ...

    @property
    def log_prior(self) -> float: ...

    def run(self, observations: Sequence[Observation], memory: Any = None) -> tuple[list, Any]:
        """An action for each observation, and the memory afterwards. Raises `ProgramError`."""


class Forecaster(Protocol):
    """A predictor of actions. It changes no attribute in place, so `copy.copy` is independent."""

    def probabilities(self, observation: Observation) -> dict[Any, float]: ...

    def observe(self, observation: Observation, action: Any) -> None: ...

    def restart(self) -> None:
        """Begin a new episode of the same agent."""


@dataclass(frozen=True)
class FunctionProgram:
    """The user's own function from an observation to an action. It runs outside the sandbox."""

    act: Callable[[Observation], Any]
    actions: tuple
    log_prior: float = 0.0

    @property
    def source(self) -> str:
        try:
            return textwrap.dedent(inspect.getsource(self.act))
        except (OSError, TypeError):
            return getattr(self.act, "__name__", repr(self.act))

    def __str__(self) -> str:
        return self.source

    def run(self, observations: Sequence[Observation], memory: None = None) -> tuple[list, None]:
        name = getattr(self.act, "__name__", "the function")
        try:
            chosen = [plain(self.act(observation)) for observation in observations]
        except Exception as error:
            raise ProgramError("crash", f"{name} raised {error!r}") from error
        for action in chosen:
            if action not in self.actions:
                problem = f"{name} returned {shown(action)}, not one of {self.actions}"
                raise ProgramError("no action", problem)
        return chosen, None
