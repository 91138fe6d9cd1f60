"""Helpers for "Internal Causal Mechanisms Robustly Predict Language Model Out-of-Distribution
Behaviors" (Huang et al., 2025).

These names define a task and fit predictors of its errors. The modules that notebooks import by
name serve single exhibits.
"""

from tomutils.ood.study import Study
from tomutils.ood.task import ID, Item, Parsed, Task

__all__ = ["ID", "Item", "Parsed", "Study", "Task"]
