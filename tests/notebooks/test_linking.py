"""`make link` gives a copy of the checkout an address."""

import shutil
import subprocess
import sys

import nbformat
import pytest
import yaml

from scripts.link import link, repository
from tomutils.storage.files import CHECKOUT

HOME = "https://github.com/some-lab/tom.utils"
PAGES = "https://colab.research.google.com/github/some-lab/tom.utils/blob/main/notebooks/"


@pytest.fixture
def root(tmp_path):
    shutil.copytree(CHECKOUT / "notebooks", tmp_path / "notebooks")
    (tmp_path / "scripts").mkdir()
    for name in ("README.md", "CITATION.cff", "Makefile", "scripts/link.py"):
        shutil.copy(CHECKOUT / name, tmp_path / name)
    return tmp_path


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def make_link(root, *arguments):
    command = ["make", "link", f"PYTHON={sys.executable}", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_one_command_writes_the_badges_the_sources_and_the_citation(root):
    assert make_link(root, f"URL={HOME}").returncode == 0
    readme = (root / "README.md").read_text(encoding="utf-8")
    opened = [part.partition("_")[0] for part in readme.split(PAGES)[1:]]
    assert sorted(opened) == ["00", "01", "02", "03", "04", "05"] and "Upload it" not in readme
    assert yaml.safe_load((root / "CITATION.cff").read_bytes())["url"] == HOME
    for path in (root / "notebooks").glob("*.ipynb"):
        opening, setup, *others = nbformat.read(path, 4).cells
        assert opening.source.split("\n\n")[1].endswith(f"]({PAGES}{path.name})")
        assert f'SOURCE = "{HOME}"' in setup.source.splitlines()
        assert others == nbformat.read(CHECKOUT / "notebooks" / path.name, 4).cells[2:]


def test_a_new_address_leaves_no_trace_of_the_last(root):
    link(repository(HOME), root)
    once = contents(root)
    link(repository("https://github.com/other/fork/tree/v1.0"), root)
    moved = (root / "notebooks/05_rote.ipynb").read_text(encoding="utf-8")
    assert "other/fork/blob/v1.0/notebooks/05_rote.ipynb" in moved and "other/fork@v1.0" in moved
    link(repository(HOME), root)
    assert contents(root) == once


@pytest.mark.parametrize(
    "address",
    [f"{HOME}/", f"{HOME}.git", "git@github.com:some-lab/tom.utils.git", HOME[len("https://") :]],
)
def test_every_usual_form_of_an_address_is_read(address):
    assert repository(address).source == HOME


@pytest.mark.parametrize(
    "address",
    ["", "tomutils", "https://github.com/some-lab", "https://example.org/a/b", f"{HOME}/issues"],
)
def test_a_bad_address_is_refused_and_changes_nothing(address, root):
    before, done = contents(root), make_link(root, f"URL={address}")
    assert done.returncode and f"{address!r} is not the address of a GitHub" in done.stderr
    assert contents(root) == before
