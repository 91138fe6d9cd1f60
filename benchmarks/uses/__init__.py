"""What users do, at two sizes each. Uses that are timed in a release keep to documented names.

A use takes a count and a seed, makes an input of that size in the current folder, and returns the
call to time. It imports tomutils itself, since that is part of the wait for a first result.
"""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

Call = Callable[[], object]
Prepare = Callable[[int, int], Call]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M"


class Use(NamedTuple):
    interface: str
    prepare: Prepare
    unit: str
    small: int
    large: int


USES: dict[str, Use] = {}


def use(unit: str, small: int, large: int = 0) -> Callable[[Prepare], Prepare]:
    """Register a use under its function's name. `large` is ten times `small` unless given."""

    def register(prepare: Prepare) -> Prepare:
        interface = prepare.__module__.rpartition(".")[2]
        USES[prepare.__name__] = Use(interface, prepare, unit, small, large or 10 * small)
        return prepare

    return register


def all_uses() -> dict[str, Use]:
    for interface in ("recipes", "readers", "commands", "models", "widgets", "notebooks"):
        import_module(f"{__name__}.{interface}")
    return USES
