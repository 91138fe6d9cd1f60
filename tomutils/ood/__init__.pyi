from . import (
    calibration,
    controls,
    cost,
    distilled,
    figures,
    gains,
    locations,
    metrics,
    reliability,
    risk,
    shortcuts,
    sites,
    stress,
    tables,
    verdicts,
)
from .fitting import fit_predictor
from .labels import HEADLINE, SIMULATION
from .portable import ErrorPredictor, load_predictor
from .settings import Settings
from .study import Study
from .task import ID, Item, Parsed, Task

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
    "controls",
    "cost",
    "distilled",
    "figures",
    "fit_predictor",
    "gains",
    "load_predictor",
    "locations",
    "metrics",
    "reliability",
    "risk",
    "shortcuts",
    "sites",
    "stress",
    "tables",
    "verdicts",
]
