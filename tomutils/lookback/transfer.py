"""Does a subspace that was learnt on one kind of story work on another?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from tomutils import engine
from tomutils.lookback.curves import FULL, MIN_PAIRS
from tomutils.lookback.experiment import TEXTS, Experiment, MakeRun, Pair
from tomutils.lookback.figures import transfer_figure
from tomutils.lookback.lesson import TOP
from tomutils.lookback.masks import Mask, learn_masks, singular_vectors
from tomutils.lookback.pairs import prompts_of, select_pairs
from tomutils.lookback.study import Study, masked
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import run_trials
from tomutils.report.stats import bracketed, paired_difference, proportions, share
from tomutils.report.verdicts import Evidence, Kind, judged

OWN, FOREIGN = "its own subspace", "the other's subspace"
PROMISING = 0.25  # the IIA on the first kind of story at which a layer is tried on the second


@dataclass(frozen=True)
class Stories:
    """One last-token experiment twice: on stories to learn from, and on `n` pairs to test on."""

    train: Experiment
    test: Experiment
    n: int


def best_shared_layer(
    study: Study, subject: Subject, kinds: Mapping[str, Stories], pairs: Mapping[str, list[Pair]]
) -> int:
    """The layer with the highest full-residual IIA, summed over both story sets' training pairs."""
    depth, total = subject.model.n_layers, pd.Series(dtype=float)
    layers = study.layers(subject)
    layers = [layer for layer in layers if 0 < layer <= min(TOP * depth, depth - 2)] or layers
    for name, kind in kinds.items():
        series = {FULL: partial(kind.train.run, n_layers=depth)}
        trials = run_trials(subject, kind.train, pairs[name], layers, series)
        iia = trials.hit.astype(float).groupby(trials.layer).mean()
        total = iia.add(total.reindex(iia.index), fill_value=0)
        layers = iia.index[iia >= min(PROMISING, iia.max())].tolist()
    return int(total.idxmax())


def _mask(subject: Subject, experiment: Experiment, pairs: list[Pair], layer: int) -> Mask:
    """The mask learnt at `layer`, among the singular vectors of the training prompts themselves."""
    asked = [side.question for pair in pairs for side in (pair.original, pair.counterfactual)]
    bases = singular_vectors(experiment.task.prompted(subject), list(dict.fromkeys(asked)), "LAST")
    return learn_masks(subject.model, experiment, pairs, [layer], bases)[layer]


def transfer_trials(study: Study, subject: Subject, kinds: Mapping[str, Stories]) -> pd.DataFrame:
    """Trials of each kind's test pairs under three patches. Empty if too few pairs are solved."""
    s, depth, tests, training = study.settings, subject.model.n_layers, {}, {}
    for name, kind in kinds.items():
        tests[name] = study.select(subject, kind.test, kind.n).pairs
        # Stories that are set apart for training can all be used.
        stream = "train" if kind.train.task == kind.test.task else "test"
        selection = select_pairs(subject, kind.train, s.train_pairs, s.seed, stream, tests[name])
        training[name] = selection.pairs
        if min(len(tests[name]), len(training[name])) < MIN_PAIRS:
            return pd.DataFrame()
    prompts = [
        prompt for pairs in training.values() for pair in pairs for prompt in prompts_of(pair)
    ]
    with engine.holding(subject.model, prompts):
        layer = best_shared_layer(study, subject, kinds, training)
        masks = {name: _mask(subject, k.train, training[name], layer) for name, k in kinds.items()}
    parts = []
    for (name, kind), other in zip(kinds.items(), reversed([*kinds]), strict=True):
        used = {OWN: masks[name], FOREIGN: masks[other]}
        series: dict[str, MakeRun] = {FULL: partial(kind.test.run, n_layers=depth)}
        series |= {label: masked(kind.test, {layer: mask}, depth) for label, mask in used.items()}
        trials = run_trials(subject, kind.test, tests[name], [layer], series)
        ranks = trials.series.map({label: mask.rank for label, mask in used.items()})
        parts.append(trials.assign(stories=name, rank=ranks.astype("Int64")))
    label = subject.label.removesuffix(f", {subject.shots}-shot")  # the kinds' prompts differ
    return pd.concat(parts, ignore_index=True).assign(subject=label)


def evidence(trials: pd.DataFrame, kind: Kind) -> Evidence:
    """The IIA lost by using the other kind's subspace. The control uses the whole vector."""
    effects, controls, faults = [], [], []
    for name, rows in trials.groupby("stories", sort=False):
        hits = rows.pivot(index="pair", columns="series", values="hit").astype(float)
        effects.append(paired_difference(hits[OWN], hits[FOREIGN]))
        controls.append(paired_difference(hits[OWN], hits[FULL]))
        if hits[OWN].mean() < 0.5:
            faults.append(f"no working subspace was found for {name}")
    return Evidence(effects, controls, kind, faults)


def _summary(trials: pd.DataFrame) -> str:
    parts = [
        f"on {name}, "
        + ", ".join(
            f"{series} {bracketed(share(patched.hit))}"
            for series, patched in rows.groupby("series", sort=False)
        )
        for name, rows in trials.groupby("stories", sort=False)
    ]
    return f"IIA at layer {trials.layer.iloc[0]}: {'; '.join(parts)}"


@dataclass(frozen=True)
class Transfer:
    """The trials of a transfer test, and the evidence that they give."""

    trials: pd.DataFrame
    evidence: Evidence


def measure_transfer(study: Study, kinds: Mapping[str, Stories]) -> Transfer | None:
    """The transfer test between the two `kinds`, on the first subject that solves enough of both.

    None if no subject does. If that subject is the stand-in, it is tuned `tuning_seeds` times.
    """
    for subject in study.subjects:
        if not (trials := transfer_trials(study, subject, kinds)).empty:
            break
    else:
        return None
    measured = evidence(trials, "tuned stand-in" if subject.is_tuned else "pretrained")
    if subject.is_tuned:
        reruns = map(partial(transfer_trials, study, kinds=kinds), study.other_seeds())
        measured = replace(
            measured, seeds=[evidence(rerun, measured.kind) for rerun in reruns if len(rerun)]
        )
    return Transfer(trials, measured)


def save_transfer(study: Study, transfer: Transfer | None) -> None:
    if transfer is None:
        reason = f"No subject has {MIN_PAIRS} training and test pairs of both kinds of story."
        study.report.not_run("subspace_transfer", reason)
        return
    trials, measured = transfer.trials.copy(), transfer.evidence
    table = proportions(trials, "hit", ["subject", "layer", "stories", "series", "rank"], "iia")
    n = len(trials.drop_duplicates(["stories", "pair"]))
    finding = judged("lookback.subspace_transfer", measured, _summary(trials), n, trials.subject[0])
    trials.loc[trials.duplicated(["stories", "pair"]), TEXTS] = ""
    figure = transfer_figure(table)
    study.report.save("subspace_transfer", table, finding, items=trials, figure=figure)
