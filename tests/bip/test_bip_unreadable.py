import math
from types import SimpleNamespace

import pandas as pd

from tomutils.bip import muma, tables


def test_unreadable_answers_score_chance_and_earn_no_verdict():
    items = [SimpleNamespace(number=i, episode=i, type="t", answer="A") for i in range(30)]
    said = {"right": "A", "wrong": "B", "mute": ""}
    trials = pd.concat(muma.trials(label, items, [letter] * 30) for label, letter in said.items())
    assert tables.percent(trials, "mute") == "33.3%"
    assert tables.gain(trials, "right", "wrong").low > 0
    assert math.isnan(tables.gain(trials, "right", "mute").low)
    assert "100% were unreadable" in tables.caveats(trials)
    assert tables.caveats(trials[trials.policy == "wrong"], "As is.") == "As is."
