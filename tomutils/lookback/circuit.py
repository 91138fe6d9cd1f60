"""The heads that fetch the answer: find them by patching, and test them by ablation."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import pandas as pd
import torch

from tomutils.engine import LanguageModel, Patch, Prompt, Run, capture, score
from tomutils.engine.deferred import deferred
from tomutils.engine.sites import shape_of
from tomutils.lookback.curves import JUDGED_HEADS, MIN_PAIRS
from tomutils.lookback.experiment import Experiment, Pair
from tomutils.lookback.figures import heads_figure
from tomutils.lookback.study import Study
from tomutils.lookback.subjects import Subject
from tomutils.lookback.verdicts import kind_of, note_on
from tomutils.report.stats import bracketed, means, proportions, share, share_difference
from tomutils.report.verdicts import Evidence, judged

COUNTS = (2, 4, 8, 16, 32)  # how many heads are ablated together
CHOSEN, RANDOM = "the highest-ranked heads", "random heads of the same layers"
Head = tuple[int, int]  # a layer, and a query head in it


@dataclass(frozen=True)
class Circuit:
    """One subject's heads, ranked by their effect on the answer, and the trials ablating them."""

    subject: str
    effects: pd.DataFrame  # by layer and head, the largest first
    ablations: pd.DataFrame  # one row for each trial
    evidence: Evidence
    summary: str


def head_effects(model: LanguageModel, pairs: Sequence[Pair], lesson: Any) -> pd.DataFrame:
    """The mean of `lesson.head_patches` for each head in the upper half, the largest first."""
    layers = range(model.n_layers // 2, model.n_layers)
    heads = [(at, head) for at in layers for head in range(shape_of(model, "head", [at])[0])]
    rows = [
        (*head, effect)
        for effects in lesson.head_patches(model, pairs, heads).tolist()
        for head, effect in zip(heads, effects, strict=True)
    ]
    trials = pd.DataFrame(rows, columns=["layer", "head", "effect"])
    table = means(trials, "effect", ["layer", "head"], "effect")
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def mean_ablation(model: LanguageModel, prompts: Sequence[Prompt]) -> Callable[[Head], Patch]:
    """A function that makes the patch giving a head its mean last-token output on `prompts`."""

    @cache
    def mean() -> torch.Tensor:
        return torch.stack(capture(model, prompts, positions=-1, site="head")).float().mean(dim=0)

    @cache
    def patch(head: Head) -> Patch:
        at, k = head
        shape = 1, 1, *shape_of(model, "head", [at], (k,))
        request = [model, "mean head output", [prompt.ids for prompt in prompts], head]
        values = deferred(shape, request, lambda: mean()[at, 0, k].reshape(shape))
        return Patch(at, -1, values, site="head", heads=k)

    return patch


def ablations(
    experiment: Experiment,
    model: LanguageModel,
    pairs: Sequence[Pair],
    ranked: Sequence[Head],
    ablated: Callable[[Head], Patch],
    rng: random.Random,
) -> pd.DataFrame:
    """Trials of each original prompt with the best heads ablated, or as many random others."""
    cases = []
    for number, pair in enumerate(pairs):
        for count in COUNTS:
            chosen = ranked[:count]
            layers = {at for at, _ in chosen}
            rest = [head for head in ranked[count:] if head[0] in layers]
            if len(rest) >= count:
                cases.append((number, pair.original, CHOSEN, chosen))
                cases.append((number, pair.original, RANDOM, rng.sample(sorted(rest), count)))
    runs = [Run(asked.prompt, list(map(ablated, heads))) for _, asked, _, heads in cases]
    options = [asked.question.options for _, asked, *_ in cases]
    answers = map(experiment.task.said, score(model, runs, options, label="Ablating"))
    rows = [
        (number, series, len(heads), asked.text, asked.question.answer, said)
        for (number, asked, series, heads), said in zip(cases, answers, strict=True)
    ]
    trials = pd.DataFrame(rows, columns=["pair", "series", "ablated", "text", "answer", "said"])
    return trials.assign(correct=trials.answer == trials.said)


def find_circuit(study: Study, subject: Subject, experiment: Experiment) -> Circuit | None:
    """The subject's circuit, or None if it solves too few pairs.

    A quarter of the pairs rank the heads and give their means. The rest test them.
    """
    pairs = study.select(subject, experiment).pairs
    if len(pairs) < MIN_PAIRS:
        return None
    ranking, testing = pairs[: len(pairs) // 4], pairs[len(pairs) // 4 :]
    effects = head_effects(subject.model, ranking, study.lesson)
    ranked = list(zip(effects.layer.tolist(), effects["head"].tolist(), strict=True))
    ablated = mean_ablation(subject.model, [pair.original.prompt for pair in ranking])
    rng = random.Random(study.settings.seed)
    trials = ablations(experiment, subject.model, testing, ranked, ablated, rng)
    at_judged = trials[trials.ablated == JUDGED_HEADS]
    is_broken = ~at_judged.set_index("pair").correct.astype(bool)
    broken, control = (is_broken[(at_judged.series == s).to_numpy()] for s in (CHOSEN, RANDOM))
    names = ", ".join(f"{at}.{head}" for at, head in ranked[:5])
    text = f"heads {names} (layer.head) move the answer most"
    if len(broken):
        text += f"; ablating the best {JUDGED_HEADS} breaks {bracketed(share(broken))} of answers"
        text += f", and random ones {bracketed(share(control))}"
    evidence = Evidence([share_difference(broken, control)], kind=kind_of(subject))
    summary = "; ".join(filter(None, [text, subject.remark]))
    return Circuit(subject.label, effects, trials, evidence, summary)


def exhibit_heads(study: Study, experiment: Experiment) -> None:
    """Find and save the circuit of each subject with enough pairs. A pair's answers must differ.

    A stand-in that is to give the verdict is tuned `tuning_seeds` times.
    """
    circuit_of = partial(find_circuit, study, experiment=experiment)
    if not (found := list(filter(None, map(circuit_of, study.subjects)))):
        few = study.settings.n_pairs < MIN_PAIRS
        remedy = "Raise n_pairs." if few else "No subject solves that many. Try a larger model."
        study.report.not_run("heads", f"It needs {MIN_PAIRS} pairs. {remedy}")
        return
    lead = found[0]
    reruns = map(circuit_of, study.other_seeds() if lead.evidence.kind == "tuned stand-in" else ())
    evidence = replace(lead.evidence, seeds=[rerun.evidence for rerun in reruns if rerun])
    table = pd.concat(
        part.assign(subject=circuit.subject)
        for circuit in found
        for part in (
            circuit.effects,
            proportions(circuit.ablations, "correct", ["series", "ablated"], "accuracy"),
        )
    )
    columns = "subject layer head effect series ablated accuracy low high n"
    table = table[columns.split()].astype(dict.fromkeys(["layer", "head", "ablated"], "Int64"))
    note = note_on({circuit.subject: circuit.summary for circuit in found}, lead.subject)
    n = lead.ablations.pair.nunique()
    finding = judged("lookback.heads", evidence, lead.summary, n, lead.subject, note)
    items = pd.concat(c.ablations.assign(subject=c.subject) for c in found)
    items.loc[items.duplicated(["subject", "pair"]).to_numpy(), "text"] = ""
    study.report.save("heads", table, finding, items=items, figure=heads_figure(table))
