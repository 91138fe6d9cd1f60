"""A notebook cut down to the statements that make one exhibit."""

import ast
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import nbformat

from tomutils.commands import dataflow, runner
from tomutils.commands.parameters import Parameters
from tomutils.errors import TomutilsError, unknown
from tomutils.storage.files import DATA


class _Statement(NamedTuple):
    cell: int
    node: ast.stmt
    source: str


def ids() -> list[str]:
    return [
        f"{path.stem.removesuffix('_claims')}.{row['slug']}"
        for path in sorted(DATA.glob("*_claims.csv"))
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    ]


def find(names: Sequence[str], folder: Path) -> list[Path]:
    """`runner.find`, in which a name may also be an exhibit's. Its notebook goes into `folder`."""
    found: list[Path] = []
    for name in names:
        is_exhibit = "." in name and not name.endswith(".ipynb")
        found += _written(name, folder) if is_exhibit else runner.find([name])
    return found or runner.find([])


def _written(exhibit: str, folder: Path) -> Iterator[Path]:
    notebook, summarised = cut(exhibit)
    for other in summarised:
        yield from _written(other, folder)
    nbformat.write(notebook, path := folder / f"{exhibit}.ipynb")
    yield path


def cut(exhibit: str) -> tuple[nbformat.NotebookNode, list[str]]:
    """Its notebook, and the other exhibits whose saved numbers it reads.

    The statement that saves it has its slug as an argument, or its id in a comment. Those that it
    reads are the keys of a dict.
    """
    if exhibit not in (known := ids()):
        raise unknown("exhibit", exhibit, known)
    paper = exhibit.partition(".")[0]
    for path in runner.find([]):
        if Parameters.of(path).model.stored_under != paper:
            continue
        notebook = nbformat.read(path, as_version=4)
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        start = 1 + ["parameters" in cell.metadata.get("tags", ()) for cell in cells].index(True)
        statements = [s for n in range(start, len(cells)) for s in _statements(n, cells[n].source)]
        if not (savers := {n for n, own in enumerate(statements) if _saves(own, exhibit)}):
            continue
        kept = [
            statements[n] for n in sorted(dataflow.needed([s.node for s in statements], savers))
        ]
        for number in range(start, len(cells)):
            cells[number].source = "\n".join(own.source for own in kept if own.cell == number)
        title = f"# {exhibit}\n\nThe statements of {path.name} that make this exhibit."
        notebook.cells = [nbformat.v4.new_markdown_cell(title), *(c for c in cells if c.source)]
        keys = (f"{paper}.{key}" for own in kept for key in _keys(own.node))
        return notebook, [name for name in keys if name in known]
    raise TomutilsError(f"No notebook that comes with tomutils saves {exhibit}.")


def _statements(cell: int, source: str) -> Iterator[_Statement]:
    lines = source.split("\n")
    for node in ast.parse(source).body:
        first = min(own.lineno for own in [node, *getattr(node, "decorator_list", ())])
        yield _Statement(cell, node, "\n".join(lines[first - 1 : node.end_lineno]))


def _saves(statement: _Statement, exhibit: str) -> bool:
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    texts = {getattr(argument, "value", None) for call in calls for argument in call.args}
    is_marked = re.search(rf"# {re.escape(exhibit)}\b", statement.source)
    return exhibit.partition(".")[2] in texts or bool(is_marked)


def _keys(statement: ast.stmt) -> list[object]:
    dicts = (node for node in ast.walk(statement) if isinstance(node, ast.Dict))
    return [key.value for own in dicts for key in own.keys if isinstance(key, ast.Constant)]
