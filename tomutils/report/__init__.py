"""Summarise trials, show them in a notebook, and save them as exhibits."""

from tomutils.report import stats, verdicts
from tomutils.report.asking import try_it
from tomutils.report.display import (
    say,
    show_figure,
    show_folded,
    show_map,
    show_source,
    show_table,
    show_tokens,
)
from tomutils.report.exercises import check
from tomutils.report.exhibits import Finding, Keys, Report

__all__ = [
    "Finding",
    "Keys",
    "Report",
    "check",
    "say",
    "show_figure",
    "show_folded",
    "show_map",
    "show_source",
    "show_table",
    "show_tokens",
    "stats",
    "try_it",
    "verdicts",
]
