"""Means over episodes, paired differences between agents, and caveats on unreadable replies."""

from collections.abc import Sequence

import pandas as pd

from tomutils.games.rollout import EPISODE
from tomutils.models.replies import unless_unreadable
from tomutils.report import stats
from tomutils.report.stats import Estimate
from tomutils.report.verdicts import UNREADABLE, degenerate
from tomutils.storage.files import DATA

HEADINGS = {
    "regret": "regret per step",
    "tom_regret": "regret if it trusted its predictions",
    "accuracy": "predicted",
    "sei": "SEI",
    "unreadable": "unreadable moves",
    "unreadable_prediction": "unreadable predictions",
    "cut_off": "cut off",
}
THREE = ("regret", "tom_regret", "accuracy")
_FAULTS = ("unreadable", "unreadable_prediction")
_SHARES = (*_FAULTS, "cut_off")
_RESTS_ON = {"accuracy": _FAULTS[1:], "tom_regret": _FAULTS[1:], "gap": _FAULTS}  # others: moves


def means(
    episodes: pd.DataFrame, by: Sequence[str], measures: Sequence[str] = THREE
) -> pd.DataFrame:
    """A row for each group and measure, with its mean and interval.

    The shares of unreadable and cut-off replies, and the mass on valid actions, are added.
    """
    groups = [*by, "rounds"]
    parts = [
        stats.means(episodes, measure, groups, "value").assign(measure=measure)
        for measure in (*measures, *_SHARES, "mass")
        if measure in measures or measure in episodes
    ]
    spreads = episodes.groupby(groups, as_index=False, dropna=False).spread.max()
    table = pd.concat(parts).dropna(subset="value").merge(spreads)
    table = _clip_intervals(table, table.spread.where(table.measure.str.endswith("regret"), 1))
    return table[[*groups, "measure", "value", "low", "high", "n"]]


def _clip_intervals(table: pd.DataFrame, most: float | pd.Series) -> pd.DataFrame:
    """Clip intervals to 0 and `most`: with few episodes, Student's reach impossible values."""
    return table.assign(low=table.low.clip(lower=0), high=table.high.clip(upper=most))


def for_reading(table: pd.DataFrame, is_normalised: bool = False) -> pd.DataFrame:
    """A `means` table with a column for each measure. Faults are shown if there were any."""
    by, rows = list(table.columns[: table.columns.get_loc("measure")]), []
    shown = [m for m in HEADINGS if m not in _SHARES or table[table.measure == m].value.any()]
    for key, group in table.groupby(by, sort=False):
        row = dict(zip(by, key, strict=True)) | {"episodes": group.n.max()}
        for measure, *numbers in group[["measure", "value", "low", "high", "n"]].to_numpy():
            estimate = Estimate(*numbers)
            if measure in shown:
                text = f"{estimate.value:.0%}" if measure in _SHARES else stats.bracketed(estimate)
                prefix = "normalised " * (is_normalised and measure.endswith("regret"))
                row[prefix + HEADINGS[measure]] = text
        rows.append(row)
    return pd.DataFrame(rows)


def normalised(episodes: pd.DataFrame) -> pd.DataFrame:
    """The episodes with regrets scaled to payoffs from 0 to 1, so that games can be pooled."""
    scaled = {name: episodes[name] / episodes.spread for name in ("regret", "tom_regret")}
    return episodes.assign(**scaled, spread=1.0)


def mean(episodes: pd.DataFrame, measure: str) -> Estimate:
    """The mean of a column over episodes.

    As in `difference`, it has no interval if too many of the replies behind it were unreadable.
    """
    shares = [_share(episodes, fault) for fault in _RESTS_ON.get(measure, _FAULTS[:1])]
    return unless_unreadable(stats.mean(episodes[measure]), *shares)


def difference(ours: pd.DataFrame, theirs: pd.DataFrame, measure: str = "regret") -> Estimate:
    """`ours` minus `theirs`, paired by game, partner and episode."""
    faults = _RESTS_ON.get(measure, _FAULTS[:1])
    shares = [_share(side, fault) for side in (ours, theirs) for fault in faults]
    ours, theirs = ours.set_index(EPISODE), theirs.set_index(EPISODE)
    estimate = stats.paired_difference(ours[measure], theirs[measure])
    return unless_unreadable(estimate, *shares)


def between(
    episodes: pd.DataFrame, learner: pd.DataFrame, at_random: pd.DataFrame
) -> dict[str, Estimate]:
    """How far a player's normalised regret lies above the learner's, and below random moves'.

    Random moves also lose to a learner, so that says something only of a player who beats them.
    """
    episodes, learner, at_random = map(normalised, (episodes, learner, at_random))
    return {
        "losing to the tabular learner": difference(episodes, learner),
        "beating random moves": difference(at_random, episodes),
    }


def strips(rounds: pd.DataFrame, by: Sequence[str] = ("agent",)) -> pd.DataFrame:
    """A row for each episode, whose `moves` are its actions' numbers in one string."""
    episodes = rounds.groupby([*by, "episode"], sort=False).action
    return episodes.agg(lambda actions: "".join(map(str, actions))).reset_index(name="moves")


def unskilled(episodes: pd.DataFrame) -> str:
    """An objection if the model is not shown to predict most moves, and otherwise "".

    Any random player has regret, so a failure to act says something only of one that predicts.
    """
    accuracy = stats.mean(episodes.accuracy)
    objection = f"the model is not shown to predict most moves ({stats.bracketed(accuracy)})"
    return "" if accuracy.low > 0.5 else objection


def illegible(rounds: pd.DataFrame) -> str:
    """An objection if the referee played too many of the moves at random, and otherwise ""."""
    share = _share(rounds, "unreadable")
    return f"{share:.0%} of the moves were unreadable" * bool(share > UNREADABLE)


def faults(rounds: pd.DataFrame, arm: str) -> list[str]:
    """Why these rounds cannot test a claim: they are nearly all one move, or notes were cut off."""
    cut = _share(rounds, "cut_off")
    return [
        degenerate(f"the moves of {arm}", rounds.action, right=[0, 1]),
        f"{cut:.0%} of the notes were cut off ({arm})" * bool(cut > UNREADABLE),
    ]


def _share(rows: pd.DataFrame, fault: str) -> float:
    return rows[fault].mean() if fault in rows else 0.0


def caveat(rows: pd.DataFrame, by: str = "agent", note: str = "") -> str:
    """`note`, and then how much of each group's rounds or episodes was unreadable, if any."""
    shares = rows.groupby(by, sort=False)[list(_FAULTS)].mean()
    by_group = [
        f"{name} {moves:.0%} and {predictions:.0%}"
        for name, moves, predictions in shares[shares.any(axis=1)].itertuples()
    ]
    if by_group:
        listed = "; ".join(by_group)
        note += f" Unreadable moves, which were played at random, and predictions: {listed}."
    if (shares > UNREADABLE).any(axis=None):
        note += f" Above {UNREADABLE:.0%}, they give no interval and support no verdict."
    return note.strip()


def by_stretch(rounds: pd.DataFrame, measure: str, by: Sequence[str]) -> pd.DataFrame:
    """The mean regret or share over episodes, at the middle round of each tenth of the game."""
    width = -(-rounds["round"].max() // 10)
    stretch = (rounds["round"] - 1) // width
    middles = rounds.assign(
        round=rounds["round"].groupby(stretch.to_numpy()).transform("mean").array
    )
    keys = list(dict.fromkeys([*by, *EPISODE, "round"]))
    episodes = middles.groupby(keys, sort=False, as_index=False)[measure].mean()
    table = stats.means(episodes, measure, [*by, "round"], measure)
    spreads = rounds.groupby(list(by), as_index=False).spread.max()
    return _clip_intervals(table, table.merge(spreads).spread if measure == "regret" else 1)


def unreadable(rounds: pd.DataFrame) -> pd.DataFrame:
    """The commonest replies that chose no single action."""
    counts = rounds[rounds.unreadable].value_counts(["strategy", "unread"])
    return counts.head(10).reset_index(name="times")


def published() -> pd.DataFrame:
    """The paper's regrets per step for its tabular learner, quoted second-hand."""
    return pd.read_csv(DATA / "games_published.csv").drop(columns="source")
