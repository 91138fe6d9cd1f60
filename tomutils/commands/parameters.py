"""A notebook's parameters as the command sees them, before any kernel starts."""

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
from nbformat import NotebookNode

from tomutils.errors import TomutilsError, unknown
from tomutils.settings import BaseSettings
from tomutils.settings.described import describe
from tomutils.settings.kinds import SIZES
from tomutils.settings.papers import settings_of

_PAPER = r"from tomutils\.(\w+) import (?:\([^)]*|.*)\bSettings\b"
_NUMBER = r"""from_notebook\(globals\(\), ["'](\w+)"""


class Parameters(NamedTuple):
    """A notebook's parameters cell, its settings class and its number."""

    cell: dict[str, dict]  # papermill's reading of the parameters cell
    model: type[BaseSettings]  # of the paper whose settings the notebook reads
    number: str  # of the notebook whose stored run it uses

    @classmethod
    def of(cls, notebook: Path) -> "Parameters":
        return cls._read(notebook.resolve(), notebook.stat().st_mtime_ns)

    @classmethod
    @cache  # a sweep checks each notebook for every model and seed
    def _read(cls, notebook: Path, modified: int) -> "Parameters":
        try:
            cell = papermill.inspect_notebook(as_written(notebook))
        except ValueError as error:
            raise TomutilsError(f"{notebook} is not a readable notebook: {error}") from error
        code = "\n".join(c.source for c in code_cells(nbformat.read(notebook, as_version=4)))
        paper, number = re.search(_PAPER, code), re.search(_NUMBER, code)
        model = settings_of(paper[1]) if paper else BaseSettings
        return cls(cell, model, number[1] if number else "")

    @property
    def names(self) -> list[str]:
        """Every parameter that the notebook takes, with those of its cell first."""
        return list(dict.fromkeys([*self.cell, *self.model.taken(self.number)]))

    def planned(self, values: Mapping[str, str]) -> BaseSettings:
        """The settings that the notebook will have, if it is given `values`."""
        written = dict.fromkeys(self.names)
        for name, parameter in self.cell.items():
            with suppress(ValueError, SyntaxError):  # only a kernel can work out an expression
                written[name] = ast.literal_eval(parameter["default"])
        return self.model.planned(written | self.passed(values), self.number)

    def passed(self, values: Mapping[str, str]) -> dict[str, Any]:
        """The `values` that the notebook takes. Settings stay text, which it converts itself."""
        return {
            name: text if name in self.model.model_fields else _literal(text, self.cell[name])
            for name, text in values.items()
            if name in self.names
        }


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def as_written(path: Path) -> str:
    """`path` in a form that papermill takes literally.

    Otherwise it would fill in braces, and take some beginnings for an address.
    """
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _literal(text: str, parameter: dict) -> Any:
    """The value of a user's own parameter: `text` as a literal, unless its default is text."""
    if parameter["default"].startswith(("'", '"')):
        return text
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def checked(
    notebooks: Sequence[Path], values: Mapping[str, str], optional: Sequence[str] = ()
) -> dict[str, Any]:
    """`values` in their proper types. Some notebook must have each, unless it is `optional`."""
    all_parameters = list(map(Parameters.of, notebooks))
    known = dict.fromkeys(
        [*(name for parameters in all_parameters for name in parameters.names), *optional]
    )
    for name in values:
        if name not in known:
            raise unknown("parameter", name, known)
    converted: dict[str, Any] = {}
    for parameters in all_parameters:
        passed = {name: values[name] for name in optional if name in values}
        passed |= parameters.passed(values)
        fields = parameters.model.model_fields
        settings = parameters.model.model_validate({n: v for n, v in passed.items() if n in fields})
        converted |= {n: v for n, v in passed.items() if n not in fields}
        converted |= settings.model_dump(exclude_unset=True)
    return converted


def help_text(notebook: Path) -> str:
    parameters = Parameters.of(notebook)
    described = describe(parameters.model)
    lines = [f"parameters of {notebook.stem} (-p NAME VALUE), with values at {' | '.join(SIZES)}:"]
    for name in parameters.names:
        written = parameters.cell.get(name, {"help": "", "default": "None"})
        parts = [written["help"], written["default"]]
        if name in described:
            meaning, accepts, values = described[name]
            name += f" ({accepts})"
            parts = [meaning, " | ".join(values if len(set(values)) > 1 else values[:1])]
            if written["default"] != "None":  # the cell's own value comes before the size's
                parts[1] = written["default"].strip("\"'")
        lines.append(f"  {name}")
        for part in parts:
            wrapped = textwrap.wrap(part, 94, break_long_words=False, break_on_hyphens=False)
            lines += [f"      {line}" for line in wrapped]
    return "\n".join(lines)
