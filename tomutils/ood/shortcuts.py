"""Predictors that never look inside the model, to show what an AUC is worth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tomutils.ood import verdicts
from tomutils.ood.case import FOLDS, Case
from tomutils.ood.labels import SIMULATION
from tomutils.ood.metrics import FEWEST, resampled_auc
from tomutils.ood.tables import cells, named
from tomutils.report.findings import Finding
from tomutils.report.stats import interval

STRATA = {"simulation, within a gold answer": "gold", "simulation, within a reply": "value"}


def shortcut_scores(scored: pd.DataFrame) -> pd.DataFrame:
    """Each shortcut's score for each answer of a test set, one shortcut a column.

    A shortcut is fitted on the test set's other folds, which favours it.
    """
    one_hot = OneHotEncoder(handle_unknown="ignore")
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3))
    inputs = {
        "the gold answer alone": (one_hot, scored[["gold"]]),
        "the reply alone": (one_hot, scored[["value"]]),
        "the prompt's length": (StandardScaler(), scored.prompt.str.len().to_frame()),
        "the prompt's letters": (letters, scored.prompt),
    }
    cv_options = {"cv": PredefinedSplit(scored.fold), "method": "decision_function"}
    return pd.DataFrame(
        {
            name: cross_val_predict(
                make_pipeline(step, LogisticRegression()), x, scored.correct, **cv_options
            )
            for name, (step, x) in inputs.items()
        }
    )


def _n_comparable(scored: pd.DataFrame, column: str) -> int:
    """How many right answers, or wrong ones if fewer, share a stratum with the other kind."""
    mixed = scored[scored.groupby(["fold", column]).correct.transform("nunique") == 2]
    return min(mixed.correct.sum(), (~mixed.correct).sum())


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """The AUC of each shortcut and of simulation on each test set, and simulation's in STRATA."""
    rows = []
    for case, setting in cells(cases):
        scored, key = case.scored(setting), named(case, setting)
        if scored.empty:
            rows.append(key | {"method": "all", "n": 0, "problem": case.why_unscored(setting)})
            continue
        shortcuts = shortcut_scores(scored)
        draws = resampled_auc(scored.join(shortcuts), [*shortcuts, SIMULATION])
        for name, column in STRATA.items():
            if _n_comparable(scored, column) >= FOLDS * FEWEST:
                draws[name] = resampled_auc(scored, [SIMULATION], within=column)[SIMULATION]
        for name in draws:
            numbers = dict(zip(("auc", "low", "high"), interval(draws[name]), strict=True))
            rows.append(key | {"method": name, **numbers, "n": len(scored), "problem": ""})
    columns = ["task", "setting", "subject", "method", "auc", "low", "high", "n", "problem"]
    return pd.DataFrame(rows, columns=columns)


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """On how many test sets the best shortcut matches or beats simulation."""
    scored = found[found.n > 0]
    if scored.empty:
        return verdicts.too_few(cases)
    grid = scored.pivot(index=["task", "setting"], columns="method", values="auc")
    best = grid.drop(columns=[SIMULATION, *STRATA], errors="ignore").max(axis=1)
    value = (
        f"the best shortcut matches or beats simulation on {np.sum(best >= grid[SIMULATION])} of "
        f"{len(grid)} test sets; mean AUC {best.mean():.2f} against {grid[SIMULATION].mean():.2f}"
    )
    note = "The shortcuts are fitted on the test set's other folds, and simulation is not."
    return verdicts.measured(value, scored[scored.method == SIMULATION].n.sum(), cases, note)
