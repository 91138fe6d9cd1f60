"""The stored answers as a table. The published scorecard and the prompts are the truth."""

import re

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from tomutils import TomutilsError
from tomutils.storage.files import CHECKOUT
from tomutils.trials import stored_trials

pytestmark = pytest.mark.slow  # it downloads a tokenizer


@pytest.fixture(autouse=True)
def no_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda name, **_: pytest.fail(f"It loads {name}.")
    )


def test_each_round_has_its_prompt_its_options_and_the_likeliest_as_its_prediction(tmp_path):
    page = (CHECKOUT / "docs/reference.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    trials = names["trials"]
    assert len(names["on_rock"]) == 100
    assert set(trials.groupby("trial").option.sum()) == {"JFB"}
    asked = trials[trials.asked == "prediction"]
    likeliest = asked.loc[asked.groupby("trial").logp.idxmax()]
    assert len(likeliest) == likeliest.episode.nunique() * 100
    assert (likeliest.option == likeliest.prediction).all()
    for row in likeliest.sample(20, random_state=0).itertuples():
        assert row.prompt.endswith(f"Round {row.round}: you chose {row.action}, they chose")
    assert not list(tmp_path.glob("runs"))


def test_a_patching_trial_has_its_donor_and_every_options_log_probability():
    trials = stored_trials("lookback.binding_address_payload")
    patched = trials[trials.patches.notna()]
    assert patched.donor.notna().all() and patched.groupby("trial").size().min() >= 3
    assert np.exp(patched.logp).groupby(patched.trial).sum().between(0, 1.001).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [("games.table_payoffs", "no stored answers"), ("gamse", "Unknown"), ("00", "no stored")],
)
def test_a_name_without_trials_is_refused(name, message):
    with pytest.raises(TomutilsError, match=message):
        stored_trials(name)
