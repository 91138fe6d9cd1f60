"""What needs no model imports neither torch nor transformers."""

import shutil
import subprocess
import sys

from tomutils.storage.files import CHECKOUT

PROGRAM = """
import sys
from benchmarks.uses import all_uses
from tomutils.cli import main

WITH_A_MODEL = {"map_pairs", "steer", "fit_predictor", "ask_stories", "match_with_a_model"}

def check(name):
    assert not {"torch", "transformers"} & sys.modules.keys(), name

for name, use in all_uses().items():
    if use.interface in ("recipes", "readers") and name not in WITH_A_MODEL:
        assert use.prepare(min(use.small, 30), 0)() is not None, name
        check(name)
figures = sys.argv[1]
for command in (["copy", "mine"], ["redraw", figures, *sys.argv[2:]], ["compare", "one", "two"]):
    assert main(command) == 0
    check(command)
"""


def test_readers_games_the_planner_the_search_and_the_commands(tmp_path):
    figures = CHECKOUT / "figures"
    one_a_paper = {path.parent.name: path for path in sorted(figures.glob("*/*.png"))}
    ids = [f"{paper}.{path.stem}" for paper, path in one_a_paper.items()]
    for run in ("one", "two"):
        shutil.copytree(figures / "synthesis", tmp_path / run / "synthesis")
    (tmp_path / "benchmarks").symlink_to(CHECKOUT / "benchmarks")
    command = [sys.executable, "-c", PROGRAM, figures, *ids]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
