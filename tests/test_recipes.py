import re
import shlex

import pytest

from tomutils.cli import _parser
from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.storage import keeping
from tomutils.storage.files import CHECKOUT

PAGE = (CHECKOUT / "docs/recipes.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def is_a_map(v):
    last = v["table"][v["table"].layer == v["table"].layer.max()]
    return v["table"].solved.all() and last.groupby("tokens").effect.mean().idxmax() == "8: of"


def said(v):
    return v["engine"].generate(v["model"], v["runs"], max_new_tokens=1)


# By a word of the block: what must be true of its variables.
CHECKS = {
    "map_pairs": is_a_map,
    "steer": lambda v: said(v)[0] != said(v)[-1],
    "fit_predictor": lambda v: 0 < v["predictor"].predict("2+3=5, 14+3=17, 6+1=").p_error[0] < 1,
    "bip.answer": lambda v: v["found"].choice == "b",
    "ask_stories": lambda v: [story.answer for story in v["stories"]] == ["tin"],
    "grudge": lambda v: len(v["noisy"]) == 500 and v["noisy"].regret.notna().all(),
    "axelrod": lambda v: v["trade"].their_actions == ("Repay", "Default"),
    "score_log": lambda v: v["games"].score_log(v["log"]).payoff[0] == -1 / 3,
    "rote.infer": lambda v: v["ensemble"].predict({"light": "green", "queue": 2}) == "go",
}


@pytest.mark.slow
@pytest.mark.parametrize(("word", "block"), list(zip(CHECKS, BLOCKS, strict=True)), ids=CHECKS)
def test_a_recipe_runs_as_written(word, block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert word in block
    exec(block, variables := {})
    assert CHECKS[word](variables)


def test_the_runs_of_the_manuscript_recipe_differ_in_one_setting():
    (block,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    commands = [_parser().parse_args(shlex.split(line)[1:]) for line in block.splitlines()]
    assert [own.command for own in commands] == ["run", "run", "compare", "redraw"]
    notebook = Parameters.of(runner.find(["04"])[0])
    plans = [notebook.planned(dict(run.parameters)).conditions() for run in commands[:2]]
    assert keeping.differing(*plans) == ["model"]


def test_the_python_on_the_page_of_sites_runs(checkpoint):
    page = (CHECKOUT / "docs/sites.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("HuggingFaceTB/SmolLM2-135M", str(checkpoint))
    for old, new in {"(23,": "(2,", "model, 10,": "model, 1,", "[4, 5]": "[0, 1]"}.items():
        code = code.replace(old, new)
    exec(code, variables := {})
    assert set(variables["scores"].logp) == {"Paris", "Rome"}
