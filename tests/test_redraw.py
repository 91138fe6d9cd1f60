import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tomutils import TomutilsError
from tomutils.cli import main
from tomutils.lookback.figures import curves_figure, paper_peak, paper_window
from tomutils.ood import calibration
from tomutils.ood.figures import SIMULATION
from tomutils.redraw import DRAWINGS, figure_ids, redraw
from tomutils.report import plots
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding, claims
from tomutils.report.plots import png_of
from tomutils.storage.files import CHECKOUT

REFERENCE = CHECKOUT / "figures"
WITHOUT_NUMBERS = {"lookback.bigtom_query_character_oi"}  # no subject has a pair
POINTER = "lookback.answer_pointer"


def run_with(folder, subject, iia):
    table = pd.DataFrame({"subject": subject, "series": "full residual", "iia": iia, "n": 12})
    table = table.assign(n_layers=len(iia), layer=range(len(iia)), low=0.0, high=1.0)
    shaded, peak = paper_window("answer_pointer"), paper_peak("answer_pointer")
    figure = curves_figure("My title", table, shaded, "Up to layer", peak)
    report = Report("lookback", SimpleNamespace(out_dir=folder))
    folder.mkdir()
    report.save("answer_pointer", table, Finding("measured", "", 12, subject), figure=figure)
    return folder


def test_a_redrawn_figure_is_the_saved_one(tmp_path):
    run = run_with(tmp_path / "a", "=NA", [0.0, 0.5])
    assert png_of(redraw(POINTER, run)) == (run / "lookback/answer_pointer.png").read_bytes()


def test_another_model_is_overlaid_at_the_same_relative_depth(tmp_path):
    first = run_with(tmp_path / "a", "deep", [0.0, 0.25, 0.5, 1.0])
    figure = redraw(POINTER, first, over=run_with(tmp_path / "b", "shallow", [0.1, 0.9]))
    (ax,) = figure.axes
    ours, theirs = ax.lines[:2]
    assert ours.get_xydata().tolist() == [[0, 0], [1, 0.25], [2, 0.5], [3, 1]]
    assert theirs.get_xydata().tolist() == [[0.5, 0.1], [2.5, 0.9]]
    assert (ours.get_linestyle(), theirs.get_linestyle()) == ("-", ":")
    assert "shallow is drawn in the panel of deep" in " ".join(figure.artists[0].get_text().split())


def test_every_figure_has_a_drawing():
    papers = "ood", "bip", "games", "rote", "synthesis"
    ids = {f"{paper}.{slug}" for paper in papers for slug in claims(paper).index}
    stored = {f"{path.parent.name}.{path.stem}" for path in REFERENCE.glob("*/*.png")}
    unstored = {"lookback.own_map", *WITHOUT_NUMBERS}
    assert {name for name in ids if ".fig_" in name} | stored | unstored == set(DRAWINGS)


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return shutil.copytree(REFERENCE, tmp_path_factory.mktemp("runs") / "twin")


def test_a_calibration_that_was_saved_without_its_points_is_drawn_from_its_items(tmp_path):
    names = {
        "method": SIMULATION,
        "scores": "raw",
        "prompts": "shifted",
        "task": "T",
        "setting": "S",
    }
    items = pd.DataFrame({"correct": [True, True, True, False] * 5, "p": 0.9, "weight": 1.0})
    items = items.assign(**names, subject="toy")
    report = Report("ood", SimpleNamespace(out_dir=tmp_path))
    errors, finding = calibration.table(items), Finding("measured", "", 20, "toy")
    report.save("fig_calibration", errors, finding, items=items, figure=plots.empty("Title", ""))
    lines = [line for ax in redraw("ood.fig_calibration", tmp_path).axes for line in ax.lines]
    (points,) = (line.get_xydata() for line in lines if line.get_label() == "shifted")
    assert points.ravel().tolist() == pytest.approx([0.9, 0.75])
    (tmp_path / "ood/fig_calibration.items.csv").unlink()
    with pytest.raises(TomutilsError, match=r"items\.csv is missing"):
        redraw("ood.fig_calibration", tmp_path)


def marks(figure):
    """What stands for numbers. An empty panel has its axes switched off."""
    axes = [ax for ax in figure.axes if ax.axison]
    cells = sum(np.size(drawn.get_array()) for ax in axes for drawn in ax.collections)
    return cells + sum(len(ax.lines + ax.patches) for ax in axes)


def test_an_empty_figure_has_no_marks():
    assert marks(plots.empty("Title", "No data")) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", figure_ids(REFERENCE))
def test_the_reference_run_can_be_overlaid_on_its_twin(name, twin):
    alone, both = redraw(name, REFERENCE), redraw(name, REFERENCE, over=twin)
    if DRAWINGS[name].beside:
        assert marks(alone) or name in ("games.fig_prompts", "rote.fig_scripts")  # text, pictures
        assert [ax.get_title() for ax in both.axes] == ["figures", "twin"]
    else:
        assert marks(both) > marks(alone) > 0


def test_a_long_heading_stays_inside_its_figure(tmp_path):
    subject = "a model with a very long name, tuned on " + "many stories, " * 6 + "at last"
    figure = redraw(POINTER, run_with(tmp_path / "a", subject, [0.0, 0.5]))
    figure.draw_without_rendering()
    assert "at last" in " ".join(figure.axes[0].get_title().split())
    assert figure.get_tightbbox().x0 >= 0
    assert figure.get_tightbbox().x1 <= figure.get_figwidth()


def test_the_command_names_what_it_cannot_draw(tmp_path, capsys):
    run, out = run_with(tmp_path / "a", "toy", [0.0, 1.0]), str(tmp_path / "out")
    assert main(["redraw", str(run), "--out", out]) == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == [f"{POINTER}.png"]
    assert main(["redraw", str(run), "lookback.answer_pointr", "--out", out]) == 1
    assert f"Did you mean '{POINTER}'" in capsys.readouterr().err
    assert main(["redraw", str(tmp_path / "nowhere")]) == 1
    assert "holds no exhibits" in capsys.readouterr().err
    (run / "lookback/answer_pointer.csv").write_text("a,b\n1,2\n")
    assert main(["redraw", str(run), "--out", out]) == 1
    assert "does not hold this figure's columns" in capsys.readouterr().err


def test_a_figure_that_became_a_table_is_neither_drawn_nor_an_error(tmp_path):
    for run in "ab":
        (tmp_path / run / "lookback").mkdir(parents=True)
        for name in (POINTER, *WITHOUT_NUMBERS):
            for path in REFERENCE.glob(f"{name.replace('.', '/')}.*"):
                shutil.copy(path, tmp_path / run / "lookback")
    a, b, out = (str(tmp_path / name) for name in ("a", "b", "out"))
    assert figure_ids(a) == [POINTER]
    assert main(["redraw", a, "--out", out]) == main(["compare", a, b, "--out", out]) == 0
    assert all((tmp_path / "out" / f"{name}.md").exists() for name in WITHOUT_NUMBERS)


def test_one_model_can_be_drawn_alone(tmp_path, capsys):
    assert len(redraw(POINTER, REFERENCE).axes) == 2
    (ax,) = redraw(POINTER, REFERENCE, model="HuggingFaceTB/SmolLM3-3B").axes
    assert ax.get_title().startswith("SmolLM3-3B")
    command = ["redraw", str(REFERENCE), POINTER, "--out", str(tmp_path), "--model"]
    assert main([*command, "SmolLM3-3B"]) == 0 and main([*command, "SmolLM3-3b"]) == 1
    assert "Did you mean 'SmolLM3-3B'" in capsys.readouterr().err


def test_an_illustration_that_was_saved_with_items_is_still_drawn(tmp_path):
    (tmp_path / "bip").mkdir()
    shutil.copy(REFERENCE / "bip/fig_posterior.csv", tmp_path / "bip")
    record = json.loads((REFERENCE / "bip/fig_posterior.json").read_text(encoding="utf-8"))
    pd.DataFrame(record.pop("pictured")).to_csv(
        tmp_path / "bip/fig_posterior.items.csv", index=False
    )
    (tmp_path / "bip/fig_posterior.json").write_text(json.dumps(record))
    earlier, now = (png_of(redraw("bip.fig_posterior", run)) for run in (tmp_path, REFERENCE))
    assert earlier == now
