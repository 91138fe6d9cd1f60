"""The settings that every paper has, how a paper adds its own, and how a notebook sets them."""

import ast
import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from tomutils.errors import TomutilsError, unknown
from tomutils.settings import choices
from tomutils.settings.kinds import (
    MODEL_OR_NONE,
    MODELS,
    SIZES,
    CountOrZero,
    Flag,
    Folder,
    ModelOrNone,
    Size,
    Text,
    accepted,
)
from tomutils.storage import keeping
from tomutils.storage.files import CHECKOUT, NOTEBOOKS, check_writable
from tomutils.storage.reference import Manifest
from tomutils.storage.replay import Replay, current_order, manifest_for, replay_for

INJECTED = "# Parameters\n"  # how papermill begins the cell that it inserts


def declared(namespace: Mapping[str, Any]) -> list[str]:
    """The names in the parameters cell, which is recognised as the cell that sets `size`."""
    cells = [
        _assigned_names(cell) for cell in namespace.get("In", []) if not cell.startswith(INJECTED)
    ]
    names = (name for cell in cells if "size" in cell for name in cell)
    return [name for name in dict.fromkeys(names) if name in namespace]


def injected(namespace: Mapping[str, Any]) -> list[str]:
    """The names that papermill was given. papermill only warns of those that the notebook lacks."""
    cells = [_assigned_names(cell) for cell in namespace.get("In", []) if cell.startswith(INJECTED)]
    return cells[-1] if cells else []


def _assigned_names(cell: str) -> list[str]:
    targets: list[ast.expr] = []
    with suppress(SyntaxError):  # the history holds mistyped cells too
        for line in ast.parse(cell).body:
            if isinstance(line, ast.Assign):
                targets += line.targets
            elif isinstance(line, ast.AnnAssign):
                targets.append(line.target)
    names = [name for target in targets for name in getattr(target, "elts", [target])]
    return [n.id for n in names if isinstance(n, ast.Name) and not n.id.startswith("_")]


ALWAYS_IN_USE = ("size", "seed", "out_dir", "device", "dtype", "use_cache")
UNMEASURED = {"size", "out_dir", "live"}  # every other setting is stored with the measurements


def setting(meaning: str, *values: Any) -> Any:
    """A setting with one value for every size, or four: at quick, cpu, gpu and paper."""
    if len(values) not in (1, len(SIZES)):
        raise TomutilsError(f"Give the setting {meaning!r} one value, or one for each of {SIZES}.")
    by_size = dict(zip(SIZES, values * len(SIZES), strict=False))
    return Field(default_factory=lambda chosen: copy(by_size[chosen["size"]]), description=meaning)


def default_out_dir(size: str) -> Path:
    """runs/<size>, in the working folder, or in the checkout when Jupyter runs in notebooks/."""
    return (CHECKOUT if Path.cwd() == NOTEBOOKS else Path()) / "runs" / size


class BaseSettings(BaseModel):
    """A run's checked and converted settings. One left out, or None, gets its size's value."""

    size: Size = Field(
        "quick", description="cpu, gpu or paper measures at that size, which fills in every None"
    )
    model: ModelOrNone = setting("the model under study", None)
    seed: CountOrZero = setting("sets the items drawn and the tuning", 0)
    out_dir: Folder = Field(
        default_factory=lambda chosen: default_out_dir(chosen["size"]),
        description="where the results go; by default runs/<size>",
    )
    device: Text = setting("auto, cpu, mps, cuda or cuda:N", "auto")
    dtype: Text = setting(
        "auto, float32, bfloat16, float16, fp16-weights, bf16-mixed or int8", "auto"
    )
    use_cache: Flag = setting(
        "False measures without the result cache; tuned models are reused", True
    )
    live: Flag = setting("True measures a few items on small models, at size quick", False)

    stored_under: ClassVar[str] = ""  # the paper whose stored measurements a default run uses
    model_free: ClassVar[tuple[str, ...]] = ()  # settings that change nothing that a model is asked
    # By notebook: the settings that it takes beside these, whether or not its cell shows them.
    taken_by: ClassVar[dict[str, str]] = {}
    _stored: Manifest | None = None  # the stored run that these settings are of
    _replay: Replay | str = ""  # its measurements, or why they cannot be used
    _declared: tuple[str, ...] | None = None  # the notebook's parameters, if these came from one

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any], number: str = "") -> Self:
        """The settings in a notebook's parameters cell. Pass `globals()`, before any real work.

        `number` says whose stored run a default run takes its settings from.
        """
        names = declared(namespace) or [n for n in cls.model_fields if n in namespace]
        from_papermill = injected(namespace)
        names += [name for name in from_papermill if name in cls.taken(number)]
        values = dict.fromkeys(cls.taken(number)) | {name: namespace[name] for name in names}
        for name in from_papermill:
            if name not in values:
                raise unknown("parameter", name, values)
        unset = [name for name in cls.model_fields if name not in values]
        for name in values.keys() - cls.model_fields.keys():
            for meant in get_close_matches(name, unset, n=1, cutoff=0.85):
                message = f"{name!r} is taken as a parameter of your own. Did you mean {meant!r}?"
                warnings.warn(message, stacklevel=2)
        settings = cls.planned(values, number)
        if settings._stored:
            try:
                settings._replay = replay_for(cls.stored_under, settings._stored)
            except TomutilsError as error:
                settings = cls._as_given(values)._without_store(error)
        if "out_dir" not in settings.model_fields_set:
            planned = [(cls.stored_under, settings.conditions())]
            vars(settings)["out_dir"] = keeping.free_folder(settings.out_dir, planned)
        check_writable(settings.out_dir)
        return settings

    @classmethod
    def taken(cls, number: str) -> list[str]:
        """The names of the settings that notebook `number` takes, or [] if it is not one of ours.

        Any other notebook takes those of its parameters cell.
        """
        if number not in cls.taken_by:
            return []
        return [*BaseSettings.model_fields, *cls.taken_by[number].split()]

    @classmethod
    def planned(cls, given: Mapping[str, Any], number: str = "") -> Self:
        """The settings that a notebook would run with. Nothing is written or downloaded."""
        settings = cls._as_given(given)
        if not (cls.stored_under and "live" in given) or settings.live or settings.size != "quick":
            return settings
        try:
            stored = manifest_for(cls.stored_under, number)
        except TomutilsError as error:
            return settings._without_store(error)
        if choices.asks_for_stored(settings, stored, number):
            known = stored.settings.keys() & cls.model_fields.keys()
            kept = settings.model_fields_set.intersection(cls.model_free)
            defaults = cls(size=stored.size).model_dump(
                include=cls.model_fields.keys() - UNMEASURED
            )
            vars(settings).update(
                {name: defaults[name] for name in defaults.keys() - settings.model_fields_set}
                | {name: stored.settings[name] for name in known - kept},
                size=stored.size,
            )
            settings._stored = stored
        return settings

    @classmethod
    def _as_given(cls, values: Mapping[str, Any]) -> Self:
        added: dict[str, Any] = {n: (Any, None) for n in values if n not in cls.model_fields}
        settings = (create_model(cls.__name__, __base__=cls, **added) if added else cls)(**values)
        settings._declared = (*values, *ALWAYS_IN_USE)
        return settings

    def _without_store(self, error: TomutilsError) -> Self:
        """These settings, set to measure a few items, as `error` rules out the stored run.

        The cause is kept for the reader. `verify` and recording raise it instead.
        """
        if current_order():
            raise error
        self._replay = str(error)
        return self

    def declared(self) -> dict[str, Any]:
        """The values that a run uses. A notebook has only some of its paper's settings."""
        used = {*(self._declared or type(self).model_fields), *self.model_fields_set}
        return {name: value for name, value in self if name in used}

    def summary(self) -> list[str]:
        """Sentences that say whether the run is stored or measured, and its models and counts."""
        return choices.summary(self, self._stored is not None)

    def conditions(self) -> keeping.Conditions:
        """What the run's records will say of how they were made."""
        stored = self._stored and {"size": self._stored.size}
        return keeping.conditions({"settings": as_recorded(self), "measurements": stored})

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        for name in values:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        return {n: v for n, v in values.items() if not _is_unset(cls.model_fields[n], v)}

    @field_validator("*", mode="wrap")
    @classmethod
    def _explain_errors(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            kind = accepted(cls.model_fields[info.field_name or ""])
            wanted = kind.wording if kind else error.errors()[0]["msg"]
            wanted = wanted.removeprefix("Input should be ")
            problem = f"Parameter {info.field_name} must be {wanted}, not {value!r}."
            raise TomutilsError(problem) from None


def _is_unset(field: FieldInfo, value: object) -> bool:
    """Whether `value` is None, or the text "None" that stands for it on a command line.

    For a setting that may name no model, that text means no model, and so counts as set.
    """
    is_the_word = isinstance(value, str) and value == "None"
    return value is None or (is_the_word and accepted(field) not in (MODEL_OR_NONE, MODELS))


def replay_in(settings: BaseSettings | SimpleNamespace) -> Replay | None:
    """The stored measurements that a run with `settings` uses, or None."""
    replay = getattr(settings, "_replay", None)
    return replay if isinstance(replay, Replay) else None


def in_use(settings: BaseSettings | SimpleNamespace) -> dict[str, Any]:
    """The values of the settings that a run uses, by name."""
    return settings.declared() if isinstance(settings, BaseSettings) else dict(vars(settings))


def as_recorded(settings: BaseSettings | SimpleNamespace) -> dict[str, Any]:
    """The settings in use as JSON values, without the folder that holds the record."""
    values = {name: value for name, value in in_use(settings).items() if name != "out_dir"}
    return json.loads(json.dumps(values, default=as_json))


def as_json(value: object) -> object:
    """A JSON value for a NumPy or torch number, or the text of anything else that JSON lacks."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
