"""Run an intervention on every pair at every layer, and keep one row a trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pandas as pd

from tomutils.engine import Run, encode, score
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.lookback.experiment import Pair
from tomutils.lookback.pairs import Selection
from tomutils.lookback.stories import UNKNOWN
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import Task
from tomutils.report.stats import proportions

TOP = 0.9  # of the depth. Above it, a patch at the last token copies the donor's answer.
EDGE = 0.25  # a change in IIA between two layers that is worth a closer look
MakeRun = Callable[[Pair, int], Run | None]  # from a pair and a layer
Series = Mapping[str, MakeRun]  # by the name of the curve

TEXTS = ["original_text", "counterfactual_text"]
TRIAL_COLUMNS = [
    "series", "pair", "layer", "original", "counterfactual", "expected", "said", "top_token",
    "expected_logp", "hit", *TEXTS, "expected_place", "said_place",
]  # fmt: skip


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
    own: bool = False  # whether the stories are the user's
    seed: int | None = None  # of a stand-in's other tuning run
    other_seeds: list["Sweep"] = field(default_factory=list)  # those runs' sweeps
    again: Callable[[Subject], "Sweep"] | None = None  # the same sweep, of another subject

    @property
    def remarks(self) -> list[str]:
        return list(
            filter(None, ["your stories" * self.own, self.tag, self.subject_remark, self.caveat])
        )

    @property
    def n(self) -> int:
        return len(self.selection.pairs)

    def joined(self, other: "Sweep", names: Mapping[str, str]) -> "Sweep":
        """With some of another sweep's series added under new names. They keep their own pairs."""
        extra = other.trials[other.trials.series.isin(names)]
        extra = extra.assign(series=extra.series.map(names))
        return replace(self, trials=pd.concat([self.trials, extra], ignore_index=True))

    def by_place(self) -> "Sweep":
        """With the full-residual curve also split by which option the patch should select."""
        full = self.trials[self.trials.series == FULL].sort_values("expected_place", kind="stable")
        split = full.assign(series="pairs that expect " + full.expected_place.astype(str))
        return replace(self, trials=pd.concat([self.trials, split], ignore_index=True))

    def table(self) -> pd.DataFrame:
        """IIA by series and layer. With no pairs, one row that says so."""
        table = proportions(self.trials, "hit", ["series", "layer"], "iia")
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
        return proportions(self.trials[self.trials.series == series], "hit", ["layer"], "iia")

    def held_out(self) -> pd.DataFrame:
        """Each pair's full-residual trial at the layer that does best on the *other* pairs."""
        trials, chosen = self.trials[self.trials.series == FULL], []
        merits = _merits(trials, self.n_layers)
        if len(merits) > 1:
            total = merits.sum()
            for pair in trials.pair.unique():
                layer = (total - merits.loc[pair] if pair in merits.index else total).idxmax()
                chosen.append((pair, layer))
        return trials[pd.MultiIndex.from_frame(trials[["pair", "layer"]]).isin(chosen)]


def _merits(trials: pd.DataFrame, n_layers: int) -> pd.DataFrame:
    """Hits by layer, for the pairs that have every layer. The log-probability breaks ties.

    Layer 0 is left out, as a patch there only swaps the tokens. So are the `TOP` layers.
    """
    trials = trials[trials.layer.between(1, min(TOP * n_layers, n_layers - 2))]
    merit = trials.hit.astype(float) + 1e-6 * trials.expected_logp.astype(float)
    return trials.assign(merit=merit).pivot(index="pair", columns="layer", values="merit").dropna()


def best_layer(trials: pd.DataFrame, n_layers: int) -> int | None:
    merits = _merits(trials[trials.series == FULL], n_layers)
    return None if merits.empty else int(merits.sum().idxmax())


def near_edges(trials: pd.DataFrame, n_layers: int) -> list[int]:
    """The layers that were skipped where the full-residual curve rises or falls, or peaks."""
    curve = trials[trials.series == FULL].groupby("layer").hit.mean().astype(float)
    best = best_layer(trials, n_layers)
    return [
        layer
        for (a, before), (b, after) in pairwise(zip(curve.index, curve, strict=True))
        if abs(after - before) >= EDGE or (best in (a, b) and 0 < curve[best] < 0.9)
        for layer in range(a + 1, b)
    ]


def run_trials(
    subject: Subject,
    task: Task,
    pairs: Sequence[Pair],
    layers: Sequence[int],
    series: Series,
    first: int = 0,
) -> pd.DataFrame:
    """Pairs are numbered from `first`. A series may return None for a layer that it skips.

    The series `CONTROL` is given each pair's `control` in its place.
    """
    cases = [
        (name, number, layer, own, run)
        for number, pair in enumerate(pairs, first)
        for name, make in series.items()
        if (own := pair.control if name == CONTROL else pair)
        for layer in layers
        if (run := make(own, layer)) is not None
    ]
    runs, options = [case[4] for case in cases], [case[3].options for case in cases]
    rows = []
    for (*place, pair, _), scores in zip(
        cases, score(subject.model, runs, options, label="Patching"), strict=True
    ):
        answers = pair.original.question.answer, pair.counterfactual.question.answer, pair.expected
        said = _begun_by(task.said(scores), subject, pair)
        outcome = said, scores.top_token, scores.logp[pair.expected], said == pair.expected
        texts = pair.original.text, pair.counterfactual.text
        places = (_place_of(answer, pair) for answer in (pair.expected, said))
        rows.append([*place, *answers, *outcome, *texts, *places])
    return pd.DataFrame(rows, columns=TRIAL_COLUMNS)


def _begun_by(said: str, subject: Subject, pair: Pair) -> str:
    """The one option whose first token `said` is, if there is one, and else `said`.

    A patch decides the next token only. Asking for the rest of "lemon|ade" would hold it against
    a tokenizer that it splits the word.
    """
    prompt, options = pair.original.prompt, pair.options
    if not said or said in options:
        return said
    longer = [option for option in options if option.lower().startswith(said)]
    if len(longer) != 1:
        return said
    pieces = encode(subject.model, f"{prompt.text} {longer[0]}").pieces
    return longer[0] if pieces[len(prompt.ids)].strip().lower() == said else said


def _place_of(answer: str, pair: Pair) -> str | None:
    """Such as "option 2", in the original or else in the donor. None if it is in neither."""
    for side in (pair.original, pair.counterfactual):
        if answer in side.question.options:
            return (
                answer if answer == UNKNOWN else f"option {side.question.options.index(answer) + 1}"
            )
    return None


def tables(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    table = pd.concat([sweep.table() for sweep in sweeps], ignore_index=True)
    columns = ["subject", "n_layers", "series", "layer", "iia", "low", "high", "n"]
    return table.reindex(columns=[*columns, *table.columns.difference(columns)])


def items(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    """Every trial. A pair's two prompts are written out on its first row only."""
    named = [(s.subject, s) for s in sweeps]
    named += [(f"{s.subject}, seed {o.seed}", o) for s in sweeps for o in s.other_seeds]
    table = pd.concat([s.trials.assign(subject=name) for name, s in named], ignore_index=True)
    table.loc[table.duplicated(["subject", "pair", *TEXTS]), TEXTS] = ""
    return table[["subject", *table.columns.drop("subject")]]
