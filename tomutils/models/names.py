"""The models that settings name, and what they are called in tables and figures."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tomutils.errors import TomutilsError
from tomutils.settings.base import BaseSettings, in_use

ROLES = (
    "model", "tuned_base", "middle_model", "fallback_model", "largest_model", "long_model",
    "reasoning_model", "reader_model",
)  # fmt: skip
# The settings that name several models.
LISTS = "other_models", "refusal_models", "larger_models", "acting_models", "copying_models"


def short(name: str) -> str:
    """A model's name without its owner or folder."""
    return Path(name).name or name


def named_models(values: Mapping[str, Any]) -> list[str]:
    """The name of every model in the settings `values`, in the order of `ROLES`, then the rest."""
    listed = [name for role in LISTS for name in values.get(role) or []]
    return list(filter(None, [*map(values.get, ROLES), *listed]))


def check_models(settings: BaseSettings, role: str) -> None:
    """Refuse a missing `model`, and two models with one short name. `role` words the error.

    `tuned_base` counts too, as a study also reports on it before its tuning.
    """
    if settings.model is None:
        raise TomutilsError(f"Parameter model must name {role}.")
    check_distinct(named_models(in_use(settings)))


def check_distinct(names: Iterable[str]) -> None:
    """Refuse two models with one `short` name, as result rows are told apart by that name."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(short(name), name)) != name:
            raise TomutilsError(
                f"{first} and {name} would both be called {short(name)!r} in the results. "
                "Rename one folder, or run them separately."
            )
