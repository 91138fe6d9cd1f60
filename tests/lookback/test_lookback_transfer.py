"""A subspace on other stories, and further pairs at a curve's best layer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import toys

from tomutils.lookback import CausalToM, Experiment, Settings, Study, pairs, rev, transfer
from tomutils.lookback.curves import FULL
from tomutils.lookback.transfer import FOREIGN, OWN
from tomutils.redraw import redraw
from tomutils.report.verdicts import claim_of, decide

POINTER = Experiment(
    original=lambda d: d.story.ask(d.i, d.i), counterfactual=rev, patch={"LAST": "answer_pointer"}
)


@pytest.fixture
def study(checkpoint, tmp_path, monkeypatch):
    """Every pair counts as solved."""
    monkeypatch.setattr(pairs, "_solved", lambda subject, experiment, drawn: drawn)
    given = {"model": checkpoint, "tuned_base": checkpoint, "tune_steps": 1, "shots": 0}
    return Study(
        Settings(**given, bigtom_pairs=11, dtype="float32", layer_step=1, out_dir=tmp_path)
    )


@pytest.mark.parametrize(
    ("own", "foreign", "verdict"),
    [
        (0.9, 0.1, "reproduced"),
        (0.9, 0.9, "not reproduced"),
        (0.9, 0.65, "reproduced, smaller"),
        (0.0, 0.0, "untestable"),
    ],
    ids=["apart", "shared", "overlapping", "no subspace"],
)
def test_the_verdict_on_made_up_hits(own, foreign, verdict):
    trials = pd.concat(
        pd.DataFrame({"pair": range(40), "hit": np.arange(40) < 40 * iia}).assign(
            stories=kind, series=series
        )
        for kind in "ab"
        for series, iia in {FULL: 0.9, OWN: own, FOREIGN: foreign}.items()
    )
    found = transfer.evidence(trials, "pretrained")
    assert decide(claim_of("lookback.subspace_transfer"), found)[0] == verdict


def test_each_kind_gets_the_others_subspace_on_pairs_that_taught_neither(
    study, monkeypatch, tmp_path
):
    three, taught, learn = replace(POINTER, task=CausalToM(size=3)), [], transfer._mask

    def noted(subject, experiment, lessons, layer):
        taught.extend(pair.original.text for pair in lessons)
        mask = learn(subject, experiment, lessons, layer)
        kept = mask.kept[layer, "LAST"]
        kept[:], kept[: experiment.task.size] = False, True
        return mask

    monkeypatch.setattr(transfer, "_mask", noted)
    transfer.exhibit_transfer(study, {"two": (POINTER, POINTER), "3": (three, three)})
    table = pd.read_csv(tmp_path / "lookback/subspace_transfer.csv")
    assert table["rank"].fillna(0).tolist() == [0, 2, 3, 0, 3, 2]
    assert table.n.tolist() == [11] * 6 and table.layer.nunique() == 1
    tested = pd.read_csv(tmp_path / "lookback/subspace_transfer.items.csv").original_text.dropna()
    assert len(taught) == 20 and len(tested) == 22 and not set(taught) & set(tested)
    assert len(redraw("lookback.subspace_transfer", tmp_path).axes[0].get_xticks()) == 2


def test_only_the_best_layer_gets_the_further_pairs(study):
    sweep = study.sweep_one(study.subjects[0], POINTER, n=4, at_best=9)
    assert sorted(sweep.curve().n) == [4] * (toys.LAYERS - 1) + [9]
    assert sweep.n == len(sweep.held_out()) == 9
