import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tomutils.cli import main
from tomutils.report.manuscript import booktabs
from tomutils.storage.files import CHECKOUT

REFERENCE, POINTER = str(CHECKOUT / "figures"), "lookback.answer_pointer"
AWKWARD = [["name", "value"], [r"[a] 50% & $5_x \input{y} #1 ~^", "-0.5 [-1, 2]"], ["* a--b|", "–"]]


def test_a_figure_is_a_columns_width_with_its_text_editable(tmp_path):
    arguments = ["redraw", REFERENCE, POINTER, "--format", "pdf,SVG", "--out", str(tmp_path)]
    for flags, has_title in ([], True), (["--no-title"], False):
        assert main(arguments + flags) == 0
        svg = ElementTree.parse(tmp_path / f"{POINTER}.svg").getroot()
        texts = " ".join(node.text for node in svg.findall(".//{*}text"))
        assert svg.get("width") == "234pt" and "Layer patched" in texts
        assert ("Answer pointer" in texts) == has_title
    pdf = (tmp_path / f"{POINTER}.pdf").read_bytes()
    assert b"/Type3" not in pdf and b"/FontFile2" in pdf and b"/MediaBox [ 0 0 234 " in pdf


def test_a_table_has_the_rows_that_its_notebook_shows(tmp_path):
    name = "games.table_rps_single_action"
    assert main(["redraw", REFERENCE, name, "--format", "tex", "--out", str(tmp_path)]) == 0
    lines = (tmp_path / f"{name}.tex").read_text().splitlines()
    shown = (CHECKOUT / "figures/games/table_rps_single_action.md").read_text().splitlines()
    assert lines[0] == r"\begin{tabular}{lrrrrr}" and len(lines) == len(shown) + 4
    assert lines[4].split(" & ") == [
        c.strip().replace("\\", "") for c in shown[2].split("|")[1:-2]
    ] + [shown[2].split("|")[-2].strip().replace("\\", "") + r" \\"]


def test_users_text_is_escaped():
    first, second = booktabs(AWKWARD).splitlines()[4:6]
    assert first.startswith(r"{}[a] 50\% \& \$5\_x {\textbackslash}input\{y\} \#1")
    assert second.startswith(r"{}* a-{}-b\textbar{}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs a TeX installation")
def test_such_a_table_compiles(tmp_path):
    opening = (
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs}\begin{document}"
    )
    (tmp_path / "t.tex").write_text(opening + booktabs(AWKWARD) + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([POINTER, "--format", "eps"], "'eps'"),
        ([POINTER, "--format", "tex"], "is a figure. Add pdf"),
        (["games.table_payoffs", "--format", "pdf"], "is a table. Add tex"),
        ([POINTER, "--width", "85"], "2.5 to 20 inches"),
    ],
)
def test_a_bad_request_is_explained(tmp_path, capsys, flags, message):
    assert main(["redraw", REFERENCE, *flags, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
