"""Tune a model, and put questions to it, whether it is local or behind an endpoint."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
