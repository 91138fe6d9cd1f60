from . import stats, verdicts
from .asking import try_it
from .display import say, show_figure, show_folded, show_map, show_table, show_tokens
from .exercises import check
from .exhibits import Report
from .findings import Finding, Keys

__all__ = [
    "Finding",
    "Keys",
    "Report",
    "check",
    "say",
    "show_figure",
    "show_folded",
    "show_map",
    "show_table",
    "show_tokens",
    "stats",
    "try_it",
    "verdicts",
]
