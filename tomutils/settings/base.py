"""The settings that every paper has, and how a paper declares its own."""

import warnings
from collections.abc import Iterable, Mapping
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
from tomutils.settings import cells
from tomutils.settings.kinds import (
    MODEL_OR_NONE,
    MODELS,
    SIZES,
    Accepts,
    CountOrZero,
    Flag,
    Folder,
    ModelOrNone,
    Size,
    Text,
)
from tomutils.storage.files import CHECKOUT, NOTEBOOKS, check_writable
from tomutils.storage.replay import Replay, replay_for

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
    """Checks and converts its values. One that is left out, or None, is as the size says."""

    size: Size = Field("quick", description="quick, cpu, gpu or paper: it fills in every None")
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
    use_cache: Flag = setting("False recomputes every result; tuned models are still reused", True)
    live: Flag = setting("True measures a few items now, in place of the stored ones", False)

    stored_under: ClassVar[str] = ""  # the paper whose stored measurements a default run uses
    _replay: Replay | str = ""  # those measurements, or why they cannot be used
    _declared: tuple[str, ...] | None = None  # by the notebook, if these came from one

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any], number: str = "") -> Self:
        """The values of a notebook's parameters cell. Pass `globals()`, before any real work.

        `number` says whose stored run a default run takes its settings from.
        """
        names = cells.declared(namespace) or [n for n in cls.model_fields if n in namespace]
        given = {name: namespace[name] for name in names}
        return cls._from_parameters(given, cells.injected(namespace), number)

    @classmethod
    def _from_parameters(
        cls, given: Mapping[str, Any], injected: Iterable[str], number: str = ""
    ) -> Self:
        for name in injected:
            if name not in given:
                raise unknown("parameter", name, given)
        added: dict[str, Any] = {n: (Any, None) for n in given if n not in cls.model_fields}
        unset = [name for name in cls.model_fields if name not in given]
        for name in added:
            for meant in get_close_matches(name, unset, n=1, cutoff=0.85):
                message = f"{name!r} is taken as a parameter of your own. Did you mean {meant!r}?"
                warnings.warn(message, stacklevel=3)
        settings = (create_model(cls.__name__, __base__=cls, **added) if added else cls)(**given)
        settings._declared = (*given, *ALWAYS_IN_USE)
        check_writable(settings.out_dir)
        if cls.stored_under and "live" in given and not settings.live and settings.size == "quick":
            settings._use_stored(number, set(added))
        return settings

    def _use_stored(self, number: str, added: set[str]) -> None:
        """Take the stored run's settings, unless one of those chosen differs."""
        chosen = self.model_dump(mode="json", include=self.model_fields_set - UNMEASURED - added)
        self._replay = replay_for(self.stored_under, number, chosen)
        if isinstance(self._replay, Replay):
            stored = self._replay.manifest
            usual = dict(type(self)(size=stored.size))
            known = usual.keys() - UNMEASURED - added
            vars(self).update({name: stored.settings.get(name, usual[name]) for name in known})

    @model_validator(mode="before")
    @classmethod
    def _chosen(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        for name in given:
            if name not in cls.model_fields:
                raise unknown("parameter", name, cls.model_fields)
        return {n: v for n, v in given.items() if not _is_unset(cls.model_fields[n], v)}

    @field_validator("*", mode="wrap")
    @classmethod
    def _explained(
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


def accepted(field: FieldInfo) -> Accepts | None:
    return next((part for part in field.metadata if isinstance(part, Accepts)), None)


def _is_unset(field: FieldInfo, value: object) -> bool:
    """A command line has only the text "None". Where there may be no model, that word says so."""
    is_the_word = isinstance(value, str) and value == "None"
    return value is None or (is_the_word and accepted(field) not in (MODEL_OR_NONE, MODELS))


def replay_in(settings: BaseSettings | SimpleNamespace) -> Replay | None:
    replay = getattr(settings, "_replay", None)
    return replay if isinstance(replay, Replay) else None


def in_use(settings: BaseSettings | SimpleNamespace) -> dict[str, Any]:
    """The values that a run uses. A notebook has only some of its paper's settings."""
    if isinstance(settings, BaseSettings) and settings._declared:
        used = {*settings._declared, *settings.model_fields_set}
        return {name: value for name, value in settings if name in used}
    return dict(vars(settings))
