"""How long ROTE's default proposer takes. It has targets in seconds, and no peer."""

from pathlib import Path

import numpy as np
import pandas as pd

from tomutils.rote import infer
from tomutils.rote.episodes import HORIZON, draw_episodes
from tomutils.rote.protocols import timed

NAME = "rote_inference"
RESULTS = Path(__file__).with_name("rote.csv")
EPISODES = 100


def measure(episodes: int = EPISODES) -> pd.DataFrame:
    """A prediction is one `predict` and one `observe`."""
    times = np.array([timed(infer, episode, HORIZON) for episode in draw_episodes(episodes, 0)])
    stages = {"inference": times[:, 0], "prediction": np.diff(times).ravel()}
    return pd.DataFrame(
        {"stage": name, "median_ms": np.median(own) * 1e3, "max_ms": own.max() * 1e3, "n": len(own)}
        for name, own in stages.items()
    ).round(2)
