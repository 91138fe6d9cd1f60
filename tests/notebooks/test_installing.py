"""The setup cell and the installed package, in an environment that has all but tomutils."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import toys
from IPython.core.inputtransformer2 import TransformerManager
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts.link import with_source
from tomutils.cli import main
from tomutils.install import install
from tomutils.storage.files import CHECKOUT, NOTEBOOKS

PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))


def first_code(path):
    return next(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")


SETUP = first_code(PATHS[0])


def test_every_notebook_begins_with_the_same_setup():
    assert set(map(first_code, PATHS)) == {SETUP}


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """It has Colab's packages but no tomutils, and lists each command in place of running it."""
    have, calls = {"torch": "2.11.0+cu130", "numpy": "2.1.3", "ipywidgets": "7.7.1"}, []

    def run(command, **_):
        calls.append(command[2:])
        return SimpleNamespace(returncode=0)

    def distributions(name):
        return [SimpleNamespace(version=have[name])] if name in have else []

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOMUTILS_SOURCE", raising=False)
    monkeypatch.setattr("importlib.metadata.distributions", distributions)
    monkeypatch.setattr("subprocess.run", run)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return calls


def set_up(source="", cache=""):
    """Runs the setup cell, and returns the arguments of its magics in place of running those."""
    magics = []

    def run_line_magic(name, line):
        magics.append(shlex.split(eval(f"f{line!r}", names)))

    names = {"get_ipython": lambda: SimpleNamespace(run_line_magic=run_line_magic)}
    cell = with_source(SETUP, source).replace('CACHE = ""', f"CACHE = {cache!r}")
    exec(TransformerManager().transform_cell(cell), names)
    return magics


@pytest.mark.parametrize(
    ("source", "uploaded", "url"),
    [
        ("", "tomutils-0.1.0-py3-none-any.whl", "{here}/tomutils-0.1.0-py3-none-any.whl"),
        ("", "tomutils.zip", "{here}/tomutils.zip"),
        ("my clone", "tomutils.zip", "{here}/my%20clone"),
        ("https://example.org/a/b.git", "tomutils.zip", "git+https://example.org/a/b.git"),
    ],
)
def test_setup_installs_from_its_source_or_from_an_upload(source, uploaded, url, colab, tmp_path):
    (tmp_path / uploaded).touch()
    (tmp_path / "my clone").mkdir()
    assert [arguments[-1] for arguments in set_up(source)] == [
        url.format(here=tmp_path.as_uri())
    ] * 2


def test_the_environment_overrules_the_source_that_a_notebook_came_with(colab, monkeypatch):
    monkeypatch.setenv("TOMUTILS_SOURCE", "file:///my/fork")
    assert set_up("https://example.org/a/b")[-1][-1] == "git+file:///my/fork"


def test_installing_keeps_torch_numpy_and_ipywidgets_7_whatever_pyvene_asks(colab, monkeypatch):
    needs = {
        "tomutils": ["ipywidgets>=7.7.1", "pyvene>=0.1.8"],
        "pyvene": ["ipywidgets>=8.1.1", "plotnine>=0.12.4"],
    }
    monkeypatch.setattr("importlib.metadata.requires", needs.get)
    install("git+file:///clone", needs["tomutils"])
    kept = ["torch==2.11.0+cu130", "numpy==2.1.3", "ipywidgets==7.7.1"]
    assert [command[3:] for command in colab] == [
        ["--no-deps", "pyvene>=0.1.8"],
        ["ipywidgets>=7.7.1", "plotnine>=0.12.4", *kept],
        ["--no-deps", "git+file:///clone"],
    ]


def test_pyvene_never_uses_the_ipywidgets_that_it_asks_for():
    files = [file for file in metadata.files("pyvene") if file.suffix == ".py"]
    assert files and not [file for file in files if "ipywidgets" in file.read_text()]


def pinned(name):
    lines = (CHECKOUT / name).read_text().splitlines()
    pins = (line.split("==") for line in lines if line and not line.startswith("#"))
    return {canonicalize_name(package): Version(version) for package, version in pins}


def declared():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    wanted = map(Requirement, project["dependencies"] + extras)
    return {canonicalize_name(each.name): each.specifier for each in wanted}


def test_each_lower_bound_is_a_tested_version_and_colab_keeps_most_of_its_own():
    colab, ours, replaced = pinned("scripts/colab.txt"), pinned("constraints.txt"), set()
    for name, allowed in declared().items():
        (lowest,) = (Version(bound.version) for bound in allowed if bound.operator == ">=")
        assert lowest in (colab.get(name), ours[name]) and ours[name] in allowed, name
        if name in colab and colab[name] not in allowed:
            replaced.add(name)
    assert replaced == {"peft", "transformers"}  # no new kernel has loaded these


def test_every_library_that_the_package_imports_is_declared():
    owners = metadata.packages_distributions()
    known = {*declared(), "distributed", "pydantic-monty-client"}  # parts of two that are declared
    for path in (CHECKOUT / "tomutils").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).partition(".")[0]
                if name not in ("tomutils", *sys.stdlib_module_names):
                    assert known & set(map(canonicalize_name, owners[name])), (path, name)


@pytest.mark.parametrize("source", ["", "tomutils"])
def test_setup_never_installs_by_name(source, colab):
    with pytest.raises(AssertionError, match="Upload it, or set SOURCE"):
        set_up(source)


def test_setup_mounts_drive_for_the_cache(monkeypatch):
    mounted = []
    monkeypatch.setitem(sys.modules, "google.colab.drive", SimpleNamespace(mount=mounted.append))
    set_up(cache="/content/drive/MyDrive/tom")
    assert mounted == ["/content/drive"]
    assert os.environ["TOMUTILS_CACHE"] == "/content/drive/MyDrive/tom"


def test_copying_keeps_edited_notebooks(tmp_path):
    (tmp_path / PATHS[0].name).write_text("my edits")
    assert main(["copy", str(tmp_path)]) == 0
    assert (tmp_path / PATHS[0].name).read_text() == "my edits"
    assert (tmp_path / PATHS[1].name).read_bytes() == PATHS[1].read_bytes()


def test_a_copy_for_a_class_lacks_the_solutions_and_nothing_else(tmp_path):
    assert main(["copy", str(tmp_path), "--no-solutions"]) == 0
    for path in PATHS:
        before, after = (nbformat.read(own, 4).cells for own in (path, tmp_path / path.name))
        exercises, left = before.pop(-2), after.pop(-2)
        assert after == before
        folded, kept = False, []
        for line in exercises.source.splitlines():
            folded |= line.startswith("<details>")
            kept += [] if folded else line.split()
            folded &= line != "</details>"
        assert left.source.split() == kept and left.source != exercises.source


def bare_python(folder):
    venv.create(folder)
    ours = Path(sysconfig.get_path("purelib"))
    theirs = folder / ours.relative_to(sys.prefix)
    for entry in ours.iterdir():
        if "tomutils" not in entry.name:
            (theirs / entry.name).symlink_to(entry)
    return folder / "bin/python"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "git"])
def test_a_lone_notebook_installs_the_package_and_then_the_command_works(kind, tmp_path):
    def call(*command, cwd=tmp_path / "work"):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python, clone = bare_python(tmp_path / "env"), tmp_path / "clone"
    for name in ("tomutils", "data", "notebooks"):
        shutil.copytree(CHECKOUT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, clone)
    (tmp_path / "work").mkdir()
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *command, cwd=clone)
    if kind == "zip":
        call("git", "archive", "-o", tmp_path / "work/tomutils.zip", "HEAD", cwd=clone)

    notebook = nbformat.read(PATHS[0], 4)
    notebook.cells[1].source = with_source(SETUP, clone.as_uri() if kind == "git" else "")
    notebook.cells[4:] = [nbformat.v4.new_code_cell("import tomutils; print(tomutils.__file__)")]
    nbformat.write(notebook, tmp_path / "work/lone.ipynb")
    call(python, "-m", "papermill", "lone.ipynb", "done.ipynb")
    cells = json.loads((tmp_path / "work/done.ipynb").read_text())["cells"]
    assert cells[-1]["outputs"][0]["text"][0].startswith(str(tmp_path / "env"))

    command = python.with_name("tomutils")
    assert f"Copied {len(PATHS)} notebooks" in call(command, "copy", "mine")
    toy = toys.save(toys.model("llama"), tmp_path / "toy")
    environment["HF_HUB_OFFLINE"] = "1"
    notebook = "00" if kind == "zip" else "mine/00_start_here.ipynb"
    call(command, "run", notebook, "-p", "model", toy)
    assert "Working patches" in (tmp_path / "work/runs/quick/notebooks" / PATHS[0].name).read_text()
