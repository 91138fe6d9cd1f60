"""Summaries of predictions.

An episode's steps are not independent, so intervals are over episodes. They are over agents where
the trials have a column `agent`.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tomutils.models.replies import unless_unreadable
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import UNREADABLE, Evidence, Kind, degenerate
from tomutils.rote.episodes import HORIZON, OBSERVED, Episode
from tomutils.rote.programs import FAILURES
from tomutils.rote.protocols import MULTI
from tomutils.rote.world import NAMES, World
from tomutils.storage.files import DATA

if TYPE_CHECKING:
    from tomutils.rote.writers import Draft

WIDE_TIE = 1 / 4  # what a prediction scores if four actions tie
NO_PROGRAM = "no program ran"


def unit(trials: pd.DataFrame) -> str:
    """The column whose values an interval resamples."""
    return "agent" if "agent" in trials else "episode"


def means(trials: pd.DataFrame, by: Sequence[str], of: str = "accuracy") -> pd.DataFrame:
    """The mean over units, with Student's interval kept within what is possible."""
    keys = list(dict.fromkeys([*by, unit(trials)]))
    units = trials.groupby(keys, sort=False, as_index=False)[of].mean()
    table = _unless_no_program(stats.means(units, of, by, of), trials, by, of)
    return table.assign(
        low=table.low.clip(0), high=table.high.clip(0, 1 if of == "accuracy" else None)
    )


def shared(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials of the episodes that every method ran. Only on those do their means compare."""
    methods = trials.groupby("episode").method.transform("nunique")
    return trials[(methods == trials.method.nunique()).to_numpy()]


def shares(trials: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Accuracy with an interval for a proportion, where each episode has one prediction."""
    table = stats.proportions(trials, "accuracy", by, "accuracy")
    return _unless_no_program(table, trials, by, "accuracy")


def _unless_no_program(
    table: pd.DataFrame, trials: pd.DataFrame, by: Sequence[str], of: str
) -> pd.DataFrame:
    """The table with NaN where no program ran: ROTE then guesses, and chance is not its score."""
    if "no_program" in trials:
        empty = trials.groupby(list(by), sort=False, dropna=False).no_program.all().to_numpy()
        table.loc[empty, [of, "low", "high"]] = np.nan
    return table


def durations(times: pd.DataFrame) -> pd.DataFrame:
    """Geometric mean seconds over episodes, so that the interval of a time stays above zero."""
    logs = times.assign(seconds=np.log(times.seconds))
    table = stats.means(logs, "seconds", ["method", "predictions"], "seconds")
    table[["seconds", "low", "high"]] = np.exp(table[["seconds", "low", "high"]])
    return table.assign(interval="95%")


def breaking_even(durations: pd.DataFrame, method: str, rival: str) -> pd.DataFrame:
    """`durations`, with `breaks_even_at` in the rows of two methods.

    That is the number of predictions after which `method` has cost less than `rival`, if each goes
    on as it did from its first prediction to its last. It is NaN if that never happens.
    """
    total = durations.pivot(index="predictions", columns="method", values="seconds")
    behind, last = total[method] - total[rival], total.index.max()
    gained = (behind[1] - behind[last]) / (last - 1)  # with each prediction
    at = 1 if behind[1] <= 0 else np.ceil(1 + behind[1] / gained) if gained > 0 else np.nan
    is_compared = durations.method.isin([method, rival])
    return durations.assign(breaks_even_at=np.where(is_compared, at, np.nan))


def with_published(table: pd.DataFrame, slug: str) -> pd.DataFrame:
    """The table with a column "paper": the authors' accuracy for the method, if they give one."""
    published = pd.read_csv(DATA / "rote_published.csv", keep_default_na=False)
    paper = pd.Series(np.nan, table.index)
    for row in published[published.slug == slug].itertuples():
        same_method = table.method.str.startswith(row.method)
        paper[same_method & (table.get("protocol", row.protocol) == row.protocol)] = row.accuracy
    return table.assign(paper=paper)


def _rows(trials: pd.DataFrame, method: str, protocol: str) -> pd.DataFrame:
    rows = trials[trials.method == method]
    return rows[rows.protocol == protocol] if "protocol" in rows else rows


def per_episode(trials: pd.DataFrame, method: str, protocol: str = MULTI) -> pd.Series:
    """A method's mean accuracy in each episode."""
    return _rows(trials, method, protocol).groupby("episode", sort=False).accuracy.mean()


def _per_unit(trials: pd.DataFrame, method: str, protocol: str) -> pd.Series:
    return _rows(trials, method, protocol).groupby(unit(trials), sort=False).accuracy.mean()


def _guessed(trials: pd.DataFrame, method: str, protocol: str) -> float:
    """The share of a method's predictions that are wide ties.

    An unreadable reply ties all actions, as does having no program.
    """
    rows = _rows(trials, method, protocol)
    tied = rows.accuracy.between(0, WIDE_TIE, inclusive="right")
    return (tied | rows.get("no_program", False)).mean()


def guessing(trials: pd.DataFrame, protocol: str = MULTI) -> dict[str, float]:
    """The methods that guessed too often to support a verdict, and how often."""
    shares = {method: _guessed(trials, method, protocol) for method in trials.method.unique()}
    return {method: share for method, share in shares.items() if share > UNREADABLE}


def caveat(trials: pd.DataFrame, protocol: str = MULTI) -> str:
    """A sentence about the `guessing` methods, if there are any."""
    guessers = [f"{method} ({share:.0%})" for method, share in guessing(trials, protocol).items()]
    start = (
        "These guessed, for want of a readable reply or a program that runs, and give no verdict"
    )
    return f"{start}: {'; '.join(guessers)}." if guessers else ""


def accuracy(trials: pd.DataFrame, method: str, protocol: str = MULTI) -> Estimate:
    """A method's mean accuracy over units, or NaN if no program ran in any of them."""
    estimate = stats.mean(_per_unit(trials, method, protocol))
    if np.all(_rows(trials, method, protocol).get("no_program", False)):
        return Estimate(np.nan, np.nan, np.nan, estimate.n)
    return estimate._replace(
        low=float(np.clip(estimate.low, 0, 1)), high=float(np.clip(estimate.high, 0, 1))
    )


def lead(trials: pd.DataFrame, method: str, over: str, protocol: str = MULTI) -> Estimate:
    """The accuracy of `method` less that of `over`, paired on the units that both ran.

    It has no interval if either method guessed too often.
    """
    difference = stats.paired_difference(
        _per_unit(trials, method, protocol), _per_unit(trials, over, protocol)
    )
    return unless_unreadable(
        difference, *(_guessed(trials, name, protocol) for name in (method, over))
    )


def evidence(
    trials: pd.DataFrame,
    method: str,
    baselines: Collection[str],
    protocol: str = MULTI,
    kind: Kind = "pretrained",
) -> Evidence:
    """The evidence for a verdict on whether `method` leads each of the `baselines`."""
    leads = {over: lead(trials, method, over, protocol) for over in baselines}
    guessed = [name for name in guessing(trials, protocol) if name in (method, *baselines)]
    faults = [f"{name} had to guess" for name in guessed]
    for name in (method, *baselines) if "predicted" in trials else ():
        rows = _rows(trials, name, protocol)
        faults.append(degenerate(name, rows.predicted, rows.actual))
    return Evidence(leads, (), kind, faults)


def told(estimate: Estimate) -> str:
    """An `accuracy` or a `lead`, as text."""
    return NO_PROGRAM if np.isnan(estimate.value) else stats.bracketed(estimate)


def compared(trials: pd.DataFrame, method: str, over: str, protocol: str = MULTI) -> str:
    """A sentence on which of two methods predicted better."""
    gap = lead(trials, method, over, protocol)
    if np.isnan(gap.low):
        return f"{method} and {over} cannot be compared: one guessed, or there is one episode."
    relation = "above" if gap.low > 0 else "below" if gap.high < 0 else "not clearly apart from"
    relation = "level with" if gap.low == gap.high == 0 else relation
    size = stats.bracketed(gap, "+.2f")
    return f"In accuracy, “{method}” is {relation} “{over}”: {size} on {gap.n} {unit(trials)}s."


def listed(estimates: Mapping[str, Estimate]) -> str:
    """Named estimates as one line of text."""
    return "; ".join(f"{name}: {told(estimate)}" for name, estimate in estimates.items())


def for_reading(table: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    """A table of `means` with one of its keys across the top."""
    wide = stats.side_by_side(table, [rows], columns, "accuracy").replace("nan", NO_PROGRAM)
    return wide.assign(n=wide[rows].map(table.groupby(rows).n.max()))


def move_by_move(trials: pd.DataFrame) -> pd.DataFrame:
    """One episode on the grid: the actual moves, and under them each method's predictions."""
    rows = trials[trials.protocol == MULTI]
    named = rows.predicted.map(NAMES.__getitem__).mask(rows.no_program, "-")
    wide = rows.assign(predicted=named).pivot(index="method", columns="step", values="predicted")
    wide.loc["Actual"] = rows.groupby("step").actual.first().map(NAMES.__getitem__)
    return wide.loc[["Actual", *rows.method.unique()]].rename_axis(columns=None).reset_index()


def repetition(episodes: Iterable[Episode]) -> pd.DataFrame:
    """How much each episode repeats itself, over the steps that are shown or scored."""
    rows = {}
    for episode in episodes:
        steps = episode.steps[: OBSERVED + HORIZON]
        states = {World.seen_in(step["observation"] | {"time": 0}) for step in steps}
        repeats = np.mean([a["action"] == b["action"] for a, b in pairwise(steps)])
        rows[episode.name] = len(steps) / len(states), repeats
    return pd.DataFrame(rows, ["visits per distinct state", "repeated-action rate"]).T


def watched(episodes: Iterable[Episode]) -> pd.DataFrame:
    """The evidence of each episode, as JSON, from which a figure can draw the room."""
    rows = [(episode.task, json.dumps(step)) for episode in episodes for step in episode.evidence]
    return pd.DataFrame(rows, columns=["task", "step"])


def correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Pearson's r with Fisher's interval, or NaN for under four pairs or a constant side."""
    x, y = x.align(y, join="inner")
    if len(x) < 4 or min(x.std(), y.std()) < 1e-9:
        return Estimate(np.nan, np.nan, np.nan, len(x))
    from scipy.stats import pearsonr  # which is slow to import

    result = pearsonr(x, y)
    low, high = result.confidence_interval()
    return Estimate(result.statistic, low, high, len(x))


def outcomes(written: "Mapping[str, list[list[Draft]]]") -> pd.DataFrame:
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


def second_tries(
    first: "list[list[Draft]]", repaired: "list[list[Draft]]", redrawn: "list[list[Draft]]"
) -> pd.DataFrame:
    """Two rows for each program that failed: its repair, and a fresh draw for the same episode."""
    rows = []
    for episode, (before, after, fresh) in enumerate(zip(first, repaired, redrawn, strict=True)):
        failed = [i for i, draft in enumerate(before) if draft.error]
        for i, drawn in zip(failed, fresh, strict=False):
            for way, draft in (("repair", after[i]), ("fresh draw", drawn)):
                source = draft.program.source
                rows.append(
                    (episode, i, before[i].error, way, not draft.error, draft.matched, source)
                )
    columns = ["episode", "draft", "error", "way", "runs", "matched", "program"]
    return pd.DataFrame(rows, columns=columns)
