"""Does a subspace that was learnt on one kind of story work on another?"""

from collections.abc import Mapping
from dataclasses import replace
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
from tomutils.lookback.verdicts import kind_of
from tomutils.report.stats import bracketed, proportions, share, share_difference
from tomutils.report.verdicts import Evidence, Kind, judged

OWN, FOREIGN = "its own subspace", "the other's subspace"
PROMISING = 0.25  # the IIA on the first kind of story at which a layer is tried on the second
# For each kind of story, one last-token experiment twice: to learn from, and to test on.
Kinds = Mapping[str, tuple[Experiment, Experiment]]


def best_shared_layer(
    study: Study, subject: Subject, kinds: Kinds, pairs: Mapping[str, list[Pair]]
) -> int:
    """The layer with the highest full-residual IIA, summed over both story sets' training pairs."""
    depth, total = subject.model.n_layers, pd.Series(dtype=float)
    layers = study.layers(subject)
    layers = [layer for layer in layers if 0 < layer <= min(TOP * depth, depth - 2)] or layers
    for name, (train, _) in kinds.items():
        series = {FULL: partial(train.run, n_layers=depth)}
        trials = run_trials(subject, train, pairs[name], layers, series)
        iia = trials.hit.astype(float).groupby(trials.layer).mean()
        total = iia.add(total.reindex(iia.index), fill_value=0)
        layers = iia.index[iia >= min(PROMISING, iia.max())].tolist()
    return int(total.idxmax())


def _mask(subject: Subject, experiment: Experiment, pairs: list[Pair], layer: int) -> Mask:
    """The mask learnt at `layer`, among the singular vectors of the training prompts themselves."""
    asked = [side.question for pair in pairs for side in (pair.original, pair.counterfactual)]
    bases = singular_vectors(experiment.task.prompted(subject), list(dict.fromkeys(asked)), "LAST")
    return learn_masks(subject.model, experiment, pairs, [layer], bases)[layer]


def transfer_trials(study: Study, subject: Subject, kinds: Kinds) -> pd.DataFrame:
    """Trials of each kind's test pairs under three patches. Empty if too few pairs are solved."""
    s, depth, tests, training = study.settings, subject.model.n_layers, {}, {}
    for name, (train, test) in kinds.items():
        tests[name] = study.select(subject, test, s.bigtom_pairs).pairs
        # Stories that are set apart for training can all be used.
        stream = "train" if train.task == test.task else "test"
        selection = select_pairs(subject, train, s.train_pairs, s.seed, stream, tests[name])
        training[name] = selection.pairs
        if min(len(tests[name]), len(training[name])) < MIN_PAIRS:
            return pd.DataFrame()
    prompts = [
        prompt for pairs in training.values() for pair in pairs for prompt in prompts_of(pair)
    ]
    with engine.holding(subject.model, prompts):
        layer = best_shared_layer(study, subject, kinds, training)
        masks = {name: _mask(subject, kinds[name][0], training[name], layer) for name in kinds}
    parts = []
    for (name, (_, test)), other in zip(kinds.items(), reversed([*kinds]), strict=True):
        used = {OWN: masks[name], FOREIGN: masks[other]}
        series: dict[str, MakeRun] = {FULL: partial(test.run, n_layers=depth)}
        series |= {label: masked(test, {layer: mask}, depth) for label, mask in used.items()}
        trials = run_trials(subject, test, tests[name], [layer], series)
        ranks = trials.series.map({label: mask.rank for label, mask in used.items()})
        parts.append(trials.assign(stories=name, rank=ranks.astype("Int64")))
    label = subject.label.removesuffix(f", {subject.shots}-shot")  # the kinds' prompts differ
    return pd.concat(parts, ignore_index=True).assign(subject=label)


def evidence(trials: pd.DataFrame, kind: Kind) -> Evidence:
    """The IIA lost by using the other kind's subspace. The control uses the whole vector."""
    effects, controls, faults = {}, [], []
    for name, rows in trials.groupby("stories", sort=False):
        hits = rows.pivot(index="pair", columns="series", values="hit").astype(float)
        effects[str(name)] = share_difference(hits[OWN], hits[FOREIGN])
        controls.append(share_difference(hits[OWN], hits[FULL]))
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


def exhibit_transfer(study: Study, kinds: Kinds) -> None:
    """Measure and save transfer between two `kinds`, on the first subject to solve enough of both.

    If that subject is the stand-in, it is tuned `tuning_seeds` times.
    """
    trials_of = partial(transfer_trials, study, kinds=kinds)
    for subject in study.subjects:
        if not (trials := trials_of(subject)).empty:
            break
    else:
        reason = f"No subject has {MIN_PAIRS} training and test pairs of both kinds of story."
        study.report.not_run("subspace_transfer", reason)
        return
    reruns = map(trials_of, study.other_seeds() if subject.is_tuned else ())
    seeds = [evidence(rerun, kind_of(subject)) for rerun in reruns if len(rerun)]
    measured = replace(evidence(trials, kind_of(subject)), seeds=seeds)
    table = proportions(trials, "hit", ["subject", "layer", "stories", "series", "rank"], "iia")
    n = len(trials.drop_duplicates(["stories", "pair"]))
    finding = judged("lookback.subspace_transfer", measured, _summary(trials), n, trials.subject[0])
    trials.loc[trials.duplicated(["stories", "pair"]), TEXTS] = ""
    figure = transfer_figure(table)
    study.report.save("subspace_transfer", table, finding, items=trials, figure=figure)
