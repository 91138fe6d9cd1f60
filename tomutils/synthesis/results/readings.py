"""What happened in each figure, in a sentence or two."""

import pandas as pd

from tomutils.report.sentences import counted, joined
from tomutils.synthesis.method.foresight import BEST, COPY, HISTORY, PREDICTION
from tomutils.synthesis.method.pointers import METHODS
from tomutils.synthesis.results.card import NO_MODEL


def pointer_errors(table: pd.DataFrame) -> str:
    told = []
    for subject, rows in table[table["shift"] != "none"].groupby("subject", sort=False):
        wide = rows.pivot(index="shift", columns="measure", values="value")
        if len(aucs := wide.reindex(columns=list(METHODS)).dropna()):
            told.append(
                f"{subject}: simulation finds the errors better than confidence on "
                f"{(aucs.simulation > aucs.confidence).sum()} of {counted(len(aucs), 'shift')}."
            )
    return " ".join(told)


def prediction_used(table: pd.DataFrame) -> str:
    own = table[table.site == HISTORY]
    rise = own[own.layer == own.layer.min()].set_index("outcome").rise
    return (
        f"At the lowest layer tried, {own.layer.min()}, patching the rounds played moves the "
        f"prediction by {rise[PREDICTION]:+z.2f}. It moves the choice of the best reply by "
        f"{rise[BEST]:+z.2f}, and that of the partner's own move by {rise[COPY]:+z.2f}."
    )


def report_card(table: pd.DataFrame) -> str:
    own = table[~table.measure.str.contains(NO_MODEL, regex=False)].dropna(subset=["chance", "low"])
    above = own[own.low > own.chance]
    which = joined(f"“{row.measure}” in lens {row.lens[:2]}" for row in above.itertuples())
    return (
        f"Of the model's {len(own)} scores that have a chance level, {len(above)} are clearly "
        f"above it{f': {which}' * bool(which)}."
    )
