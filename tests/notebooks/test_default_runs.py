"""What a reader does in a default run loads no large model, and raises no warning."""

import re

import pandas as pd
import pytest
from cells import code_of, run
from transformers import AutoModelForCausalLM

from tomutils import report
from tomutils.rote import SEARCH, Recorder

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning:tomutils")]


@pytest.fixture(autouse=True)
def no_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda name, **_: pytest.fail(f"It loads {name}.")
    )


def test_recorded_play_gets_the_search_and_people_are_compared_on_the_same_matches():
    cells = code_of("05a", ["rote.fig_people_games", "rote.fig_human_accuracy"])
    cells = cells[: 1 + next(i for i, cell in enumerate(cells) if "fig_human_accuracy" in cell)]
    below = 1 + next(i for i, cell in enumerate(cells) if "Recorder(settings" in cell)
    names = run(cells[:below], {})
    recorder = Recorder(names["settings"].play_folder, seed=0)
    for _ in range(30):
        recorder.play(0)
    out = run(cells[below:], names)["settings"].out_dir

    row = pd.read_csv(out / "scorecard.csv", index_col="id").loc["rote.fig_human_accuracy"]
    assert (row.verdict, row.model) == ("measured", SEARCH)
    assert row.our_value == "multi-step accuracy 1.00"
    people = pd.read_csv(out / "rote/fig_people_games.csv").query("task == 'people'")
    assert set(people.n) == {14}
    assert people.set_index("method").accuracy["Frequency table"] == pytest.approx(0.72, abs=0.005)


def test_a_new_text_in_03a_asks_before_it_loads_the_reader(monkeypatch):
    boxes, said = [], []
    monkeypatch.setattr(report, "try_it", lambda *box: boxes.append(box))
    parameters, opening, *cells = code_of("03a", ["bip.table_free_text"])
    first = next(i for i, cell in enumerate(cells) if "reading.stories(1" in cell)
    run([parameters, opening, *cells[first:-2]], {})["say"] = said.append
    ((answer, example),) = boxes
    answer(example)
    answer(f"Ann is at home. {example}")
    assert re.match(r"P\(a\) = ", said[0]) and "Set LOAD_READER = True" in said[1]
