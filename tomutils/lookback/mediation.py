"""Token-by-layer maps: patch one token at one layer, for every token and layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from tomutils.engine import Run
from tomutils.lookback import verdicts
from tomutils.lookback.experiment import TEXTS, Experiment, Pair
from tomutils.lookback.figures import map_figure
from tomutils.lookback.spans import AlignmentError, Encoded
from tomutils.lookback.stories import Question
from tomutils.lookback.study import LARGE, Study
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep, items, run_trials, tables
from tomutils.report.stats import proportions

CARRIES = 0.5  # the IIA from which a cell counts as carrying the answer, as for the paper's maps
OneCell = Callable[[int, Pair, int], Run]  # from a position, a pair and a layer


@dataclass(frozen=True, kw_only=True)
class Mediation(Experiment):
    """An experiment whose pairs all have one layout, so that a row means the same in each."""

    def pair(self, subject: Subject, draw: object) -> Pair:
        pair = super().pair(subject, draw)
        for encoded in (pair.original, pair.counterfactual):
            for word in _roles(encoded.question):
                if len(encoded.prompt.find(word, -1)) > 1:
                    raise AlignmentError(f"{word!r} has several tokens, and a map's rows need one.")
        if len(pair.original.prompt.ids) != len(pair.counterfactual.prompt.ids):
            raise AlignmentError("The two prompts differ in length.")
        return pair


def _roles(question: object) -> dict[str, str]:
    assert isinstance(question, Question)
    story = question.story
    kinds = {"C": story.characters, "O": story.containers, "S": story.states}
    return {word: f"{kind}{k + 1}" for kind, words in kinds.items() for k, word in enumerate(words)}


def row_labels(encoded: Encoded) -> dict[int, str]:
    """A label for each position from the story's first token on, with entities named by role."""
    roles, start = _roles(encoded.question), encoded.tokens("STORY")[0]
    pieces = [piece.replace("\n", "↵").strip() for piece in encoded.prompt.pieces]
    return {
        at: f"{at - start} {roles.get(pieces[at], pieces[at])}" for at in range(start, len(pieces))
    }


def mediation_sweep(
    study: Study, subject: Subject, experiment: Mediation, one_cell: OneCell
) -> Sweep:
    """A sweep with a series for each token, which `one_cell` patches."""
    n = study.settings.map_pairs
    selection = study.select(
        subject, experiment, n if subject.is_tuned else min(n, study.settings.model_pairs)
    )
    if not subject.is_tuned and selection.unsolved > len(selection.pairs):
        # A map takes minutes, and would describe a model's lucky minority of answers.
        selection = replace(selection, pairs=[], unused=len(selection.pairs))

    labels = row_labels(selection.pairs[0].counterfactual) if selection.pairs else {}
    series = {label: partial(one_cell, position) for position, label in labels.items()}
    layers = study.layers(subject, costly=True)
    trials = run_trials(subject, study.taught(experiment), selection.pairs, layers, series)
    sweep = Sweep(subject.label, subject.model.n_layers, subject.is_tuned, selection, trials)
    return replace(sweep, subject_remark=subject.remark)


def reaches_last_token(sweep: Sweep) -> tuple[str, str]:
    """The verdict "measured", and the trail of tokens by which the answer reaches the last one.

    The trail tests nothing: any model that answers rightly has one.
    """
    cells = proportions(sweep.trials, "hit", ["series", "layer"], "iia")
    last = cells.series.iloc[-1]
    carrying = cells[(cells.iia >= CARRIES) & cells.layer.between(1, sweep.n_layers - 2)]
    if (carrying.series != last).all():
        return "measured", "never reaches the last token with an IIA of 0.5"
    onset = carrying.layer[carrying.series == last].min()
    before = (
        carrying[carrying.layer < onset].groupby("series", sort=False).layer.agg(["min", "max"])
    )
    path = ", ".join(
        f"token {name} (" + (f"layer {a})" if a == b else f"layers {a} to {b})")
        for name, (a, b) in before.iterrows()
    )
    earlier = f"and lies before that at {path or 'no single token'}"
    return "measured", f"reaches the last token at layer {onset} of {sweep.n_layers}, {earlier}"


def save_map(study: Study, slug: str, title: str, experiment: Mediation, one_cell: OneCell) -> None:
    """Measure and save a token-by-layer map for each subject. Large models need `large_maps`."""
    small = [s for s in study.subjects if s.is_tuned or s.model.n_weights < LARGE]
    subjects = study.subjects if study.settings.large_maps else small
    if not subjects:
        study.report.not_run(slug, "A map of so large a model takes hours. Set large_maps for it.")
        return
    sweeps = [mediation_sweep(study, subject, experiment, one_cell) for subject in subjects]
    table = tables(sweeps).rename(columns={"series": "token"})
    # A row for each cell of each pair would be megabytes, so list the cells that gave the answer.
    hits = [replace(sweep, trials=_hits_by_token(sweep.trials)) for sweep in sweeps]
    finding = verdicts.finding(sweeps, reaches_last_token)
    study.report.save(slug, table, finding, items=items(hits), figure=map_figure(title, table))


def _hits_by_token(trials: pd.DataFrame) -> pd.DataFrame:
    layers = trials.layer.astype(str).where(trials.hit.astype(bool), "")
    grouped = layers.groupby(
        [trials.pair, trials.series.rename("token"), *map(trials.get, TEXTS)], sort=False
    )
    return grouped.agg(lambda hits: " ".join(filter(None, hits))).reset_index(name="layers_hit")
