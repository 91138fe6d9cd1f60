"""One method's AUC minus another's: on each shift, and as a mean over shifts."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tomutils.ood.labels import CONFIDENCE, MEAN, PROBE, SIMULATION
from tomutils.ood.metrics import resampled_auc
from tomutils.report.stats import Estimate, bracketed, interval, mean
from tomutils.storage.files import DATA

CHANCE = "chance"  # a rival whose AUC is 0.5
COLUMNS = ["task", "setting", "subject", "method", "against", "gain", "low", "high", "n"]


def table(trials: pd.DataFrame, methods: Sequence[str], rivals: Sequence[str]) -> pd.DataFrame:
    """Each method's gain over each rival, from `trials` that have a row for each scored answer.

    A shift's interval resamples its prompts, for both methods together. The last rows are the
    means, whose intervals are over shifts.
    """
    rows: list[list] = []
    for names, scored in trials.groupby(COLUMNS[:3], sort=False):
        draws = resampled_auc(scored, [name for name in (*methods, *rivals) if name != CHANCE])
        draws = draws.assign(**{CHANCE: 0.5}).dropna(axis=1)
        rows += [
            [*names, method, rival, *interval(draws[method] - draws[rival]), len(scored)]
            for method in methods
            for rival in rivals
            if method in draws and rival in draws
        ]
    by_pair = pd.DataFrame(rows, columns=COLUMNS).groupby(["method", "against"], sort=False)
    rows += [["", MEAN, "", *pair, *mean(shifts.gain)] for pair, shifts in by_pair]
    return pd.DataFrame(rows, columns=COLUMNS)


def judged(trials: pd.DataFrame, method: str, rivals: Sequence[str]) -> dict[str, Any]:
    """The `effect`, `faults` and `value` for an exhibit on whether `method` beats `rivals`.

    A rival that a shift turns upside down loses even to a random score. So a lead counts only if
    the method also beats chance.
    """
    shifts = table(trials, [method], list(dict.fromkeys([*rivals, CHANCE]))).query(
        "setting != @MEAN"
    )
    by_rival = {rival: shifts.gain[shifts.against == rival] for rival in rivals}
    leads = {f"against “{rival}”": mean(gain) for rival, gain in by_rival.items()}
    is_blind = not mean(shifts.gain[shifts.against == CHANCE]).low > 0
    is_hollow = is_blind and all(lead.low > 0 for lead in leads.values())
    parts = [
        f"{name} {bracketed(lead, '+.2f')}, ahead on {sum(gain > 0)} of {lead.n} shifts"
        for (name, lead), gain in zip(leads.items(), by_rival.values(), strict=True)
    ]
    return {
        "effect": leads,
        "faults": ["it leads, but is not shown to beat chance"] * is_hollow,
        "value": f"mean gain in AUC of “{method}” {'; '.join(parts)}",
    }


def side_by_side(gains: pd.DataFrame) -> pd.DataFrame:
    """One method's `table` for reading, with a row for each shift and a column for each rival."""
    if gains.empty:
        return gains[["n"]]
    texts = [bracketed(Estimate(*row), "+.2f") for row in gains[COLUMNS[-4:]].to_numpy()]
    named = gains.assign(text=texts, against="against " + gains.against)
    grid = named.pivot_table("text", ["task", "setting"], "against", "first", sort=False)
    return grid.fillna("–").reset_index().rename_axis(columns=None)


def beside_paper(gains: pd.DataFrame) -> pd.DataFrame:
    """`gains`, with the paper's gain for output mapping as `published`, where we know it."""
    paper = pd.read_csv(DATA / "ood_published.csv").pivot(
        index=["task", "setting"], columns="method", values="auc"
    )
    published = pd.concat(
        (paper.simulation - paper[name]).reset_index(name="published").assign(against=rival)
        for name, rival in (("confidence", CONFIDENCE), ("probe", PROBE))
    )
    return gains.merge(published.assign(method=SIMULATION), how="left")
