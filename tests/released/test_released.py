"""What the released commits stored still opens. Never regenerate their samples from later code."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import stored

from tomutils.commands import grid
from tomutils.ood.labels import CONFIDENCE, SIMULATION
from tomutils.redraw import redraw
from tomutils.report import Finding, Report
from tomutils.rote.recorder import read_play
from tomutils.storage import index, reference, runs

RELEASE = Path(__file__).parent / "ee156cf"


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "stored/cache"))
    return shutil.copytree(RELEASE / "stored", tmp_path / "stored")


def test_every_cache_answers_without_running_the_model(samples, monkeypatch):
    def computed(*args, **kwargs):
        pytest.fail("A stored value was computed again.")

    version, expected = json.loads((samples / "values.json").read_text())
    monkeypatch.setattr("transformers.__version__", version)  # which is part of every key
    monkeypatch.setattr("torch.addmm", computed)  # which every layer of GPT-2 calls
    assert stored.measure(samples, computed) == expected


def test_a_sweep_finds_its_folder_and_its_run_can_be_redrawn_and_added_to(samples):
    (folder,) = (path.parent for path in samples.glob("sweep/*/job.json"))
    assert [job.folder for job in stored.sweep_jobs(samples / "sweep")] == [folder.resolve()]
    (line, *_) = redraw("lookback.answer_pointer", folder).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 0.25], [1, 0.75]]
    report = Report("lookback", SimpleNamespace(out_dir=folder))
    report.save("behaviour", pd.DataFrame({"a": [1]}), Finding("measured", "new", 1, "toy"))
    assert list(grid.merged_scorecard(samples / "sweep").our_value) == ["=1", "new"]


def test_recorded_play_opens(samples):
    (episode,), short = read_play(samples / "play")
    assert [step["action"] for step in episode.steps] == [step % 6 for step in range(30)]
    assert not short


def test_stored_measurements_without_the_column_of_claims_open(monkeypatch):
    monkeypatch.setenv(reference.VARIABLE, str(RELEASE.parent / "5447c40/reference"))
    (row,) = reference.read_rows("games").values()
    assert (row.value, row.notebooks, row.claims) == ('[[-0.5],[true],"J"]', "04 04a", "")
    assert reference.read_manifest("games").settings == {"seed": 0}


def test_a_run_with_earlier_verdicts_and_tables_keeps_them_and_is_exploratory(tmp_path):
    run = shutil.copytree(RELEASE.parent / "5447c40/run", tmp_path / "run")
    Report("ood", SimpleNamespace(out_dir=run)).not_run("table_fresh_shifts", "Later.")
    rows = pd.read_csv(run / "scorecard.csv")
    assert (
        rows.verdict.tolist() == ["not run", "inconclusive", "measured"] and rows.exploratory.all()
    )
    assert "Inconclusive</b></span> (exploratory)" in index.page(run)
    assert len(runs.records(run)) == 3
    aucs = pd.read_csv(run / "ood/fig_main.csv").groupby("method", sort=False).auc.first()
    drawn = redraw("ood.fig_main", run).axes[0].lines[0].get_xdata()
    assert drawn[0] == pytest.approx(aucs[SIMULATION] - aucs[CONFIDENCE]) and len(drawn) == 8
    assert len(redraw("ood.fig_location_auc", run).axes[0].lines[0].get_xdata()) == 8
