"""Helpers for "Overcoming Multi-step Complexity in Multimodal Theory-of-Mind Reasoning: A Scalable
Bayesian Planner" (Zhang et al., 2025).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
