"""The kinds of value in users' data. Each is converted by pydantic, or refused by its name."""

import dataclasses
import math
import numbers
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from tomutils.errors import TomutilsError

Model = TypeVar("Model", bound=BaseModel)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 70


def shown(value: object) -> str:
    """A shortened `repr` of `value`, for an error message."""
    return _SHORT.repr(value)


def is_missing(value: Any) -> bool:
    """Whether `value` is None, or what pandas puts in an empty cell."""
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def plain(value: Any) -> Any:
    """Arrays, tensors and their numbers as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: Any) -> str:
    """A text or number as text. 7.0 is "7", since pandas turns a column with a gap into floats."""
    if isinstance(value, np.floating):
        value = float(str(value))  # a float32's own digits
    value = value.value if isinstance(value, Enum) else plain(value)
    if isinstance(value, str):
        return value
    if is_missing(value) or not isinstance(value, numbers.Number):
        raise ValueError
    return str(value).removesuffix(".0")


def _name(value: Any) -> str:
    if not (text := as_text(value)).strip():
        raise ValueError
    return text


def _whole(value: Any) -> Any:
    if isinstance(value := plain(value), bool):
        raise ValueError
    return value


def _ordered(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        raise ValueError
    return plain(value)


def wanted(words: str) -> Any:
    """An annotation that completes the error message "… must be <words>"."""
    return Field(description=words)


def if_missing(default: object) -> BeforeValidator:
    """A validator that puts `default` in place of a missing value."""
    return BeforeValidator(lambda value: default if is_missing(value) else value)


ORDERED = BeforeValidator(_ordered)
ONE_OR_MORE = BeforeValidator(lambda value: [value] if pd.api.types.is_scalar(value) else value)
Text = Annotated[str, BeforeValidator(as_text), wanted("text or a number")]
Name = Annotated[str, BeforeValidator(_name), wanted("some text")]
Whole = Annotated[int, BeforeValidator(_whole), wanted("a whole number")]
Index = Annotated[Whole, Field(ge=0), wanted("a whole number of at least 0")]
Count = Annotated[Whole, Field(ge=1), wanted("a whole number of at least 1")]
Function = Annotated[Callable, wanted("a function")]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)


def converted(kind: Any, value: object, name: str) -> Any:
    """`value` as the annotated type `kind`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        words = [note.description for note in kind.__metadata__ if getattr(note, "description", "")]
        part = error.errors()[0]["input"]
        detail = f" It holds {shown(part)}." if shown(part) not in shown(value) else ""
        raise TomutilsError(f"{name} must be {words[-1]}, not {shown(value)}.{detail}") from None


@cache
def _annotated_fields(owner: type) -> dict[str, Any]:
    hints = get_type_hints(owner, include_extras=True)
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(owner)}
    return {name: kind for name, kind in kinds.items() if hasattr(kind, "__metadata__")}


def convert_fields(instance: object, owner: type) -> None:
    """Convert in place each `Annotated` field of the frozen dataclass `owner`."""
    for name, kind in _annotated_fields(owner).items():
        value = converted(kind, getattr(instance, name), f"{owner.__name__}.{name}")
        object.__setattr__(instance, name, value)


def validated(model: type[Model], values: Mapping[str, Any], where: str) -> Model:
    """A record's `values` as a `model`. An error names the place `where` and the bad field."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if first["type"] == "missing" and len(first["loc"]) == 1:
            raise TomutilsError(f"{where} lacks {name!r}.") from None
        words = model.model_fields[name].description
        raise TomutilsError(
            f"{where}: {name} must be {words}, not {shown(first['input'])}."
        ) from None


_PLAIN_SIGNS = str.maketrans("−–\uff0d\uff0b\uff0e,", "---+..")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3}){1,2}(\.\d{1,2})?")


def number_in(text: str) -> int | float | None:
    """The finite number that a cell holds, with a decimal point or comma, or else None."""
    plain = text.translate(_PLAIN_SIGNS)
    if not _NUMBER.fullmatch(plain) or not math.isfinite(number := float(plain)):
        return None
    return int(plain) if plain.lstrip("+-").isdecimal() else number


def unclear_numbers(cells: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """A message for each cell, given as (place, column, text), whose thousands may be grouped.

    1.200 is a decimal, unless some number among the cells has a comma.
    """
    has_commas = any("," in text and number_in(text) is not None for _, _, text in cells)
    for where, name, text in cells:
        plain = text.translate(_PLAIN_SIGNS)
        if has_commas and _DECIMAL_OR_THOUSANDS.fullmatch(plain):
            yield f"{where}: {name} {text!r} may be a decimal or thousands. Use no commas."
        elif _GROUPED.fullmatch(plain) and number_in(text) is None:
            yield f"{where}: {name} {text!r} has its digits in groups. Write it as in 1200.5."
