"""Helpers for "Language Models Use Lookbacks to Track Beliefs" (Prakash et al., 2026)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
