"""Helpers for the tomutils notebooks. `docs/engine.md` describes the public names."""

from importlib.metadata import version

from tomutils.errors import TomutilsError

__all__ = ["TomutilsError", "__version__"]
__version__ = version("tomutils")
