"""Learnt subspaces beside random ones, and beside masks trained towards a wrong answer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch

from tomutils.engine import Run
from tomutils.lookback import figures, verdicts
from tomutils.lookback.curves import FULL, SUBSPACE, THRESHOLD
from tomutils.lookback.experiment import Experiment, Pair, Series
from tomutils.lookback.study import Study, masked
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep, items, tables
from tomutils.report.findings import Finding

RANDOM, WRONG = "random subspace of equal rank", "mask trained and scored on a wrong target"
Target = Callable[[Any], str]  # from a draw to an answer


def controlled_sweep(
    study: Study, subject: Subject, name: str, experiment: Experiment, wrong: Target
) -> Sweep | None:
    """One sweep with both controls, or None if the subject has no masks for the experiment."""
    experiment = study.taught(experiment)
    test, depth = study.select(subject, experiment), subject.model.n_layers
    masks = study.masks(subject, experiment, test)
    if not masks:
        return None
    misled = replace(experiment, expected=wrong)
    wrong_masks = study.masks(subject, misled, test)
    generator = torch.Generator().manual_seed(study.settings.seed)

    def random_subspace(pair: Pair, layer: int) -> Run | None:
        """A run in a random subspace, new for each pair so the curve is not one lucky draw."""
        if layer not in masks:
            return None
        return experiment.run(pair, layer, depth, masks[layer].shuffled(generator).subspaces())

    n = len(test.pairs) if subject.is_tuned else min(len(test.pairs), study.settings.model_pairs)
    series: Series = {
        FULL: partial(experiment.run, n_layers=depth),
        SUBSPACE: masked(experiment, masks, depth),
        RANDOM: random_subspace,
    }
    sweep = study.sweep_one(subject, experiment, series=series, n=n)
    steered = study.sweep_one(
        subject, misled, series={WRONG: masked(misled, wrong_masks, depth)}, n=n
    )
    learnt = {SUBSPACE: masks, RANDOM: masks, WRONG: wrong_masks}
    ranks = {
        (s, layer): mask.rank for s, by_layer in learnt.items() for layer, mask in by_layer.items()
    }
    return replace(sweep.joined(steered, {WRONG: WRONG}), ranks=ranks, tag=name)


def outcome(sweep: Sweep) -> str:
    """Whether the subspace locates the variable, or can as well be steered to a wrong answer."""
    learnt, random, wrong = _peaks(sweep)
    locates = learnt >= THRESHOLD and max(random, wrong) < 0.25
    return "can steer" if wrong >= 0.5 else "locates" if locates else "unclear"


def reading(sweep: Sweep) -> str:
    """A line with the `outcome` and the peak IIAs."""
    peaks = "peak IIA {:.2f}, random {:.2f}, wrong {:.2f}".format(*_peaks(sweep))
    return f"{sweep.tag}: {outcome(sweep)} ({peaks})"


def _peaks(sweep: Sweep) -> list[float]:
    return [sweep.curve(name).iia.max() for name in (SUBSPACE, RANDOM, WRONG)]


def exhibit_controls(study: Study, cases: Mapping[str, tuple[Experiment, Target]]) -> None:
    """Measure and save both controls. Each named case is an experiment and its wrong target."""
    sweeps = [
        sweep
        for subject in study.subjects
        for name, case in cases.items()
        if (sweep := controlled_sweep(study, subject, name, *case))
    ]
    if not sweeps:
        reason = "No mask was learnt. It needs solved stories, and `train_pairs` above 0."
        study.report.not_run("subspace_controls", reason)
        return
    texts = {
        subject: "; ".join(reading(sweep) for sweep in sweeps if sweep.subject == subject)
        for subject in dict.fromkeys(sweep.subject for sweep in sweeps)
    }
    lead = sweeps[0]
    note = verdicts.note_on(texts, lead.subject)
    verdict = "measured" if lead.n >= verdicts.MIN_PAIRS else "untestable"
    table, trials = (
        pd.concat([frame([sweep]).assign(experiment=sweep.tag) for sweep in sweeps])
        for frame in (tables, items)
    )
    figure = figures.curves_figure("Subspace controls", table)
    outcomes = [outcome(sweep) for sweep in sweeps if sweep.subject == lead.subject]
    said = (
        f"of {len(outcomes)} learnt subspaces, {outcomes.count('locates')} passed both controls, "
        f"and {outcomes.count('can steer')} could as well be trained to give a wrong answer"
    ) * (verdict == "measured")
    finding = Finding(verdict, texts[lead.subject], lead.n, lead.subject, note, reading=said)
    study.report.save("subspace_controls", table, finding, items=trials, figure=figure)
