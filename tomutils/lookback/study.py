"""A notebook's subjects and budget: how many pairs and layers each experiment gets."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import pandas as pd
import torch

from tomutils.engine import Run
from tomutils.errors import TomutilsError
from tomutils.lessons import Lesson
from tomutils.lookback import behaviour, figures, lesson, verdicts
from tomutils.lookback.curves import CONTROL, FULL, SUBSPACE
from tomutils.lookback.experiment import Experiment, MakeRun, Pair, Series, Site
from tomutils.lookback.masks import Mask, learn_masks, singular_vectors
from tomutils.lookback.pairs import ROUND, Selection, select_pairs
from tomutils.lookback.settings import Settings
from tomutils.lookback.spans import AlignmentError
from tomutils.lookback.stories import Story
from tomutils.lookback.subjects import Subject, as_pretrained, tuned_by
from tomutils.lookback.sweeps import Sweep, best_layer, items, near_edges, run_trials, tables
from tomutils.lookback.tasks import CausalToM
from tomutils.lookback.text_stories import TextStory
from tomutils.lookback.user_stories import OwnStories, read_stories
from tomutils.models.loader import Loader
from tomutils.models.names import short
from tomutils.report.display import show_tokens
from tomutils.report.exhibits import Report
from tomutils.report.findings import Keys, claims
from tomutils.report.stats import share
from tomutils.report.verdicts import Claim, claim_of
from tomutils.settings.base import in_use

N_CONTROLS = 20  # pairs whose control donor is tried
LARGE = 2e9  # weights; a larger model needs `model_subspaces` for masks, `large_maps` for maps
SMALL = 5e8  # weights; a worked example can copy a model below this size
SMALLEST = "HuggingFaceTB/SmolLM2-135M"  # for worked examples, where no subject is that small
N_SCREENED = 60  # the most questions that tell whether a pretrained model tracks beliefs
TRIAL_KEYS = Keys(["subject", "series", "layer"], ["pair"])


class Study:
    """Loads the subjects when they are first used, runs experiments on them, and saves exhibits."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.report = settings, Report("lookback", settings)
        self.loader = Loader(self.report)
        path = in_use(settings).get("stories_file")
        self.lesson = Lesson(lesson)
        self.use = self.lesson.use
        stories = read_stories(path) if path else []
        self.texts = [story for story in stories if isinstance(story, TextStory)]
        templated = tuple(story for story in stories if isinstance(story, Story))
        self.task = OwnStories(stories=templated) if templated else CausalToM()

    @cached_property
    def subjects(self) -> list[Subject]:
        """The pretrained model and the tuned one, of which the settings may leave out either."""
        # The pretrained model comes first, so that a wrong name fails before any tuning.
        if not (loaded := self._pretrained + ([self.tuned] if self.settings.tuned_base else [])):
            raise TomutilsError("There is no subject. Name a model or a tuned_base.")
        return loaded

    @cached_property
    def small_name(self) -> str:
        """The model that worked examples run on: the stand-in's, or else `model` if it is small."""
        s = self.settings
        if s.tuned_base or (s.model and self.subjects[0].model.n_weights < SMALL):
            return str(s.tuned_base or s.model)
        return SMALLEST

    @cached_property
    def small(self) -> Subject:
        """The subject of worked examples."""
        if self.settings.tuned_base:
            return self.tuned
        if self.small_name == self.settings.model:
            return self.subjects[0]
        return as_pretrained(self.loader.unrecorded(self.small_name), self.settings.shots)

    @cached_property
    def _pretrained(self) -> list[Subject]:
        return [self.load(self.settings.model)] if self.settings.model else []

    @cached_property
    def first(self) -> Subject:
        """The subject for free text: `model`, or else the untuned stand-in, with no examples."""
        pretrained = self._pretrained
        model = pretrained[0].model if pretrained else self.loader.unrecorded(self.small_name)
        return self.recorded(Subject(model, f"{short(model.name)}, pretrained"))

    @cached_property
    def tuned(self) -> Subject:
        """The stand-in: `tuned_base` after `tune_steps` of tuning on CausalToM."""
        return self.recorded(self.checkpoint(self.settings.tune_steps, self.settings.seed))

    def free_subjects(self) -> None:
        """Give back the subjects' memory. Each is loaded again if it is needed."""
        for name in ("subjects", "_pretrained", "first", "tuned", "small"):
            vars(self).pop(name, None)

    def checkpoint(self, steps: int, seed: int) -> Subject:
        """The stand-in after any number of steps of any tuning run."""
        return tuned_by(self.loader, steps, seed)

    def other_seeds(self) -> Iterator[Subject]:
        """The stand-in's further tuning runs. With `map`, each is freed before the next."""
        s = self.settings
        return (self.checkpoint(s.tune_steps, s.seed + k) for k in range(1, s.tuning_seeds))

    def load(self, name: str) -> Subject:
        """A pretrained subject, with a remark for its results if it ignores who knows what."""
        subject = as_pretrained(self.loader.unrecorded(name), self.settings.shots)
        if share(self.unknowns(subject).names_contents).low > 0.5:
            subject = replace(subject, remark=behaviour.TRACKS_CONTAINERS)
        return self.recorded(subject)

    def unknowns(self, subject: Subject) -> pd.DataFrame:
        """The subject's answers to a few questions about a character who cannot know."""
        n = min(self.settings.n_questions, N_SCREENED)
        return behaviour.ask_unknowns(subject, n, self.settings.seed)

    def recorded(self, subject: Subject) -> Subject:
        """Name the subject in this notebook's run records, and return it."""
        self.report.uses(subject.label, subject.model, format="raw text", preamble=subject.preamble)
        return subject

    def layers(self, subject: Subject, *, costly: bool = False) -> list[int]:
        """The layers to patch: `layers` if set, else all, or every `layer_step`th if `costly`."""
        depth = subject.model.n_layers
        if self.settings.layers is None:
            return list(range(0, depth, self.settings.layer_step if costly else 1))
        if chosen := [layer for layer in self.settings.layers if layer < depth]:
            return chosen
        raise TomutilsError(f"{subject.label} has layers 0 to {depth - 1}; put one in `layers`.")

    def taught(self, experiment: Experiment) -> Experiment:
        """The experiment, with the causal model and the patches of this study's notebook."""
        return replace(experiment, lesson=self.lesson)

    def select(self, subject: Subject, experiment: Experiment, n: int | None = None) -> Selection:
        """Up to `n` pairs that the subject solves. By default the settings give `n`."""
        if n is None:
            thrifty = not subject.is_tuned and not _is_cheap(experiment)
            n = self.settings.model_pairs if thrifty else self.settings.n_pairs
            if subject.is_tuned and self.settings.model:
                n = min(n, self.settings.tuned_pairs or n)
        return select_pairs(subject, self.taught(experiment), n, self.settings.seed)

    def solves(self, subject: Subject, experiment: Experiment) -> bool:
        """Whether the subject answers enough of the experiment's prompts for a verdict."""
        wanted = min(verdicts.MIN_PAIRS, self.settings.n_pairs)
        return len(self.select(subject, experiment, wanted).pairs) == wanted

    def masks(self, subject: Subject, experiment: Experiment, test: Selection) -> dict[int, Mask]:
        """Masks by layer, learnt on pairs that are not in `test`. Empty if there are too few."""
        s, task, experiment = self.settings, experiment.task, self.taught(experiment)
        light = _is_generated(experiment) or list(experiment.patch) == ["LAST"]
        cheap = _is_cheap(experiment) and subject.model.n_weights < LARGE
        affordable = (subject.is_tuned and light) or cheap or s.model_subspaces
        if not (affordable and s.train_pairs and test.pairs):
            return {}
        train = select_pairs(subject, experiment, s.train_pairs, s.seed, "train", test.pairs).pairs
        if len(train) < min(s.train_pairs, verdicts.MIN_PAIRS):
            return {}
        corpus, prompted = task.corpus(s.basis_stories, s.seed), task.prompted(subject)
        bases: dict[Site, torch.Tensor] = {}
        for group in dict.fromkeys(group for _, group in experiment.sites(0)):
            bases |= singular_vectors(prompted, corpus, group)
        layers = self.layers(subject, costly=not _is_cheap(experiment))
        return learn_masks(subject.model, experiment, train, layers, bases)

    def sweep_one(
        self,
        subject: Subject,
        experiment: Experiment,
        *,
        subspaces: bool = False,
        series: Series | None = None,
        n: int | None = None,
        headline: bool = False,
        at_best: int = 0,
    ) -> Sweep:
        """IIA by layer for one subject. `series` replaces the experiment's own patches.

        The best layer gets further pairs up to `at_best`, or with `headline` up to `n_pairs`.
        """
        experiment = self.taught(experiment)
        again = partial(self.sweep_one, experiment=experiment, series=series, n=n, at_best=at_best)
        depth, selection = subject.model.n_layers, self.select(subject, experiment, n)
        series = dict(series or {FULL: partial(experiment.run, n_layers=depth)})
        masks = self.masks(subject, experiment, selection) if subspaces else {}
        if masks:
            series[SUBSPACE] = masked(experiment, masks, depth)
        every_layer = _is_cheap(experiment) or (subject.is_tuned and _is_generated(experiment))
        layers = self.layers(subject, costly=not every_layer)
        run = partial(run_trials, subject, experiment)
        trials = run(selection.pairs, layers, series)
        if FULL in series and self.settings.layers is None:
            skipped = near_edges(trials, depth, self.lesson)
            trials = _joined(trials, run(selection.pairs, skipped, series))
        if (best := best_layer(trials, depth, self.lesson)) is not None:
            drawn = len(selection.pairs)
            if headline and not subject.is_tuned:
                at_best = self.settings.n_pairs
            if drawn < at_best:
                selection = self.select(subject, experiment, at_best)
            further = _trials_at_best(run, selection.pairs, drawn, best, series[FULL])
            trials = _joined(trials, *further)
        ranks = {(SUBSPACE, layer): mask.rank for layer, mask in masks.items()}
        return Sweep(
            experiment.task.prompted(subject).label,
            depth,
            subject.is_tuned,
            selection,
            trials,
            ranks,
            subject_remark=subject.remark,
            has_users_stories=isinstance(experiment.task, OwnStories),
            again=again,
            lesson=self.lesson,
        )

    def sweep(self, experiment: Experiment, **options: Any) -> list[Sweep]:
        """`sweep_one` for each subject, `repeated` if the stand-in is to give the verdict."""
        sweeps = [self.sweep_one(subject, experiment, **options) for subject in self.subjects]
        return self.repeated(sweeps)

    def repeated(
        self, sweeps: Sequence[Sweep], beside: Iterable[Sequence[Sweep]] = ()
    ) -> list[Sweep]:
        """The sweeps, with those of the stand-in's other tuning runs if it gives the verdict.

        The stand-in is then tuned `tuning_seeds` times. `beside` are the sweeps of any other
        experiments that the same verdict rests on.
        """
        if not any(verdicts.lead_of(group).is_tuned for group in (sweeps, *beside)):
            return list(sweeps)
        return [self._with_other_seeds(sweep) for sweep in sweeps]

    def _with_other_seeds(self, sweep: Sweep) -> Sweep:
        if (
            sweep.other_seeds
            or not (sweep.is_tuned and sweep.again)
            or sweep.n < verdicts.MIN_PAIRS
        ):
            return sweep
        runs = enumerate(map(sweep.again, self.other_seeds()), self.settings.seed + 1)
        return replace(sweep, other_seeds=[replace(rerun, seed=seed) for seed, rerun in runs])

    def example(self, experiment: Experiment) -> Pair:
        """Show the `small` subject's first pair with its patched tokens, and return it."""
        draws = experiment.task.draws(self.small, "test", self.settings.seed)
        for draw in islice(draws, 4 * ROUND):
            try:
                pair = self.taught(experiment).pair(self.small, draw)
            except AlignmentError:
                continue
            show_pair(pair, [*experiment.frozen, *experiment.frozen_below])
            return pair
        raise TomutilsError(f"No pair can be aligned for {self.small.label}. Use another model.")

    def save_curves(
        self,
        slug: str,
        title: str,
        sweeps: Sequence[Sweep],
        rule: verdicts.Rule = verdicts.has_window,
        *,
        xlabel: str = "Layer patched",
        measure: str = "iia",
        draw_empty: bool = True,
    ) -> None:
        """Save the sweeps' curves over layers, with the finding that `rule` gives.

        Without `draw_empty`, if no subject has a pair, a table says why in place of a figure.
        """
        if not all(sweep.is_iia for sweep in sweeps):  # the claims are about IIA
            measure, rule = "effect", verdicts.best_effect
        table, figure, summary = tables(sweeps).rename(columns={"iia": measure}), None, None
        if draw_empty or table.n.any():
            shaded, peak = figures.paper_window(slug), figures.paper_peak(slug)
            figure = figures.curves_figure(title, table, shaded, xlabel, peak)
        else:
            summary = table[["subject", "problem"]]
        finding = verdicts.finding(sweeps, rule, _stated_claim(slug))
        self.report.save(
            slug,
            table,
            finding,
            items=items(sweeps),
            figure=figure,
            summary=summary,
            keys=TRIAL_KEYS,
        )

    def save_comparison(
        self, slug: str, title: str, experiments: Mapping[str, Sequence[Sweep]], judged: list[str]
    ) -> None:
        """Save each experiment's full-residual curve in one figure. The items hold any others."""
        curves, parts = [], []
        for name, sweeps in experiments.items():
            table, trials = tables(sweeps), items(sweeps)
            curves.append(table[table.series.isna() | (table.series == FULL)].assign(series=name))
            others = f"{name}: " + trials.series.astype(str)
            parts.append(trials.assign(series=others.where(trials.series != FULL, name)))
        table, trials = pd.concat(curves), pd.concat(parts)
        finding = verdicts.joint_finding(experiments, judged, _stated_claim(slug))
        figure = figures.curves_figure(title, table, compared=True)
        self.report.save(slug, table, finding, items=trials, figure=figure, keys=TRIAL_KEYS)


def _stated_claim(slug: str) -> Claim:
    """The exhibit's stated claim, or the usual one for a user's own exhibit."""
    is_stated = slug in claims("lookback").quantity.dropna()
    return claim_of(f"lookback.{slug}") if is_stated else verdicts.USUAL


def _trials_at_best(
    run: Callable[..., pd.DataFrame], pairs: Sequence[Pair], done: int, layer: int, make: MakeRun
) -> list[pd.DataFrame]:
    """Trials at `layer` of the pairs after the first `done`, and of the last pairs' controls."""
    controlled = max(len(pairs) - N_CONTROLS, 0)
    both = max(controlled, done)  # from here on one pass serves a pair and its control
    return [
        run(pairs[done:both], [layer], {FULL: make}, done),
        run(pairs[controlled:both], [layer], {CONTROL: make}, controlled),
        run(pairs[both:], [layer], {FULL: make, CONTROL: make}, both),
    ]


def _joined(first: pd.DataFrame, *others: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([first, *(part for part in others if len(part))], ignore_index=True)


def masked(experiment: Experiment, masks: Mapping[int, Mask], n_layers: int) -> MakeRun:
    """The series that patches only what each layer's mask kept."""
    subspaces = {layer: mask.subspaces() for layer, mask in masks.items()}

    def make(pair: Pair, layer: int) -> Run | None:
        return experiment.run(pair, layer, n_layers, subspaces[layer]) if layer in masks else None

    return make


def show_pair(pair: Pair, frozen: Sequence[str]) -> None:
    """Display both prompts, with the patched tokens marked and the `frozen` groups underlined."""
    targets, sources = pair.patched
    donor, original = pair.counterfactual, pair.original
    show_tokens(donor.prompt, sources, f"Counterfactual. Its answer: {donor.question.answer}")
    title = f"Original. Its answer: {original.question.answer or 'none'}."
    if pair.expected != original.question.answer:
        title += f" Expected after the patch: {pair.expected}"
    show_tokens(original.prompt, targets, title, underlined=original.tokens(*frozen))


def _is_cheap(experiment: Experiment) -> bool:
    """Whether the patch is a last-token one on a one-word answer.

    Such a patch costs little more than the two prompts.
    """
    usual = experiment.task == CausalToM() or isinstance(experiment.task, OwnStories)
    return list(experiment.patch) == ["LAST"] and usual


def _is_generated(experiment: Experiment) -> bool:
    """Whether the stories are CausalToM's. Other stories are longer, and so are their answers."""
    return isinstance(experiment.task, CausalToM)
