"""The methods of one run, each under the name that it has in the results."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import pandas as pd

from tomutils import engine, tuning
from tomutils.endpoint import Endpoint
from tomutils.exhibits import Report
from tomutils.names import check_models, short
from tomutils.rote import cloning, protocols
from tomutils.rote.baselines import InversePlanner, MostFrequent, NaiveModel, RepeatLast
from tomutils.rote.constrained import GrammarWriter, training_batches
from tomutils.rote.episodes import Episode, draw_episodes
from tomutils.rote.inference import Proposer
from tomutils.rote.methods import Pools, Watched, pools_of, rote, rote_on
from tomutils.rote.own import read_episodes
from tomutils.rote.protocols import Method
from tomutils.rote.writers import Draft, PythonWriter
from tomutils.speakers import LocalSpeaker, Speaker

SEARCH, CLONING = "ROTE, model-free search (stand-in)", "Behaviour cloning"
SIMPLE: dict[str, Method] = {"Repeat last": RepeatLast, "Most frequent": MostFrequent}


class Study:
    def __init__(self, settings: SimpleNamespace) -> None:
        check_models(settings, "the model that writes programs")
        self.settings, self.report = settings, Report("rote", settings)
        path = vars(settings).get("trajectories")
        self.own = read_episodes(path) if path else []
        name = short(settings.model)
        self.python, self.naive = f"ROTE, Python by {name}", f"Naive {name}"
        self.planner = f"AutoToM-style {name}"
        if base := vars(settings).get("tuned_base"):
            self.grammar = f"ROTE, grammar by tuned {short(base)} (stand-in)"

    def speaker(self, name: str, cached: bool = True, **loading: Any) -> Speaker:
        """`model` is at `base_url` if that is set. Others are local."""
        own, is_main = self.settings, name == self.settings.model and not loading
        thinking, cached = own.thinking_tokens if is_main else 0, cached and own.use_cache
        if is_main and own.base_url:
            self.report.uses_endpoint(short(name), name, own.base_url)
            return Endpoint(own.base_url, name, thinking, cached)
        model = engine.load_model(
            name, device=own.device, dtype=own.dtype, use_cache=cached, **loading
        )
        self.report.uses("tuned " * bool(loading.get("adapter")) + short(name), model)
        return LocalSpeaker(model, thinking)

    def writer(self, speaker: Speaker, **variant: Any) -> PythonWriter:
        own = self.settings
        return PythonWriter(
            speaker, max_tokens=own.program_tokens, reasons=own.paper_format, **variant
        )

    def grammar_writer(self, tuned: bool = True, cached: bool = True) -> GrammarWriter:
        own, adapter = self.settings, None
        if tuned:
            batches = training_batches(own.tune_steps, own.seed)
            adapter = tuning.tune(
                own.tuned_base,
                batches,
                seed=own.seed,
                decay=True,
                device=own.device,
                dtype=own.dtype,
            )
        return GrammarWriter(self.speaker(own.tuned_base, cached, adapter=adapter))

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

    def model_baselines(self, speaker: Speaker, **options: Any) -> dict[str, Method]:
        own = self.settings
        planner = partial(
            InversePlanner, speaker=speaker, n_goals=own.goals, seed=own.seed, **options
        )
        return {self.naive: partial(NaiveModel, speaker=speaker, **options), self.planner: planner}

    @cached_property
    def clone(self) -> Method:
        own = self.settings
        episodes = draw_episodes(own.cloning_episodes, own.seed, "training")
        return partial(cloning.Clone, network=cloning.train(episodes, own.cloning_steps, own.seed))

    def evaluate(
        self, methods: Mapping[str, Method], episodes: Sequence[Episode], *extra: str
    ) -> pd.DataFrame:
        """The single and multi-step protocols, and any `extra` ones."""
        rows = [protocols.evaluate(m, episodes, extra, name) for name, m in methods.items()]
        return pd.concat(rows, ignore_index=True)
