"""Predictors that never look inside the model, to show what an AUC is worth."""

from collections.abc import Sequence

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tomutils.ood import tables
from tomutils.ood.case import FOLDS, Case
from tomutils.ood.labels import SIMULATION
from tomutils.ood.metrics import FEWEST, resampled_auc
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
    found = tables.by_test_set(cases, ["method", "auc", "low", "high"], _aucs)
    return found.assign(method=found.method.where(found.n > 0, "all"))


def _aucs(case: Case, setting: str) -> list[list]:
    scored = case.scored(setting)
    shortcuts = shortcut_scores(scored)
    draws = resampled_auc(scored.join(shortcuts), [*shortcuts, SIMULATION])
    for name, column in STRATA.items():
        if _n_comparable(scored, column) >= FOLDS * FEWEST:
            draws[name] = resampled_auc(scored, [SIMULATION], within=column)[SIMULATION]
    return [[name, *interval(draws[name])] for name in draws]
