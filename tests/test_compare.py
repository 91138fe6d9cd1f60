from types import SimpleNamespace

import pandas as pd
import pytest
from scipy.stats import ttest_rel
from test_redraw import POINTER, run_with

from tomutils.cli import main
from tomutils.compare import compare
from tomutils.redraw import redraw
from tomutils.report.exhibits import Finding, Report


def saved(folder, model, items, verdict="measured", paper="games", **settings):
    folder.mkdir()
    report = Report(paper, SimpleNamespace(out_dir=folder, model=f"owner/{model}", **settings))
    table = pd.DataFrame({"agent": [model, "Tabular"], "value": [len(model), 0.5]})
    report.save("table_x", table, Finding(verdict, "", 1, model), items=pd.DataFrame(items))
    return folder


def regrets(model, values):
    return {"agent": model, "game": "rps", "episode": range(len(values)), "regret": values}


def test_two_models_are_paired_by_episode(tmp_path, capsys):
    a = saved(tmp_path / "a", "big", regrets("big", [1, 2, 4, 9.5]), "reproduced", seed=0)
    b = saved(tmp_path / "b", "small", regrets("small", [2, 2.5, 7]), "inconclusive", seed=0)
    out = tmp_path / "out"
    assert main(["compare", str(a), str(b), "--out", str(out)]) == 0
    assert "games.table_x  reproduced  inconclusive" in capsys.readouterr().out
    (row,) = pd.read_csv(out / "differences.csv").itertuples()
    expected = ttest_rel([2, 2.5, 7], [1, 2, 4]).confidence_interval()
    assert (row.run, row.minus, row.difference, row.n) == ("b", "a", 1.5, 3)
    assert (row.low, row.high) == pytest.approx(expected)
    shown = [line.split("|")[1:3] for line in (out / "games.table_x.md").read_text().splitlines()]
    labels = [" ".join(map(str.strip, cells)) for cells in shown[2:]]
    assert labels == ["a big", "b small", "a Tabular", "b Tabular"]
    assert pd.read_csv(out / "games.table_x.csv").run.tolist() == ["a", "a", "b", "b"]


def test_another_seeds_episodes_are_not_paired(tmp_path):
    runs = [saved(tmp_path / str(n), "m", regrets("m", [1, 2.5]), seed=n) for n in (0, 1)]
    found = compare(runs, tmp_path / "out")
    assert found.exhibits == ["games.table_x"] and found.differences.empty and found.verdicts.empty


def test_items_with_equal_texts_are_paired_whatever_their_order(tmp_path):
    def items(texts, hits):
        pairs = {"pair": [0, 1, 0, 1], "original_text": [*texts, None, None]}
        return pairs | {"subject": "m", "layer": [0, 0, 1, 1], "hit": hits}

    a = saved(tmp_path / "a", "m", items("xy", [False, False, True, False]), seed=0)
    b = saved(tmp_path / "b", "m", items("zx", [False, True, False, True]), seed=1)
    found = compare([a, b], tmp_path / "out").differences
    assert found[["group", "difference", "n"]].values.tolist() == [
        ["subject m; layer 0", 1, 1],
        ["subject m; layer 1", 0, 1],
    ]
    assert (found.low < 0).all()


def test_three_runs_lie_in_one_panel(tmp_path):
    runs = [run_with(tmp_path / name, name, [0.1 * k, 1]) for k, name in enumerate("abc")]
    (ax,) = redraw(POINTER, runs[0], runs[1:]).axes
    assert [(line.get_linestyle(), line.get_ydata()[0]) for line in ax.lines[:3]] == [
        ("-", 0),
        (":", 0.1),
        ("-.", 0.2),
    ]
    assert compare(runs, tmp_path / "out").exhibits == [POINTER]
    assert (tmp_path / f"out/{POINTER}.png").exists()


def test_what_cannot_be_compared_is_explained(tmp_path, capsys):
    a, b = str(run_with(tmp_path / "a", "m", [0, 1])), str(saved(tmp_path / "b", "m", {"x": [1]}))
    for arguments, message in [
        ([a], "at least two"),
        ([a, b, a], "are the same run"),
        ([a, b], "no exhibit in common"),
        ([a, b, "--out", a], "is one of the runs"),
        ([a] * 7, "At most 6"),
    ]:
        assert main(["compare", *arguments]) == 1
        assert message in capsys.readouterr().err
