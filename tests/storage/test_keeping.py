"""Results that were made under other settings stay."""

import json
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from tomutils import games, lookback, rote
from tomutils.compare import compare
from tomutils.report import Finding, Report
from tomutils.storage import index


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_all(value, slug="table_x", paper=games, **parameters):
    """Saves one exhibit as a notebook would, and returns its folder."""
    given = {"size": None, "live": False, "seed": 0, "out_dir": None} | parameters
    settings = paper.Settings.from_notebook(given)
    report = Report(settings.stored_under, settings)
    report.save(slug, pd.DataFrame({"value": [value]}), Finding("measured", str(value), 1, "toy"))
    return settings.out_dir


def value_in(folder):
    return pd.read_csv(folder / "games/table_x.csv").value.item()


def test_each_set_of_settings_gets_a_default_folder_of_its_own():
    folders = [run_all(1), run_all(2, live=True), run_all(3, live=True, seed=1)]
    assert list(map(str, folders)) == ["runs/quick", "runs/quick-2", "runs/quick-3"]
    assert list(map(value_in, folders)) == [1, 2, 3]
    assert [run_all(4, live=True), run_all(5)] == [folders[1], folders[0]]
    assert list(map(value_in, folders)) == [5, 4, 3]
    assert run_all(6, paper=lookback, live=True) == folders[0]  # which has nothing of that paper
    assert {rote.Settings(out_dir=own).play_folder for own in folders} == {folders[0] / "play"}


def test_a_named_folder_keeps_what_other_settings_made_as_a_run_of_its_own():
    out = run_all(1, out_dir="mine", live=True)
    run_all(2, out_dir="mine", live=True, use_cache=False)
    assert not (out / "earlier").exists()
    run_all(3, out_dir="mine", live=True, seed=1)
    (earlier,) = (out / "earlier").iterdir()
    assert (value_in(earlier), value_in(out)) == (2, 3) and (earlier / "index.html").exists()
    assert compare([earlier, out], Path("both")).settings.values.tolist() == [
        ["games", "seed", "0", "1"]
    ]


def test_each_result_says_whether_it_was_stored_or_measured():
    run_all(1, "table_live", out_dir="mine", live=True)
    index.write(out := run_all(2, "table_stored", out_dir="mine"))
    origins = ["measured, size quick", "stored, size cpu"]
    assert pd.read_csv(out / "scorecard.csv").origin.tolist() == origins
    page = BeautifulSoup((out / "index.html").read_text(encoding="utf-8"), "html.parser")
    assert [
        row.find(class_="aside").text.strip("()") for row in page.select(".exhibit > summary")
    ] == origins
    assert json.loads((out / "games/table_stored.json").read_text())["settings"]["size"] == "cpu"


def test_a_timeline_has_the_origin_of_the_curves_that_it_reads():
    curve = {"subject": "m", "n_layers": 2, "series": "full residual", "layer": [0, 1], "n": 12}
    live, stored = (
        lookback.Study(lookback.Settings.from_notebook({"live": flag, "out_dir": "mine"}))
        for flag in (True, False)
    )
    table = pd.DataFrame(curve | {"iia": [0, 1]})
    live.report.save("answer_pointer", table, Finding("measured", "", 12, "m"))
    lookback.timeline.save_timeline(stored, {"answer_pointer": "Pointer"})
    assert set(pd.read_csv("mine/scorecard.csv").origin) == {"measured, size quick"}
