"""Helpers for "Internal Causal Mechanisms Robustly Predict Language Model Out-of-Distribution
Behaviors" (Huang et al., 2025).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
