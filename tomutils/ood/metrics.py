"""AUC with its interval, calibration, and selective risk."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tomutils.report.stats import Estimate, bootstrap, interval

FEWEST = 5  # right answers, and wrong ones, to fit a probe or to score a fold
RESAMPLES = 1000
BINS = 10


def auc(correct: ArrayLike, scores: ArrayLike) -> float:
    return float(roc_auc_score(correct, scores))


def resampled_auc(scored: pd.DataFrame, methods: Sequence[str], within: str = "") -> pd.DataFrame:
    """Each method's mean AUC over folds: as measured in row 0, then in each bootstrap draw.

    All methods share the draws, so that differences between columns are paired. With `within`,
    a right and a wrong answer are compared only if they agree in that column.
    """
    rng, wins, pairs = np.random.default_rng(list(map(ord, "".join(scored.prompt[:3])))), [], []
    for _, fold in scored.groupby("fold"):
        correct = fold.correct.to_numpy(bool)
        right, wrong = (bootstrap(side.sum(), RESAMPLES, rng) for side in (correct, ~correct))
        groups = pd.factorize(fold[within])[0] if within else np.zeros(len(fold), int)
        share_won = partial(_share_won, correct, right, wrong, groups)
        wins.append([share_won(fold[method].to_numpy(float)) for method in methods])
        pairs.append(share_won(correct.astype(float)))  # a perfect score wins every pair
    with np.errstate(invalid="ignore"):  # no comparable pair, no AUC
        return pd.DataFrame((np.sum(wins, axis=0) / np.sum(pairs, axis=0)).T, columns=list(methods))


def _share_won(
    correct: np.ndarray,
    right: np.ndarray,
    wrong: np.ndarray,
    groups: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """For each draw, the share of all (right, wrong) pairs that the right answer wins in a group.

    The higher score wins, and a tie is half a win. A pair from two groups is never won.
    `right` and `wrong` count each answer in each draw.
    """
    if np.isnan(scores).any():
        return np.full(len(right), np.nan)
    floors = groups * len(scores)
    ranks = floors + np.unique(scores, return_inverse=True)[1]  # by group, and then by score
    order = ranks[~correct].argsort()
    lower = np.pad(wrong[:, order].cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])

    def pairs_below(limits: np.ndarray) -> np.ndarray:
        places = ranks[~correct][order].searchsorted(limits[correct])
        return np.einsum("ij,ij->i", right, lower[:, places], dtype=float)

    won = (pairs_below(ranks) + pairs_below(ranks + 1)) / 2 - pairs_below(floors)
    return won / (correct.sum() * (~correct).sum())


def auc_table(scored: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """For one test set: each method's AUC, its interval, and its deviation between folds."""
    draws, rows = resampled_auc(scored, methods), []
    for method in methods:
        folds = [fold for _, fold in scored.groupby("fold") if fold[method].notna().all()]
        fold_aucs = pd.Series([auc(fold.correct, fold[method]) for fold in folds], dtype=float)
        rows.append([method, *interval(draws[method]), fold_aucs.std(), len(scored)])
    return pd.DataFrame(rows, columns=["method", "auc", "low", "high", "fold_sd", "n"])


def redrawn(scored: pd.DataFrame, rng: np.random.Generator, draws: int = 200) -> np.ndarray:
    """The answers' weights: as they are in row 0, and in a bootstrap sample in each later row."""
    return bootstrap(len(scored), draws, rng) * scored.weight.to_numpy()


def brier(correct: np.ndarray, p: np.ndarray, weight: np.ndarray) -> float:
    return float(np.average((p - correct) ** 2, weights=weight))


def calibration_error(correct: np.ndarray, p: np.ndarray, weight: np.ndarray) -> float:
    """ECE: over ten equal bins of p, the mean distance between p and the share correct."""
    bins = np.minimum((p * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, weight * (p - correct))).sum() / weight.sum())


def platt(validation: pd.DataFrame, method: str, scores: np.ndarray) -> np.ndarray:
    """`scores` as probabilities, by a logistic curve fitted to the validation prompts."""

    def odds(p: ArrayLike) -> np.ndarray:
        return logit(np.clip(np.asarray(p), 0.01, 0.99))[:, None]

    weight = validation.weight / validation.weight.mean()
    curve = LogisticRegression().fit(odds(validation[method]), validation.correct, weight)
    return curve.predict_proba(odds(scores))[:, 1]


def selective_risk(
    correct: np.ndarray, scores: np.ndarray, weight: np.ndarray, coverage: np.ndarray
) -> np.ndarray:
    """The error rate among the top-scoring answers, at each `coverage`. Ties break at random."""
    _, level = np.unique(-scores, return_inverse=True)
    kept = np.r_[0, np.bincount(level, weight).cumsum()] / weight.sum()
    errors = np.r_[0, np.bincount(level, weight * ~correct).cumsum()] / weight.sum()
    return np.interp(coverage, kept, errors) / coverage


def estimate(draws: pd.Series, n: int) -> Estimate:
    return Estimate(*interval(draws), n)


def signed(draws: pd.Series) -> str:
    """Bootstrap draws as text: the signed value and its 95% interval."""
    return "{:+.3f} (95% interval {:+.3f} to {:+.3f})".format(*interval(draws))
