"""What an exhibit claims, and what we found."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import pandas as pd

from tomutils.errors import unknown
from tomutils.storage.files import DATA, data_rows
from tomutils.storage.runs import COLUMNS

REPRODUCED, SMALLER = "reproduced", "reproduced, smaller"
NOT_REPRODUCED, REVERSED = "not reproduced", "reversed"
SUPPORTED, UNSUPPORTED = "supported", "unsupported"  # of claims that are no paper's
UNDERPOWERED, UNTESTABLE = "underpowered", "untestable"
VERDICTS = (
    REPRODUCED, SMALLER, REVERSED, NOT_REPRODUCED, SUPPORTED, UNSUPPORTED, UNDERPOWERED, UNTESTABLE,
    "measured", "not run",
)  # fmt: skip
CLAIM = COLUMNS[1:4]
OF_FILES = ("groups", "item", "reading")  # the columns of a claim's row that state nothing


@dataclass(frozen=True)
class Finding:
    """Our side of a scorecard row."""

    verdict: str
    our_value: str
    n: int
    model: str
    note: str = ""
    _: KW_ONLY
    effect: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    paper_effect: float | None = None
    unit: str = ""
    control: str = ""
    subject_kind: str = ""
    reading: str = ""  # one plain sentence that says why the verdict is what it is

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
    return table.reindex(
        columns=table.columns.union(["quantity", "headline", "reading"], sort=False)
    )


def claim_digest(paper: str, slug: str) -> str:
    """A digest of an exhibit's row in its table of claims, or "" if it has none."""
    for row in data_rows(f"{paper}_claims.csv"):
        if row["slug"] == slug:
            stated = {name: text for name, text in row.items() if text and name not in OF_FILES}
            return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()[:12]
    return ""
