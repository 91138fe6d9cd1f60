"""A digest of a function, so that work done by an edited loss or method gets a key of its own."""

import ast
import dis
import hashlib
import importlib
import inspect
import io
import linecache
import pickle
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import torch

from tomutils.engine.contents import is_library, tensor_digest
from tomutils.engine.identity import model_key
from tomutils.engine.model import LanguageModel
from tomutils.storage.cache import key_of

# What these definitions of ours made is stored under their name alone. Each is given by the digest
# of its source, with the name that its keywords make. Drop one when you change what it computes.
KNOWN_BY_NAME = {
    "7853e9846734585d": "answers",
    "99076f61ed872660": "games {return_weight}",
    "8b6783147b19fddc": "preferences {beta} {weight}",
    "38fc0620537bc91b": "masks",
    "b10c0646f4b8ebd1": "DAS",
    "7bfe40aab5ba9a8e": "simulation",
    "e6ee914f553d494f": "probes",
    "6a48922008084fed": "decoder",
    "ae758521a66892d3": "predictors",
    "8027b86fdc5b71ae": "inference",
    "70148308ed301cd4": "scoring",
}

PLAIN = str, int, float, tuple, list, dict, type(None)
UNREADABLE = pickle.PicklingError, TypeError, AttributeError, ValueError, ImportError


def edit_key(name: str, *functions: Callable) -> list[str]:
    """The parts that a key needs beside a method's `name`: none if `functions` are as measured.

    The digest covers their code, what they close over, and what they call. Functions that cannot be
    read get a key that never recurs.
    """
    reader = _Reader()
    try:
        reader.dump(functions[0] if len(functions) == 1 else functions)
    except UNREADABLE:
        return [uuid4().hex]
    keywords = getattr(functions[0], "keywords", {})  # of a partial
    form = KNOWN_BY_NAME.get(reader.source_digest(list(keywords)))
    if form and form.format(**keywords) == name and not getattr(functions[0], "args", ()):
        return []
    return [hashlib.sha256(reader.output.getvalue()).hexdigest()]


def source_key(function: Callable) -> str:
    """A digest of a function's source and of what it uses, the same in a cell as in lesson.py."""
    reader = _Reader()
    try:
        reader.dump(function)
    except UNREADABLE:
        return uuid4().hex
    return reader.source_digest([]) or uuid4().hex


class _Reader(pickle.Pickler):
    """Pickles functions and classes by what they hold, and those of libraries by name."""

    def __init__(self) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output, protocol=5)
        self._followed: list[Any] = []
        self._library_names: list[str] = []
        self._constants: list[str] = []  # the plain values that the functions read

    def source_digest(self, keywords: list[str]) -> str:
        """A digest of the functions' statements. Unlike bytecode, no Python version alters it."""
        try:
            return key_of(
                [_syntax(function.__code__) for function in self._followed],
                self._library_names,
                *self._constants,
                *keywords,
            )[:16]
        except (TypeError, SyntaxError, AttributeError, IndexError):  # a lambda, class or no source
            return ""

    def persistent_id(self, value: Any) -> object:
        """What is pickled in place of `value`, or None for the value itself."""
        if isinstance(value, torch.Tensor):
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
            read, closed_over = _read_by(value), _closed_over(value)
            inputs = [
                *read.values(),
                *closed_over,
                *(defaults[0] or ()),
                *(defaults[1] or {}).values(),
            ]
            self._constants += [
                repr(constant) for constant in inputs if isinstance(constant, PLAIN)
            ]
            return [_bytecode(value.__code__), read, closed_over, defaults]
        members = {k: v for k, v in vars(value).items() if _is_member(k, v)}
        return [members, getattr(value, "__bases__", ())]


def _is_editable(value: Any) -> bool:
    """Whether a function, class or module is read by its contents, and not by its name.

    The user's code is, and so are the papers' functions. The rest of ours has METHOD_VERSION.
    """
    if isinstance(value, FunctionType):
        namespace = value.__globals__
    else:
        home = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        namespace = vars(home) if home else {}
    package, _, inner = namespace.get("__name__", "").partition(".")
    if package == "tomutils":
        return not (inner.startswith("engine") or isinstance(value, type))
    return not is_library(namespace)


def _is_member(name: str, value: object) -> bool:
    """Whether a member of a class or module counts in a digest. Python's own records do not."""
    return isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))


def _closed_over(function: FunctionType) -> list:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, then the code of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _bytecode(code: CodeType) -> str:
    """A digest of `code` without its file and lines, which differ each time that a cell is run."""

    def shown(constant: object) -> object:
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    return key_of(
        [
            [part.co_code.hex(), part.co_exceptiontable.hex(), part.co_names, part.co_varnames]
            + [shown(constant) for constant in part.co_consts if not isinstance(constant, CodeType)]
            for part in _codes(code)
        ]
    )


def _read_by(function: FunctionType) -> dict[str, Any]:
    """The globals that `function` uses and the modules that it imports, by name."""
    used, namespace = {}, function.__globals__
    for code in _codes(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace:
                used[step.argval] = namespace[step.argval]
            elif step.opname == "IMPORT_NAME":
                used[f"import {step.argval}"] = importlib.import_module(step.argval)
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    return {name: _used_part(used[name], names) for name in sorted(used)}


def _used_part(value: Any, names: set[str]) -> Any:
    """`value` itself or, for an editable module, only its members that are in `names`."""
    if not (isinstance(value, ModuleType) and _is_editable(value)):
        return value
    used = sorted(names & {*vars(value), *dir(value)})  # our packages list theirs before importing
    return {name: _used_part(getattr(value, name), names - {name}) for name in used}


@lru_cache(maxsize=256)
def _syntax(code: CodeType) -> str:
    """A function's statements, without comments, layout or docstring."""
    lines = inspect.getblock(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])
    definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
    if not isinstance(definition, ast.FunctionDef):
        raise TypeError
    body = definition.body[1:] if ast.get_docstring(definition) else definition.body
    parameters = [parameter.arg for parameter in definition.args.args]
    return "\n".join([*parameters, *map(ast.unparse, body)])
