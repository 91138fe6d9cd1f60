"""One subject's trials of an experiment, and their curves over layers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import pandas as pd

from tomutils.lookback import lesson
from tomutils.lookback.curves import FULL
from tomutils.lookback.experiment import TEXTS, TRIAL_COLUMNS, Experiment, Pair, Series
from tomutils.lookback.pairs import Selection
from tomutils.lookback.subjects import Subject
from tomutils.report.stats import means, proportions

EDGE = 0.25  # a change in IIA between two layers that is worth a closer look


@dataclass
class Sweep:
    """One subject's trials. It holds no model, so models can be freed."""

    subject: str
    n_layers: int
    is_tuned: bool
    selection: Selection
    trials: pd.DataFrame
    ranks: dict[tuple[str, int], int] = field(default_factory=dict)  # (series, layer): rank
    tag: str = ""  # a few words for the panel's title and the scorecard
    subject_remark: str = ""
    caveat: str = ""  # why these trials cannot test the claim, if they cannot
    judged_layers: Collection[int] | None = None  # if set, the verdict rests on the best of these
    has_users_stories: bool = False
    seed: int | None = None  # set if this sweep is of a stand-in's other tuning run
    other_seeds: list["Sweep"] = field(default_factory=list)  # the sweeps of the other tuning runs
    again: Callable[[Subject], "Sweep"] | None = None  # the same sweep, of another subject
    lesson: Any = field(default=lesson, repr=False)

    @property
    def remarks(self) -> list[str]:
        stories = "your stories" * self.has_users_stories
        return list(filter(None, [stories, self.tag, self.subject_remark, self.caveat]))

    @property
    def n(self) -> int:
        return len(self.selection.pairs)

    def joined(self, other: "Sweep", names: Mapping[str, str]) -> "Sweep":
        """A copy with `other`'s series in `names` added and renamed. They keep their own pairs."""
        extra = other.trials[other.trials.series.isin(names)]
        extra = extra.assign(series=extra.series.map(names))
        return replace(self, trials=pd.concat([self.trials, extra], ignore_index=True))

    def table(self) -> pd.DataFrame:
        """IIA by series and layer. With no pairs, one row that says so."""
        table = self._means(self.trials, ["series", "layer"])
        table = table.sort_values("layer", kind="stable") if self.n else pd.DataFrame({"n": [0]})
        if self.ranks:
            keys = zip(table.series, table.layer, strict=True)
            table["rank"] = pd.array([self.ranks.get(key) for key in keys], dtype="Int64")
        table.insert(0, "subject", self.subject)
        table.insert(1, "n_layers", self.n_layers)
        return table.assign(
            drawn=self.selection.drawn,
            unaligned=len(self.selection.unaligned),
            remarks="; ".join(self.remarks),
            problem="" if self.n else str(self.selection),
        )

    def curve(self, series: str = FULL) -> pd.DataFrame:
        """One series' IIA by layer, with intervals."""
        return self._means(self.trials[self.trials.series == series], ["layer"])

    def held_out(self) -> pd.DataFrame:
        """Each pair's full-residual trial at the layer that does best on the other pairs."""
        trials = self.trials[self.trials.series == FULL]
        if self.judged_layers is not None:
            trials = trials[trials.layer.isin(self.judged_layers)]
        return self.lesson.held_out(trials, self.n_layers)

    @property
    def best_layer(self) -> int | None:
        return best_layer(self.trials, self.n_layers, self.lesson)

    def judged_at(self, layers: Collection[int]) -> "Sweep":
        """A copy whose verdict rests on the best of `layers`, in every tuning run."""
        others = [other.judged_at(layers) for other in self.other_seeds]
        return replace(self, judged_layers=layers, other_seeds=others)

    def layers_under(self, iia: float) -> set[int]:
        """The layers at which the full-residual curve was measured, and lies under `iia`."""
        return set(self.curve().query("iia < @iia").layer)

    @property
    def is_iia(self) -> bool:
        """Whether each trial is a hit or a miss. An edited `hit` may score it with any number."""
        return bool(self.trials.hit.isin([0, 1]).all())

    def _means(self, trials: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        return (proportions if self.is_iia else means)(trials, "hit", by, "iia")


def best_layer(trials: pd.DataFrame, n_layers: int, lesson: Any) -> int | None:
    """The layer where the full-residual patch does best, or None if no layer is eligible."""
    merits = lesson.merits(trials[trials.series == FULL], n_layers)
    return None if merits.empty else int(merits.sum().idxmax())


def near_edges(trials: pd.DataFrame, n_layers: int, lesson: Any = lesson) -> list[int]:
    """The layers that were skipped where the full-residual curve rises or falls, or peaks."""
    curve = trials[trials.series == FULL].groupby("layer").hit.mean().astype(float)
    best = best_layer(trials, n_layers, lesson)
    return [
        layer
        for (a, before), (b, after) in pairwise(zip(curve.index, curve, strict=True))
        if abs(after - before) >= EDGE or (best in (a, b) and 0 < curve[best] < 0.9)
        for layer in range(a + 1, b)
    ]


def run_trials(
    subject: Subject,
    experiment: Experiment,
    pairs: Sequence[Pair],
    layers: Sequence[int],
    series: Series,
    first: int = 0,
) -> pd.DataFrame:
    """The rows of the lesson's `layer_sweep`, with the pairs numbered from `first`."""
    rows = experiment.lesson.layer_sweep(subject, experiment.task, pairs, layers, series)
    trials = pd.DataFrame(rows, columns=TRIAL_COLUMNS)
    return trials.assign(pair=trials.pair + first)


def tables(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    """Every sweep's `table`, joined into one."""
    table = pd.concat([sweep.table() for sweep in sweeps], ignore_index=True)
    columns = ["subject", "n_layers", "series", "layer", "iia", "low", "high", "n"]
    return table.reindex(columns=[*columns, *table.columns.difference(columns)])


def items(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    """Every trial of the sweeps. A pair's two prompts are written out on its first row only."""
    named = [(s.subject, s) for s in sweeps]
    named += [(f"{s.subject}, seed {o.seed}", o) for s in sweeps for o in s.other_seeds]
    table = pd.concat([s.trials.assign(subject=name) for name, s in named], ignore_index=True)
    table.loc[table.duplicated(["subject", "pair", *TEXTS]), TEXTS] = ""
    return table[["subject", *table.columns.drop("subject")]]
