"""A user's own trajectories, as episodes to score."""

import os
from pathlib import Path

from tomutils.errors import TomutilsError
from tomutils.rote.episodes import OBSERVED, Episode
from tomutils.rote.trajectories import read_trajectories

MOST_FILES, FEWEST_STEPS = 1000, 3


def read_episodes(path: str | os.PathLike) -> list[Episode]:
    """The episodes in a file, or in each JSON file in a folder.

    The evidence is the first 19 steps, or two thirds of a shorter trajectory.
    """
    files = [given := Path(path).expanduser()]
    if given.is_dir():
        files = sorted(p for p in given.glob("[!.]*") if p.suffix.lower() in (".jsonl", ".json"))
    if not 1 <= len(files) <= MOST_FILES:
        raise TomutilsError(f"{path} must hold 1 to {MOST_FILES:,} .jsonl or .json files.")
    episodes = []
    for file in files:
        for number, (where, _, steps) in enumerate(read_trajectories(file), 1):
            if len(steps) < FEWEST_STEPS:
                raise TomutilsError(
                    f"{where}: the episode that begins here needs at least {FEWEST_STEPS} steps, "
                    f"to have some to score. It has {len(steps)} before the file ends or time "
                    "starts again."
                )
            name = file.name + f", episode {number}" * (number > 1)
            observed = min(OBSERVED, 2 * len(steps) // 3)
            episodes.append(Episode(name, "own", steps, observed=observed))
    return episodes
