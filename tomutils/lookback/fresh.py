"""Tests on pairs that no sweep has seen, at layers that are fixed beforehand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from tomutils.engine import Run
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.lookback.experiment import TEXTS, TRIAL_COLUMNS, Experiment, Pair
from tomutils.lookback.figures import fresh_figure
from tomutils.lookback.pairs import DRAWS_PER_PAIR, ROUND
from tomutils.lookback.spans import AlignmentError
from tomutils.lookback.study import Study
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import Draw
from tomutils.lookback.user_stories import OwnStories
from tomutils.lookback.verdicts import kind_of
from tomutils.report.stats import Estimate, Estimates, proportions, share, share_difference, worded

UNPATCHED, DONOR = "unpatched", "the donor, unpatched"


class Fixed(NamedTuple):
    """An experiment at one layer. `narrowed` may change each of its pairs before the patch."""

    experiment: Experiment
    layer: int | None  # None if no sweep has found one
    narrowed: Callable[[Pair], Pair] = lambda pair: pair


def trials(
    study: Study, patches: Mapping[str, Fixed], cases: Sequence[str], n: int, stream: str
) -> pd.DataFrame:
    """The first subject's trials of every patch, on the same `n` draws from a new `stream`.

    `cases` names each value of a draw's `i`, and all get equally many draws. A draw is `kept` if
    the subject answers all of its unpatched prompts rightly. There are none if a layer is None,
    or if the stories are a user's, which the sweeps have seen.
    """
    task, rows = next(iter(patches.values())).experiment.task, list[dict[str, Any]]()
    subject = task.prompted(study.subjects[0])
    can_run = all(fixed.layer for fixed in patches.values()) and not isinstance(task, OwnStories)
    for place, case in enumerate(cases if can_run else ()):
        wanted = -(-n // len(cases))
        draws = (d for d in task.draws(subject, stream, study.settings.seed) if d.i == place)
        drawn = _aligned(study, patches, islice(draws, DRAWS_PER_PAIR * wanted))
        while batch := list(islice(drawn, min(wanted, ROUND))):
            for of_draw in _patched(study, subject, patches, batch):
                is_kept = all(row["hit"] for row in of_draw if row["series"] in (UNPATCHED, DONOR))
                number = rows[-1]["pair"] + 1 if rows else 0
                rows += [row | {"case": case, "pair": number, "kept": is_kept} for row in of_draw]
                wanted -= is_kept
    table = pd.DataFrame(rows, columns=["patch", "case", "kept", *TRIAL_COLUMNS])
    return table.astype({"kept": bool}).assign(subject=subject.label)


def _aligned(
    study: Study, patches: Mapping[str, Fixed], draws: Iterator[Draw]
) -> Iterator[dict[str, Pair]]:
    """Each patch's pair, for each draw whose prompts can all be aligned."""
    for draw in draws:
        with suppress(AlignmentError):
            yield {
                name: narrowed(study.taught(experiment).pair(study.subjects[0], draw))
                for name, (experiment, _, narrowed) in patches.items()
            }


def _patched(
    study: Study, subject: Subject, patches: Mapping[str, Fixed], batch: list[dict[str, Pair]]
) -> list[list[dict[str, Any]]]:
    """Each draw's rows. One sweep makes them all, so a prompt that they share is read once."""
    names = {side: name for d in batch for name, pair in d.items() for side in (pair, pair.control)}
    pairs, depth = [pair for drawn in batch for pair in drawn.values()], subject.model.n_layers

    def curve(run_of: Callable[[Experiment, Pair, int], Run]) -> Callable[[Pair, int], Run | None]:
        def run(pair: Pair, layer: int) -> Run | None:
            experiment, fixed_layer, _ = patches[names[pair]]
            return run_of(study.taught(experiment), pair, layer) if layer == fixed_layer else None

        return run

    patched = curve(lambda experiment, pair, layer: experiment.run(pair, layer, depth))
    curves = {
        UNPATCHED: curve(lambda _, pair, __: Run(pair.original.prompt)),
        DONOR: curve(lambda _, pair, __: Run(pair.counterfactual.prompt)),
        FULL: patched,
        CONTROL: patched,
    }
    task = next(iter(patches.values())).experiment.task
    layers = sorted({fixed.layer or 0 for fixed in patches.values()})
    by_draw: list[list[dict[str, Any]]] = [[] for _ in batch]
    for row in study.lesson.layer_sweep(subject, task, pairs, layers, curves):
        if right := {UNPATCHED: "original", DONOR: "counterfactual"}.get(row["series"]):
            row["hit"] = row["said"] == row[right]
        by_draw[row["pair"] // len(patches)].append(row | {"patch": names[pairs[row["pair"]]]})
    return by_draw


def _hits(found: pd.DataFrame, patch: str, series: str = FULL) -> pd.Series:
    rows = found[found.kept & (found.patch == patch) & (found.series == series)]
    return rows.set_index("pair").hit.astype(bool)


def iias(found: pd.DataFrame) -> dict[str, Estimate]:
    """Each patch's IIA on the kept pairs."""
    return {patch: share(_hits(found, patch)) for patch in found.patch.unique()}


def lead(found: pd.DataFrame, patch: str, rival: str = "") -> Estimate:
    """On the kept pairs, a patch's IIA minus that of a `rival` patch, or of its control donor."""
    theirs = _hits(found, rival) if rival else _hits(found, patch, CONTROL)
    return share_difference(_hits(found, patch), theirs)


def save(
    study: Study,
    slug: str,
    title: str,
    found: pd.DataFrame,
    effect: Estimates,
    quantity: str = "lead in IIA",
    least_accuracy: float = 0.0,
    reading: str = "",
) -> None:
    """Save the IIA of each patch in each case. The exhibit's claim is judged by `effect`.

    Unpatched, the subject must have `least_accuracy` on each patch's originals in each case.
    """
    patched = found[found.kept & found.series.isin([FULL, CONTROL])]
    if patched.empty or not patched.hit.isin([0, 1]).all():
        remedy = "It needs generated stories that are solved, a best layer, and `hit` as IIA."
        study.report.not_run(slug, remedy)
        return
    table = proportions(patched, "hit", ["subject", "patch", "layer", "case", "series"], "iia")
    accuracy = found[found.series == UNPATCHED].groupby(["patch", "case"]).hit.mean()
    gates = [
        f"it answers {right:.0%} rightly ({', '.join(names)}), and the gate is {least_accuracy:.0%}"
        for names, right in accuracy[accuracy < least_accuracy].to_dict().items()
    ]
    n, drawn = patched.pair.nunique(), found.pair.nunique()
    note = f"{n} pairs were kept of {drawn}. Unpatched, accuracy on the hardest kind of original "
    items = found.copy()
    items.loc[items.duplicated(["pair", *TEXTS]), TEXTS] = ""
    study.report.exhibit(
        slug,
        items,
        table=table,
        model=found.subject.iloc[0],
        kind=kind_of(study.subjects[0]),
        n=n,
        faults=gates,
        note=f"{note}is {accuracy.min():.0%}.",
        figure=fresh_figure(title, table),
        effect=effect,
        value=f"{quantity}: {worded(effect)}",
        reading=reading,
    )
