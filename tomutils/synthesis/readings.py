"""What happened in each figure, in a sentence or two."""

import pandas as pd

from tomutils.report.sentences import counted, joined
from tomutils.synthesis.labels import BEST, COPY, HISTORY, METHODS, NO_MODEL, PREDICTION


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
    rises = own.groupby("outcome").rise
    spans = {name: f"{rise.min():+z.2f} to {rise.max():+z.2f}" for name, rise in rises}
    return (
        f"Depending on the layer, patching the rounds played moves the prediction by "
        f"{spans[PREDICTION]}. It moves the choice of the best reply by {spans[BEST]}, and that "
        f"of the partner's own move by {spans[COPY]}."
    )


def report_card(table: pd.DataFrame) -> str:
    own = table[~table.measure.str.contains(NO_MODEL, regex=False)].dropna(subset=["chance", "low"])
    above = own[own.low > own.chance]
    which = joined(f"“{row.measure}” in lens {row.lens[:2]}" for row in above.itertuples())
    return (
        f"Of the model's {len(own)} scores that have a chance level, {len(above)} are clearly "
        f"above it{f': {which}' * bool(which)}."
    )
