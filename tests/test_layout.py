import ast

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
    "trials": {"commands"},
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
