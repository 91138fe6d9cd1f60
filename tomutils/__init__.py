"""Helpers for the tomutils notebooks. Each `__all__` lists what stays stable."""

from importlib.metadata import version

from tomutils import _compat, interrupts
from tomutils.errors import MissingDownloadError, TomutilsError

__all__ = ["MissingDownloadError", "TomutilsError", "__version__"]
__version__ = version("tomutils")

_compat.install()
interrupts.install()
