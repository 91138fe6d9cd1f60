"""The figures of notebooks 04 and 04a."""

import textwrap
from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure

from tomutils.games.rules import PAPER_GAMES
from tomutils.games.tables import HEADINGS
from tomutils.report import plots
from tomutils.report.saved import Drawing

_MARKERS = "os^DvP"
RANDOM_REGRET = 0.85  # against a bot that keeps to its rule nine times in ten


def prompts(table: pd.DataFrame) -> Figure:
    """A panel for each prompt. The first row holds the rules, which later panels abbreviate."""
    common, texts = table.prompt.iloc[0].splitlines(), []
    for prompt in table.prompt.iloc[1:]:
        lines = prompt.splitlines()
        if lines[: len(common)] == common:
            lines = ["[the rules]", *lines[len(common) :]]
        texts.append(lines)
    names = list(table.name)
    figure, axes = plots.panels("The prompts, in round 3 of IPD", names, (4.6, 2.15), columns=3)
    for ax, lines in zip(axes, [common, *texts], strict=True):
        wrapped = [textwrap.fill(line, 66, subsequent_indent="  ") for line in lines]
        ax.set_axis_off()
        ax.set_title(ax.get_title(), loc="left", weight="bold", size=9)
        ax.set_title("")
        ax.text(0, 1, "\n".join(wrapped), va="top", family="monospace", size=7.5, in_layout=False)
    return figure


def always_rock(table: pd.DataFrame, games: pd.DataFrame) -> Figure:
    """A column for each agent: each move's share by round, under a strip for each of `games`."""
    agents, title = list(table.agent.unique()), "Against a partner who always plays Rock"
    names = agents + [""] * len(agents) * (not games.empty)
    figure, axes = plots.panels(title, names, (3.8, 2.9), columns=len(agents))
    colours = dict(zip(table.choice.unique(), plots.PALETTE, strict=False))
    for top, bottom, agent in zip(axes, axes[-len(agents) :], agents, strict=False):
        choices = table[table.agent == agent].groupby("choice", sort=False)
        for (choice, curve), marker in zip(choices, _MARKERS, strict=False):
            plots.curve(bottom, curve, "round", "share", str(choice), marker=marker)
        bottom.axhline(1 / 3, color=plots.GREY, ls=":", label="uniform play")
        bottom.set(xlabel="round", ylabel="share of moves (95% interval)")
        if not games.empty and (games.agent == agent).any():
            plots.strips(top, games.moves[games.agent == agent], colours)
            top.set_ylabel("a strip for each game")
    plots.shared_legend(figure, 4)
    return figure


def action_names(table: pd.DataFrame, agent: str) -> Figure:
    """A panel for each game: regret by round, with a line for each naming of the actions."""
    games = list(table.game.unique())
    title = f"Regret by the names of the actions: {agent} against single-action partners"
    names = [game.upper() if game in PAPER_GAMES else str(game) for game in games]
    figure, axes = plots.panels(title, names, (4, 3.6), columns=3)
    for ax, game in zip(axes, games, strict=True):
        namings = table[table.game == game].groupby("naming", sort=False)
        for (naming, curve), marker in zip(namings, _MARKERS, strict=False):
            plots.band(ax, curve, "round", "regret", f"{naming} names", marker=marker)
        chance = table[table.game == game].random_regret.iloc[0]
        ax.axhline(chance, color=plots.GREY, ls=":", label="random play")
        ax.set(xlabel="round", ylabel="regret per step (95% interval)", ylim=(0, None))
    plots.shared_legend(figure, 4)
    return figure


def curriculum(table: pd.DataFrame, title: str) -> Figure:
    """Each agent's prediction accuracy and strategy effectiveness against each partner."""
    measures = {"accuracy": "Predicting the partner", "sei": "Playing against it"}
    figure, axes = plots.panels(title, list(measures.values()), (5.6, 4.2))
    partners, agents = list(table.partner.unique()), list(table.agent.unique())
    for ax, measure in zip(axes, measures, strict=True):
        for (i, agent), marker in zip(enumerate(agents), cycle(_MARKERS)):
            curve = table[(table.agent == agent) & (table.measure == measure)]
            at = curve.partner.map(partners.index) + 0.16 * (i - (len(agents) - 1) / 2)
            colour = plots.GREY if agent == "Random" else plots.PALETTE[i % 6]
            plots.points(ax, curve.assign(at=at), "at", "value", agent, marker=marker, color=colour)
        labels = [textwrap.fill(name.replace("_", " "), 11) for name in partners]
        ax.set_xticks(range(len(partners)), labels)
        ax.set(ylim=(-0.03, 1.03), ylabel=f"{HEADINGS[measure]} (95% interval)")
    plots.shared_legend(figure, 4)
    return figure


def scaling(table: pd.DataFrame) -> Figure:
    """Each model's regret beside the regret that acting on its own predictions would give."""
    title = "The gap against model size"
    figure, (ax,) = plots.panels(title, ["Rock-paper-scissors, single-action partners"], (7, 4))
    models = table.drop_duplicates("agent")
    for i, measure in enumerate(["regret", "tom_regret"]):
        points = table[table.measure == measure]
        points = points.assign(at=points.agent.map(list(models.agent).index) + 0.08 * (i - 0.5))
        style = {"marker": _MARKERS[i], "color": plots.PALETTE[i]}
        plots.points(ax, points, "at", "value", HEADINGS[measure], **style)
    sizes = [
        "size unknown" if pd.isna(n) else f"{n / 1e6:,.0f}M parameters" for n in models.parameters
    ]
    ax.set_xticks(
        range(len(models)), [f"{a}\n{s}" for a, s in zip(models.agent, sizes, strict=True)]
    )
    ax.axhline(1, color=plots.GREY, ls=":", label="random play")
    ax.set(xlim=(-0.5, len(models) - 0.5), ylim=(0, None), ylabel="regret per step (95% interval)")
    plots.shared_legend(figure, 3)
    return figure


def people(table: pd.DataFrame) -> Figure:
    """Regret against the bots that people played: a row for each bot, a mark for each player."""
    figure, (ax,) = plots.panels("People and models against the same bots", [""], (7.6, 6.4))
    partners, agents = list(table.partner.unique()), list(table.agent.unique())
    for (i, agent), marker in zip(enumerate(agents), cycle(_MARKERS)):
        rows = table[table.agent == agent]
        at = rows.partner.map(partners.index) + 0.7 * ((i + 0.5) / len(agents) - 0.5)
        ax.hlines(at, rows.low, rows.high, color=plots.PALETTE[i % 6], alpha=0.5)
        ax.plot(rows.regret, at, marker, ms=5, color=plots.PALETTE[i % 6], label=agent)
    ax.axvline(RANDOM_REGRET, color=plots.GREY, ls=":", label="random play")
    ax.set_yticks(range(len(partners)), [textwrap.fill(name, 20) for name in partners])
    ax.set(xlim=(0, 2 * RANDOM_REGRET), ylim=(len(partners) - 0.5, -0.5))
    ax.set(xlabel="regret per step (95% interval over matches)", ylabel="the bot's rule")
    plots.shared_legend(figure, 4)
    return figure


# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    "fig_prompts": Drawing(lambda s: prompts(s.table), beside=True),
    "fig_rps_always_rock": Drawing(
        lambda s: always_rock(s.table, pd.DataFrame(s.record.get("pictured"))), ("agent",)
    ),
    "fig_action_names": Drawing(lambda s: action_names(s.table, s.model)),
    "fig_curriculum": Drawing(lambda s: curriculum(s.table, s.title)),
    "fig_people": Drawing(lambda s: people(s.table), bars="agent"),
    "fig_scaling": Drawing(lambda s: scaling(s.table)),
}
