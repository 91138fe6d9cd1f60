"""Helpers for the tomutils notebooks."""

from tomutils import interrupts
from tomutils.errors import MissingDownloadError, TomutilsError

__all__ = ["MissingDownloadError", "TomutilsError", "__version__"]
__version__ = "0.1.0"

interrupts.install()
