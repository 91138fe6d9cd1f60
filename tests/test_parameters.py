import tomllib

import nbformat
import pytest

from tomutils import TomutilsError
from tomutils.files import DATA, NOTEBOOKS
from tomutils.names import check_models
from tomutils.parameters import CONVERTERS, SIZES, convert, read_parameters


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
        ("out_dir", 2024, "2024"),
        ("model", "none", None),
        ("other_models", "a/b, c/d", ["a/b", "c/d"]),
        ("other_models", '["a/b"]', ["a/b"]),
        ("other_models", "[]", []),
    ],
)
def test_text_is_converted(name, given, expected):
    assert convert({name: given}, CONVERTERS) == {name: expected}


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
        convert({name: given}, CONVERTERS)


def test_a_parameter_overrides_its_size():
    settings = read_parameters("lookback", size="cpu", model="none", n_pairs=None, shots=2)
    assert (settings.model, settings.n_pairs, settings.shots) == (None, 80, 2)
    assert settings.out_dir.as_posix() == "runs/cpu"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("paper", ["lookback", "ood", "bip", "games", "rote", "synthesis"])
def test_every_size_fills_every_setting(paper, size):
    table = tomllib.loads((DATA / "sizes.toml").read_text())[paper]
    settings = vars(read_parameters(paper, size=size, **dict.fromkeys(table)))
    unset = [name for name in table if settings[name] is None]
    assert unset == [name for name in table if table[name][size] == "none"]


def test_an_unusable_out_dir_fails_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TomutilsError, match=r"Cannot write to .*out_dir"):
        read_parameters("lookback", out_dir=tmp_path / "file" / "run")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_each_notebook_checks_all_that_it_declares(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"][1:]
    assert cells[0].metadata.tags == ["parameters"]
    declared = {}
    exec(cells[0].source, {}, declared)
    assert {"size", "model", "seed", "out_dir"} <= declared.keys() <= CONVERTERS.keys()
    assert declared["size"] == "quick"
    assert all(f"{name}={name}" in cells[1].source for name in declared)
    assert path.stat().st_size < 2_000_000


def test_two_models_with_one_short_name_are_refused(tmp_path):
    given = {"model": "a/checkpoint", "out_dir": tmp_path}
    check_models(read_parameters("games", other_models="a/checkpoint", **given), "a player")
    with pytest.raises(TomutilsError, match="both be called 'checkpoint'"):
        check_models(read_parameters("games", other_models="b/checkpoint", **given), "a player")
