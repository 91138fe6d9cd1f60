import ast
import importlib

import pytest

from tomutils.files import CHECKOUT

PAPERS = {"lookback", "ood", "bip", "games", "rote"}
# What each part may import besides itself and the shared modules.
MAY_IMPORT = {
    "rote": {"bip"},  # for its household simulator
    "start": PAPERS,
    "synthesis": PAPERS,
    "redraw": PAPERS | {"synthesis"},
    "cli": {"redraw"},
    "__main__": {"cli"},
}
ABOVE_SHARED = PAPERS | MAY_IMPORT.keys()


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *rest = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if package == "tomutils" and rest:
                    yield rest[0]


def test_imports_run_one_way():
    root = CHECKOUT / "tomutils"
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        upwards = set(imported_parts(path)) & ABOVE_SHARED - {part}
        assert upwards <= MAY_IMPORT.get(part, set()), path


@pytest.mark.parametrize("part", sorted({"engine", "redraw", "start", *PAPERS}))
def test_every_public_name_exists(part):
    module = importlib.import_module(f"tomutils.{part}")
    assert module.__all__ and all(hasattr(module, name) for name in module.__all__)
