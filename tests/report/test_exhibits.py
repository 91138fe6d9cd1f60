import errno
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tomutils import TomutilsError
from tomutils.engine import encode
from tomutils.report import display, plots, verdicts
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, proportions, stretches
from tomutils.storage.cells import to_csv, to_markdown
from tomutils.storage.runs import COLUMNS, EVIDENCE, SIZE

TABLE = pd.DataFrame({"layer": [0, 1], "iia": [0.0, 0.5]})


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def report(out):
    return Report("lookback", SimpleNamespace(out_dir=out, seed=3))


def finding(verdict="measured"):
    return Finding(verdict, "0.5", 2, "toy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_exhibits_of_several_notebooks_share_one_scorecard(out, model):
    first = report(out)
    first.uses("toy", model)
    figure, _ = plots.panels("$title", ["a"])
    first.save("answer_pointer", TABLE, finding("untestable"), items=TABLE, figure=figure)
    first.save("answer_pointer", TABLE, finding("reproduced"), items=TABLE, figure=figure)
    report(out).save("behaviour", TABLE, finding())

    scorecard = pd.read_csv(out / "scorecard.csv")
    assert list(scorecard.columns) == [*COLUMNS, *EVIDENCE, "run_id", "origin", *SIZE]
    assert scorecard.verdict.tolist() == ["measured", "reproduced"]  # in the paper's order
    assert "34–52" in scorecard.paper_value[1]
    assert {path.name for path in (out / "lookback").iterdir()} == {
        *(f"answer_pointer.{suffix}" for suffix in ("csv", "items.csv", "json", "png")),
        *(f"behaviour.{suffix}" for suffix in ("csv", "json", "md")),
    }
    record = json.loads((out / "lookback/answer_pointer.json").read_text())
    assert (record["format"], record["settings"]) == (1, {"seed": 3})
    assert record["models"]["toy"]["dtype"] == "float32"


def test_a_full_disk_leaves_the_earlier_exhibit_whole(out, monkeypatch):
    report(out).save("behaviour", TABLE, finding())
    before, write = contents(out), Path.write_bytes

    def fill_up(path, data):
        write(path, data[:3])
        if "scorecard" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(TomutilsError, match="is full"):
        report(out).save("behaviour", TABLE + 1, finding("reproduced"))
    assert contents(out) == before


def test_not_run_never_replaces_results(out):
    report(out).save("behaviour", TABLE, finding())
    report(out).not_run("behaviour", "Connect.")
    report(out).not_run("timeline", "Connect.")
    assert pd.read_csv(out / "scorecard.csv").verdict.tolist() == ["measured", "not run"]


def test_results_of_a_newer_format_are_not_overwritten(out):
    (out / "lookback").mkdir()
    (out / "lookback/behaviour.json").write_text('{"format": 99, "scorecard": {}}')
    with pytest.raises(TomutilsError, match="newer tomutils"):
        report(out).save("behaviour", TABLE, finding())


def test_text_stays_text(model, monkeypatch):
    table = pd.DataFrame({"said": ["=1+1", " -x", "<b>|*"], "logp": [-1.5, 0, 2]})
    assert to_csv(table).decode().splitlines()[1:3] == ["'=1+1,-1.5", "' -x,0"]
    assert r"\<b\>\|\*" in to_markdown(table)
    assert r"\<i\>" in to_markdown(table.rename(columns={"said": "<i>"}))
    shown = []
    monkeypatch.setattr(display, "display", lambda html: shown.append(html.data))
    display.say("<script>")
    display.show_tokens(encode(model, "<script>"), [0], "<script>")
    assert not any("<script" in html for html in shown)


def test_wilson_intervals_match_hand_worked_values():
    trials = pd.DataFrame({"arm": ["a"] * 10 + ["b"] * 10, "hit": [False] * 15 + [True] * 5})
    none, half = proportions(trials, "hit", ["arm"], "share").itertuples()
    assert (none.share, none.low, none.n) == (0, 0, 10)
    assert none.high == pytest.approx(1.96**2 / (10 + 1.96**2), abs=1e-4)
    assert (half.low, half.high) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    with pytest.raises(TomutilsError, match="1 trials have no value"):
        proportions(pd.DataFrame({"arm": ["a"], "hit": [None]}), "hit", ["arm"], "share")


def test_stretches_follow_the_measured_layers():
    assert stretches([2, 4, 8], [0, 2, 4, 6, 8]) == [(2, 4), (8, 8)]


def test_numpy_numbers_and_own_parameters_are_recorded(tmp_path):
    report = Report("games", SimpleNamespace(out_dir=tmp_path, folder=Path("a"), k=np.arange(2)))
    report.save("fig_scaling", None, Finding("measured", "", np.int64(3), "toy"))
    record = json.loads((tmp_path / "games/fig_scaling.json").read_text())
    assert (record["scorecard"]["n"], record["settings"]) == (3, {"folder": "a", "k": [0, 1]})


def test_a_new_exhibit_or_paper_joins_the_scorecard(tmp_path):
    ours, theirs = (Report(paper, SimpleNamespace(out_dir=tmp_path)) for paper in ("games", "six"))
    theirs.claim("table", "It holds", "0.9", "Table 1")
    for report in (ours, theirs):
        report.save("table", pd.DataFrame({"a": [1]}), Finding("measured", "1", 1, "toy"))
    rows = pd.read_csv(tmp_path / "scorecard.csv", keep_default_na=False)
    assert dict(zip(rows.id, rows.claim, strict=True)) == {
        "games.table": "",
        "six.table": "It holds",
    }


@pytest.mark.parametrize("name", ["../up", "v1.2", ""])
def test_a_name_that_would_be_another_path_is_refused(name, tmp_path):
    with pytest.raises(TomutilsError, match="Name the exhibit"):
        Report("games", SimpleNamespace(out_dir=tmp_path)).not_run(name, "")


def test_an_exhibit_states_its_claim_and_the_papers_value_where_it_stands(out, monkeypatch):
    shown = []
    monkeypatch.setattr(display, "display", lambda html: shown.append(html.data))
    own = report(out)
    own.claim("mine", "A <b> beats B", "0.9", "Table 7")
    own.save("mine", TABLE, finding())
    own.save("unclaimed", TABLE, finding())
    title, caption, _, unclaimed = shown
    assert 'id="lookback.mine"><b>A &lt;b&gt; beats B</b>' in title
    assert '"reading">0.5.</p>' in caption and "<b>Measured</b>" in caption
    assert caption.index("<p>Paper: 0.9. (Table 7)</p>") < caption.index("<details>")
    assert "<b>Origin.</b> Measured." in unclaimed and "aper" not in unclaimed


@pytest.mark.parametrize(
    ("effect", "words"),
    [
        (
            (0.3, 0.2, 0.4),
            "0.30 (95% interval 0.20 to 0.40), which is clearly above 0, and in line",
        ),
        ((0.1, 0.05, 0.15), "clearly above 0, but short of the 0.3 that we sought"),
        ((0.0, -0.1, 0.1), "not clearly above 0, and short of the 0.3 that we sought"),
        ((0.1, -0.2, 0.4), "too uncertain to tell whether it is above 0"),
        ((-0.2, -0.3, -0.1), "the opposite of the claim"),
    ],
)
def test_the_sentence_under_an_exhibit_agrees_with_its_numbers(effect, words):
    claim = verdicts.Claim("the lead, over ten layers", paper_effect=0.3)
    finding = verdicts.judged(claim, verdicts.Evidence(Estimate(*effect, 40)), "", 40, "toy")
    assert finding.reading.startswith("the lead is ") and words in finding.reading


@pytest.mark.parametrize(("low", "verdict"), [(0.1, "reproduced"), (-0.1, "underpowered")])
def test_an_exhibit_is_judged_by_its_row_in_the_table_of_claims(out, low, verdict):
    ours = Report("bip", SimpleNamespace(out_dir=out, seed=0))
    effect, control = Estimate(0.2, low, 0.3, 400), Estimate(0, -0.1, 0.1, 400)
    ours.exhibit("table_main", TABLE, table=TABLE, model="toy", effect=effect, control=control)
    (row,) = pd.read_csv(out / "scorecard.csv").itertuples()
    assert (row.verdict, row.n, row.model) == (verdict, 400, "toy")
    assert f"0.20 [{low:.2f}, 0.30]" in row.our_value
    assert (out / "bip/table_main.items.csv").exists()
