import re
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

from tomutils.cli import main
from tomutils.commands import exhibits, runner
from tomutils.storage.files import CHECKOUT

CELLS = [cell for path in runner.find([]) for cell in nbformat.read(path, 4).cells]
TAGGED = sorted({name for cell in CELLS for name in exhibits.ids_of(cell)})
OF_USERS_FILES = {"lookback.own_accuracy", "lookback.own_map", "rote.fig_own_trajectories"}
SAVING = r'(?:exhibit|save\w*)\(\s*(?:study, )?"{}"'


def code_of(exhibit):
    return "\n".join(c.source for c in exhibits.cut(exhibit).cells if c.cell_type == "code")


def test_every_exhibit_is_tagged():
    published = set(pd.read_csv(CHECKOUT / "figures/scorecard.csv").id)
    assert set(TAGGED) == published | OF_USERS_FILES


def test_a_cut_notebook_defines_every_name_and_saves_no_other_exhibit(tmp_path):
    for exhibit in TAGGED:
        code, paper = code_of(exhibit), exhibit.partition(".")[0]
        (tmp_path / f"{exhibit}.py").write_text(re.sub(r"(?m)^ +%", "#", code), encoding="utf-8")
        slugs = [name.partition(".")[2] for name in TAGGED if name.startswith(paper)]
        saved = {f"{paper}.{slug}" for slug in slugs if re.search(SAVING.format(slug), code)}
        assert saved <= {exhibit} or all(name.startswith("rote.fig_partnr") for name in saved)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_exhibit_measures_nothing_for_its_neighbours(tmp_path):
    assert "study.play" not in code_of("games.table_payoffs")
    assert code_of("lookback.binding_address_payload").count("study.sweep(") == 1
    *earlier, last = (path.stem for path in exhibits.find(["lookback.timeline"], tmp_path))
    assert "lookback.answer_pointer" in earlier and last == "lookback.timeline"


def test_an_unknown_exhibit_gets_a_suggestion(capsys):
    assert main(["run", "games.table_payofs"]) == 1
    assert "Did you mean 'games.table_payoffs'" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_makes_that_exhibit_alone(tmp_path):
    assert main(["run", "games.table_payoffs", "--out", str(tmp_path), "-p", "device", "cpu"]) == 0
    assert pd.read_csv(tmp_path / "scorecard.csv").id.tolist() == ["games.table_payoffs"]
    assert "notebooks/games.table_payoffs.ipynb" in (tmp_path / "index.html").read_text()
