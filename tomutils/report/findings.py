"""What an exhibit claims, and what we found."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import pandas as pd

from tomutils.errors import unknown
from tomutils.storage.files import DATA
from tomutils.storage.runs import COLUMNS

VERDICTS = (
    "reproduced", "shown on a stand-in", "not reproduced", "inconclusive", "measured", "not run",
)  # fmt: skip
RULE = ["quantity", "threshold", "control", "needs", "negligible", "headline"]
CLAIM = COLUMNS[1:4]


@dataclass(frozen=True)
class Finding:
    """Our side of a scorecard row."""

    verdict: str
    our_value: str
    n: int
    model: str
    note: str = ""
    _: KW_ONLY
    ci_low: float | None = None
    ci_high: float | None = None
    control: str = ""
    subject_kind: str = ""

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS:
            raise unknown("verdict", self.verdict, VERDICTS)


class Keys(NamedTuple):
    """The columns that tell the rows of an exhibit's items apart."""

    groups: Sequence[str]  # columns to summarise by, such as a method and a layer
    item: Sequence[str]  # columns that number an item. The first is the unit that is resampled.


def claims(paper: str) -> pd.DataFrame:
    """What each of a paper's exhibits claims, with the published values and its rule."""
    path = DATA / f"{paper}_claims.csv"
    table = pd.read_csv(path, index_col="slug") if path.exists() else pd.DataFrame(columns=CLAIM)
    return table.reindex(columns=table.columns.union(RULE, sort=False))
