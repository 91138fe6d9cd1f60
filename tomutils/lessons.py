"""How a study comes to run the definitions in its notebook's cells."""

from collections.abc import Callable
from importlib import import_module
from inspect import isfunction
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from tomutils.errors import unknown

F = TypeVar("F", bound=Callable)


def generated(paper: str) -> Any:
    """A paper's lesson.py, for the modules that it imports and that so cannot import it."""
    return import_module(f"tomutils.{paper}.lesson")


class Lesson(SimpleNamespace):
    """The functions of a paper's generated lesson.py, each until a cell defines it anew."""

    def __init__(self, module: ModuleType) -> None:
        functions = {name: f for name, f in vars(module).items() if isfunction(f)}
        super().__init__(**{n: f for n, f in functions.items() if f.__module__ == module.__name__})

    def use(self, function: F) -> F:
        """A decorator: from now on, experiments call `function` in place of its namesake."""
        if function.__name__ not in vars(self):
            raise unknown("part of the method", function.__name__, vars(self))
        setattr(self, function.__name__, function)
        return function
