"""A notebook cut down to the cells that make one exhibit.

A cell that only some exhibits need is tagged with their ids, and one that none needs with
`example`. An exhibit that sums up another's saved numbers also has the tag `after:<its id>`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from tomutils.commands import runner
from tomutils.commands.parameters import code_cells
from tomutils.errors import unknown

EXAMPLE, AFTER = "example", "after:"


def find(names: Sequence[str], folder: Path) -> list[Path]:
    """The notebooks called `names`, as in `runner.find`. An exhibit's is written to `folder`."""
    notebooks: list[Path] = []
    for name in names:
        is_exhibit = "." in name and not name.endswith(".ipynb")
        notebooks += _write_notebooks(name, folder) if is_exhibit else runner.find([name])
    return notebooks or runner.find([])


def _write_notebooks(exhibit: str, folder: Path) -> Iterator[Path]:
    """Write the notebook of `exhibit`, after those that it needs, and yield their paths."""
    notebook = cut(exhibit)
    for tag in tags_of(notebook.cells[-1]):
        if tag.startswith(AFTER):
            yield from _write_notebooks(tag.removeprefix(AFTER), folder)
    nbformat.write(notebook, path := folder / f"{exhibit}.ipynb")
    yield path


def cut(exhibit: str) -> NotebookNode:
    """A notebook of the cells that are tagged with `exhibit`, and the untagged ones before them."""
    known = []
    for path in runner.find([]):
        notebook = nbformat.reader.reads(path.read_text(encoding="utf-8"))
        cells = code_cells(notebook)
        if tagged := [at for at, cell in enumerate(cells) if exhibit in ids_of(cell)]:
            title = f"# {exhibit}\n\nThe cells of {path.name} that make this exhibit."
            notebook.cells = [nbformat.v4.new_markdown_cell(title)] + [
                cell
                for cell in cells[: tagged[-1] + 1]
                if exhibit in ids_of(cell) or not (ids_of(cell) or EXAMPLE in tags_of(cell))
            ]
            return notebook
        known += [name for cell in cells for name in ids_of(cell)]
    raise unknown("exhibit", exhibit, dict.fromkeys(known))


def tags_of(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def ids_of(cell: NotebookNode) -> list[str]:
    """The ids of the exhibits that `cell` is tagged with."""
    return [tag for tag in tags_of(cell) if "." in tag and not tag.startswith(AFTER)]
