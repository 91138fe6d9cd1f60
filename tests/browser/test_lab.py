"""The explorers, the widgets and a run's index.html, in a JupyterLab on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tomutils.commands import runner
from tomutils.report import Finding, Report
from tomutils.storage import index

pytestmark = pytest.mark.slow
OPENING = """
from pathlib import Path
from types import SimpleNamespace
from tomutils import engine
from tomutils.games import Player, lesson
from tomutils.lookback import Story
from tomutils.models import LocalBackend
from tomutils.report import Report

small, layer = engine.load_model("HuggingFaceTB/SmolLM2-135M-Instruct"), 29
story = Story(("Amy", "Ben"), ("jar", "cup"), ("tea", "milk"))
report = Report("games", SimpleNamespace(out_dir=Path("my run")))
study = SimpleNamespace(report=report, lesson=lesson)
"""


def cell_with(number, words):
    cells = nbformat.read(runner.find([number])[0], 4).cells
    (cell,) = (cell for cell in cells if cell.cell_type == "code" and words in cell.source)
    return cell


def run_all(page):
    page.wait_for_function(
        "jupyterapp.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")


def write_a_run(folder):
    folder.mkdir()
    figure, report = Figure((12, 2)), Report("games", SimpleNamespace(out_dir=folder))
    finding = Finding("measured", "0.5", 7, "toy")
    report.save("fig_prompts", pd.DataFrame({"n": [7]}), finding, figure=figure)
    index.write(folder)


def assert_shows_its_figure(frame):
    expect(frame.locator("h1")).to_have_text("Results")
    expect(frame.locator("img")).to_have_js_property("naturalWidth", 12 * 130)
    assert all(
        link.get_attribute("href").startswith("https://") for link in frame.locator("a").all()
    )


@pytest.fixture
def open_in_lab(page, tmp_path):
    """Saves cells as a notebook, and opens that in a JupyterLab that serves `tmp_path`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = [
        f"--port={port}", "--ip=127.0.0.1", f"--IdentityProvider.token={token}", "--no-browser",
        "--allow-root", "--expose-app-in-browser", "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    own = {f"JUPYTER_{name}_DIR": str(tmp_path / ".lab") for name in ("CONFIG", "DATA", "RUNTIME")}
    own["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "jupyterlab", *options]
    server = subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | own, stderr=subprocess.DEVNULL
    )

    def opened(name, cells):
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / name)
        while server.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        page.set_viewport_size({"width": 1280, "height": 4000})  # Lab draws only what is in view
        page.goto(f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}&reset")
        expect(page.locator(".jp-Notebook")).to_be_visible()

    yield opened
    server.terminate()
    server.wait()


def test_the_explorers_work_in_a_notebook_that_was_never_run(page, open_in_lab):
    open_in_lab("stored.ipynb", [cell_with(n, "import explore") for n in ("01", "03", "04")])
    expect(page.get_by_text("choose Trust Notebook")).to_have_count(3)
    page.evaluate("void jupyterapp.commands.execute('notebook:trust')")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.locator(".vega-embed")).to_have_count(3)
    page.locator("[name=layer_]").fill("35")
    page.locator("[name=step_]").fill("3")
    page.locator("[name=player_]").select_option(label="People")
    for words in ("at layer 35", "Step 3. Walks to", "never met that partner"):
        expect(page.locator(".vega-embed svg", has_text=words)).to_have_count(1)


def test_the_widgets_answer_and_the_last_link_opens_the_runs_page(page, open_in_lab, tmp_path):
    write_a_run(tmp_path / "my run")
    patching, playing = (
        cell_with("01", "try_a_patch(").source,
        cell_with("04", "play_against(").source,
    )
    playing = playing.replace("Player(small)", "Player(LocalBackend(small))")
    sources = OPENING, patching, playing, "report.link_to_index()"
    open_in_lab("live.ipynb", list(map(new_code_cell, sources)))
    run_all(page)

    original, donor = (page.get_by_label(name, exact=True) for name in ("Original", "Donor"))
    original.fill("The capital of France is")
    donor.fill("Ann drinks kombucha. Ben drinks kombucha. Cy drinks")
    expect(page.get_by_label("From token")).to_contain_text("Cy")
    page.get_by_role("button", name="Patch", exact=True).click()
    answers = page.locator(".widget-html-content", has_text="Before the patch")
    for words in ("The donor: “kombucha", "Before the patch: “Paris", "After it: “k"):
        expect(answers).to_contain_text(words)
    original.fill("The capital of Italy is")
    expect(answers).to_have_count(0)

    for number in range(1, 9):
        page.get_by_role("button", name="Rock", exact=True).click()
        expect(page.get_by_text(f"Round {number}: you played Rock. It predicted")).to_be_visible()
    page.get_by_role("button", name="Start again").click()
    expect(page.get_by_text("Choose your first move")).to_be_visible()

    page.get_by_role("link", name="All of this run's results").click()
    assert_shows_its_figure(page.frame_locator(".jp-HTMLViewer iframe"))


def test_the_recorders_buttons_stay_still_when_a_task_ends(page, open_in_lab):
    source = """
from tomutils.rote import Recorder
recorder = Recorder("play")
for _ in range(29):
    recorder.play(0)
recorder
"""
    open_in_lab("play.ipynb", [new_code_cell(source)])
    run_all(page)
    up = page.get_by_role("button", name="up", exact=True)
    expect(page.get_by_text("Task 1 of 10, move 30")).to_be_visible()
    place = up.bounding_box()
    for move in (1, 2):
        up.click()
        expect(page.get_by_text(f"Task 2 of 10, move {move} of")).to_be_visible()
        assert up.bounding_box() == place


def test_progress_bars_are_shown_and_leave_nothing_behind(page, open_in_lab, tmp_path):
    source = """
import pathlib, time
from tomutils.progress import progress

with progress("Outer", 10**6) as outer, progress("Inner", 10**6) as inner:
    while not pathlib.Path("seen").exists():
        time.sleep(0.1)
        outer.update(), inner.update()
print("Finished")
"""
    open_in_lab("bars.ipynb", [new_code_cell(source)])
    run_all(page)
    outputs = page.locator(".jp-OutputArea")
    for label in ("Outer:", "Inner:"):
        expect(outputs).to_contain_text(label)
    (tmp_path / "seen").touch()
    expect(outputs).to_have_text("Finished")
    assert outputs.bounding_box()["height"] < 1.5 * outputs.locator("pre").bounding_box()["height"]


def test_a_runs_page_works_alone_as_it_would_from_an_email(page, tmp_path):
    write_a_run(tmp_path / "run")
    page.goto(shutil.copy(tmp_path / "run/index.html", tmp_path / "sent.html").as_uri())
    assert_shows_its_figure(page)
    page.locator("img").click()
    expect(page.locator("img")).to_have_js_property("width", 12 * 130)
