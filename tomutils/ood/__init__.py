"""Helpers for "Internal Causal Mechanisms Robustly Predict Language Model Out-of-Distribution
Behaviors" (Huang et al., 2025).
"""

from tomutils.ood import figures
from tomutils.ood.data.task import ID, Item, Parsed, Task
from tomutils.ood.data.tasks.pricetag import causal_model
from tomutils.ood.method import metrics
from tomutils.ood.method.fitting import fit_predictor
from tomutils.ood.method.portable import ErrorPredictor, load_predictor
from tomutils.ood.method.predictors import HEADLINE, SIMULATION
from tomutils.ood.results import (
    calibration,
    controls,
    cost,
    distilled,
    gains,
    locations,
    risk,
    shortcuts,
    sites,
    stress,
    tables,
    verdicts,
)
from tomutils.ood.settings import Settings
from tomutils.ood.study import Study

__all__ = [
    "HEADLINE",
    "ID",
    "SIMULATION",
    "ErrorPredictor",
    "Item",
    "Parsed",
    "Settings",
    "Study",
    "Task",
    "calibration",
    "causal_model",
    "controls",
    "cost",
    "distilled",
    "figures",
    "fit_predictor",
    "gains",
    "load_predictor",
    "locations",
    "metrics",
    "risk",
    "shortcuts",
    "sites",
    "stress",
    "tables",
    "verdicts",
]
