"""Helpers for "Theory of Mind Benchmarks are Broken for Large Language Models" (Riemer et al.,
2025).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
