"""Accuracies and paired differences, from the rows that `Study.compare` makes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tomutils import stats
from tomutils.bip.benchmark import DEVELOPMENT, HELD_OUT
from tomutils.bip.study import SHORTCUT
from tomutils.files import DATA
from tomutils.stats import Estimate

BY_QUESTION, BY_TYPE = "by question", "by type"
MARGIN = 0.05  # two methods "match" if they are surely within this of each other


def accuracy(trials: pd.DataFrame, by: Sequence[str] = ("policy",)) -> pd.DataFrame:
    """For each group: each type, the average over questions, and the average over types."""
    rows = []
    for key, group in trials.groupby(list(by), sort=False):
        types = {code: stats.share(own) for code, own in group.groupby("type").correct}
        mean = float(np.mean([share.value for share in types.values()]))
        effective_n = len(types) ** 2 / sum(1 / share.n for share in types.values())
        overall = {
            BY_QUESTION: stats.share(group.correct),
            BY_TYPE: Estimate(mean, *stats.wilson(mean, effective_n), len(group)),
        }
        rows += [[*key, name, *share] for name, share in (types | overall).items()]
    return pd.DataFrame(rows, columns=[*by, "questions", "accuracy", "low", "high", "n"])


def in_percent(table: pd.DataFrame, types: bool = True) -> pd.DataFrame:
    """An `accuracy` table with a row for each group, for reading."""
    by, rows = list(table.columns[: table.columns.get_loc("questions")]), []
    for key, group in table.groupby(by, sort=False):
        row = dict(zip(by, key, strict=True))
        for name, *share, n in group[["questions", "accuracy", "low", "high", "n"]].to_numpy():
            value, low, high = (100 * number for number in share)
            if name == BY_QUESTION:
                row |= {"n": str(n), name: stats.bracketed(Estimate(value, low, high, n), ".1f")}
            elif name == BY_TYPE:
                row[name] = f"{value:.1f}"
            elif types:
                row[name] = f"{value:.0f}"
        rows.append(row)
    return pd.DataFrame(rows)


def by_split(trials: pd.DataFrame) -> pd.DataFrame:
    """The held-out rows, and then all rows if some are from the development episodes."""
    mixed = trials[trials.groupby("policy").split.transform(lambda s: DEVELOPMENT in set(s))]
    return pd.concat([trials[trials.split == HELD_OUT], mixed.assign(split="all")])


def gain(trials: pd.DataFrame, policy: str, over: str) -> Estimate:
    """The difference in accuracy on the same questions, with episodes resampled.

    The interval counts one more question won by each side. Otherwise two policies that happen to
    agree on a few questions would seem to be equal beyond doubt.
    """
    ours, theirs = (trials[trials.policy == label] for label in (policy, over))
    differences = ours.correct.to_numpy() - theirs.correct.to_numpy()
    padded = stats.clustered_mean([*differences, 1, -1], [*ours.episode, -1, -2])
    return Estimate(differences.mean(), padded.low, padded.high, len(differences))


def points(estimate: Estimate) -> str:
    value, low, high = (100 * number for number in estimate[:3])
    return f"{stats.bracketed(Estimate(value, low, high, estimate.n), '+.0f')} points"


def percent(trials: pd.DataFrame, policy: str = SHORTCUT) -> str:
    return f"{trials[trials.policy == policy].correct.mean():.1%}"


def contest(trials: pd.DataFrame, policy: str, rival: str) -> str:
    """Such as "90.0% against 50.0%, +40 [+25, +52] points"."""
    scores = " against ".join(percent(trials, label) for label in (policy, rival))
    return f"{scores}, {points(gain(trials, policy, rival))}"


def shortcut_note(trials: pd.DataFrame) -> str:
    return f"The wording shortcut scores {percent(trials)} on these questions."


def verdict_of_match(*differences: Estimate) -> str:
    if all(d.low > -MARGIN and d.high < MARGIN for d in differences):
        return "reproduced"
    apart = any(d.low > MARGIN or d.high < -MARGIN for d in differences)
    return "not reproduced" if apart else "inconclusive"


def published() -> pd.DataFrame:
    return pd.read_csv(DATA / "bip_published.csv", dtype=str).drop(columns="source")
