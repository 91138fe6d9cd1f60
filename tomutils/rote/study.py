"""The methods of one run, each under the name that it has in the results."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pandas as pd

from tomutils.engine.measuring import measured_once
from tomutils.models.backends import Backend
from tomutils.models.loader import Loader
from tomutils.models.names import check_models, short
from tomutils.report.exhibits import Report
from tomutils.rote.data.episodes import Episode, draw_episodes
from tomutils.rote.data.user_trajectories import read_episodes
from tomutils.rote.method import cloning, protocols
from tomutils.rote.method.baselines import InversePlanner, MostFrequent, NaiveModel, RepeatLast
from tomutils.rote.method.constrained import GrammarWriter, training_batches
from tomutils.rote.method.inference import Proposer
from tomutils.rote.method.methods import Pools, Watched, pools_of, rote, rote_on
from tomutils.rote.method.protocols import Method
from tomutils.rote.method.writers import Draft, PythonWriter
from tomutils.rote.settings import Settings
from tomutils.settings.base import in_use

SEARCH, CLONING = "ROTE, model-free search (stand-in)", "Behaviour cloning"
SIMPLE: dict[str, Method] = {"Repeat last": RepeatLast, "Most frequent": MostFrequent}


class Study:
    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the model that writes programs")
        self.settings, self.report = settings, Report("rote", settings)
        self.loader = Loader(self.report)
        path = in_use(settings).get("trajectories")
        self.own = read_episodes(path) if path else []
        name = short(settings.model)
        self.python, self.naive = f"ROTE, Python by {name}", f"Naive {name}"
        self.planner = f"AutoToM-style {name}"
        if base := in_use(settings).get("tuned_base"):
            self.grammar = f"ROTE, grammar by tuned {short(base)} (stand-in)"

    def backend(self, name: str, cached: bool = True, **loading: Any) -> Backend:
        """`model` is at `base_url` if that is set. Others are local."""
        is_main = name == self.settings.model and not loading
        thinking_tokens = self.settings.thinking_tokens if is_main else 0
        label = "tuned " * bool(loading.get("adapter")) + short(name)
        return self.loader.backend(name, thinking_tokens, label, cached, **loading)

    speaker = backend  # its released name

    def writer(self, speaker: Backend, **variant: Any) -> PythonWriter:
        settings = self.settings
        return PythonWriter(
            speaker, max_tokens=settings.program_tokens, reasons=settings.paper_format, **variant
        )

    def grammar_writer(self, tuned: bool = True, cached: bool = True) -> GrammarWriter:
        settings, adapter = self.settings, None
        if tuned:
            batches = training_batches(settings.tune_steps, settings.seed)
            adapter = self.loader.tune(settings.tuned_base, batches, shipped=True, decay=True)
        return GrammarWriter(self.backend(settings.tuned_base, cached, adapter=adapter))

    def drafts(
        self, writer: PythonWriter, episodes: Sequence[Watched], draw: int = 0
    ) -> list[list[Draft]]:
        evidence = [episode.evidence for episode in episodes]
        return writer.drafts(evidence, self.settings.written_programs, self.settings.seed + draw)

    def rote(self, proposer: Proposer | None = None, **options: Any) -> Method:
        return rote(proposer, seed=self.settings.seed, **options)

    def rote_on(self, episodes: Sequence[Watched], *draws: Pools, **options: Any) -> Method:
        return rote_on(episodes, *draws, seed=self.settings.seed, **options)

    def rote_from(
        self, episodes: Sequence[Watched], *draws: list[list[Draft]], **options: Any
    ) -> Method:
        """`rote_on` the programs of some `drafts`."""
        return self.rote_on(episodes, *map(pools_of, draws), **options)

    def model_baselines(self, speaker: Backend, **options: Any) -> dict[str, Method]:
        settings = self.settings
        planner = partial(
            InversePlanner, speaker=speaker, n_goals=settings.goals, seed=settings.seed, **options
        )
        return {self.naive: partial(NaiveModel, speaker=speaker, **options), self.planner: planner}

    @cached_property
    def clone(self) -> Method:
        settings = self.settings
        episodes = draw_episodes(settings.cloning_episodes, settings.seed, "training")
        return partial(
            cloning.Clone, network=cloning.train(episodes, settings.cloning_steps, settings.seed)
        )

    def timed(self, measure: Callable[[], list]) -> list:
        """What `measure` gives, or gave on the machine that made the stored measurements."""
        if (replay := self.report.replay) is None:
            return measure()
        request = [inspect.getsource(measure), replay.manifest.settings]
        return measured_once(replay, "time", request, measure, "never")

    def evaluate(
        self, methods: Mapping[str, Method], episodes: Sequence[Episode], *extra: str
    ) -> pd.DataFrame:
        """The single and multi-step protocols, and any `extra` ones."""
        rows = [protocols.evaluate(m, episodes, extra, name) for name, m in methods.items()]
        return pd.concat(rows, ignore_index=True)
