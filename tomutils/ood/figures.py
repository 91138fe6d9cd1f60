"""Layouts that several figures share, and the figure of the site search."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tomutils import plots


def setting_panels(
    title: str, table: pd.DataFrame, size: tuple[float, float] = (3.7, 2.6)
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A row of panels for each task. Those with numbers are returned, and the rest say why not."""
    groups = list(table.groupby(["task", "setting", "subject"], sort=False))
    names = [f"{task}: {setting}\n{subject}" for (task, setting, subject), _ in groups]
    figure, axes = plots.panels(title, names, size, columns=3)
    filled = []
    for ax, (_, own) in zip(axes, groups, strict=True):
        if own.n.any():
            filled.append((ax, own))
        else:
            plots.explain_empty(ax, own.problem.iloc[0])
    return figure, filled


def search_figure(tried: pd.DataFrame) -> Figure:
    title = "Where does a swap move the variable?"
    if tried.empty:
        return plots.empty(title, "No subject can do its task. Try a larger model.")
    groups = list(tried.groupby(["task", "subject"], sort=False))
    figure, axes = plots.panels(title, ["\n".join(key) for key, _ in groups], (3.7, 2.8), columns=3)
    for ax, (_, own) in zip(axes, groups, strict=True):
        first = own.dimension == own.dimension.iloc[0]
        for token, colour, marker in (("focus", plots.SKY, "^"), ("last", plots.BLUE, "o")):
            if not (line := own[first & (own.token == token)]).empty:
                plots.curve(ax, line, "layer", "iia", f"{token} token", color=colour, marker=marker)
        others = own[~first]
        plots.points(ax, others, "layer", "iia", "other dimensions", color=plots.ORANGE, marker="D")
        ax.set(xlabel="Layer", ylabel="IIA on validation")
        ax.locator_params(axis="x", integer=True)
    plots.shared_legend(figure, columns=3)
    return figure
