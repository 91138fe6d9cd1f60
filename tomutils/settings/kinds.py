"""The kinds of value that a setting takes. Each also reads the text of a command line."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.fields import FieldInfo

from tomutils.errors import TomutilsError, unknown

SIZES = ("quick", "cpu", "gpu", "paper")


@dataclass(frozen=True)
class Accepts(BeforeValidator):
    """A conversion, with the words that errors, --help and the docs use for what it accepts."""

    wording: str = ""


def accepted(field: FieldInfo) -> Accepts | None:
    """The `Accepts` of a setting's type, or None if it has none."""
    return next((part for part in field.metadata if isinstance(part, Accepts)), None)


def whole(least: int, most: float = math.inf) -> Accepts:
    """A conversion to a whole number from `least` to `most`."""

    def convert(value: object) -> int:
        if not least <= (number := int(str(value))) <= most:
            raise ValueError
        return number

    limit = f" and at most {most}" if most < math.inf else ""
    return Accepts(convert, wording=f"a whole number of at least {least}{limit}")


def wholes(least: int, wording: str) -> Accepts:
    """A conversion to a sorted list of distinct whole numbers, each at least `least`."""
    to_whole: Callable = whole(least).func

    def convert(value: object) -> list[int]:
        items = json.loads(f"[{value.strip('[]() ')}]") if isinstance(value, str) else value
        if not (numbers := set(map(to_whole, items if isinstance(items, Iterable) else [items]))):
            raise ValueError
        return sorted(numbers)

    return Accepts(convert, wording=f"a list of {wording}")


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike | int) or isinstance(value, bool) or value == "":
        raise ValueError
    return str(value)  # papermill reads a folder named 2024 as a number


def _size(value: object) -> str:
    if value not in SIZES:
        raise unknown("size", value, SIZES)
    return str(value)


def _model(value: object) -> str | None:
    return None if _text(value).lower() == "none" else _text(value)


def _names(value: object) -> list[str]:
    names = value if isinstance(value, list | tuple) else _text(value).strip("[] ").split(",")
    cleaned = [_text(name).strip("'\" ") for name in names if name != ""]
    return [name for name in cleaned if name and _model(name)]


def _url(value: object) -> str:
    """A checked address. It is stored with the results, so it may hold no secret.

    For the same reason, the error does not repeat it.
    """
    if not re.fullmatch(r"https?://[^\s@?#/]+[^\s@?#]*", str(value).strip()):
        raise TomutilsError(
            "Parameter base_url must be like http://localhost:8000/v1, with no password or query. "
            "Put the key in OPENAI_API_KEY, and the address that it is for in OPENAI_BASE_URL."
        )
    return str(value).strip().rstrip("/")


PATH = Accepts(_text, wording="a path")
MODEL = Accepts(_model, wording="a Hugging Face id or a folder")
MODEL_OR_NONE = Accepts(_model, wording='a Hugging Face id, a folder or "none"')
MODELS = Accepts(_names, wording="a list of Hugging Face ids or folders")

Size = Annotated[str, Accepts(_size, wording="quick, cpu, gpu or paper")]
Text = Annotated[str, Accepts(_text, wording="some text")]
Folder = Annotated[Path, Accepts(lambda value: Path(_text(value)).expanduser(), wording="a path")]
PathOrNone = Annotated[str | None, PATH]
Url = Annotated[str | None, Accepts(_url, wording="an address")]
Model = Annotated[str, MODEL]
ModelOrNone = Annotated[str | None, MODEL_OR_NONE]
Models = Annotated[list[str], MODELS]
Names = Annotated[list[str], Accepts(_names, wording="a list of names")]
Flag = Annotated[bool, Accepts(str, wording="true or false")]
Rate = Annotated[float, Field(gt=0, le=1), Accepts(str, wording="a number above 0 and at most 1")]
Count = Annotated[int, whole(1)]
CountOrZero = Annotated[int, whole(0)]
Several = Annotated[int, whole(2)]
Layers = Annotated[list[int] | None, wholes(0, "layer numbers such as [10, 12]")]
