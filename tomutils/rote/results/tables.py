"""Summaries of predictions. The episode is the unit, as its steps are not independent."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from tomutils.models.replies import TOO_MANY, unless_unreadable
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import Evidence, Kind
from tomutils.rote.data.episodes import HORIZON, OBSERVED, Episode
from tomutils.rote.data.world import World
from tomutils.rote.method.programs import FAILURES
from tomutils.rote.method.protocols import MULTI
from tomutils.rote.method.writers import Draft

__all__ = [
    "accuracy",
    "caveat",
    "correlation",
    "evidence",
    "for_reading",
    "guessing",
    "lead",
    "listed",
    "means",
    "outcomes",
    "per_episode",
    "repetition",
]

WIDE_TIE = 1 / 4  # what a prediction scores if four actions tie


def means(trials: pd.DataFrame, by: Sequence[str], of: str = "accuracy") -> pd.DataFrame:
    """The mean over episodes, with Student's interval kept within what is possible."""
    keys = list(dict.fromkeys([*by, "episode"]))
    episodes = trials.groupby(keys, sort=False, as_index=False)[of].mean()
    table = stats.means(episodes, of, by, of)
    return table.assign(
        low=table.low.clip(0), high=table.high.clip(0, 1 if of == "accuracy" else None)
    )


def _rows(trials: pd.DataFrame, method: str, protocol: str) -> pd.DataFrame:
    rows = trials[trials.method == method]
    return rows[rows.protocol == protocol] if "protocol" in rows else rows


def per_episode(trials: pd.DataFrame, method: str, protocol: str = MULTI) -> pd.Series:
    return _rows(trials, method, protocol).groupby("episode", sort=False).accuracy.mean()


def _guessed(trials: pd.DataFrame, method: str, protocol: str) -> float:
    """The share of wide ties. An unreadable reply ties all actions, as does no program."""
    return _rows(trials, method, protocol).accuracy.between(0, WIDE_TIE, inclusive="right").mean()


def guessing(trials: pd.DataFrame, protocol: str = MULTI) -> dict[str, float]:
    """The methods that guessed too often to support a verdict, and how often."""
    shares = {method: _guessed(trials, method, protocol) for method in trials.method.unique()}
    return {method: share for method, share in shares.items() if share > TOO_MANY}


def caveat(trials: pd.DataFrame, protocol: str = MULTI) -> str:
    """A sentence about the `guessing` methods, if there are any."""
    told = [f"{method} ({share:.0%})" for method, share in guessing(trials, protocol).items()]
    start = (
        "These guessed, for want of a readable reply or a program that runs, and give no verdict"
    )
    return f"{start}: {'; '.join(told)}." if told else ""


def accuracy(trials: pd.DataFrame, method: str, protocol: str = MULTI) -> Estimate:
    found = stats.mean(per_episode(trials, method, protocol))
    return found._replace(
        low=float(np.clip(found.low, 0, 1)), high=float(np.clip(found.high, 0, 1))
    )


def lead(
    trials: pd.DataFrame, method: str, over: str, protocol: str = MULTI, shuffled: bool = False
) -> Estimate:
    """The paired difference, on the episodes that both ran. Guessing leaves it no interval."""
    found = stats.paired_difference(
        per_episode(trials, method, protocol),
        per_episode(trials, over, protocol),
        shuffled=shuffled,
    )
    return unless_unreadable(found, *(_guessed(trials, name, protocol) for name in (method, over)))


def evidence(
    trials: pd.DataFrame,
    method: str,
    baselines: Collection[str],
    protocol: str = MULTI,
    kind: Kind = "pretrained",
) -> Evidence:
    """That `method` leads each of the `baselines`."""
    leads, controls = (
        [lead(trials, method, over, protocol, shuffled) for over in baselines]
        for shuffled in (False, True)
    )
    guessed = [name for name in guessing(trials, protocol) if name in (method, *baselines)]
    return Evidence(leads, controls, kind, [f"{name} had to guess" for name in guessed])


def listed(estimates: Mapping[str, Estimate], form: str = ".2f") -> str:
    return "; ".join(
        f"{name}: {stats.bracketed(estimate, form)}" for name, estimate in estimates.items()
    )


def for_reading(table: pd.DataFrame, rows: str, columns: str, of: str = "accuracy") -> pd.DataFrame:
    """A table of `means` with one of its keys across the top."""
    wide = stats.side_by_side(table, [rows], columns, of)
    return wide.assign(episodes=wide[rows].map(table.groupby(rows).n.max()))


def repetition(episodes: Iterable[Episode]) -> pd.DataFrame:
    """How much each episode repeats itself, over the steps that are shown or scored."""
    rows = {}
    for episode in episodes:
        steps = episode.steps[: OBSERVED + HORIZON]
        states = {World.seen_in(step["observation"] | {"time": 0}) for step in steps}
        repeats = np.mean([a["action"] == b["action"] for a, b in pairwise(steps)])
        rows[episode.name] = len(steps) / len(states), repeats
    return pd.DataFrame(rows, ["visits per distinct state", "repeated-action rate"]).T


def correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Pearson's, with Fisher's interval. There is none where either side never varies."""
    x, y = x.align(y, join="inner")
    if len(x) < 4 or min(x.std(), y.std()) < 1e-9:
        return Estimate(np.nan, np.nan, np.nan, len(x))
    result = pearsonr(x, y)
    low, high = result.confidence_interval()
    return Estimate(result.statistic, low, high, len(x))


def outcomes(written: Mapping[str, list[list[Draft]]]) -> pd.DataFrame:
    """For each writer, how many programs ran or failed in each way, before and after repair."""
    rows = []
    for name, by_episode in written.items():
        drafts = [draft for pool in by_episode for draft in pool]
        for stage, ends in (
            ("first", [d.first for d in drafts]),
            ("repaired", [d.last for d in drafts]),
        ):
            counts = Counter(ends)
            row = {"writer": name, "stage": stage, "n": len(drafts)}
            cut_off = sum(draft.cut_off for draft in drafts) if stage == "first" else pd.NA
            rows.append(
                row | {end: counts[end] for end in ("runs", *FAILURES)} | {"cut off": cut_off}
            )
    return pd.DataFrame(rows)
