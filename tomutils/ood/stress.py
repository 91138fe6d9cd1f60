"""RAVEL again, with other models and with shifts of other strengths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from tomutils.engine.loading import load_outline
from tomutils.errors import TomutilsError
from tomutils.ood import tables, verdicts
from tomutils.ood.answers import Sample
from tomutils.ood.case import FOLDS, Case
from tomutils.ood.interchange import Site
from tomutils.ood.labels import CONFIDENCE, HEADLINE, SIMULATION
from tomutils.ood.metrics import resampled_auc
from tomutils.ood.ravel import Demos, demos_from, with_demos
from tomutils.ood.study import Study
from tomutils.ood.task import ID
from tomutils.report.findings import Finding

FIRST_CONFIDENCE = "confidence, first tokens, T=1"
METHODS = (FIRST_CONFIDENCE, *HEADLINE)
Scored = dict[str, tuple[Case, Sample, pd.DataFrame]]  # by model, or by country


def across_models(study: Study, main: Case) -> Scored:
    """Smallest first. Another model gets one subspace, at the main one's relative site.

    The largest gets none, like the paper's 70B model.
    """
    s, task = study.settings, main.subject.task
    found = {main.subject.label: (main, main.sample(ID), main.scored(ID))}
    for name in filter(None, [*s.other_models, s.largest_model]):
        largest = name == s.largest_model
        case = study.pretrained(task, name, s.fallback_prompts if largest else None)
        if case.subject.label not in found:
            scored = _scored(case, None if largest or main.problem else _like(main, case))
            found[case.subject.label] = case, case.sample(ID), scored
            outline = load_outline(name, case.subject.model.revision)
            case.subject = replace(case.subject, model=outline)  # frees the weights for the next
    return dict(sorted(found.items(), key=lambda entry: entry[1][0].subject.model.n_weights))


def _scored(case: Case, site: Site | None) -> pd.DataFrame:
    if case.why_unscored(ID):
        return pd.DataFrame()
    alignment = case.align(site, 0) if site else None
    return case.score(case.sample(ID), [case.predictor(f, alignment) for f in range(FOLDS)])


def _like(main: Case, other: Case) -> Site:
    ours, theirs = main.subject.model, other.subject.model
    depth = (main.site.layer + 1) / ours.n_layers * theirs.n_layers - 1
    layer = min(other.subject.layers, key=lambda layer: abs(layer - depth))
    dimension = min(main.site.dimension, theirs.config.hidden_size // 2)
    return replace(main.site, layer=layer, dimension=dimension)


def demos_by_country(countries: Sequence[str]) -> dict[str, Demos]:
    if len(set(countries)) < 2:
        raise TomutilsError("Parameter demo_countries needs two or more countries to compare.")
    return {country: demos_from(country) for country in countries}


def across_countries(case: Case, demos: Mapping[str, Demos]) -> Scored:
    """The same test cities after two examples from each country."""
    items, found = case.subject.task.drawn(ID, "test", case.settings.seed), Scored()
    for country, examples in demos.items():
        sample = case.answer(
            [] if case.problem else with_demos(examples, items), case.settings.n_test
        )
        usable = case.balanced(sample)
        scored = case.score(sample, case.predictors, METHODS) if usable else pd.DataFrame()
        found[country] = case, sample, scored
    return found


def table(found: Scored, key: str) -> pd.DataFrame:
    rows = []
    for name, (case, sample, scored) in found.items():
        problem = f"inconclusive: {case.problem or 'too few right or wrong answers'}"
        names = {"subject": case.subject.label, key: name}
        rows += [names | row for row in tables.auc_rows(scored, sample, problem)]
    return tables.auc_frame(rows, *dict.fromkeys([key, "subject"]))


def items(found: Scored, key: str) -> pd.DataFrame:
    return pd.concat([scored.assign(**{key: name}) for name, (_, _, scored) in found.items()])


def _usable(found: Scored) -> dict[str, tuple[Sample, pd.DataFrame]]:
    return {name: entry[1:] for name, entry in found.items() if not entry[2].empty}


def scale_finding(found: Scored) -> Finding:
    cases = [case for case, _, _ in found.values()]
    usable = _usable(found)
    if len(usable) < 2:
        return verdicts.too_few(cases)
    first, *_, last = usable
    smallest, largest = (
        resampled_auc(usable[name][1], [CONFIDENCE])[CONFIDENCE] for name in (first, last)
    )
    n = sum(len(scored) for _, scored in usable.values())
    rise, control = (verdicts.estimate(largest - own, n) for own in (smallest, 0.5))
    value = f"from the smallest model to the largest, the AUC of “{CONFIDENCE}” changes by "
    value += verdicts.signed(largest - smallest)
    faults = [usable[name][0].fault(name) for name in (first, last)]
    return verdicts.judged_on("table_model_scale", cases, [rise], [control], value, n, faults)


def strength_finding(found: Scored, case: Case) -> Finding:
    usable = _usable(found)
    if len(usable) < 2:
        return verdicts.too_few([case])
    accuracy = {name: len(s.verified) / len(s.answers) for name, (s, _) in usable.items()}
    hardest, *_, easiest = sorted(accuracy, key=accuracy.__getitem__)
    before, after = (
        resampled_auc(usable[name][1], [FIRST_CONFIDENCE, SIMULATION])
        for name in (easiest, hardest)
    )
    fall = before - after
    excess = fall[FIRST_CONFIDENCE] - fall[SIMULATION]
    value = (
        f"from {easiest} to {hardest}, accuracy goes from {accuracy[easiest]:.2f} to "
        f"{accuracy[hardest]:.2f}; confidence loses more AUC than simulation by "
        + verdicts.signed(excess)
    )
    n = sum(len(scored) for _, scored in usable.values())
    effect, control = (verdicts.estimate(own, n) for own in (excess, -fall[SIMULATION]))
    faults = [usable[name][0].fault(name) for name in (easiest, hardest)]
    return verdicts.judged_on("table_shift_strength", [case], [effect], [control], value, n, faults)
