"""The tables of the data, the sites, and every method's AUC and selective risk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from tomutils.ood import metrics
from tomutils.ood.answers import Sample, Scorer
from tomutils.ood.case import FOLDS, TRAIN, VALIDATION, Case
from tomutils.ood.labels import (
    AT_SITE,
    HEADLINE,
    KEYS,
    RAW,
    SCALED,
)
from tomutils.ood.study import Study
from tomutils.ood.task import ID, TOKENS
from tomutils.report.stats import interval, share

COVERAGE = np.arange(1, 11) / 10
Cell = tuple[Case, str]  # a case, and one of its settings


def cells(cases: Sequence[Case], *, shifted: bool | None = None) -> Iterator[Cell]:
    """The (case, setting) pairs: in distribution, under the shifts, or by default both."""
    for case in cases:
        for setting in [ID, *case.subject.task.shifts]:
            if shifted is None or shifted == (setting != ID):
                yield case, setting


def scorable(cases: Sequence[Case], *, shifted: bool | None = None) -> list[Cell]:
    """The `cells` that have enough right and wrong answers to be scored."""
    return [(case, s) for case, s in cells(cases, shifted=shifted) if not case.why_unscored(s)]


def named(case: Case, setting: str) -> dict[str, object]:
    """The columns that name a test set: task, setting and subject."""
    return {"task": case.subject.task.name, "setting": setting, "subject": case.subject.label}


def by_test_set(
    cases: Sequence[Case], columns: list[str], rows_of: Callable[[Case, str], Iterable[list]]
) -> pd.DataFrame:
    """The `columns` that `rows_of` gives for each test set, or a row that says why it has none."""
    rows = []
    for case, setting in cells(cases):
        names = named(case, setting) | {"problem": case.why_unscored(setting)}
        if names["problem"]:
            rows.append(names | {"n": 0})
        else:
            names["n"] = len(case.scored(setting))
            rows += [names | dict(zip(columns, row, strict=True)) for row in rows_of(case, setting)]
    return pd.DataFrame(rows, columns=["task", "setting", "subject", *columns, "n", "problem"])


def counts(sample: Sample) -> dict[str, object]:
    """A sample's accuracy and its counts by outcome. An unparsable reply counts as a failure."""
    return share(answer.correct for answer in sample.answers).named("accuracy") | {
        "chance": sample.chance,
        "right": len(sample.verified),
        "wrong": len(sample.wrong),
        "unparsable": len(sample.answers) - len(sample.parsed),
        "no_gold": sample.no_gold,
        "too_long": sample.too_long,
    }


def task_data(study: Study) -> pd.DataFrame:
    """Accuracy and counts for each set of prompts; for a subject passed over, validation alone."""
    rows = []
    for task in study.tasks.values():
        for case in study.tried(task):
            for name in [VALIDATION] if case.problem else [VALIDATION, TRAIN, ID, *task.shifts]:
                notes = {"left_out": task.left_out.get(name, 0), "prompts": task.source}
                row = named(case, name) | counts(case.sample(name)) | notes
                rows.append(row | {"problem": case.problem})
    return pd.DataFrame(rows)


def unparsable(cases: Sequence[Case]) -> pd.DataFrame:
    """The test replies that cannot be parsed, and so are scored by no predictor."""
    rows = [
        named(case, setting) | {"prompt": answer.item.text, "reply": answer.trace.text}
        for case, setting in cells([case for case in cases if not case.problem])
        for answer in case.sample(setting).answers
        if not answer.parsed
    ]
    return pd.DataFrame(rows, columns=["task", "setting", "subject", "prompt", "reply"])


def search(cases: Sequence[Case]) -> pd.DataFrame:
    """The validation IIA of every site tried."""
    rows = [
        named(case, VALIDATION) | vars(site) | iia
        for case in cases
        for site, (_, iia) in case.tries.items()
    ]
    return pd.DataFrame(rows)


def localisation(cases: Sequence[Case]) -> pd.DataFrame:
    """The chosen sites, with the validation IIA of the first fold's fully trained subspace."""
    rows = []
    for case in cases:
        task, model = case.subject.task, case.subject.model
        row: dict[str, object] = {"task": task.name, "subject": case.subject.label}
        row |= {"variable": task.variable, "of_layers": model.n_layers}
        if not case.problem:
            row |= vars(case.site) | case.iia(case.alignments[0])
        rows.append(row | {"of_dimensions": model.config.hidden_size, "problem": case.problem})
    order = "task subject variable token layer of_layers dimension of_dimensions iia low high n"
    integer_columns = dict.fromkeys(["layer", "dimension", "n"], "Int64")
    return pd.DataFrame(rows, columns=[*order.split(), "problem"]).astype(integer_columns)


def auc_rows(scored: pd.DataFrame, sample: Sample | None, problem: str) -> list[dict[str, object]]:
    """One test set's AUCs beside its class counts, or else one row that says why it has none."""
    tally = counts(sample) if sample and sample.answers else {}
    facts = {name: tally.get(name) for name in ("accuracy", "right", "wrong", "unparsable")}
    if scored.empty:
        return [facts | {"method": "all", "n": 0, "problem": problem}]
    methods = scored.columns[scored.columns.get_loc("weight") + 1 :]
    unfitted = "untestable: too few errors in training"
    return [
        facts | row | {"problem": unfitted if pd.isna(row["auc"]) else ""}
        for row in metrics.auc_table(scored, list(methods)).to_dict("records")
    ]


def auc_frame(rows: list[dict[str, object]], *keys: str) -> pd.DataFrame:
    """Rows from `auc_rows` as a table, with the columns `keys` first."""
    numbers = ["accuracy", "right", "wrong", "unparsable", "method", "auc", "low", "high"]
    table = pd.DataFrame(rows, columns=[*keys, *numbers, "fold_sd", "n", "problem"])
    return table.astype(dict.fromkeys(["right", "wrong", "unparsable"], "Int64"))


def auc(cases: Sequence[Case], *, shifted: bool) -> pd.DataFrame:
    """Every method's AUC on each test set, in distribution or under the shifts."""
    rows = []
    for case, setting in cells(cases, shifted=shifted):
        sample = None if case.problem else case.sample(setting)
        method_rows = auc_rows(case.scored(setting), sample, case.why_unscored(setting))
        rows += [named(case, setting) | row for row in method_rows]
    return auc_frame(rows, "task", "setting", "subject")


def scores(cases: Sequence[Case], *, shifted: bool) -> pd.DataFrame:
    """Every method's scores, with a row for each scored prompt."""
    parts = [
        case.scored(s).assign(**named(case, s)) for case, s in scorable(cases, shifted=shifted)
    ]
    return pd.concat(parts) if parts else pd.DataFrame(columns=["task", "setting", "subject"])


def with_interval(row: pd.Series) -> str:
    """A row's AUC as text such as "0.81 ±0.06", where ± is half of the 95% interval."""
    return "–" if pd.isna(row.auc) else f"{row.auc:.2f} ±{(row.high - row.low) / 2:.2f}"


def side_by_side(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """A long AUC table for reading: a row for each method, and a column for each test set."""
    columns = {}
    for key, group in table.groupby(list(keys), sort=False):
        first, column = group.iloc[0], {}
        if "subject" not in keys:
            column["subject"] = first.subject
        if "right" in group and pd.notna(first.right):
            column["accuracy"] = f"{first.accuracy:.2f}"
            column["right / wrong / unparsable"] = (
                f"{first.right} / {first.wrong} / {first.unparsable}"
            )
        column["prompts scored"] = str(first.n) if first.n else "untestable"
        column |= {row.method: with_interval(row) for _, row in group.iterrows() if row.n}
        columns[": ".join(key)] = column
    fullest_first = sorted(columns.values(), key=len, reverse=True)
    rows = list(dict.fromkeys(row for column in fullest_first for row in column))
    return pd.DataFrame(columns, index=rows).fillna("–").reset_index(names="")


def risk(cases: Sequence[Case]) -> pd.DataFrame:
    """Each headline method's error rate at each share of answers kept, for each test set."""
    rng = np.random.default_rng(0)

    def rows(case: Case, setting: str) -> Iterator[list]:
        scored = case.scored(setting)
        weights, correct = metrics.redrawn(scored, rng), scored.correct.to_numpy()
        for method in (name for name in HEADLINE if scored[name].notna().all()):
            scores = scored[method].to_numpy()
            draws = [metrics.selective_risk(correct, scores, w, COVERAGE) for w in weights]
            for coverage, risks in pd.DataFrame(draws, columns=COVERAGE).items():
                yield [method, coverage, *interval(risks)]

    return by_test_set(cases, ["method", "coverage", "risk", "low", "high"], rows)


def locations(cases: Sequence[Case]) -> pd.DataFrame:
    """The AUC of a whole-residual probe at each token and layer, and three methods' at the site."""

    @cache
    def probes(case: Case) -> dict[tuple[str, int], list[Scorer]]:
        folds = [case.predictor(fold, None) for fold in range(FOLDS)]
        places = product(TOKENS, case.subject.layers)
        return {(token, at): [fold.probe(token, [at]) for fold in folds] for token, at in places}

    def rows(case: Case, setting: str) -> list[list]:
        scored, tests = case.scored(setting).copy(), case.balanced(case.sample(setting))
        labels = {method: (method, case.site.layer) for method in AT_SITE}
        for (token, layer), fold_probes in probes(case).items():
            labels[name := f"{token} {layer}"] = (f"probe, whole {token} token", layer)
            scored[name] = [
                s for probe, test in zip(fold_probes, tests, strict=True) for s in probe(test)
            ]
        draws = metrics.resampled_auc(scored, list(labels)).dropna(axis=1)
        return [[*labels[name], *interval(draws[name])] for name in draws]

    return by_test_set(cases, ["features", "layer", "auc", "low", "high"], rows)


def probabilities(cases: Sequence[Case]) -> pd.DataFrame:
    """Scores as probabilities `p`, with a row for each answer, method and scaling."""
    parts = []
    for case, setting in scorable(cases):
        scored, validation = case.scored(setting), case.scored(VALIDATION)
        for method in (name for name in HEADLINE if scored[name].notna().all()):
            raw = scored[method].to_numpy()
            for scaling, p in ((RAW, raw), (SCALED, metrics.platt(validation, method, raw))):
                names = named(case, setting) | {"method": method, "scores": scaling}
                names["prompts"] = ID if setting == ID else "shifted"
                parts.append(scored[["correct", "weight"]].assign(p=p, **names))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*KEYS, "p"])
