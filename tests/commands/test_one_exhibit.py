import ast
import builtins

import pandas as pd
import pytest

from tomutils.cli import main
from tomutils.commands import dataflow, exhibits


@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        (["a = 1", "b = 2", "a = 3", "use(a)"], [2]),
        (["a = 1", "a += 1", "show(a)", "use(a)"], [0, 1]),
        (["a = []", "b = 1", "for i in b: a.append(i)", "use(a)"], [0, 1, 2]),
        (["t = 1", "def f(): return t", "t = 2", "use(f())"], [1, 2]),
        (["t = 1", "if x:\n t = 2\n use(t)"], []),
        (["t = 1", "if x: t = 2", "use(t)"], [0, 1]),
        (["t = 1", "if x: t = 2\nelse: t = 3", "use(t)"], [1]),
        (["i = 1", "use([i for i in x], lambda i: i)"], []),
        (["a = [b]", "for own in a: own.tag = 1", "use(a)"], [0, 1]),
        (["K = 1", "use(t.query('k == @K'))"], [0]),
        (["a = 1", "try: a = f()\nexcept E as e: show(e)", "use(a)"], [0, 1]),
    ],
)
def test_only_what_the_last_statement_rests_on_is_kept(lines, kept):
    last = len(lines) - 1
    assert sorted(dataflow.needed(ast.parse("\n".join(lines)).body, {last})) == [*kept, last]


def code_of(exhibit):
    return "\n".join(c.source for c in exhibits.cut(exhibit)[0].cells if c.cell_type == "code")


@pytest.mark.parametrize("exhibit", exhibits.ids())
def test_a_cut_notebook_defines_every_name_and_saves_no_other_exhibit(exhibit):
    code = code_of(exhibit)
    effects = dataflow._of_block(ast.parse(code).body)
    assert effects.reads | effects.later <= effects.touches | set(dir(builtins))
    siblings = [name for name in exhibits.ids() if name.split(".")[0] == exhibit.split(".")[0]]
    statements = list(exhibits._statements(0, code))
    saved = {name for name in siblings if any(exhibits._saves(s, name) for s in statements)}
    assert saved == {exhibit} or all(name.startswith("rote.fig_partnr") for name in saved)


def test_an_exhibit_measures_nothing_for_its_neighbours():
    assert "study.play" not in code_of("games.table_payoffs")
    assert code_of("lookback.binding_address_payload").count("study.sweep(") == 1
    assert "lookback.answer_pointer" in exhibits.cut("lookback.timeline")[1]


def test_an_unknown_exhibit_gets_a_suggestion(capsys):
    assert main(["run", "games.table_payofs"]) == 1
    assert "Did you mean 'games.table_payoffs'" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_makes_that_exhibit_alone(tmp_path):
    assert main(["run", "games.table_payoffs", "--out", str(tmp_path), "-p", "device", "cpu"]) == 0
    assert pd.read_csv(tmp_path / "scorecard.csv").id.tolist() == ["games.table_payoffs"]
    assert "notebooks/games.table_payoffs.ipynb" in (tmp_path / "index.html").read_text()
