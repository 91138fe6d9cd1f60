import gc

import pytest
import toys


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.name != "test_whole_runs.py")


def pytest_collection_finish():
    """Spare the garbage collector the libraries' objects, which it would search again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def model():
    return toys.model("llama")


@pytest.fixture(params=toys.ARCHITECTURES)
def any_model(request):
    return toys.model(request.param)


@pytest.fixture
def checkpoint(tmp_path):
    return toys.save(toys.model("llama"), tmp_path / "toy")
