from itertools import product
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy.stats import ttest_rel
from test_redraw import POINTER, run_with

from tomutils import TomutilsError
from tomutils.cli import main
from tomutils.compare import compare
from tomutils.redraw import redraw
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding, Keys

EPISODES = Keys(["agent", "game"], ["episode"])


def saved(folder, model, items, verdict="measured", keys=EPISODES, **settings):
    folder.mkdir()
    report = Report("games", SimpleNamespace(out_dir=folder, model=f"owner/{model}", **settings))
    table = pd.DataFrame({"agent": [model, "Tabular"], "value": [len(model), 0.5]})
    report.save(
        "table_x", table, Finding(verdict, "", 1, model), items=pd.DataFrame(items), keys=keys
    )
    return folder


def regrets(model, values):
    return {"agent": model, "game": "rps", "episode": range(len(values)), "regret": values}


def test_two_models_are_paired_by_episode(tmp_path, capsys):
    a = saved(tmp_path / "a", "big", regrets("big", [1, 2, 4, 9.5]), "reproduced", seed=0)
    b = saved(tmp_path / "b", "small", regrets("small", [2, 2.5, 7]), "underpowered", seed=0)
    out = tmp_path / "out"
    assert main(["compare", str(a), str(b), "--out", str(out)]) == 0
    assert "games.table_x  reproduced  underpowered" in capsys.readouterr().out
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

    keys = Keys(["subject", "layer"], ["pair"])
    a = saved(tmp_path / "a", "m", items("xy", [False, False, True, False]), keys=keys, seed=0)
    b = saved(tmp_path / "b", "m", items("zx", [False, True, False, True]), keys=keys, seed=1)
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
    a, b = (
        str(run_with(tmp_path / "a", "m", [0, 1])),
        str(saved(tmp_path / "b", "m", {"x": [1]}, keys=None)),
    )
    for arguments, message in [
        ([a], "at least two"),
        ([a, b, a], "are the same run"),
        ([a, b], "no exhibit in common"),
        ([a, b, "--out", a], "is one of the runs"),
        ([a] * 7, "At most 6"),
    ]:
        assert main(["compare", *arguments]) == 1
        assert message in capsys.readouterr().err


def test_the_settings_that_differ_come_first(tmp_path, capsys):
    a = saved(tmp_path / "a", "big", regrets("big", [1]), "reproduced", seed=0, rounds=100)
    b = saved(tmp_path / "b", "small", regrets("small", [2]), seed=0, rounds=16)
    capsys.readouterr()
    assert main(["compare", str(a), str(b), "--out", str(tmp_path / "out")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        printed.startswith("Settings that differ:") and "seed" not in printed.split("Compared")[0]
    )
    assert "games model owner/big owner/small games rounds 100 16 Verdicts that differ" in printed
    assert pd.read_csv(tmp_path / "out/settings.csv").setting.tolist() == ["model", "rounds"]


def test_a_predictor_is_not_averaged_with_its_baselines(tmp_path):
    names = ["model", "Repeat last", "Frequency table"]
    items = pd.DataFrame(
        product(names, ["bot"], range(3)), columns=["predictor", "partner", "episode"]
    )
    for run, loss in (("a", 0), ("b", 0.3)):
        own = items.assign(accuracy=0.6 + items.episode / 10 - loss * (items.predictor == "model"))
        report = Report("games", SimpleNamespace(out_dir=tmp_path / run))
        report.save("table_predicting_people", own, Finding("measured", "", 3, "m"), items=own)
    found = compare([tmp_path / "a", tmp_path / "b"], tmp_path / "out").differences
    assert found.group.tolist() == [f"predictor {name}; partner bot" for name in names]
    assert found.difference.tolist() == pytest.approx([-0.3, 0, 0])


def test_items_that_their_keys_leave_alike_are_not_averaged(tmp_path):
    keys = Keys(["agent"], ["game"])
    runs = [saved(tmp_path / name, "m", regrets("m", [1, 2]), keys=keys) for name in "ab"]
    found = compare(runs, tmp_path / "out")
    assert found.differences.empty and "share their agent, game" in found.problems[0]
    with pytest.raises(TomutilsError, match="Did you mean 'episode'"):
        saved(tmp_path / "c", "m", regrets("m", [1]), keys=Keys([], ["episod"]))
