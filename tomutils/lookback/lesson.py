"""The method, copied from the cells of 01 and 01a by `make describe`. Edit it there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from tomutils import engine
from tomutils.errors import unknown
from tomutils.lookback.experiment import Experiment, Pair, Series, described
from tomutils.lookback.stories import Question, Story
from tomutils.lookback.subjects import Subject
from tomutils.lookback.tasks import Draw, Task


def causal_model(question: Question, **fixed: Any) -> dict[str, Any]:
    """The value of every variable. A keyword argument fixes that variable instead."""
    story, values = question.story, {}

    def let(name: str, value: Any) -> Any:
        values[name] = fixed.get(name, value)
        return values[name]

    # Sources: each character and container gets an ordering ID (OI).
    character_oi = let("character_oi", {name: k for k, name in enumerate(story.characters)})
    object_oi = let("object_oi", {name: k for k, name in enumerate(story.containers)})

    # Binding lookback: each drink holds an address (two OIs) and a payload (its own OI) ...
    addresses = [
        (character_oi[character], object_oi[container])
        for character, container in zip(story.characters, story.containers, strict=True)
    ]
    binding = let("binding", {state: (addresses[k], k) for k, state in enumerate(story.states)})
    # ... and the question holds the pointer.
    who = let("query_character_oi", character_oi.get(question.character))
    what = let("query_object_oi", object_oi.get(question.container))

    # Visibility lookback: if pointer and address match, fetch the OI of whoever is watched.
    source = let("visibility_source", {0: 1} if story.visibility == "one-way" else {})
    address, pointer = let("visibility_address", source), let("visibility_pointer", source)
    watched = let("visibility_payload", address.get(who) if address == pointer else None)

    # Answer lookback: the fetched OI points at a drink, and the drink's word is the payload.
    fetched = [oi for at, oi in binding.values() if at in [(who, what), (watched, what)]]
    answer_pointer = let("answer_pointer", fetched[0] if fetched else None)
    drinks = {oi: state for state, (_, oi) in binding.items()}
    let("answer_payload", drinks.get(answer_pointer, "unknown"))
    return values


def interchange(
    original: Question, counterfactual: Question, swap: Iterable[str], hold: Iterable[str] = ()
) -> str:
    """The answer when `swap` comes from the counterfactual and `hold` stays as in the original."""
    fixed = {}
    for names, values in ((swap, causal_model(counterfactual)), (hold, causal_model(original))):
        for name in names:
            if name not in values:
                raise unknown("variable", name, values)
            fixed[name] = values[name]
    return causal_model(original, **fixed)["answer_payload"]


def rev(d: Draw, states: tuple[str, ...] | None = None) -> Question:
    """The question about character i and container i, who now stand in place j."""
    people, containers = d.swapped(d.story.characters), d.swapped(d.story.containers)
    return Story(people, containers, states or d.other.states).ask(d.j, d.j)


def same_order(d: Draw) -> Question:
    """The control for `rev`: the same question with fresh drinks, but everybody stays in place."""
    return replace(d.story, states=d.other.states).ask(d.i, d.i)


def patched_run(
    experiment: Experiment, pair: Pair, layer: int, n_layers: int, subspaces: Mapping | None = None
) -> engine.Run:
    """The original prompt, with the experiment's tokens taken from the donor at `layer`."""
    original, donor = pair.original, pair.counterfactual.prompt
    layers, patches = experiment.patched_layers(layer), []
    for group, (targets, sources) in pair.aligned.items():
        if subspaces is None or group in experiment.whole:
            patches.append(engine.Patch(layers, targets, donor, sources))
        else:
            patches += [
                engine.Patch(at, targets, donor, sources, subspace=subspaces[at, group])
                for at in layers
            ]
    patches += [engine.freeze(range(n_layers), original.tokens(g)) for g in experiment.frozen]
    patches += [
        engine.freeze(range(layer + 1), original.tokens(g)) for g in experiment.frozen_below
    ]
    return engine.Run(original.prompt, patches)


def hit(pair: Pair, said: str, logp: dict[str, float]) -> float:
    """The score of one patch. `logp` has each option's log-probability, for other measures."""
    return said == pair.expected


def layer_sweep(
    subject: Subject, task: Task, pairs: Sequence[Pair], layers: Sequence[int], curves: Series
) -> list[dict]:
    """A row for each pair, curve and layer. A curve is a function such as `patched_run`."""
    cases = [
        ({"series": name, "pair": number, "layer": layer}, pair, run)
        for number, drawn in enumerate(pairs)
        for name, run_of in curves.items()
        if (pair := drawn.control if name == "control donor" else drawn)
        for layer in layers
        if (run := run_of(pair, layer))
    ]
    runs, options = [run for _, _, run in cases], [pair.options for _, pair, _ in cases]
    found = engine.score(subject.model, runs, options, label="Patching")
    rows = []
    for (place, pair, _), scores in zip(cases, found, strict=True):
        trial = described(subject, task, pair, scores)  # its texts, and what was `said`
        rows.append(place | trial | {"hit": hit(pair, trial["said"], scores.logp)})
    return rows


TOP = 0.9  # of the depth


def merits(trials: pd.DataFrame, n_layers: int) -> pd.DataFrame:
    """Hits, shaped (pair, layer), for pairs that have every layer. Log-probability breaks ties."""
    trials = trials[trials.layer.between(1, min(TOP * n_layers, n_layers - 2))]
    merit = trials.hit.astype(float) + 1e-6 * trials.expected_logp.astype(float)
    return trials.assign(merit=merit).pivot(index="pair", columns="layer", values="merit").dropna()


def held_out(trials: pd.DataFrame, n_layers: int) -> pd.DataFrame:
    """Each pair's trial at the layer that does best on the other pairs."""
    table = merits(trials, n_layers)
    if len(table) < 2:
        return trials.head(0)
    on_the_others = table.sum() - table.reindex(trials.pair.unique(), fill_value=0)
    return trials[trials.layer == trials.pair.map(on_the_others.idxmax(axis=1))]


def head_patches(
    model: engine.LanguageModel, pairs: Sequence[Pair], heads: Sequence[tuple[int, int]]
) -> torch.Tensor:
    """Each patch's gain in the log-odds of the donor's answer, shaped (pair, head)."""
    runs, answers = [], []
    for pair in pairs:
        original, donor = pair.original.prompt, pair.counterfactual.prompt
        patches = [engine.Patch(at, -1, donor, site="head", heads=head) for at, head in heads]
        runs += [engine.Run(original), *(engine.Run(original, [patch]) for patch in patches)]
        both = [str(side.question.answer) for side in (pair.original, pair.counterfactual)]
        answers += [both] * (1 + len(heads))
    found = zip(engine.score(model, runs, answers, label="Patching heads"), answers, strict=True)
    odds = torch.tensor(
        [scores.logp[donors] - scores.logp[usual] for scores, (usual, donors) in found]
    )
    odds = odds.reshape(len(pairs), 1 + len(heads))  # each pair's first run has no patch
    return odds[:, 1:] - odds[:, :1]


def soft_subspace(V: torch.Tensor, m: torch.Tensor) -> engine.Subspace:
    """The directions of a patch, each weighted by the square of its mask."""
    return engine.Subspace(V, m**2)


def answer_loss(logits: torch.Tensor, expected_tokens: list[int]) -> torch.Tensor:
    """Minus the logits of the expected answer, after one patch."""
    return -logits[expected_tokens].sum()


def size_loss(m: torch.Tensor, penalty: float) -> torch.Tensor:
    """The L1 penalty. Masks are kept between 0 and 1, so it is their sum."""
    return penalty * m.sum()
