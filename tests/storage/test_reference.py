"""Recording, replaying and verifying, with a short notebook that runs in this process."""

import json
import re
import shutil
import subprocess
from functools import partial

import fake_gpu
import nbformat
import pandas as pd
import pytest
import torch
import toys
from nbformat.v4 import new_code_cell, new_notebook

from scripts.figures import require_committed_claims
from scripts.record import record
from tomutils import TomutilsError, cli, engine
from tomutils.commands import runner, verify
from tomutils.commands.parameters import Parameters
from tomutils.engine import hardware, loading
from tomutils.engine.measuring import difference
from tomutils.models import tuning
from tomutils.report import Finding
from tomutils.storage import downloads, reference, runs

PARAMETERS = """size = "quick"
live = False
model = None
seed = 0
out_dir = None
episodes = None
tuned_base = None
tune_steps = None
"""
CODE = """
import pandas as pd
from tomutils import engine
from tomutils.games import Settings, Study
from tomutils.report import Finding

settings = Settings.from_notebook(globals(), "04")
study = Study(settings)
subject = study.loader.load(settings.model)
prompts = [f"Amy fills jar {n} with" for n in range(settings.episodes)]
patched = [engine.Run(engine.encode(subject, p), [engine.freeze(1, 0)]) for p in prompts]
logp = [own.logp["tea"] for own in engine.score(subject, patched, ["tea", "milk"])]
texts = engine.generate(subject, prompts[:1] * 2, max_new_tokens=3, temperature=1.0)
played = study.play(study.backend(settings.model), study.matches(["ipd"], ["cycle"], 1), 2)
by_tuned = {}
for shipped in (True, False):
    adapter = study.loader.tune(settings.tuned_base, [[("Amy has", "tea")]] * 2, shipped)
    tuned = study.loader.load(settings.tuned_base, "tuned", adapter=adapter)
    by_tuned[shipped] = [own.logp["tea"] for own in engine.score(tuned, prompts, ["tea"])]
study.report.save("table_toy", pd.DataFrame({"logp": logp}), Finding("measured", "", 1, "toy"))
"""


class Lab:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.path = folder, monkeypatch, folder / "04_toy.ipynb"
        self.toy = str(toys.save(toys.model("llama", max_position_embeddings=2048), folder / "toy"))
        self.stored = {"model": self.toy, "tuned_base": self.toy, "episodes": 5}
        self.loads = 0
        self.write(CODE)
        real = loading.placement

        def counted(*args):
            self.loads += 1
            return real(*args)

        monkeypatch.setattr(downloads, "needed", set())  # as in a new kernel
        monkeypatch.setenv("TOMUTILS_CACHE", str(folder / "cache"))
        monkeypatch.setenv(reference.VARIABLE, str(folder / "store"))
        monkeypatch.setattr(loading, "placement", counted)
        monkeypatch.setattr(runner, "execute", self.execute)

    def execute(self, notebook, values, *rest, **options):
        with runs.variables(**runs.naming(notebook)):
            self.run(**values)

    def write(self, code):
        self.code = code
        cells = [new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}), new_code_cell(code)]
        spec = {"name": "python3", "language": "python", "display_name": "Python"}
        nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": spec}), self.path)

    def run(self, **values):
        self.loads, names = 0, {}
        exec(PARAMETERS, names)
        names |= {"out_dir": self.folder / "out"} | values
        exec(self.code, names)
        return names

    def record(self, **values):
        record("games", [self.path], "cpu", self.stored | values)

    def move(self):
        """To a machine that has nothing cached."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def verify(self, *flags):
        return cli.main(["verify", str(self.path), *flags])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A lab's folder, and a copy of its store. That names the folder, so every test works there."""
    folder, kept = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("kept") / "store"
    with pytest.MonkeyPatch.context() as monkeypatch:
        Lab(folder, monkeypatch).record()
    return folder, shutil.copytree(folder / "store", kept)


@pytest.fixture
def lab(recorded, monkeypatch):
    folder, store = recorded
    shutil.rmtree(folder)
    shutil.copytree(store, folder / "store")
    return Lab(folder, monkeypatch)


def test_a_default_run_gives_the_live_values_without_any_weights_and_says_so(lab):
    stored = lab.run()
    assert lab.loads == 0
    made = json.loads((lab.folder / "out/games/table_toy.json").read_text())["measurements"]
    assert (made["size"], made["models"], made["live"]) == ("cpu", ["toy"], 0)
    live = lab.run(live=True, **lab.stored)
    assert lab.loads and len(stored["logp"]) == 5
    assert stored["logp"] == pytest.approx(live["logp"], abs=1e-5)
    assert stored["texts"] == live["texts"] and len(set(live["texts"])) == 2
    pd.testing.assert_frame_equal(stored["played"], live["played"], atol=1e-5)
    assert "measurements" not in json.loads((lab.folder / "out/games/table_toy.json").read_text())


@pytest.mark.parametrize("change", [{"seed": 1}, {"episodes": 4}])
def test_another_seed_or_count_changes_only_that_at_the_stored_size(lab, change):
    stored = dict(lab.run()["settings"])
    with pytest.raises(TomutilsError, match="needs new measurements"):
        lab.run(**change)
    assert lab.loads == 0
    names = lab.run(**lab.stored | change, size="cpu")
    assert names["study"].report.replay is None and dict(names["settings"]) == stored | change


def test_a_changed_models_answers_are_not_called_stored(lab):
    names = lab.run()
    with toys.hooks(names["subject"], lambda layer, out: out + 1):
        engine.score(names["subject"], ["Amy has"], ["tea"])
    names["study"].report.save("table_mine", pd.DataFrame(), Finding("measured", "", 1, "toy"))
    origins = pd.read_csv(lab.folder / "out/scorecard.csv").origin.tolist()
    assert origins == ["stored and measured, size cpu", "stored, size cpu"]


def test_a_notebook_without_the_parameter_live_measures_as_it_did(lab):
    lab.code = "del live\n" + CODE.replace(', "04")', ")")
    assert lab.run(**lab.stored)["study"].report.replay is None


def test_a_changed_prompt_is_measured_and_fails_verification(lab, capsys):
    assert lab.verify("--all") == 0
    assert "games, trained again" in capsys.readouterr().out
    lab.write(CODE.replace("fills", "filled"))
    assert lab.verify() == 1
    assert "5 measurements of the kind 'score' on toy that are not" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="are not stored"):
        found = lab.run()["logp"]
    assert found == pytest.approx(lab.run(live=True, **lab.stored)["logp"], abs=1e-5)


@pytest.mark.parametrize("kind", ["score", "text", "reply"])
def test_an_altered_value_fails_verification(lab, capsys, kind):
    rows = reference.read_rows("games")
    row = next(row for row in rows.values() if row.kind == kind and row.check == "exact")
    value = json.loads(row.value)
    if kind == "text":
        value += "!"
    else:
        (value[0] if kind == "score" else value)[0] += 0.02
    rows[row.key] = row._replace(value=json.dumps(value))
    reference.write("games", rows.values(), reference.read_manifest("games"))
    assert lab.verify("--items", "100") == 1
    assert f"fail: 1.\ngames, {kind} by toy" in capsys.readouterr().err


def test_a_gpu_is_verified_with_the_tolerance_of_its_precision(lab, capsys, monkeypatch):
    def outcome():
        with fake_gpu.cuda():
            status = lab.verify("--items", "100", "--device", "cuda")
        return status, "".join(capsys.readouterr())

    assert lab.verify("--device", "cuda:9") == 1
    assert "absent device" in capsys.readouterr().err
    status, printed = outcome()
    assert status == 0 and re.search(r"games +float32 on cuda +(\d+) +\1 .* 0\.01\n", printed)
    monkeypatch.setattr(hardware, "FLOAT32_SHARE", 0)
    rows = reference.read_rows("games")
    rounded, wrong, *_ = (r for r in rows.values() if (r.kind, r.check) == ("score", "exact"))
    for row, error in ((rounded, 0.05), (wrong, 0.5)):
        value = json.loads(row.value)
        value[0][0] += error
        rows[row.key] = row._replace(value=json.dumps(value))
    reference.write("games", rows.values(), reference.read_manifest("games"))
    status, printed = outcome()
    assert status == 1 and "float16 on cuda" in printed
    assert f"fail: 1.\ngames, score by toy: {rows[wrong.key].value}" in printed


def test_verifying_on_a_gpu_loads_no_model_that_has_no_chosen_item(lab):
    with fake_gpu.cuda(), verify.verifying({}, "cuda"):
        lab.run()
    assert lab.loads == 0


def test_other_weights_are_never_served_a_stored_value(lab):
    names = lab.run()
    subject, asked = names["subject"], (names["patched"], ["tea", "milk"])
    assert subject.network is not None  # loading alone changes nothing
    assert engine.score(subject, *asked)[0].logp["tea"] == names["logp"][0]
    with toys.hooks(subject, lambda layer, out: out + 1):
        assert engine.score(subject, *asked)[0].logp["tea"] != pytest.approx(names["logp"][0])
    subject.network.lm_head.weight.data *= 2
    assert engine.score(subject, *asked)[0].logp["tea"] != pytest.approx(names["logp"][0])
    toys.save(toys.model("llama", seed=1, max_position_embeddings=2048), lab.toy)
    with pytest.warns(UserWarning, match="are not stored"):
        assert lab.run()["logp"] != pytest.approx(names["logp"])


def test_a_stored_model_follows_its_config_and_its_modules(lab):
    names = lab.run()
    asked, load = (names["patched"], ["tea", "milk"]), lambda: names["study"].loader.load(lab.toy)
    eager, narrow, untouched = load(), load(), load()
    config = eager.config
    config._attn_implementation = "eager"
    assert engine.score(eager, *asked)[0].logp["tea"] == pytest.approx(names["logp"][0], abs=1e-3)
    assert eager.is_loaded and eager.config._attn_implementation == "eager"
    config.max_position_embeddings = 2
    with pytest.raises(TomutilsError, match="at most 2"):
        engine.score(eager, *asked)
    narrow.blocks[0].self_attn.scaling = 3.0
    assert engine.score(narrow, *asked)[0].logp["tea"] != pytest.approx(names["logp"][0])
    assert engine.score(untouched, *asked)[0].logp["tea"] == names["logp"][0]
    assert not untouched.is_loaded


@pytest.mark.filterwarnings("ignore:.*are not stored")
def test_a_trace_from_before_an_edit_has_the_residuals_from_before_it(lab):
    subject, prompts = lab.run()["subject"], ["Amy fills"]
    (trace,) = engine.trace(subject, prompts, layers=1, positions=[-1], max_new_tokens=1)
    (expected,) = engine.capture(subject, prompts, layers=1, positions=-1)
    subject.blocks[0].mlp.down_proj.weight.data[:, 7] = 30
    torch.testing.assert_close(trace.residuals + 0, expected)


@pytest.mark.filterwarnings("ignore:.*are not stored")
def test_another_loss_under_a_stored_name_gets_another_adapter(lab):
    tune = partial(lab.run()["study"].loader.tune, lab.toy, [[("Amy has", "tea")]] * 2)
    opposite = tuning.Objective("answers", lambda *both: -tuning.answer_loss(*both))
    assert tune(objective=opposite).request != tune().request


def test_a_stopped_recording_keeps_the_default_and_goes_on_elsewhere(lab):
    lab.write(CODE.replace("texts =", "raise KeyboardInterrupt\ntexts ="))
    with pytest.raises(KeyboardInterrupt):
        lab.record(episodes=7)
    assert len(reference.read_rows("games", reference.UNFINISHED)) == 2
    lab.write(CODE)
    assert len(lab.run()["logp"]) == 5 and lab.loads == 0

    # The other machine's tuning gives other weights, so all that rests on them is measured anew.
    lab.move()
    earlier, real = lab.run()["by_tuned"], tuning.LoraConfig
    lab.monkeypatch.setattr(tuning, "LoraConfig", lambda **kw: real(**kw | {"r": 8}))
    lab.record(episodes=7)
    assert not reference.read_rows("games", reference.UNFINISHED)
    names = lab.run()
    assert lab.loads == 0 and names["by_tuned"][True][:5] == earlier[True]
    with names["study"].report.live():
        live = engine.score(names["tuned"], names["prompts"], ["tea"])
    assert names["by_tuned"][False] == pytest.approx([own.logp["tea"] for own in live], abs=1e-5)
    assert names["by_tuned"][False][:5] != pytest.approx(earlier[False], abs=1e-5)


def test_a_claim_is_exploratory_unless_all_its_items_were_stored_under_it(lab):
    claim = {"slug": "table_toy", "claim": "It prefers tea", "item": "prompt"}
    lab.monkeypatch.setattr("tomutils.report.findings.data_rows", lambda name: [claim])

    def is_exploratory(prompt, record=False, **values):
        asked = f'with study.report.testing("table_toy"): engine.score(subject, {prompt}, ["tea"])'
        lab.write(CODE.replace("study.report.save", f"{asked}\nstudy.report.save"))
        if record:
            lab.record()
        lab.run(**values)
        return runs.rows(lab.folder / "out")["games.table_toy"]["exploratory"]

    assert not is_exploratory(["Ann has"], record=True)
    claim["item"] = "pair"  # which describes the files, and not the claim
    assert not is_exploratory(["Ann has"])
    assert is_exploratory(["Ann has"], live=True, **lab.stored)
    with pytest.warns(UserWarning, match="not stored"):
        assert is_exploratory(["Ann has", "Bob has"])
    claim["claim"] = "It prefers milk"
    assert is_exploratory(["Ann has"]) and is_exploratory(["Ann has", "Bob has"], record=True)
    assert not is_exploratory(["Cid has"], record=True) and is_exploratory([])


def test_measuring_is_refused_until_the_claims_are_committed(tmp_path):
    git = partial(subprocess.run, cwd=tmp_path, check=True, capture_output=True)
    git(["git", "init"])
    require_committed_claims(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/sums_claims.csv").write_text("slug,claim\n")
    with pytest.raises(TomutilsError, match="sums_claims"):
        require_committed_claims(tmp_path)


def test_a_notebook_can_be_stored_at_a_larger_size_than_its_neighbour(lab):
    appendix, main = CODE.replace('"04"', '"04a"'), lab.path
    lab.path = main.with_name("04a_toy.ipynb")
    lab.write(appendix)
    lab.record(episodes=7)
    assert (len(lab.run()["logp"]), lab.loads) == (7, 0)
    lab.write(CODE)
    assert (len(lab.run()["logp"]), lab.loads) == (5, 0)
    askers = [row.notebooks for row in reference.read_rows("games").values()]
    assert set(askers) == {"04 04a", "04a"}

    lab.path = main
    lab.record(episodes=7)
    manifest = reference.read_manifest("games")
    assert (manifest.settings["episodes"], manifest.notebooks) == (7, {})


@pytest.mark.parametrize("name", [reference.MANIFEST, reference.FINISHED])
@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_faulty_store_gives_a_live_run_that_says_why(lab, monkeypatch, name, fault):
    path, said = reference.root() / "games" / name, []
    data = path.read_bytes()
    path.unlink()
    if fault == "damaged":
        path.write_bytes(data[:60] + bytes(20) + data[80:])
    monkeypatch.setattr("tomutils.report.exhibits.say", lambda *texts: said.extend(texts))
    assert lab.run(**lab.stored)["study"].report.replay is None
    assert f"{name} is {fault}" in said[0] and said[0].startswith("Measuring, at size quick")
    assert lab.verify() == 1


def test_a_damaged_adapter_is_refused(lab):
    (path,) = reference.root().glob("trained/*/*.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    lab.write(CODE.replace("    tuned = ", "    import os; os.fspath(adapter)\n    tuned = "))
    with pytest.raises(TomutilsError, match="is damaged"):
        lab.run()


def test_a_deferred_tensor_is_computed_once_and_only_when_used():
    from tomutils.engine.deferred import deferred

    calls = []
    tensor = deferred((2, 3), "ones", lambda: calls.append(1) or torch.ones(2, 3))
    assert (tensor.shape, len(tensor), tensor.ndim, calls) == ((2, 3), 2, 2, [])
    assert torch.equal(tensor @ tensor.T, torch.full((2, 2), 3.0)) and calls == [1]


def test_the_difference_between_values():
    assert difference([[-1.0, -2.0], "a"], [[-1.5, -2.25], "a"]) == 0.5
    assert difference([float("nan")], [float("nan")]) == 0
    for other in ([1.0, "b"], [1.0], [float("nan"), "a"], "a"):
        assert difference([1.0, "a"], other) == float("inf")


def test_the_shipped_store_is_small_and_has_every_setting(monkeypatch):
    monkeypatch.delenv(reference.VARIABLE, raising=False)
    assert sum(path.stat().st_size for path in reference.root().rglob("*.*")) <= 60e6
    for model in {Parameters.of(path).model for path in runner.find([])[1:]}:
        stored = reference.read_manifest(model.stored_under).settings
        assert stored.keys() == model.model_fields.keys() - {"size", "out_dir", "live"}
