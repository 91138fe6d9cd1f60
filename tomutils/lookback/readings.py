"""What happened in each figure, in a sentence for each subject."""

from collections.abc import Callable
from functools import wraps

import pandas as pd

from tomutils.lookback.curves import FULL, JUDGED_HEADS, MIN_PAIRS, THRESHOLD, window
from tomutils.report.sentences import counted, joined

Reading = Callable[[pd.DataFrame], str]


def _for_each_subject(reading: Reading) -> Reading:
    @wraps(reading)
    def read(table: pd.DataFrame) -> str:
        keys = ["subject", *["experiment"] * ({"experiment", "iia"} <= {*table})]
        groups = (table[table.n > 0] if "n" in table else table).groupby(keys, sort=False)
        told = {"; ".join(map(str, key)): reading(rows) for key, rows in groups}
        return " ".join(f"{name}: {text}." for name, text in told.items() if text)

    return read


def _layers(spans: list[tuple[int, int]]) -> str:
    one = len(spans) == 1 and spans[0][0] == spans[0][1]
    named = (f"{a:.0f}" if a == b else f"{a:.0f} to {b:.0f}" for a, b in spans)
    return f"layer{'s' * (not one)} {joined(named)}"


@_for_each_subject
def curves(rows: pd.DataFrame) -> str:
    if "accuracy" in rows:
        first = rows[rows.layer == rows.layer.min()]
        left = joined(f"{row.accuracy:.0%} ({row.series})" for row in first.itertuples())
        return f"blocking from layer {rows.layer.min():.0f} on leaves an accuracy of {left}"
    curve, depth = rows[rows.series == rows.series.iloc[0]], rows.n_layers.iloc[0]
    if spans := window(curve):
        start, end = spans[0][0] / depth, (spans[-1][1] + 1) / depth
        return (
            f"the patch works on at least {THRESHOLD:.0%} of pairs at {_layers(spans)}, "
            f"which is {start:.0%} to {end:.0%} of the way up"
        )
    if not (top := curve.loc[curve.iia.idxmax()]).iia:
        return "the patch changes no pair's answer to the one counted, at any layer"
    return (
        f"the patch works on {top.iia:.0%} of pairs at best, at layer "
        f"{top.layer:.0f}, which is too few for a window"
    )


@_for_each_subject
def comparison(rows: pd.DataFrame) -> str:
    spans = {name: window(curve) for name, curve in rows.groupby("series", sort=False)}
    found = joined(f"{name} ({_layers(own)})" for name, own in spans.items() if own)
    lacking = joined(name for name, own in spans.items() if not own)
    if not found:
        return "no variable has a window"
    return f"there is a window for {found}" + f", but none for {lacking}" * bool(lacking)


@_for_each_subject
def token_map(rows: pd.DataFrame) -> str:
    works, is_last = rows.iia >= 0.5, rows.token == rows.token.unique()[-1]
    earlier, last = rows[works & ~is_last], rows[works & is_last]
    before = f"at {counted(earlier.token.nunique(), 'earlier token')}"
    before += f", up to layer {earlier.layer.max():.0f}" * bool(len(earlier))
    after = f"at the last token from layer {last.layer.min():.0f}" if len(last) else "never later"
    return f"a patch moves the answer on half of the pairs or more {before}, and {after}"


@_for_each_subject
def alignment(rows: pd.DataFrame) -> str:
    if (rows := rows[rows.alignment > 0]).empty:
        return ""
    top = rows.loc[rows.alignment.idxmax()]
    return (
        f"head {top['head']:.0f} of layer {top.layer:.0f} reads the subspace most, "
        f"{top.alignment / rows.alignment.median():.1f} times as much as the median head"
    )


@_for_each_subject
def heads(rows: pd.DataFrame) -> str:
    if (judged := rows[rows.ablated == JUDGED_HEADS]).empty:
        return ""
    left = joined(f"{row.accuracy:.0%} for {row.series}" for row in judged.itertuples())
    return f"with {JUDGED_HEADS} heads ablated, the accuracy is {left}"


def emergence(table: pd.DataFrame) -> str:
    reached = table[(table.n >= MIN_PAIRS) & (table.value >= THRESHOLD)]
    first = reached.groupby(["measure", "seed"]).step.min().groupby("measure").mean().sort_values()
    if first.empty:
        return f"Nothing reaches {THRESHOLD} in these steps."
    order = joined(f"“{measure}” ({step:.0f})" for measure, step in first.items())
    return f"By the mean step at which they first reach {THRESHOLD}, the order is {order}."


@_for_each_subject
def timeline(rows: pd.DataFrame) -> str:
    found = rows[rows.status == "window"].sort_values("start", kind="stable")
    if len(found) < 2:
        return ""
    first, *_, last = found.get("label", found.experiment)
    return f"of {len(found)} windows, “{first}” opens first and “{last}” last"


def transfer(table: pd.DataFrame) -> str:
    return " ".join(
        f"On {name}, the predicted answer comes out in "
        + joined(f"{row.iia:.0%} of pairs with {_named(row.series)}" for row in rows.itertuples())
        + "."
        for name, rows in table.groupby("stories", sort=False)
    )


def _named(series: str) -> str:
    return "the whole vector" if series == FULL else series
