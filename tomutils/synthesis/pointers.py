"""Where a subject's answer pointer is, and what reading it says about the subject's errors."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tomutils import engine
from tomutils.lookback.curves import FULL
from tomutils.lookback.experiment import Experiment
from tomutils.lookback.pairs import select_pairs
from tomutils.lookback.spans import Encoded
from tomutils.lookback.stories import draw_story
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import run_trials
from tomutils.lookback.tasks import CausalToM
from tomutils.ood import metrics
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.synthesis.labels import CONTROL, FAULTS, METHODS

CANDIDATES = 2  # stories tried for each base


@dataclass(frozen=True)
class Site:
    """The layer that holds a subject's answer pointer, and the IIA of patching it there."""

    layer: int
    iia: Estimate  # on test words, which had no part in choosing the layer


def find(subject: Subject, experiment: Experiment, n: int, seed: int) -> Site | None:
    """The `Site` with the best IIA on development words, or None if that IIA is under a half."""
    depth = subject.model.n_layers

    def sweep(split: str, layers: range) -> pd.DataFrame:
        on_split = replace(experiment, task=CausalToM(split=split))
        pairs = select_pairs(subject, on_split, n, seed).pairs
        runs = {FULL: lambda pair, layer: on_split.run(pair, layer, depth)}
        return run_trials(subject, on_split, pairs, layers, runs)

    curve = sweep("dev", range(depth // 4, depth - 1)).groupby("layer")[["hit", "expected_logp"]]
    best = curve.mean().sort_values(["hit", "expected_logp"]).tail(1)
    if best.empty or best.hit.item() < 0.5:
        return None
    layer = int(best.index.item())
    return Site(layer, stats.share(sweep("test", range(layer, layer + 1)).hit))


def bases(subject: Subject, characters: int, each: int, seed: int) -> list[Encoded]:
    """The familiar questions that the subject answers most surely, `each` for every story place."""
    rng, chosen = random.Random(f"bases {seed}"), []
    for place in range(characters):
        stories = [draw_story(rng, split="dev", size=characters) for _ in range(CANDIDATES * each)]
        questions = [subject.encode(story.ask(place, place)) for story in stories]
        answers = [[story.states[place]] for story in stories]
        scores = engine.score(subject.model, [item.prompt for item in questions], answers)
        chosen += [questions[k] for k in np.argsort([-item.mass for item in scores])[:each]]
    return chosen


def together(by_subject: Mapping[Subject, pd.DataFrame]) -> pd.DataFrame:
    """All subjects' trials in one table, with a column `subject`."""
    parts = [trials.assign(subject=subject.label) for subject, trials in by_subject.items()]
    return pd.concat(parts) if parts else pd.DataFrame(columns=["subject", "shift"])


def scorable(trials: pd.DataFrame) -> pd.DataFrame:
    """The rows of the shifts that have enough right answers and wrong ones for an AUC."""
    groups = trials.groupby("shift").correct
    right, n = groups.transform("sum"), groups.transform("size")
    return trials[(right >= metrics.FEWEST) & (n - right >= metrics.FEWEST)]


def table(
    trials: pd.DataFrame, aucs: Callable[[pd.DataFrame], dict[str, Estimate]]
) -> pd.DataFrame:
    """By subject and shift: accuracy, both AUCs, and the share of errors with each fault."""
    rows = []
    for (subject, shift), group in trials.groupby(["subject", "shift"], sort=False):
        estimates = {"accuracy": stats.share(group.correct)}
        estimates |= {name: value for name, value in aucs(group).items() if name in METHODS}
        estimates |= {fault: stats.share(group.fault[~group.correct] == fault) for fault in FAULTS}
        estimates[CONTROL] = stats.share(group.right_pointer[group.correct])
        rows += [(subject, shift, name, *value) for name, value in estimates.items()]
    return pd.DataFrame(rows, columns=["subject", "shift", "measure", "value", "low", "high", "n"])
