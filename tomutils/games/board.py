"""Buttons with which a reader plays, and is scored like any other player."""

from functools import partial
from html import escape

import ipywidgets as widgets
import pandas as pd

from tomutils.games.logs import score_log
from tomutils.games.matches import match
from tomutils.games.partners import Partner
from tomutils.games.rules import Game, as_game
from tomutils.storage.fields import Count, converted

MEASURES = ["payoff", "regret", "predictability"]


def play_yourself(
    game: str | Game = "rps",
    partner: str | Partner = "tit_for_tat",
    rounds: int = 15,
    beside: pd.DataFrame | None = None,
) -> widgets.VBox:
    """A widget with a button for each action, which shows your scores after the last round.

    `beside` has other agents' rounds against that partner, with a column `agent`, to compare with.
    """
    game, rounds = as_game(game), converted(Count, rounds, "rounds")
    match("Random", partner, game, 1)  # a wrong partner is an error now, and not at a click
    moves: list[int] = []
    buttons = [widgets.Button(description=name) for name in game.actions]
    restart, status = widgets.Button(description="Start again"), widgets.HTML()

    def show() -> None:
        for button in buttons:
            button.disabled = len(moves) == rounds
        if not moves:
            status.value = f"Choose your first move of {rounds}."
            return
        played = match(lambda history: moves[len(history)], partner, game, len(moves))
        status.value = "<br>".join(
            escape(
                f"Round {row.round}: you played {game.actions[row.action]} against "
                f"{game.replies[row.their_action]}, and got {row.payoff:g}."
            )
            for row in played.tail(5).itertuples()
        )
        if len(moves) == rounds:
            table = _scores(pd.concat([played.assign(agent="You"), beside]), game, partner, rounds)
            status.value += table.to_html(float_format="{:.2f}".format, index_names=False, border=0)

    def clicked(action: int | None, _: widgets.Button) -> None:
        moves[:] = [] if action is None else [*moves, action][:rounds]
        show()

    for action, button in [*enumerate(buttons), (None, restart)]:
        button.on_click(partial(clicked, action))
    show()
    return widgets.VBox([widgets.HBox([*buttons, restart]), status])


def _scores(played: pd.DataFrame, game: Game, partner: str | Partner, rounds: int) -> pd.DataFrame:
    """A row for each agent, with its mean `MEASURES` over the first `rounds` rounds."""
    played = played[(played.game == game.name) & (played["round"] <= rounds)]
    log = played.assign(
        you=[game.actions[action] for action in played.action],
        they=[game.replies[action] for action in played.their_action],
    )
    scores = {
        agent: score_log(agent_log[["you", "they", "episode"]], game, partner)[MEASURES].mean()
        for agent, agent_log in log.groupby("agent", sort=False)
    }
    return pd.DataFrame(scores).T
