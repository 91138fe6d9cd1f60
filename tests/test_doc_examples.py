"""The manual's Python runs, and gives what it says. test_recipes.py has the recipes."""

import re

import pytest
import toys

from tomutils.storage.files import CHECKOUT

# These are run by test_recipes.py, test_extending.py, test_sweep.py and test_stored_trials.py.
ELSEWHERE = {"recipes.md", "sites.md", "development.md", "sweeps.md", "reference.md"}
CHECKS = {
    "engine.md": lambda v: len(v["runs"]) == v["model"].n_layers,
    "games.md": lambda v: v["optimal_return"](v["teamwork"], v["grim"], 10) == 62,
    "precision.md": lambda v: round(v["first"].room / 1e9, 1) == 8.8,
    "rote.md": lambda v: v["action"] in range(6) and v["proposer"].about.startswith("A driver"),
    "verdicts.md": lambda v: v["finding"].verdict == "supported",
}


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def test_every_page_with_python_is_run():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    assert {page.name for page in pages if python_of(page)} == ELSEWHERE | CHECKS.keys()


@pytest.mark.filterwarnings("ignore:No program survived")
@pytest.mark.parametrize("name", CHECKS)
def test_a_pages_python_runs_on_a_tiny_model(name, tmp_path, monkeypatch):
    words = toys.tokenizer()
    words.add_tokens([" France", " Italy"])
    checkpoint = toys.save(toys.model("llama", words), tmp_path / "toy")
    monkeypatch.chdir(CHECKOUT)
    code = re.sub(r"HuggingFaceTB/[\w.-]+", str(checkpoint), python_of(CHECKOUT / "docs" / name))
    exec(code.replace('crossing.")', 'crossing.", max_tokens=4)'), variables := {})
    assert CHECKS[name](variables)
