"""Helpers for the tomutils notebooks. Each `__all__` lists what stays stable."""

from tomutils import _compat, interrupts
from tomutils.errors import MissingDownloadError, TomutilsError

__all__ = ["MissingDownloadError", "TomutilsError", "__version__"]
__version__ = "0.1.0"

_compat.install()
interrupts.install()
