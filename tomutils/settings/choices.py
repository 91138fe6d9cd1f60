"""Whether a notebook's parameters ask for the stored run or a new one, and a summary of the run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tomutils.errors import TomutilsError
from tomutils.settings.kinds import MODEL, MODEL_OR_NONE, MODELS, PATH, accepted
from tomutils.storage.files import data_rows
from tomutils.storage.reference import Manifest

if TYPE_CHECKING:
    from tomutils.settings.base import BaseSettings

WAYS_OF_MEASURING = ("device", "use_cache")  # which a stored run has no use for


def asks_for_stored(settings: "BaseSettings", stored: Manifest, notebook: str) -> bool:
    """Whether `settings` ask for the stored run, as they do if no measurement would change.

    Another `model` or a data file asks for a new run. Any other change is refused: it would take
    either hours or smaller models, and the user has to say which.
    """
    chosen = settings.model_dump(mode="json", include=settings.model_fields_set)
    changed = {
        name: value
        for name, value in chosen.items()
        if name not in (*WAYS_OF_MEASURING, *settings.model_free)
        and stored.settings.get(name, value) != value
    }
    fields = type(settings).model_fields
    if any(name == "model" or accepted(fields[name]) is PATH for name in changed):
        return False
    if changed:
        raise TomutilsError(_ways_to_measure(settings, stored, notebook, changed))
    return True


def _ways_to_measure(
    settings: "BaseSettings", stored: Manifest, notebook: str, changed: Mapping[str, Any]
) -> str:
    """The error message for `changed` settings, with the two ways to measure them."""
    asked, had = (
        ", ".join(f"{name} = {values[name]}" for name in changed)
        for values in (changed, stored.settings)
    )
    unchanged = settings.declared().keys() & stored.settings.keys() - changed.keys()
    same = settings.model_copy(update={name: stored.settings[name] for name in unchanged})
    return (
        f"{asked} needs new measurements, as the stored run{f' of {notebook}' * bool(notebook)} "
        f"has {had}. Choose how to make them:\n"
        f'- To change only that, also set size = "{stored.size}" (--size {stored.size}). It keeps '
        f"the stored run's counts and models ({_model_names(same)}), and takes "
        f"{_time_of(notebook, stored.size)}.\n"
        "- For a quick look, also set live = True (-p live true). It measures a few items on small "
        f"models ({_model_names(settings)}), and takes {_time_of(notebook, 'quick')}. Compare it "
        "only with another live run."
    )


def _time_of(notebook: str, size: str) -> str:
    """How long `notebook` takes at `size` on two cores, in words."""
    timed = {(row["notebook"], row["size"]): row["seconds"] for row in data_rows("costs.csv")}
    if (notebook, size) not in timed:
        return "minutes" if size == "quick" else "an hour or more on two cores"
    minutes = max(1, round(int(timed[notebook, size]) / 60))
    span = (
        f"{minutes / 60:.0f} hours" if minutes > 100 else f"{minutes} minute{'s' * (minutes > 1)}"
    )
    return f"about {span} on two cores"


def _models_by_setting(settings: "BaseSettings") -> dict[str, list[str]]:
    """The short names of the models that each of a notebook's parameters gives it."""
    fields = type(settings).model_fields
    return {
        name: [
            Path(model).name for model in (value if isinstance(value, list) else [value]) if model
        ]
        for name, value in settings.declared().items()
        if accepted(fields[name]) in (MODEL, MODEL_OR_NONE, MODELS)
    }


def _model_names(settings: "BaseSettings") -> str:
    return ", ".join(
        dict.fromkeys(name for names in _models_by_setting(settings).values() for name in names)
    )


def summary(settings: "BaseSettings", is_stored: bool) -> list[str]:
    """Sentences on what a run is about to do, with its models and counts."""
    models = (
        f"{name} {', '.join(names) or 'none'}"
        for name, names in _models_by_setting(settings).items()
    )
    counts = (f"{name} {n}" for name, n in settings.declared().items() if type(n) is int)
    return [
        f"{'Stored measurements' if is_stored else 'Measuring'}, at size {settings.size}.",
        f"Models: {'; '.join(models)}.",
        f"Counts: {', '.join(counts)}.",
    ]
