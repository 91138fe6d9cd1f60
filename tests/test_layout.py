import ast
import importlib

import pytest
from released import surface

from tomutils import _compat
from tomutils.commands import runner
from tomutils.settings.papers import PAPERS
from tomutils.storage.files import CHECKOUT

ROOT = CHECKOUT / "tomutils"
# What each part may import besides itself and the shared modules.
MAY_IMPORT = {
    "start": {*PAPERS, "commands"},
    "synthesis": set(PAPERS),
    "redraw": set(),
    "compare": {"redraw"},
    "export": {"redraw"},
    "commands": set(),
    "cli": {"commands", "compare", "export"},
    "__main__": {"cli"},
}
ABOVE_SHARED = {*PAPERS, *MAY_IMPORT}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *rest = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if package == "tomutils" and rest:
                    yield rest


def test_imports_run_one_way():
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        upwards = {first for first, *_ in imported(path)} & ABOVE_SHARED - {part}
        assert upwards <= MAY_IMPORT.get(part, set()), path


def test_the_package_uses_no_former_path():
    for path in ROOT.rglob("*.py"):
        paths = {".".join(parts[:n]) for parts in imported(path) for n in (1, 2)}
        assert not paths & _compat.ALIASES.keys(), path


@pytest.mark.parametrize("paper", PAPERS)
def test_every_paper_has_the_same_parts(paper):
    parts = {path.stem for path in (ROOT / paper).glob("[!_.]*")}
    assert parts == {"settings", "data", "method", "study", "results", "figures"}


@pytest.mark.parametrize("path", runner.find([]), ids=lambda path: path.stem)
def test_a_notebook_uses_public_names_only(path):
    for module, name in surface.names_used("\n".join(surface.code_of(path))):
        is_folder = module == "tomutils" and (ROOT / name).is_dir()
        assert is_folder or name in importlib.import_module(module).__all__, (module, name)
