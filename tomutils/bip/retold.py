"""Generated questions, retold in ordinary English by a model that had not seen the reader."""

from itertools import zip_longest

import pandas as pd

from tomutils.bip.benchmark import HELD_OUT
from tomutils.storage.files import DATA


def load(n: int, split: str = HELD_OUT) -> pd.DataFrame:
    """The first `n` retold questions, alternating at first between readable and `unreadable`."""
    table = pd.read_json(DATA / "bip_paraphrases.jsonl", lines=True, dtype=False)
    kinds = (rows.index for _, rows in table[table.split == split].groupby(table.unreadable != ""))
    order = [row for turn in zip_longest(*kinds) for row in turn if row is not None]
    return table.loc[order[:n]].reset_index(drop=True)
