from pathlib import Path
from typing import Literal

import nbformat
import pytest

from scripts import describe
from tomutils import TomutilsError, lookback, ood
from tomutils.commands.parameters import Parameters
from tomutils.models.names import check_models
from tomutils.settings import BaseSettings, setting
from tomutils.settings.base import in_use
from tomutils.settings.papers import PAPERS, settings_of
from tomutils.storage.files import NOTEBOOKS


def settings_with(name):
    return lookback.Settings if name in lookback.Settings.model_fields else ood.Settings


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("use_cache", "false", False),
        ("use_cache", True, True),
        ("layers", "[2,1]", [1, 2]),
        ("layers", "3, 4", [3, 4]),
        ("layers", 7, [7]),
        ("n_pairs", "12", 12),
        ("das_rate", "1e-3", 0.001),
        ("out_dir", 2024, Path("2024")),
        ("model", "none", None),
        ("model", "None", None),
        ("n_pairs", "None", 12),
        ("other_models", "a/b, c/d", ["a/b", "c/d"]),
        ("other_models", '["a/b"]', ["a/b"]),
        ("other_models", "[]", []),
    ],
)
def test_text_is_converted(name, given, expected):
    assert getattr(settings_with(name)(**{name: given}), name) == expected


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("modle", "x", "Did you mean 'model'"),
        ("size", "cpus", "Did you mean 'cpu'"),
        ("use_cache", "maybe", "true or false"),
        ("n_pairs", 0, "at least 1"),
        ("n_pairs", 2.5, "whole number"),
        ("seed", True, "whole number"),
        ("layers", "[1,-2]", "list of layer numbers"),
        ("layers", "first", "list of layer numbers"),
        ("dimensions", "[0]", "list of dimensions"),
        ("das_rate", "nan", "above 0"),
        ("released_folds", 4, "at most 3"),
    ],
)
def test_bad_values_are_refused(name, given, message):
    with pytest.raises(TomutilsError, match=message):
        settings_with(name)(**{name: given})


def from_cell(paper, **values):
    return settings_of(paper).from_notebook(values)


def test_a_parameter_overrides_its_size():
    settings = from_cell("lookback", size="cpu", model="none", n_pairs=None, shots=2)
    assert (settings.model, settings.n_pairs, settings.shots) == (None, 80, 2)
    assert settings.out_dir.as_posix() == "runs/cpu"


def test_an_unusable_out_dir_fails_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TomutilsError, match=r"Cannot write to .*out_dir"):
        from_cell("lookback", out_dir=tmp_path / "file" / "run")


def test_two_models_with_one_short_name_are_refused(tmp_path):
    given = {"model": "a/checkpoint", "out_dir": tmp_path}
    check_models(from_cell("games", other_models="a/checkpoint", **given), "a player")
    with pytest.raises(TomutilsError, match="both be called 'checkpoint'"):
        check_models(from_cell("games", other_models="b/checkpoint", **given), "a player")


@pytest.mark.parametrize("word", ["none", "None", "NONE"])
def test_no_model_is_no_model_in_any_case(word):
    assert from_cell("lookback", size="cpu", model=word).model is None
    assert from_cell("lookback", size="cpu", model=None).model.endswith("SmolLM3-3B")


def after_running(*cells):
    """A kernel's namespace."""
    namespace = {"In": list(cells)}
    for cell in cells:
        exec(cell, namespace)
    return namespace


def test_a_notebook_uses_its_parameters_cell_and_no_other_variable():
    lesson, cell = "layers = 'a list of blocks'", "size = 'cpu'\nn_pairs = None\nmine = [1]"
    namespace = after_running(cell, lesson, cell, "# Parameters\nn_pairs = '7'")
    namespace["In"].insert(1, "not ( python")
    settings = lookback.Settings.from_notebook(namespace)
    assert (settings.n_pairs, settings.mine, settings.layers) == (7, [1], None)
    assert in_use(settings).keys() - BaseSettings.model_fields.keys() == {"n_pairs", "mine"}


def test_a_script_has_no_cells_and_gives_its_variables():
    assert lookback.Settings.from_notebook({"shots": "2", "other": 1}).shots == 2


def test_a_typo_is_refused_from_papermill_and_pointed_out_in_the_cell():
    with pytest.raises(TomutilsError, match="Did you mean 'shots'"):
        ood.Settings.from_notebook(after_running("size = shots = None", "# Parameters\nshot = 1"))
    with pytest.warns(match="Did you mean 'n_pairs'"):
        lookback.Settings.from_notebook(after_running("size = None\nn_pair = 3"))


def test_a_subclass_declares_a_setting_of_any_type():
    class Settings(lookback.Settings):
        order: Literal["up", "down"] = setting("which way", "up", "up", "down", "down")

    assert (Settings().order, Settings(size="gpu", order=None).order) == ("up", "down")
    with pytest.raises(TomutilsError, match="order must be 'up' or 'down', not 'left'"):
        Settings(order="left")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_each_notebook_reads_all_that_it_declares(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"][1:]
    assert cells[0].metadata.tags == ["parameters"]
    number = "" if path.name.startswith("00") else f', "{path.name.partition("_")[0]}"'
    assert f"Settings.from_notebook(globals(){number})" in cells[1].source
    shown, model, _ = parameters = Parameters.of(path)
    assert {"size", "model", "seed", "out_dir"} <= shown.keys() <= model.model_fields.keys()
    assert len(shown) <= 10
    history = {"In": [cell.source for cell in cells]}  # as on a second Run All
    names = after_running(cells[0].source) | {"pd": 0, "study": 0} | history
    rerun = model.from_notebook(names, parameters.number)
    assert in_use(rerun).keys() - {"use_cache"} == {*parameters.names} - {"use_cache"}
    assert path.stat().st_size < 2_000_000


@pytest.mark.parametrize("paper", [*PAPERS, "synthesis"])
def test_every_documented_parameter_is_taken_by_a_notebook(paper):
    model = settings_of(paper)
    each = [Parameters.of(path) for path in NOTEBOOKS.glob("*.ipynb")]
    taken = {name for one in each if one.model is model for name in one.names}
    assert taken == set(model.model_fields)


def test_the_docs_and_the_parameters_cells_say_what_the_settings_say():
    stale = [p.name for p, text in describe.written().items() if p.read_text("utf-8") != text]
    assert not stale, "Run: make describe"
