"""The settings of the papers that come with tomutils, by the paper's name."""

from importlib import import_module
from pathlib import Path
from typing import Any

from tomutils.settings.base import ALWAYS_IN_USE, BaseSettings

_PACKAGE = Path(__file__).parents[1]
PAPERS = tuple(sorted(path.parent.name for path in _PACKAGE.glob("*/study.py")))


def settings_of(paper: str) -> type[BaseSettings]:
    """The `Settings` class of `paper`, or `BaseSettings` if it is not one of ours."""
    if paper not in (*PAPERS, "start"):
        return BaseSettings
    return import_module(f"tomutils.{paper}").Settings


def sized(paper: str, size: str) -> dict[str, Any]:
    """A paper's settings at `size`, by name, except `live` and those in `ALWAYS_IN_USE`."""
    return settings_of(paper)(size=size).model_dump(exclude={*ALWAYS_IN_USE, "live"})
