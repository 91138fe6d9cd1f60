"""What models are called in tables and figures."""

from pathlib import Path
from types import SimpleNamespace

from tomutils.errors import TomutilsError


def short(name: str) -> str:
    """A model's name without its owner or folder."""
    return Path(name).name or name


def check_models(settings: SimpleNamespace, role: str) -> None:
    """`model` must be set. Rows are told apart by `short` names, so no two may share one."""
    if settings.model is None:
        raise TomutilsError(f"Parameter model must name {role}.")
    given = vars(settings)
    names = [v for k, v in given.items() if k.endswith(("model", "tuned_base")) and v]
    seen: dict[str, str] = {}
    for name in [*names, *given.get("other_models", [])]:
        if (first := seen.setdefault(short(name), name)) != name:
            raise TomutilsError(
                f"{first} and {name} would both be called {short(name)!r} in the results. "
                "Rename one folder, or run them separately."
            )
