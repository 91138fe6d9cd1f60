from . import controls, exhibits, figures, fresh, gains, metrics, stress, tables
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
    "controls",
    "exhibits",
    "figures",
    "fit_predictor",
    "fresh",
    "gains",
    "load_predictor",
    "metrics",
    "stress",
    "tables",
]
