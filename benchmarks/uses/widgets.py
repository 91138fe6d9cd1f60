"""What a reader waits for in a notebook's explorers and widgets, on the kernel's side."""

import random
from contextlib import redirect_stdout
from io import StringIO
from typing import Any
from unittest.mock import patch

from benchmarks.uses import SMALL_MODEL, Call, use
from benchmarks.uses.inputs import NAMES, PLACES


@use("players", 10)
def explore_games(n: int, seed: int) -> Call:
    import pandas as pd

    from tomutils import games
    from tomutils.games.explorer import explore

    played = games.match("Tabular", "cycle", "rps", rounds=100, episodes=3, seed=seed)
    rounds = pd.concat(played.assign(agent=f"Player {k}") for k in range(n))

    def call() -> None:
        with redirect_stdout(StringIO()):
            explore(rounds.reset_index(drop=True))

    return call


@use("moves", 10)
def play_against_a_model(n: int, seed: int) -> Call:
    from tomutils import engine, games
    from tomutils.models import LocalBackend

    board = games.play_against(games.Player(LocalBackend(engine.load_model(SMALL_MODEL))), n)
    buttons = random.Random(seed).choices(board.children[0].children[:3], k=n)
    return lambda: [button.click() for button in buttons]


@use("sentences", 3)
def patch_two_stories(n: int, seed: int) -> Call:
    from tomutils import engine
    from tomutils.lookback import patcher

    model, rng = engine.load_model(SMALL_MODEL), random.Random(seed)

    def story() -> str:
        told = (f"{rng.choice(NAMES)} put the key in the {rng.choice(PLACES)}." for _ in range(n))
        return f"{' '.join(told)} The key is in the"

    def answers(original: Any, donor: Any, layer: int, into: int, source: int) -> dict[str, str]:
        patched = engine.Run(original, [engine.Patch(layer, into, donor, source)])
        said = engine.generate(model, [donor, original, patched], max_new_tokens=8, stop="\n")
        return dict(zip("abc", said, strict=True))

    with patch.object(patcher, "show_widget") as shown:
        patcher.try_a_patch(model, answers, story(), story(), 20)
    *_, button, _ = shown.call_args.args[0].children
    return button.click
