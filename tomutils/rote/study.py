"""The methods of one run, each under the name that it has in the results."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pandas as pd

from tomutils.engine.edits import edit_key
from tomutils.engine.measuring import measured_once
from tomutils.lessons import Lesson
from tomutils.models.backends import Backend
from tomutils.models.loader import Loader
from tomutils.models.names import check_models, short
from tomutils.report.exhibits import Report
from tomutils.report.verdicts import Kind, claim_of, decide
from tomutils.rote import cloning, lesson, protocols, tables
from tomutils.rote.agents import AGENTS, Script
from tomutils.rote.baselines import (
    InversePlanner,
    MostFrequent,
    NaiveModel,
    RepeatLast,
    propose_minds,
)
from tomutils.rote.constrained import GrammarWriter, training_batches
from tomutils.rote.domains import GRID
from tomutils.rote.episodes import Episode, draw_episodes, read_episodes
from tomutils.rote.inference import Proposer
from tomutils.rote.methods import Pools, pools_of, rote, rote_on
from tomutils.rote.programs import Forecaster
from tomutils.rote.protocols import Method
from tomutils.rote.settings import Settings
from tomutils.rote.trajectories import Step
from tomutils.rote.writers import Draft, PythonWriter
from tomutils.settings.base import in_use
from tomutils.storage.reference import Check

SEARCH = "ROTE, model-free search (stand-in)"
CLONING, OUR_CLONING = "Behaviour cloning", "Cloning on hand-made features (ours)"
SIMPLE: dict[str, Method] = {"Repeat last": RepeatLast, "Most frequent": MostFrequent}


@dataclass(frozen=True)
class _Slow:
    """A method without a model, whose predictions are stored like a model's answers."""

    method: Method
    recipe: Callable[[], list]  # gives all that determines the predictions, besides the episode
    check: Check = "exact"

    def __call__(self, steps: Sequence[Step]) -> Forecaster:
        return self.method(steps)


class Study:
    """One run's settings, report and models, and the methods made from them."""

    def __init__(self, settings: Settings) -> None:
        check_models(settings, "the model that writes programs")
        self.settings, self.report = settings, Report("rote", settings)
        self.loader = Loader(self.report)
        path = in_use(settings).get("trajectories")
        self.lesson = Lesson(lesson)
        self.use = self.lesson.use
        self.users_episodes = read_episodes(path) if path else []
        name = self.loader.label(settings.model)
        self.python, self.naive = f"ROTE, Python by {name}", f"Naive {name}"
        self.planner = f"AutoToM-style {name}"
        if base := in_use(settings).get("tuned_base"):
            self.grammar = f"ROTE, grammar by tuned {short(base)} (stand-in)"

    def backend(self, name: str, **loading: Any) -> Backend:
        """The backend for a model. Only the main `model` is at `base_url`, if that is set."""
        is_main = name == self.settings.model and not loading
        thinking_tokens = self.settings.thinking_tokens if is_main else 0
        label = "tuned " * bool(loading.get("adapter")) + short(name)
        return self.loader.backend(name, thinking_tokens, label, **loading)

    def writer(self, speaker: Backend, **variant: Any) -> PythonWriter:
        settings = self.settings
        return PythonWriter(
            speaker,
            repair=False,
            max_tokens=settings.program_tokens,
            reasons=settings.paper_format,
            **variant,
        )

    def grammar_writer(self, tuned: bool = True) -> GrammarWriter:
        settings, adapter = self.settings, None
        if tuned:
            batches = training_batches(settings.tune_steps, settings.seed)
            adapter = self.loader.tune(settings.tuned_base, batches, shipped=True, decay=True)
        return GrammarWriter(self.backend(settings.tuned_base, adapter=adapter))

    def drafts(
        self, writer: PythonWriter, episodes: Sequence[Episode], draw: int = 0
    ) -> list[list[Draft]]:
        """The model's programs for each episode. Each `draw` has its own random numbers."""
        evidence = [episode.evidence for episode in episodes]
        return writer.drafts(evidence, self.settings.written_programs, self.settings.seed + draw)

    def redrafts(
        self,
        writer: PythonWriter,
        episodes: Sequence[Episode],
        drafts: list[list[Draft]],
        draw: int = 1,
    ) -> list[list[Draft]]:
        """Rejuvenation: a fresh draft for each that fails, or matches no better than chance."""
        evidence = [episode.evidence for episode in episodes]
        chance = 1 / len(writer.setting.names)
        n_weak = [sum(draft.matched <= chance for draft in pool) for pool in drafts]
        return writer.drafts(evidence, n_weak, self.settings.seed + draw)

    def rote(self, proposer: Proposer | None = None, **options: Any) -> Method:
        method = rote(proposer, seed=self.settings.seed, lesson=self.lesson, **options)
        if proposer:
            return method
        return _Slow(method, lambda: ["ROTE", self.settings.seed, repr(options), *self._edits()])

    def _edits(self) -> list[str]:
        """The part of a stored key that changes when inference is edited, so its work is redone."""
        parts = self.lesson
        return edit_key("inference", parts.step_logp, parts.log_weights, parts.tally, parts.smc)

    def rote_on(self, episodes: Sequence[Episode], *draws: Pools, **options: Any) -> Method:
        return rote_on(episodes, *draws, seed=self.settings.seed, lesson=self.lesson, **options)

    def rote_from(
        self, episodes: Sequence[Episode], *draws: list[list[Draft]], **options: Any
    ) -> Method:
        """`rote_on` the programs of some `drafts`."""
        return self.rote_on(episodes, *map(pools_of, draws), **options)

    def model_baselines(
        self, speaker: Backend, episodes: Sequence[Episode] = (), draw: int = 0, **options: Any
    ) -> dict[str, Method]:
        """The naive and the AutoToM-style methods, by name.

        Minds for any `episodes` are proposed now and together, which is quicker.
        """
        n, seed = self.settings.goals, self.settings.seed + draw
        setting = options.get("setting", GRID)
        watched = [episode.evidence for episode in episodes]
        minds = propose_minds(speaker, setting, watched, n, seed)
        proposed = dict(zip(map(setting.account, watched), minds, strict=True))
        planner = partial(
            InversePlanner, speaker=speaker, n_goals=n, seed=seed, proposed=proposed, **options
        )
        return {self.naive: partial(NaiveModel, speaker=speaker, **options), self.planner: planner}

    def clones(self, agents: Mapping[str, Script] = AGENTS) -> dict[str, Method]:
        """Both kinds of cloning, by name. Each is trained on `agents` when it is first needed."""
        n = max(1, self.settings.cloning_episodes * len(agents) // len(AGENTS))
        updates, seed = self.settings.cloning_steps, self.settings.seed
        episodes = cache(partial(draw_episodes, n, seed, "training", agents))

        def method(train: Callable[..., cloning.Network]) -> Method:
            network = cache(lambda: train(episodes(), updates, seed))
            recipe = ["cloning", train.__name__, list(agents), n, updates, seed]
            return _Slow(lambda steps: cloning.Clone(steps, network()), lambda: recipe, "retrained")

        return {CLONING: method(cloning.on_frames), OUR_CLONING: method(cloning.on_features)}

    @contextmanager
    def uncached(self, *backends: Any) -> Iterator[None]:
        """Within this block, every call of these backends takes its real time."""
        holders = [getattr(backend, "model", backend) for backend in backends]
        try:
            for holder in holders:
                holder.use_cache = False
            yield
        finally:
            for holder in holders:
                holder.use_cache = self.settings.use_cache

    def timed(self, measure: Callable[[], list]) -> list:
        """What `measure` gives, or gave on the machine that made the stored measurements."""
        if (replay := self.report.replay) is None:
            return measure()
        request = [inspect.getsource(measure), replay.manifest.settings, *self._edits()]
        return measured_once(replay, "time", request, measure, "never")

    def stand_ins_note(
        self, slug: str, trials: pd.DataFrame, baselines: Sequence[str], protocol: str
    ) -> str:
        """The verdicts that the stand-ins would get in an exhibit, and the rivals' accuracies."""
        kinds: dict[str, Kind] = {self.grammar: "tuned stand-in", SEARCH: "stand-in"}
        claim, shared_trials = claim_of(f"rote.{slug}"), tables.shared(trials)
        verdicts = "; ".join(
            f"{name}: {decide(claim, tables.evidence(trials, name, baselines, protocol, kind))[0]}"
            for name, kind in kinds.items()
        )
        scores = {
            name: tables.accuracy(shared_trials, name, protocol) for name in [*kinds, *baselines]
        }
        note = f"By the same rule, {verdicts}. Accuracies: {tables.listed(scores)}."
        return f"{note} {tables.caveat(trials, protocol)}".strip()

    def evaluate(
        self, methods: Mapping[str, Method], episodes: Sequence[Episode], *extra: str
    ) -> pd.DataFrame:
        """Each method's predictions under the single-step, multi-step and `extra` protocols."""
        rows = [
            protocols.evaluate(method, episodes, extra, name, self._predictions)
            for name, method in methods.items()
        ]
        return pd.concat(rows, ignore_index=True)

    def _predictions(self, method: Method, episode: Episode, extra: Sequence[str]) -> list[list]:
        predict = partial(protocols.predictions, method, episode, extra, self.lesson)
        if not isinstance(method, _Slow):
            return predict()
        episode_key = [episode.steps, episode.elsewhere, episode.observed, episode.horizon]
        scoring = edit_key("scoring", self.lesson.credit, self.lesson.rolled_out)
        request = [method.recipe(), episode_key, extra, *scoring]
        return measured_once(self.report.replay, "predictions", request, predict, method.check)
