"""Other models, and shifts of other strengths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from tomutils.engine.loading import load_outline
from tomutils.errors import TomutilsError
from tomutils.ood import tables
from tomutils.ood.answers import Sample, sample
from tomutils.ood.case import FOLDS, Case
from tomutils.ood.interchange import Site
from tomutils.ood.labels import CONFIDENCE, HEADLINE, SIMULATION
from tomutils.ood.metrics import estimate, resampled_auc, signed
from tomutils.ood.ravel import Demos, demos_from, with_demos
from tomutils.ood.study import Study
from tomutils.ood.task import ID
from tomutils.report.stats import share

FIRST_CONFIDENCE = "confidence, first tokens, T=1"
METHODS = (FIRST_CONFIDENCE, *HEADLINE)
GATE, GATE_PROMPTS = 0.7, (50, 200)  # the accuracy at which a model can do a task, and on how many
Scored = dict[str, tuple[Case, Sample, pd.DataFrame]]  # by model, or by country


def across_models(study: Study, main: Case) -> Scored:
    """Each model's case, answers and scores in distribution, smallest model first.

    Each further model gets one subspace, at the same relative depth as the site of `main`.
    The largest gets none, like the paper's 70B model.
    """
    settings, task = study.settings, main.subject.task
    by_model = {main.subject.label: (main, main.sample(ID), main.scored(ID))}
    for name in filter(None, [*settings.other_models, settings.largest_model]):
        largest = name == settings.largest_model
        case = study.pretrained(task, name, settings.fallback_prompts if largest else None)
        if case.subject.label not in by_model:
            scored = _scored(case, None if largest or main.problem else _matching_site(main, case))
            by_model[case.subject.label] = case, case.sample(ID), scored
            outline = load_outline(name, case.subject.model.revision)
            case.subject = replace(case.subject, model=outline)  # frees the weights for the next
    return dict(sorted(by_model.items(), key=lambda entry: entry[1][0].subject.model.n_weights))


def _scored(case: Case, site: Site | None) -> pd.DataFrame:
    if case.why_unscored(ID):
        return pd.DataFrame()
    alignment = case.align(site, 0) if site else None
    return case.score(case.sample(ID), [case.predictor(f, alignment) for f in range(FOLDS)])


def _matching_site(main: Case, other: Case) -> Site:
    """The site in the model of `other` at the same relative depth as the site of `main`."""
    depth = (main.site.layer + 1) / main.subject.model.n_layers * other.subject.model.n_layers - 1
    layer = min(other.subject.layers, key=lambda layer: abs(layer - depth))
    return Site(main.site.token, layer, other.subject.capped(main.site.dimension))


def demos_by_country(countries: Sequence[str]) -> dict[str, Demos]:
    if len(set(countries)) < 2:
        raise TomutilsError("Parameter demo_countries needs two or more countries to compare.")
    return {country: demos_from(country) for country in countries}


def across_countries(case: Case, demos: Mapping[str, Demos]) -> Scored:
    """By country, the answers and scores on the same test cities after its two examples."""
    items, by_country = case.subject.task.drawn(ID, "test", case.settings.seed), Scored()
    for country, examples in demos.items():
        answers = case.answer(
            [] if case.problem else with_demos(examples, items), case.settings.n_test
        )
        usable = case.balanced(answers)
        scored = case.score(answers, case.predictors, METHODS) if usable else pd.DataFrame()
        by_country[country] = case, answers, scored
    return by_country


def _exhibit(
    study: Study, slug: str, found: Scored, key: str, value: str = "", **evidence: Any
) -> None:
    """Report each method's AUC for each model or country, which the column `key` names.

    Without `evidence`, the exhibit is untestable.
    """
    rows = []
    for name, (case, answers, scored) in found.items():
        problem = f"untestable: {case.problem or 'too few right or wrong answers'}"
        names = {"subject": case.subject.label, key: name}
        rows += [names | row for row in tables.auc_rows(scored, answers, problem)]
    table = tables.auc_frame(rows, *dict.fromkeys([key, "subject"]))
    trials = pd.concat([scored.assign(**{key: name}) for name, (_, _, scored) in found.items()])
    cases = list(dict.fromkeys(case for case, _, _ in found.values()))
    n, summary = len(trials) if evidence else 0, tables.side_by_side(table, key)
    study.exhibit(slug, table, value, n, cases=cases, trials=trials, summary=summary, **evidence)


def _usable(results: Scored) -> dict[str, tuple[Sample, pd.DataFrame]]:
    return {name: entry[1:] for name, entry in results.items() if not entry[2].empty}


def model_scale(study: Study, found: Scored) -> None:
    """Report whether confidence's AUC rises from the smallest model to the largest."""
    exhibit = partial(_exhibit, study, "table_model_scale", found, "subject")
    if len(usable := _usable(found)) < 2:
        return exhibit()
    first, *_, last = usable
    smallest, largest = (
        resampled_auc(usable[name][1], [CONFIDENCE])[CONFIDENCE] for name in (first, last)
    )
    n = sum(len(scored) for _, scored in usable.values())
    value = f"from the smallest model to the largest, the AUC of “{CONFIDENCE}” changes by "
    value += signed(largest - smallest)
    faults = [usable[name][0].fault(name) for name in (first, last)]
    faults.append("confidence is at chance in the largest" * (estimate(largest, n).low <= 0.5))
    return exhibit(value, effect=estimate(largest - smallest, n), faults=faults)


def shift_strength(study: Study, found: Scored) -> None:
    """Report whether confidence loses more AUC than simulation as the shift gets harder."""
    exhibit = partial(_exhibit, study, "table_shift_strength", found, "country")
    if len(usable := _usable(found)) < 2:
        return exhibit()
    accuracy = {name: s.accuracy for name, (s, _) in usable.items()}
    hardest, *_, easiest = sorted(accuracy, key=accuracy.__getitem__)
    before, after = (
        resampled_auc(usable[name][1], [FIRST_CONFIDENCE, SIMULATION])
        for name in (easiest, hardest)
    )
    fall = before - after
    excess = fall[FIRST_CONFIDENCE] - fall[SIMULATION]
    value = (
        f"from {easiest} to {hardest}, accuracy goes from {accuracy[easiest]:.2f} to "
        f"{accuracy[hardest]:.2f}; confidence loses more AUC than simulation by " + signed(excess)
    )
    n = sum(len(scored) for _, scored in usable.values())
    faults = [usable[name][0].fault(name) for name in (easiest, hardest)]
    lost = estimate(fall[FIRST_CONFIDENCE], n)
    return exhibit(
        value, effect={"beyond simulation": estimate(excess, n), "in all": lost}, faults=faults
    )


def refusal_gate(study: Study) -> None:
    """Report whether each of `refusal_models` is accurate enough on the refusal task.

    A model gets more validation prompts only while its interval includes the gate.
    """
    if not study.settings.refusal_models:
        study.report.not_run("table_refusal_gate", "Name some models in `refusal_models`.")
        return
    task, rows, replies = study.task("Refusal"), [], []
    items = task.drawn(ID, "validation", study.settings.seed)
    for name in study.settings.refusal_models:
        subject = study.pretrained(task, name).subject
        for n in GATE_PROMPTS:
            answers = sample(subject, items, n)
            row = {"subject": subject.label} | tables.counts(answers)
            if share(answer.correct for answer in answers.answers).high < GATE:
                break
        rows.append(row | {"passes": answers.accuracy >= GATE and answers.beats_chance})
        replies += [
            [subject.label, a.item.text, a.item.gold, a.trace.text] for a in answers.answers
        ]
        del subject  # frees its memory for the next
    table = pd.DataFrame(rows).drop(columns=["no_gold", "too_long"])
    value = f"{table.passes.sum()} of {len(table)} models reach {GATE:.0%}; accuracy "
    value += ", ".join(f"{row.subject} {row.accuracy:.2f}" for row in table.itertuples())
    study.report.exhibit(
        "table_refusal_gate",
        pd.DataFrame(replies, columns=["subject", "prompt", "gold", "reply"]),
        table=table,
        model="; ".join(table.subject),
        value=value,
        n=int(table.n.sum()),
        note=f"The prompts use {task.source}.",
        summary=table,
    )
