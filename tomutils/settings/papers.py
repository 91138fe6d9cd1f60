"""The settings of the papers that come with tomutils, by the paper's name."""

import runpy
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython.core.getipython import get_ipython

from tomutils.errors import unknown
from tomutils.settings import cells
from tomutils.settings.base import ALWAYS_IN_USE, BaseSettings, in_use

_PACKAGE = Path(__file__).parents[1]
PAPERS = tuple(sorted(path.parent.name for path in _PACKAGE.glob("*/study.py")))


@cache
def settings_of(paper: str) -> type[BaseSettings]:
    """The file is run alone, since importing its package loads torch, which takes seconds."""
    if paper not in (*PAPERS, "start"):
        return BaseSettings
    return runpy.run_path(str(_PACKAGE / paper / "settings.py"))["Settings"]


def sized(paper: str, size: str) -> dict[str, Any]:
    """A paper's own settings at a size."""
    return settings_of(paper)(size=size).model_dump(exclude={*ALWAYS_IN_USE, "live"})


def read_parameters(paper: str, **given: Any) -> SimpleNamespace:
    """Like `Settings.from_notebook`, for a notebook that passes each parameter by name."""
    if paper not in PAPERS and get_close_matches(paper, PAPERS, cutoff=0.85):
        raise unknown("paper", paper, PAPERS)
    for name, value in given.items():  # a notebook may borrow another paper's parameter
        owners = (p for p in (paper, *PAPERS) if name in settings_of(p).model_fields)
        if (owner := next(owners, paper)) != paper:
            lent = settings_of(owner)(**{name: value})
            given[name] = getattr(lent, name) if lent.model_fields_set else None
    injected = cells.injected(shell.user_ns) if (shell := get_ipython()) else []
    return SimpleNamespace(**in_use(settings_of(paper)._from_parameters(given, injected)))
