"""Accuracies and paired differences, from the rows that `Study.compare` makes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tomutils.bip.benchmark import DEVELOPMENT, HELD_OUT
from tomutils.models.replies import unless_unreadable
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import UNREADABLE, Evidence, degenerate
from tomutils.storage.files import DATA

SHORTCUT = "Wording shortcut"
BY_QUESTION, BY_TYPE = "by question", "by type"


def accuracy(trials: pd.DataFrame, by: Sequence[str] = ("policy",)) -> pd.DataFrame:
    """Each group's accuracy and interval: on each type, over all questions, and over types."""
    rows = []
    for key, group in trials.groupby(list(by), sort=False):
        types = {code: stats.share(correct) for code, correct in group.groupby("type").correct}
        mean = float(np.mean([share.value for share in types.values()]))
        effective_n = len(types) ** 2 / sum(1 / share.n for share in types.values())
        overall = {
            BY_QUESTION: stats.share(group.correct),
            BY_TYPE: Estimate(mean, *stats.wilson(mean, effective_n), len(group)),
        }
        rows += [[*key, name, *share] for name, share in (types | overall).items()]
    return pd.DataFrame(rows, columns=[*by, "questions", "accuracy", "low", "high", "n"])


def in_percent(table: pd.DataFrame, types: bool = True) -> pd.DataFrame:
    """An `accuracy` table in percent, with one row for each group, for display."""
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
    return pd.DataFrame(rows).replace({"run": {0: ""}})


def by_split(trials: pd.DataFrame) -> pd.DataFrame:
    """The held-out rows, and then all rows if some are from the development episodes."""
    mixed = trials[trials.groupby("policy").split.transform(lambda s: DEVELOPMENT in set(s))]
    return pd.concat([trials[trials.split == HELD_OUT], mixed.assign(split="all")])


def gain(trials: pd.DataFrame, policy: str, over: str) -> Estimate:
    """The accuracy of `policy` minus that of `over` on the same questions, resampling episodes.

    With a column `theme`, a question is paired within its theme.
    """
    paired = trials.set_index(["episode", "question", *["theme"] * ("theme" in trials)])
    policy_rows, rival_rows = (paired[paired.policy == label] for label in (policy, over))
    difference = stats.paired_difference(policy_rows.correct, rival_rows.correct, cluster="episode")
    return unless_unreadable(
        difference, _unreadable_share(policy_rows), _unreadable_share(rival_rows)
    )


def evidence(trials: pd.DataFrame, *contests: tuple[str, str]) -> Evidence:
    """The evidence for a verdict: the policy's `gain` in each (policy, rival) contest.

    With a column `run`, there is evidence from each tuning run.
    """
    if "run" in trials:
        first, *others = (evidence(rows, *contests) for rows in _runs(trials))
        too_few = "there is only one tuning run" * (not others)
        return replace(first, seeds=others, faults=[*first.faults, too_few])
    gains = {
        f"“{policy}” minus “{rival}”": gain(trials, policy, rival) for policy, rival in contests
    }
    arms = trials[trials.policy.isin([label for contest in contests for label in contest])]
    faults = [
        degenerate(
            str(label), policy_rows.choice.mask(policy_rows.choice == ""), policy_rows.answer
        )
        for label, policy_rows in arms.groupby("policy", sort=False)
    ]
    for (policy, _), lead in zip(contests, gains.values(), strict=True):
        rows = trials[trials.policy == policy]  # a guess also leads a rival that is below chance
        if lead.low > 0 and not stats.share(rows.correct).low > 1 / max(rows.answer.nunique(), 2):
            faults.append(f"“{policy}” leads, but is not shown to beat chance")
    return Evidence(gains, faults=faults)


def of_run(trials: pd.DataFrame, run: int) -> pd.DataFrame:
    """The rows of `Study.compare_runs` for one tuning run, and for the untuned policies."""
    return trials[trials.run.isin([0, run])].drop(columns="run")


def worded_gains(trials: pd.DataFrame, *contests: tuple[str, str]) -> str:
    """Each contest's gain in each tuning run, worded as: “A” minus “B”: +40 [+25, +52] points."""
    return ". ".join(
        f"“{policy}” minus “{rival}”: "
        + "; ".join(points(gain(rows, policy, rival)) for rows in _runs(trials))
        for policy, rival in contests
    )


def _runs(trials: pd.DataFrame) -> list[pd.DataFrame]:
    if "run" not in trials:
        return [trials]
    return [of_run(trials, run) for run in range(1, trials.run.max() + 1)]


def _unreadable_share(trials: pd.DataFrame) -> float:
    return trials.unreadable.isin([True]).mean() if "unreadable" in trials else 0.0


def caveats(trials: pd.DataFrame, note: str = "") -> str:
    """`note`, then each policy's share of unreadable answers, and what the shortcut scores."""
    note = note.strip()
    for policy, rows in trials.groupby("policy", sort=False):
        if (share := _unreadable_share(rows)) > 0:
            note += f" Of {policy}, {share:.0%} were unreadable and score chance"
            note += ", which supports no verdict." if share > UNREADABLE else "."
    if SHORTCUT in set(trials.policy):
        note += f" The wording shortcut scores {percent(trials)} on these questions."
    return note.strip()


def points(estimate: Estimate) -> str:
    """An estimated difference as text, such as "+40 [+25, +52] points"."""
    value, low, high = (100 * number for number in estimate[:3])
    return f"{stats.bracketed(Estimate(value, low, high, estimate.n), '+.0f')} points"


def percent(trials: pd.DataFrame, policy: str = SHORTCUT) -> str:
    """A policy's accuracy as text, such as "62.5%"."""
    return f"{trials[trials.policy == policy].correct.mean():.1%}"


def published() -> pd.DataFrame:
    """The published results, as quoted in data/bip_published.csv."""
    return pd.read_csv(DATA / "bip_published.csv", dtype=str).drop(columns="source")
