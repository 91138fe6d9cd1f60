"""The players of one run."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import pandas as pd

from tomutils import engine
from tomutils.games import rollout
from tomutils.games.language import Player
from tomutils.games.learners import CLASSICAL
from tomutils.games.partners import Partner
from tomutils.games.rollout import Match
from tomutils.games.rules import GAMES, PAPER_GAMES, Game
from tomutils.games.settings import Settings
from tomutils.games.user_games import read_games
from tomutils.models.backends import Backend, LocalBackend
from tomutils.models.loader import Loader
from tomutils.models.names import check_models, short
from tomutils.report.exhibits import Report
from tomutils.report.findings import Finding
from tomutils.report.verdicts import Evidence, judged
from tomutils.settings.base import in_use

SIDE_BY_SIDE = 200  # matches without a model, which is as many as an interrupt can lose


class Study:
    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the model that plays")
        self.settings, self.report = settings, Report("games", settings)
        self.loader = Loader(self.report)
        self._in_use = WeakValueDictionary[str, engine.LanguageModel]()
        self.own = read_games(path) if (path := in_use(settings).get("games_file")) else []
        self.games = self.own or [GAMES[name] for name in PAPER_GAMES]
        self.parameters: dict[str, int] = {}  # of each local model that has been loaded
        self._by_name: list[Match] = []  # the latest schedule, if its partners are all ours
        self._interrupted: object = None  # what `classical` was last asked
        self._rows: dict[str, list] = {}  # and each agent's rows, until it has finished

    def load(self, name: str, label: str = "", adapter: Path | None = None) -> engine.LanguageModel:
        return self._counted(self.loader.load(name, label, adapter=adapter), label)

    def backend(self, name: str, thinking_tokens: int | None = None) -> Backend:
        """`model` and `reasoning_model` are at `base_url` if that is set. Others are local.

        Backends of one name share their model, unless it has been changed.
        """
        if thinking_tokens is None:
            thinking_tokens = self.settings.thinking_tokens if name == self.settings.model else 0
        if (model := self._in_use.get(name)) and model.is_untouched:
            return LocalBackend(model, thinking_tokens)
        backend = self.loader.backend(name, thinking_tokens)
        if isinstance(backend, LocalBackend):
            self._in_use[name] = self._counted(backend.model)
        return backend

    speaker = backend  # its released name

    def small(self, backend: Backend) -> Backend:
        """A player to try by hand: `backend`, unless its answers are stored ones."""
        if self.report.replay is None:
            return backend
        return LocalBackend(self.loader.unrecorded(Settings(size="quick").model))

    def _counted(self, model: engine.LanguageModel, label: str = "") -> engine.LanguageModel:
        self.parameters[label or short(model.name)] = model.n_weights
        return model

    def matches(
        self, games: Sequence[str | Game], partners: Iterable[str | Partner], episodes: int
    ) -> list[Match]:
        seed, partners = self.settings.seed, list(partners)
        found = [m for partner in partners for m in rollout.matches(games, partner, episodes, seed)]
        self._by_name = found if all(isinstance(partner, str) for partner in partners) else []
        return found

    def play(
        self,
        speaker: Backend,
        schedule: Sequence[Match],
        rounds: int,
        strategy: str = "LM",
        naming: str = "neutral",
        window: int | None = None,
    ) -> pd.DataFrame:
        """A row for each round, with the model's name as `agent`."""
        window = self.settings.window if window is None else window
        thought_tokens = in_use(self.settings).get("thought_tokens", Player.thought_tokens)
        player = Player(speaker, strategy, naming, window, thought_tokens)
        return player.play(schedule, rounds).assign(agent=short(speaker.name), strategy=strategy)

    def finding(self, verdict: str, value: str, n: int, model: str, note: str = "") -> Finding:
        """A scorecard row about `games`, which says so if they are the user's."""
        return Finding(verdict, value, n, model + ", on your games" * bool(self.own), note)

    def judged(
        self, slug: str, evidence: Evidence, value: str, n: int, model: str, note: str = ""
    ) -> Finding:
        """`finding`, with the verdict that the exhibit's stated claim earns."""
        model = self.finding("measured", value, n, model).model
        return judged(f"games.{slug}", evidence, value, n, model, note)

    def classical(
        self, schedule: Sequence[Match], rounds: int, agents: Iterable[str] = tuple(CLASSICAL)
    ) -> pd.DataFrame:
        """An interrupted call goes on where it stopped, unless a partner's code is the user's."""
        asked = rounds, [(m.game, m.family, m.episode, m.seed) for m in schedule]
        if schedule is not self._by_name or asked != self._interrupted:
            self._rows.clear()
        self._interrupted, played = asked, []
        for name in agents:
            agent, done = CLASSICAL[name], self._rows.setdefault(name, [])
            rows = rollout.play(agent, schedule, rounds, SIDE_BY_SIDE, who=name, finished=done)
            played.append(rows.assign(agent=name))
        self._rows.clear()
        return pd.concat(played).assign(strategy="")
