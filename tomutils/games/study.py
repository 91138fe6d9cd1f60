"""The players of one run."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from tomutils import engine
from tomutils.endpoint import Endpoint
from tomutils.exhibits import Finding, Report
from tomutils.games import referee
from tomutils.games.language import Player
from tomutils.games.learners import CLASSICAL
from tomutils.games.own import read_games
from tomutils.games.partners import Partner
from tomutils.games.referee import Match
from tomutils.games.rules import GAMES, PAPER_GAMES, Game
from tomutils.names import check_models, short
from tomutils.speakers import LocalSpeaker, Speaker


class Study:
    def __init__(self, settings: SimpleNamespace) -> None:
        check_models(settings, "the model that plays")
        self.settings, self.report = settings, Report("games", settings)
        self.own = read_games(path) if (path := vars(settings).get("games_file")) else []
        self.games = self.own or [GAMES[name] for name in PAPER_GAMES]
        self.parameters: dict[str, int] = {}  # of each local model that has been loaded

    def load(self, name: str, label: str = "", adapter: Path | None = None) -> engine.LanguageModel:
        own = self.settings
        model = engine.load_model(
            name, device=own.device, dtype=own.dtype, adapter=adapter, use_cache=own.use_cache
        )
        self.report.uses(label or short(model.name), model)
        self.parameters[label or short(model.name)] = model.network.num_parameters()
        return model

    def speaker(self, name: str, thinking_tokens: int | None = None) -> Speaker:
        """`model` and `reasoning_model` are at `base_url` if that is set. Others are local."""
        own, is_main = self.settings, name == self.settings.model
        if thinking_tokens is None:
            thinking_tokens = own.thinking_tokens if is_main else 0
        if own.base_url and (is_main or name == vars(own).get("reasoning_model")):
            self.report.uses_endpoint(short(name), name, own.base_url)
            return Endpoint(own.base_url, name, thinking_tokens, own.use_cache)
        return LocalSpeaker(self.load(name), thinking_tokens)

    def matches(
        self, games: Sequence[str | Game], partners: Iterable[str | Partner], episodes: int
    ) -> list[Match]:
        seed = self.settings.seed
        return [m for partner in partners for m in referee.matches(games, partner, episodes, seed)]

    def play(
        self,
        speaker: Speaker,
        schedule: Sequence[Match],
        rounds: int,
        strategy: str = "LM",
        naming: str = "neutral",
        window: int | None = None,
    ) -> pd.DataFrame:
        """A row for each round, with the model's name as `agent`."""
        window = self.settings.window if window is None else window
        thought_tokens = vars(self.settings).get("thought_tokens", Player.thought_tokens)
        player = Player(speaker, strategy, naming, window, thought_tokens)
        return player.play(schedule, rounds).assign(agent=short(speaker.name), strategy=strategy)

    def finding(self, verdict: str, value: str, n: int, model: str, note: str = "") -> Finding:
        """A scorecard row about `games`, which says so if they are the user's."""
        return Finding(verdict, value, n, model + ", on your games" * bool(self.own), note)

    def classical(
        self, schedule: Sequence[Match], rounds: int, agents: Iterable[str] = tuple(CLASSICAL)
    ) -> pd.DataFrame:
        played = [referee.play(CLASSICAL[a], schedule, rounds).assign(agent=a) for a in agents]
        return pd.concat(played).assign(strategy="")
