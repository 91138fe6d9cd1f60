"""`python -m benchmarks.gpu`, on a simulated card and a tiny model."""

import csv
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata

import fake_gpu
import pytest
import torch
from packaging.requirements import Requirement

from benchmarks import gpu, gpu_rows, random_models, sampling, subspaces
from benchmarks.random_models import SHAPES, Shape
from tomutils import engine
from tomutils.storage.files import CHECKOUT

TINY = Shape("qwen2", 2, 64, 96, 2, 1, 300, ("float32",))
CHECKS = ["scores", "patches", "head patches", "generation", "DAS", "tuning step"]
SWEEPS = "last_token_sweep", "head_sweep"
BARE_RUN = f"""
import runpy, fake_gpu
from benchmarks import gpu_rows, sampling, subspaces
from benchmarks.random_models import SHAPES, Shape

SHAPES["tiny"] = {TINY._replace(precisions=("bfloat16", "float16"))}
sampling.LENGTH, subspaces.STEPS, gpu_rows.REPEATS = 3, 1, 1
with fake_gpu.cuda(bfloat16=True):
    runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """It gives the complaint, if any, and the rows."""
    monkeypatch.setitem(SHAPES, "tiny", TINY)
    monkeypatch.setattr(sampling, "LENGTH", 3)
    monkeypatch.setattr(subspaces, "STEPS", 2)
    monkeypatch.setattr(gpu_rows, "REPEATS", 1)

    def run(*models):
        with fake_gpu.cuda():
            complaint = gpu.main(["--out", str(tmp_path / "gpu.csv"), "--models", "tiny", *models])
        return complaint, read(tmp_path / "gpu.csv")

    return run


def test_it_checks_the_engine_and_then_times_it_beside_every_peer(run):
    complaint, rows = run("Llama-3.1-8B")
    assert complaint is None and {row["card"] for row in rows} == {"simulated"}
    too_large = [row["note"] for row in rows if row["model"] == "Llama-3.1-8B"]
    assert too_large == ["the card lacks bfloat16", "it does not fit", "it does not fit"]
    rows = [row for row in rows if row["model"] == "tiny"]
    assert [(row["task"], row["result"]) for row in rows[:6]] == [(c, "agrees") for c in CHECKS]
    peers = "plain hooks", gpu_rows.OWN_CACHE, "TransformerLens", "nnsight"
    assert [(row["task"], row["peer"], row["result"]) for row in rows[6:]] == [
        *((task, peer, "agrees") for task in (*SWEEPS, "das_training") for peer in peers),
        *(("batch_sampling", peer, "") for peer in ("transformers.generate", peers[1])),
    ]
    for row in rows[6:]:
        ratio = float(row["peer_seconds"]) / float(row["engine_seconds"])
        assert float(row["speedup"]) == pytest.approx(ratio, rel=0.02)
    assert [row["target"] for row in rows if row["target"]] == ["10"] * 4 + ["1"]


def without_patches(usual):
    return lambda model, runs: usual(model, [run.prompt for run in runs])


def with_runs_reversed(usual):
    return lambda model, runs, *rest, **options: usual(model, runs[::-1], *rest, **options)


def with_half_the_gradient(usual):
    return lambda *given: [(logp + logp.detach()) / 2 for logp in usual(*given)]


def test_each_check_fails_on_an_engine_that_is_wrong(run, monkeypatch):
    for name, fault in (
        ("score", with_runs_reversed),
        ("logits", without_patches),
        ("generate", with_runs_reversed),
        ("answer_logp", with_half_the_gradient),
    ):
        monkeypatch.setattr(engine, name, fault(getattr(engine, name)))
    monkeypatch.setattr(gpu_rows, "timed", lambda _: [])
    complaint, _ = run()
    assert complaint.splitlines() == [f"DISAGREES: {task}, tiny in float32" for task in CHECKS]


def test_an_error_in_the_engine_is_a_failure(run, monkeypatch):
    monkeypatch.setattr(engine, "logits", lambda *_: 1 / 0)
    complaint, rows = run()
    assert [row["result"] for row in rows] == ["agrees", "FAILED", "FAILED"]
    assert complaint.startswith("FAILED: checks") and "ZeroDivisionError" in rows[-1]["note"]


@pytest.mark.parametrize("stage", ["checked", "timed"])
def test_when_time_runs_out_it_stops_and_keeps_what_it_has(stage, run, monkeypatch):
    def endless(_):
        yield {"task": "first", "result": "agrees"}
        seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0.01)
        assert 0 < seconds_left < 8 * 60
        time.sleep(60)

    monkeypatch.setattr(gpu_rows, "checked", lambda _: [{"result": "agrees"}])
    monkeypatch.setattr(gpu_rows, stage, endless)
    complaint, rows = run()
    assert rows[-2]["task"] == "first" and rows[-1]["note"] == "the time ran out"
    assert bool(complaint) == (stage == "checked")


def test_it_refuses_an_unknown_model_and_a_machine_without_a_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA card" in gpu.main([])
    assert "Choose from: SmolLM2-135M" in gpu.main(["--models", "gpt2"])


def test_the_shapes_have_the_published_numbers_of_weights():
    found = [random_models._network(name, "float16", "meta").num_parameters() for name in SHAPES]
    assert found == [134_515_008, 1_543_714_304, 3_075_098_624, 8_030_261_248]


def link_packages(names, site):
    """Put these installed distributions, and what they require, into the folder `site`."""
    for name in names:
        own = metadata.distribution(name)
        parts = {file.parts[0] for file in own.files} - {"..", "__pycache__"}
        new = [part for part in parts if not (site / part).exists()]
        for part in new:
            (site / part).symlink_to(own.locate_file(part))
        needs = map(Requirement, own.requires or [] if new else [])
        link_packages([n.name for n in needs if not n.marker or n.marker.evaluate()], site)


@pytest.mark.slow
def test_it_needs_only_the_listed_packages_and_a_simulation_writes_no_gpu_csv(tmp_path):
    manual = (CHECKOUT / "docs/performance.md").read_text(encoding="utf-8")
    (site := tmp_path / "site").mkdir()
    listed = shlex.split(re.search(r"pip install (torch .*)", manual)[1])
    link_packages([Requirement(need).name for need in listed], site)
    for name in ("tomutils", "benchmarks"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.csv"))
    shutil.copy(CHECKOUT / "tests/fake_gpu.py", tmp_path)
    environment = {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-S", "-c", BARE_RUN, "--models", "tiny"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "benchmarks/gpu.csv").exists()
    (written,) = tmp_path.glob("tmp*/gpu.csv")
    absent = {row["peer"] for row in read(written) if row["result"] == "skipped"}
    assert absent == {"TransformerLens", "nnsight"}
