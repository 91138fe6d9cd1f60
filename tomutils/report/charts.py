"""Explorers: Altair charts that hold their own data, and so need no kernel once they are shown."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import altair as alt
import pandas as pd
from IPython.display import display

from tomutils.storage.captions import template

WIDTH = 400  # in pixels, so that a chart is legible on a phone
VEGA_LITE = "application/vnd.vegalite.v5+json"  # the newest that JupyterLab draws
UNSEEN = (
    "An explorer, which needs no run. In JupyterLab, choose Trust Notebook in the command palette "
    "(Ctrl+Shift+C). Colab and the site draw it at once."
)


def chart_of(table: pd.DataFrame) -> alt.Chart:
    """A chart of `table`, which it holds as CSV, since that is a third the size of JSON."""
    types = dict.fromkeys(table.select_dtypes("number"), "number")
    data = alt.InlineData(table.to_csv(index=False), {"type": "csv", "parse": types})
    return alt.Chart(data, width=WIDTH)


def menu(name: str, options: Iterable[Any]) -> alt.Parameter:
    """A drop-down menu, whose choice expressions know as `name` followed by "_"."""
    options = list(dict.fromkeys(options))
    return alt.param(f"{name}_", options[0], alt.binding_select(options=options, name=f"{name} "))


def slider(name: str, first: int, last: int, value: int) -> alt.Parameter:
    """A slider over whole numbers, which is named as a `menu` is."""
    return alt.param(
        f"{name}_", value, alt.binding_range(min=first, max=last, step=1, name=f"{name} ")
    )


def text(chart: alt.Chart, expression: str, dx: int = 0) -> alt.Chart:
    """Left-aligned words, from a Vega `expression` of each row. A "|" begins a new line."""
    return (
        chart.transform_calculate(words=expression)
        .mark_text(align="left", baseline="top", fontSize=13, lineBreak="|", dx=dx)
        .encode(text="words:N", x=alt.value(0), y=alt.value(0))
    )


def show_chart(chart: alt.TopLevelMixin) -> None:
    """Show a chart in JupyterLab, in Colab and on the site.

    It takes two outputs. Given both forms in one, JupyterLab would prefer the HTML, which has to
    fetch Vega, over its own copy.
    """
    spec = chart.to_dict(validate=False) | {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "background": "white",
        "config": {"view": {"stroke": None}, "axis": {"labelFontSize": 11}},
        "usermeta": {"embedOptions": {"renderer": "svg", "actions": False}},
    }
    name = "explorer-" + sha256(json.dumps(spec).encode()).hexdigest()[:8]
    display({VEGA_LITE: spec, "text/plain": UNSEEN}, raw=True)
    display({"text/html": template("chart").render(id=name, spec=spec)}, raw=True)
