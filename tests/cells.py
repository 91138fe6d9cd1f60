"""A notebook's code cells, run in the test's own process."""

import ast

import nbformat

from tomutils.commands import runner
from tomutils.commands.exhibits import cut, ids_of
from tomutils.trials import code_cells, run_cell


def code_of(number, only=None):
    """The sources of a notebook's code cells, after the installer.

    With a list of exhibits' ids, the cells that just other exhibits need are left out.
    """
    (path,) = runner.find([number])
    return [
        cell.source
        for cell in code_cells(nbformat.read(path, as_version=4))[1:]
        if only is None or not ids_of(cell) or {*only} & {*ids_of(cell)}
    ]


def code_for(exhibit):
    """The sources of the cells that make one exhibit, after the installer."""
    return [cell.source for cell in code_cells(cut(exhibit))][1:]


def with_settings(cells, settings):
    """`cells` with further lines in the first, which give values as text, as the command does."""
    lines = "".join(f"\n{name} = {str(value)!r}" for name, value in settings.items())
    return [cells[0] + lines, *cells[1:]]


def run(cells, names):
    for cell in cells:
        run_cell(cell, names)
    return names


def defined_in(number, function):
    """The names after the cell that defines `function`, and the imports of the cells above it."""
    cells = code_of(number)
    at = next(i for i, cell in enumerate(cells) if f"def {function}(" in cell)
    above = [node for cell in cells[:at] for node in ast.parse(cell).body]
    imports = [ast.unparse(node) for node in above if isinstance(node, ast.Import | ast.ImportFrom)]
    return run([*imports, cells[at]], {})
