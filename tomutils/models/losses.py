"""A digest of a loss function: its code, what it closes over, and what it calls."""

import ast
import dis
import hashlib
import importlib
import inspect
import io
import pickle
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import torch

from tomutils.engine import LanguageModel
from tomutils.engine.contents import is_library, tensor_digest
from tomutils.engine.identity import model_key
from tomutils.storage.cache import key_of

# Adapters from these losses of ours are stored under their objective's name alone. Each is given
# by the digest of its source, with the name that its numbers make.
KNOWN_BY_NAME = {
    "7853e9846734585d": "answers",
    "b64513ed738bc39f": "games {}",
    "b5e8f7fabe896321": "preferences {} {}",
}


def loss_key(name: str, loss: Callable) -> list[str]:
    """What a key needs beside the objective's `name`. A loss that cannot be read never recurs."""
    reader = _Reader()
    try:
        reader.dump(loss)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, ImportError):
        return [uuid4().hex]
    form = KNOWN_BY_NAME.get(reader.source_digest())
    if form and form.count("{}") == len(reader.numbers) and form.format(*reader.numbers) == name:
        return []
    return [hashlib.sha256(reader.output.getvalue()).hexdigest()]


class _Reader(pickle.Pickler):
    """Pickles functions and classes by what they hold, and those of libraries by name."""

    def __init__(self) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, protocol=5)
        self.numbers: list[float] = []
        self._followed: list[Any] = []
        self._library_names: list[str] = []

    def source_digest(self) -> str:
        """Of the functions read, if all are ours. Unlike bytecode, no Python alters it."""
        homes = [getattr(own, "__globals__", {}).get("__name__", "") for own in self._followed]
        if not all(home.startswith("tomutils.") for home in homes):
            return ""
        try:
            return key_of(list(map(_syntax, self._followed)), self._library_names)[:16]
        except (OSError, TypeError, SyntaxError):  # such as a lambda, or no source file
            return ""

    def persistent_id(self, value: Any) -> object:
        """What is pickled in place of `value`, or None for the value itself."""
        if isinstance(value, int | float):
            self.numbers.append(value)
        elif isinstance(value, torch.Tensor):
            return tensor_digest(value)
        elif isinstance(value, LanguageModel):
            return model_key(value)
        elif isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        elif isinstance(value, FunctionType | type | ModuleType):
            return self._definition(value)
        elif isinstance(value, BuiltinFunctionType):
            self._library_names.append(value.__name__)
        elif isinstance(value, property):
            return [value.fget]
        elif isinstance(value, cached_property):
            return [value.func]
        elif callable(value) and hasattr(value, "__wrapped__"):  # such as a memoised function
            return [type(value), value.__wrapped__]
        elif isinstance(value, classmethod):
            return [value.__func__]
        return None

    def _definition(self, value: Any) -> object:
        if value in self._followed:
            return f"definition {self._followed.index(value)}"
        is_function = isinstance(value, FunctionType)
        if not _is_editable(value):
            self._library_names.append(value.__name__)
            name = f"{getattr(value, '__module__', '')} {value.__name__}"
            if not (is_function and value.__closure__):
                return name
            self._followed.append(value)  # a decorator, which may hold a function of the user's
            return [name, _closed_over(value)]
        self._followed.append(value)
        if is_function:
            defaults = value.__defaults__, value.__kwdefaults__
            return [_bytecode(value.__code__), _read_by(value), _closed_over(value), defaults]
        members = {k: v for k, v in vars(value).items() if _is_member(k, v)}
        return [members, getattr(value, "__bases__", ())]


def _is_editable(value: Any) -> bool:
    """The user's code and the papers' methods are. The engine has METHOD_VERSION instead."""
    if isinstance(value, FunctionType):
        namespace = value.__globals__
    else:
        home = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        namespace = vars(home) if home else {}
    package, _, inner = namespace.get("__name__", "").partition(".")
    return not inner.startswith("engine") if package == "tomutils" else not is_library(namespace)


def _is_member(name: str, value: object) -> bool:
    """Of a class or a module, leaving out Python's own records."""
    return isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))


def _closed_over(function: FunctionType) -> list:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _codes(code: CodeType) -> Iterator[CodeType]:
    """With those of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _bytecode(code: CodeType) -> str:
    """Without its file and its lines, which differ each time that a notebook's cell is run."""

    def shown(constant: object) -> object:
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    return key_of(
        [
            [own.co_code.hex(), own.co_exceptiontable.hex(), own.co_names, own.co_varnames]
            + [shown(constant) for constant in own.co_consts if not isinstance(constant, CodeType)]
            for own in _codes(code)
        ]
    )


def _read_by(function: FunctionType) -> dict[str, Any]:
    """The globals that it uses, and the modules that it imports."""
    found, namespace = {}, function.__globals__
    for code in _codes(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace:
                found[step.argval] = namespace[step.argval]
            elif step.opname == "IMPORT_NAME":
                found[f"import {step.argval}"] = importlib.import_module(step.argval)
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    return {name: _used_part(found[name], names) for name in sorted(found)}


def _used_part(value: Any, names: set[str]) -> Any:
    """Of an editable module, only the members that a function names."""
    if not (isinstance(value, ModuleType) and _is_editable(value)):
        return value
    used = sorted(names & {*vars(value), *dir(value)})  # our packages list theirs before importing
    return {name: _used_part(getattr(value, name), names - {name}) for name in used}


def _syntax(function: Callable) -> str:
    """Its statements, without comments, layout or docstring."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    if not isinstance(definition, ast.FunctionDef):
        raise TypeError
    body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    parameters = [parameter.arg for parameter in definition.args.args]
    return "\n".join([*parameters, *map(ast.unparse, body)])
