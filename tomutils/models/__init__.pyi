from . import tuning
from .backends import LocalBackend
from .endpoint import Endpoint
from .names import short

__all__ = ["Endpoint", "LocalBackend", "short", "tuning"]
