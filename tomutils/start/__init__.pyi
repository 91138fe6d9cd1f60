from .costs import estimate_costs
from .settings import Settings
from .support import check_model, supported_experiments

__all__ = ["Settings", "check_model", "estimate_costs", "supported_experiments"]
