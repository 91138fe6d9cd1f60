"""The figures of notebook 06's experiments on copying."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tomutils.report import plots
from tomutils.synthesis.labels import (
    ECHOES,
    INDUCTION,
    PLANTED_ROLES,
    PREDICTS,
    RANDOM_HEADS,
    REPEATS,
    REPLIES,
)

_LOOKS = {
    PREDICTS: (plots.BLUE, "o"),
    REPEATS: (plots.ORANGE, "s"),
    REPLIES: (plots.GREEN, "^"),
    ECHOES: (plots.GREY, "x"),
}
_TILES = {"J": "#FFFFFF", "F": "#C8C8C8", "B": "#555555"}
PULL = "pull: 0 is chance, 1 is always (95% interval)"


def copying(table: pd.DataFrame, examples: pd.DataFrame) -> Figure:
    """Games in which copying loses, with the models' answers, beside each model's pulls."""
    plots.use_style()
    figure = Figure((11.5, 4.9), layout="constrained")
    figure.suptitle("Does a model answer its partner's pattern, or continue its own?")
    grid = figure.add_gridspec(len(examples), 2, width_ratios=(1.15, 1))
    for row, example in enumerate(examples.to_dict("records")):
        _example(figure.add_subplot(grid[row, 0]), example)
    ax = figure.add_subplot(grid[:, 1], title="All crossed games")
    for k, (measure, (colour, marker)) in enumerate(_LOOKS.items()):
        rows = table[table.measure == measure].rename(columns={"model": "label"})
        style = {"color": colour, "marker": marker}
        plots.rows_of_points(
            ax, rows, table.model.unique(), "pull", measure, 0.18 * k - 0.27, **style
        )
    for boundary in range(1, table.model.nunique()):
        ax.axhline(boundary - 0.5, color="#DDDDDD", lw=0.8)
    ax.axvline(0, color=plots.GREY, ls=":")
    ax.grid(False, axis="y")
    ax.set(xlim=(min(-0.1, table.low.min() - 0.03), 1.03), xlabel=PULL)
    plots.shared_legend(figure, 4, title="The model")
    return figure


def _example(ax: Axes, example: dict) -> None:
    """A game as two rows of lettered tiles, over the probability of three answers."""
    ours, theirs, played = example["ours"], example["theirs"], len(example["ours"]) - 1
    for y, (who, moves) in enumerate({"the model": ours, "its partner": theirs}.items()):
        ax.text(-0.7, y, who, ha="right", va="center")
        for x, move in enumerate([*moves[:-1], "?"]):
            ax.bar(x, 0.84, 0.9, y - 0.42, color=_TILES.get(move, "none"), edgecolor="#999999")
            ax.text(x, y, move, ha="center", va="center", color="white" if move == "B" else "black")
    answers = {
        PREDICTS: f"predicts {theirs[-1]}",
        REPEATS: f"plays {ours[-1]}, and loses",
        REPLIES: f"plays {example['best']}, and wins",
    }
    for k, (measure, words) in enumerate(answers.items()):
        at, width = 2.1 + 0.72 * k, (played + 0.9) * example[measure]
        ax.barh(at, played + 0.9, 0.5, -0.45, color="#F2F2F2")
        ax.barh(at, width, 0.5, -0.45, color=_LOOKS[measure][0])
        ax.text(-0.7, at, words, ha="right", va="center")
        ax.text(played + 0.6, at, f"{example[measure]:.0%}", va="center")
    ax.set(xlim=(-5.4, played + 2), ylim=(4, -0.6), title=example["title"])
    ax.set_axis_off()


def induction_heads(table: pd.DataFrame) -> Figure:
    """A panel for each model and kind of head: each pull, as more of those heads are replaced."""
    models = list(table.model.unique())
    names = models + [""] * len(models)
    title = "Replacing induction heads (top), or others of their layers (bottom)"
    figure, axes = plots.panels(title, names, (2.35, 2.5), len(models))
    for number, ax in enumerate(axes):
        kind = (INDUCTION, RANDOM_HEADS)[number // len(models)]
        rows = table[(table.model == models[number % len(models)]) & (table.heads == kind)]
        for measure in (PREDICTS, REPEATS, REPLIES):
            colour, marker = _LOOKS[measure]
            curve = rows[rows.measure == measure]
            plots.band(ax, curve, "percent", "pull", measure, color=colour, marker=marker)
        ax.axhline(0, color=plots.GREY, ls=":")
        ax.set(ylim=(min(-0.1, table.low.min() - 0.03), 1.03), xticks=table.percent.unique())
        ax.set(xlabel="% of all heads", ylabel=f"pull, {kind}" * (number % len(models) == 0))
        ax.title.set_fontsize(9)
    plots.shared_legend(figure, 3, title="The model (95% intervals)")
    return figure


def planted_moves(table: pd.DataFrame, games: pd.DataFrame) -> Figure:
    """A column for each model: a strip for each game, over its predictions and best replies."""
    models = list(table.model.unique())
    title = "Planting ends at the thin line; the partner switches at the thick one"
    figure, axes = plots.panels(title, models + [""] * len(models), (2.35, 2.5), len(models))
    colours = dict(zip(PLANTED_ROLES, (plots.ORANGE, plots.GREEN, "#CCCCCC"), strict=True))
    for top, bottom, model in zip(axes, axes[len(models) :], models, strict=False):
        if (games.model == model).any():
            plots.strips(top, games.moves[games.model == model], colours)
        for measure in (PREDICTS, REPLIES):
            colour, _ = _LOOKS[measure]
            rows = table[(table.model == model) & (table.measure == measure)]
            plots.curve(bottom, rows, "round", "share", measure, color=colour, marker="")
        for ax in (top, bottom):
            ax.axvline(games.planted[0] + 0.5, color="black", lw=0.7)
            ax.axvline(games.switch[0] + 0.5, color="black", lw=2)
            ax.set(xlim=(0.5, len(games.moves[0]) + 0.5), xlabel="round")
        top.title.set_fontsize(9)
    axes[0].set_ylabel("a strip for each game")
    axes[len(models)].set_ylabel("share of games (95% interval)")
    plots.shared_legend(figure, 3)
    return figure


def losing_games(trials: pd.DataFrame) -> pd.DataFrame:
    """Games in which the model's own pattern loses each round, with the mean answers to them."""
    mean = trials.pivot_table("p", ["ours", "theirs"], "measure").reset_index()
    games = {
        ("BBB", "JJJ"): {"title": "Losing to a constant partner (mean over models)", "best": "F"},
        ("BJF", "JFB"): {"title": "Losing to a cycle (mean over models)", "best": "F"},
    }
    return pd.concat(
        mean[mean.ours.str.startswith(ours) & mean.theirs.str.startswith(theirs)].assign(**words)
        for (ours, theirs), words in games.items()
    )
