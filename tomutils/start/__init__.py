"""Helpers for notebook 00: what a run would cost here, and whether a model suits it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
