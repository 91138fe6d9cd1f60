"""Copy the cells that are tagged `export` into each paper's lesson.py."""

import ast
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import nbformat

from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.storage.files import CHECKOUT

HEADING = '"""The method, copied from the cells of {} by `make describe`. Edit it there."""'


def module_of(target: Path, cells: list[tuple[str, str]]) -> str:
    """The text of a module with the cells' imports first, and then their other lines.

    Each of `cells` is a notebook's number and a source.
    """
    imports, others = [], []
    for _, cell in cells:
        lines = cell.splitlines()
        for node in reversed(ast.parse(cell).body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.append(ast.unparse(node))
                del lines[node.lineno - 1 : node.end_lineno]
        others += ["", *(line for line in lines if line != "@study.use")]
    numbers = " and ".join(dict.fromkeys(number for number, _ in cells))
    text = "\n".join([HEADING.format(numbers), *imports, *others])
    for action in (["check", "--select=I", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *action, "--quiet", f"--stdin-filename={target}"]
        text = subprocess.check_output(command, input=text, encoding="utf-8")
    return text


def written() -> dict[Path, str]:
    """The text that each lesson.py should have."""
    exported = defaultdict(list)
    for notebook in runner.find([]):
        for cell in nbformat.read(notebook, as_version=4).cells:
            if "export" in cell.metadata.get("tags", []):
                _, settings, number = Parameters.of(notebook)
                target = CHECKOUT / "tomutils" / settings.stored_under / "lesson.py"
                exported[target].append((number, cell.source))
    return {target: module_of(target, cells) for target, cells in exported.items()}


if __name__ == "__main__":
    for path, text in written().items():
        path.write_text(text, encoding="utf-8")
