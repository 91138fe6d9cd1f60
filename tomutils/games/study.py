"""One run of notebook 04 or 04a: its players, schedules and report."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import pandas as pd

from tomutils import engine
from tomutils.games import lesson, rollout, tables, training
from tomutils.games.language import Player
from tomutils.games.learners import CLASSICAL, constant, tabular, uniform
from tomutils.games.optimum import optimal_return
from tomutils.games.partners import History, Partner
from tomutils.games.rollout import Agent, Match, Seat
from tomutils.games.rules import GAMES, PAPER_GAMES, Game, read_games
from tomutils.games.settings import Settings
from tomutils.lessons import Lesson
from tomutils.models.backends import Backend, LocalBackend
from tomutils.models.loader import Loader
from tomutils.models.names import check_models, short
from tomutils.report.exhibits import Report
from tomutils.settings.base import in_use

SIDE_BY_SIDE = 200  # matches without a model, which is as many as an interrupt can lose


class Study:
    """Loads the players that the settings name, plays their matches and reports the results."""

    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the model that plays")
        self.settings, self.report = settings, Report("games", settings)
        self.loader = Loader(self.report)
        self.lesson = Lesson(lesson)
        self.use = self.lesson.use
        self._in_use = WeakValueDictionary[str, engine.LanguageModel]()
        self.users_games = read_games(path) if (path := in_use(settings).get("games_file")) else []
        self.games = self.users_games or [GAMES[name] for name in PAPER_GAMES]
        self.parameters: dict[str, int] = {}  # of each local model that has been loaded
        self._by_name: list[Match] = []  # the latest schedule, if its partners are built in
        self._interrupted: object = None  # what `classical` was last asked
        self._rows: dict[str, list] = {}  # each agent's rows, until that call has finished

    def backend(self, name: str, thinking_tokens: int | None = None) -> Backend:
        """The backend for the model called `name`.

        `model` and `reasoning_model` are at `base_url` if that is set. Others are local.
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

    def small(self, backend: Backend) -> Backend:
        """A backend for a reader's own prompts: `backend`, or the quick model in a replay."""
        if self.report.replay is None:
            return backend
        return LocalBackend(self.loader.unrecorded(Settings(size="quick").model))

    def trained(
        self,
        stage: str,
        adapter: Path | None,
        seed: int = 0,
        naive: bool = False,
        head: bool = False,
    ) -> Backend:
        """A backend for `tuned_base` with an adapter, and a decision head if `head` is set.

        Records call the model `stage`.
        """
        label = stage and f"{stage}, {'naive, ' * naive}seed {seed}"
        model = self._counted(
            self.loader.load(self.settings.tuned_base, label, adapter=adapter), label
        )
        if not head:
            return LocalBackend(model)
        episodes = min(training.HEAD_EPISODES, 2 * self.settings.tune_steps)
        return training.HeadBackend(model, self.settings.train_rounds, episodes, seed, naive=naive)

    def reasoning_arms(self) -> dict[str, Backend | Agent]:
        """Players by name: `reasoning_model` with thinking on and off, and three baselines.

        There are none without a `reasoning_model`.
        """
        if not self.settings.reasoning_model:
            return {}
        thinker = self.backend(self.settings.reasoning_model, self.settings.reasoning_tokens)
        arms: dict[str, Backend | Agent] = {"thinking on": thinker}
        if isinstance(thinker, LocalBackend):  # a server decides for itself whether a model thinks
            arms["thinking off"] = LocalBackend(thinker.model)
        return arms | {"Tabular": tabular, "Random": uniform, "Always J": constant}

    def optimal_return(self, game: str | Game, partner: str | Partner, rounds: int) -> float:
        """`games.optimal_return`, by this study's `best_returns`."""
        return optimal_return(game, partner, rounds, lesson=self.lesson)

    def seat(self, game: str, rounds: int, history: History, coming: int | None = None) -> Seat:
        """A game in progress, to show its prompts."""
        return Seat(GAMES[game], rounds, random.Random(0), history, coming, self.lesson)

    def _counted(self, model: engine.LanguageModel, label: str = "") -> engine.LanguageModel:
        self.parameters[label or short(model.name)] = model.n_weights
        return model

    def matches(
        self,
        games: Sequence[str | Game],
        partners: Iterable[str | Partner],
        episodes: int,
        first: int = 0,
    ) -> list[Match]:
        """A schedule of `episodes` matches for each partner and game, with this study's lesson.

        They are numbered from `first`, and an episode's number sets its dice.
        """
        seed, partners = self.settings.seed, list(partners)
        schedule = [
            replace(match, lesson=self.lesson, episode=first + match.episode)
            for partner in partners
            for match in rollout.matches(games, partner, episodes, seed)
        ]
        self._by_name = schedule if all(isinstance(partner, str) for partner in partners) else []
        return schedule

    def play(
        self,
        player: Backend | Agent | str,
        schedule: Sequence[Match],
        rounds: int,
        strategy: str = "LM",
        naming: str = "neutral",
        window: int | None = None,
    ) -> pd.DataFrame:
        """A row for each round. `player` is a backend, an agent or a name in `CLASSICAL`."""
        if isinstance(player, str):
            return self.classical(schedule, rounds, [player])
        if callable(player):
            return rollout.play(player, schedule, rounds)
        window = self.settings.window if window is None else window
        thought_tokens = in_use(self.settings).get("thought_tokens", Player.thought_tokens)
        played = Player(player, strategy, naming, window, thought_tokens).play(schedule, rounds)
        if self.report.replay and self.report.replay.trials:
            _add_outcomes(self.report.replay.trials, played, schedule, naming)
        return played.assign(agent=short(player.name), strategy=strategy)

    def exhibit(
        self,
        slug: str,
        trials: pd.DataFrame | None = None,
        *,
        table: pd.DataFrame,
        model: str,
        note: str = "",
        **given: Any,
    ) -> None:
        """`report.exhibit`, which also names the user's games and counts unreadable replies.

        A table of `tables.means` is shown with a column for each measure.
        """
        if trials is not None and "unreadable_prediction" in trials:
            arm = next(name for name in ("strategy", "naming", "agent") if name in trials)
            note = tables.caveat(trials, arm, note)
        if "measure" in table and "figure" not in given:
            given.setdefault("summary", tables.for_reading(table))
        is_on_users_games = self.users_games and {*table.get("game", ())} & {
            game.name for game in self.users_games
        }
        model += ", on your games" * bool(is_on_users_games)
        self.report.exhibit(slug, trials, table=table, model=model, note=note, **given)

    def classical(
        self, schedule: Sequence[Match], rounds: int, agents: Iterable[str] = tuple(CLASSICAL)
    ) -> pd.DataFrame:
        """A row for each round that each of `agents`, which use no model, plays.

        An interrupted call goes on where it stopped, unless a partner's code is the user's.
        """
        matches = [(m.game, m.family, m.episode, m.seed) for m in schedule]
        request = rounds, matches, dict(vars(self.lesson))
        if schedule is not self._by_name or request != self._interrupted:
            self._rows.clear()
        self._interrupted, played = request, []
        for name in agents:
            agent, done = CLASSICAL[name], self._rows.setdefault(name, [])
            rows = rollout.play(agent, schedule, rounds, SIDE_BY_SIDE, who=name, finished=done)
            played.append(rows.assign(agent=name))
        self._rows.clear()
        return pd.concat(played).assign(strategy="")


def _add_outcomes(
    trials: list[dict[str, Any]], played: pd.DataFrame, schedule: Sequence[Match], naming: str
) -> None:
    """Add each round's named moves and regret to the latest trials, those behind `played`."""
    games = {match.game.name: match.game for match in schedule}
    rounds = {(r.game, r.partner, r.episode, r.round): r for r in played.itertuples()}
    for trial in trials:
        if "episode" in trial and "action" not in trial:
            row = rounds[trial["game"], trial["partner"], trial["episode"], trial["round"]]
            names = games[row.game].names(naming)
            replies = games[row.game].their_names(names)
            trial["action"], trial["their_action"] = names[row.action], replies[row.their_action]
            guess = row.predicted_action
            trial["prediction"] = None if pd.isna(guess) else replies[int(guess)]
            trial["regret"] = row.regret
