"""Settings in words, for `tomutils run NOTEBOOK --help` and for the docs."""

from typing import NamedTuple

from tomutils.settings.base import BaseSettings
from tomutils.settings.kinds import SIZES, accepted


class Description(NamedTuple):
    meaning: str
    accepts: str
    values: list[str]  # one for each size


def describe(model: type[BaseSettings]) -> dict[str, Description]:
    """The meaning, accepted input and value at each size of every setting, by name."""
    sizes = [model(size=size) for size in SIZES]
    return {
        name: Description(
            field.description or "",
            kind.wording if (kind := accepted(field)) else "",
            [
                f"runs/{s.size}" if name == "out_dir" else _as_argument(getattr(s, name))
                for s in sizes
            ],
        )
        for name, field in model.model_fields.items()
    }


def _as_argument(value: object) -> str:
    """`value` as one would write it on the command line."""
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
