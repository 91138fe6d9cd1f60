"""Let a study run the functions that its notebook's cells define."""

from collections.abc import Callable
from importlib import import_module
from inspect import isfunction
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from tomutils.errors import unknown

F = TypeVar("F", bound=Callable)


def generated(paper: str) -> Any:
    """Import and return a paper's lesson.py late, for modules that lesson.py itself imports."""
    return import_module(f"tomutils.{paper}.lesson")


class Lesson(SimpleNamespace):
    """The functions of a paper's generated lesson.py. A cell may replace any through `use`."""

    def __init__(self, module: ModuleType) -> None:
        functions = {name: f for name, f in vars(module).items() if isfunction(f)}
        super().__init__(**{n: f for n, f in functions.items() if f.__module__ == module.__name__})

    def use(self, function: F) -> F:
        """A decorator: from now on, experiments call `function` in place of its namesake."""
        if function.__name__ not in vars(self):
            raise unknown("part of the method", function.__name__, vars(self))
        setattr(self, function.__name__, function)
        return function
