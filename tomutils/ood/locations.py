"""Where in the model a correctness probe reads, and whether that survives a shift."""

from collections.abc import Sequence

import pandas as pd

from tomutils.ood.case import FOLDS, Case
from tomutils.ood.labels import AT_SITE
from tomutils.ood.metrics import resampled_auc
from tomutils.ood.tables import cells, named
from tomutils.ood.task import TOKENS
from tomutils.report.stats import interval

COLUMNS = ["task", "setting", "subject", "features", "layer", "auc", "low", "high", "n", "problem"]


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """The AUC of a whole-residual probe at each token and layer, and three methods' at the site."""
    rows = []
    for case in cases:
        places = [(token, layer) for token in TOKENS for layer in case.subject.layers]
        folds = [] if case.problem else [case.predictor(fold, None) for fold in range(FOLDS)]
        probes = {(token, at): [fold.probe(token, [at]) for fold in folds] for token, at in places}
        for _, setting in cells([case]):
            if problem := case.why_unscored(setting):
                rows.append(named(case, setting) | {"n": 0, "problem": problem})
                continue
            scored, tests = case.scored(setting).copy(), case.balanced(case.sample(setting))
            labels = {method: (method, case.site.layer) for method in AT_SITE}
            for (token, layer), fold_probes in probes.items():
                labels[name := f"{token} {layer}"] = (f"probe, whole {token} token", layer)
                scored[name] = [
                    s for probe, test in zip(fold_probes, tests, strict=True) for s in probe(test)
                ]
            draws = resampled_auc(scored, list(labels)).dropna(axis=1)
            for name in draws:
                values = [*labels[name], *interval(draws[name]), len(scored), ""]
                rows.append(named(case, setting) | dict(zip(COLUMNS[3:], values, strict=True)))
    return pd.DataFrame(rows, columns=COLUMNS)
