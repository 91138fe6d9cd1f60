from . import stats, verdicts
from .display import (
    say,
    show_figure,
    show_folded,
    show_map,
    show_table,
    show_tokens,
    show_widget,
    try_it,
)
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
    "show_widget",
    "stats",
    "try_it",
    "verdicts",
]
