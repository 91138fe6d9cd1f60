import re
import tomllib

import nbformat
import pytest

from tomutils.commands import runner
from tomutils.storage.files import DATA

PAPERS = [path for path in runner.find([]) if not path.name.startswith("00")]


@pytest.mark.parametrize("path", PAPERS, ids=lambda path: path.stem)
def test_a_notebook_opens_and_closes_as_a_lesson(path):
    cells = nbformat.read(path, as_version=4).cells
    opening, closing = cells[0].source, cells[-2].source
    assert "?" in opening.splitlines()[0]
    for part in ("arxiv.org/abs/", "**You need**", "**Cost.**"):
        assert part in opening
    for part in ("**What it cannot show.**", "**Where we depart from", "### Exercises"):
        assert part in closing
    assert cells[-1].source.endswith("report.link_to_index()")
    exercises = re.findall(r"^\d\. ", closing, re.MULTILINE)
    assert 2 <= len(exercises) == closing.count("<summary>Solution</summary>") <= 4


@pytest.mark.parametrize("path", runner.find([]), ids=lambda path: path.stem)
def test_exercises_check_themselves_and_a_main_notebook_takes_the_readers_input(path):
    *lesson, closing, answers = (cell.source for cell in nbformat.read(path, 4).cells)
    number = path.stem.partition("_")[0]
    known = tomllib.loads((DATA / "exercises.toml").read_text(encoding="utf-8"))
    own = [name for name in known if name.startswith(f"{number}.")]
    for text in (closing, answers):
        assert re.findall(r'^check\("(.*?)"', text, re.MULTILINE) == own
    assert len(own) >= 1 + number.isdigit()
    assert not number.isdigit() or re.search(
        r"(try_it|try_a_patch|play_against)\(", "".join(lesson)
    )
