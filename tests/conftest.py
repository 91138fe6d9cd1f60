import pytest
import toys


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
