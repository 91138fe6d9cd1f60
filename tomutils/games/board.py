"""Buttons with which a reader plays a scripted partner or a model."""

import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets
import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.games import lesson
from tomutils.games.logs import score_log
from tomutils.games.matches import match
from tomutils.games.partners import Partner
from tomutils.games.rollout import Agent, Seat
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

    def status(moves: list[int]) -> str:
        played = match(lambda history: moves[len(history)], partner, game, len(moves))
        lines = _lines(
            f"Round {row.round}: you played {game.actions[row.action]} against "
            f"{game.replies[row.their_action]}, and got {row.payoff:g}."
            for row in played.tail(5).itertuples()
        )
        if len(moves) < rounds:
            return lines
        table = _scores(pd.concat([played.assign(agent="You"), beside]), game, partner, rounds)
        return lines + table.to_html(float_format="{:.2f}".format, index_names=False, border=0)

    return _board(game.actions, rounds, status)


def play_against(
    agent: Agent,
    rounds: int = 15,
    within: Callable[[], AbstractContextManager] = nullcontext,
    method: Any = lesson,
) -> widgets.VBox:
    """Rock-paper-scissors against `agent`, such as a `Player`, whose predictions are shown.

    The agent decides inside the block `within()`, before it is told your move, and `method` words
    the game for it.
    """
    game, rounds = as_game("rps"), converted(Count, rounds, "rounds")
    seat = Seat(game, rounds, random.Random(), lesson=method)
    turns: list[Any] = []  # the agent's generator, unless an interrupt or an error has ended it
    predicted: list[str] = []

    def status(moves: list[int]) -> str:
        if len(moves) == 1:
            seat.history.clear()
            predicted.clear()
            turns.clear()
        turn = turns.pop() if turns else iter(agent([seat]))
        with within():
            (move,) = next(turn)
        turns.append(turn)
        action = seat.rng.randrange(game.n) if move.action is None else move.action
        seat.history.append((action, moves[-1]))
        predicted.append("nothing" if move.prediction is None else game.actions[move.prediction])

        lines, right, won = [], 0, 0
        for number, (guess, (its, yours)) in enumerate(
            zip(predicted, seat.history, strict=True), 1
        ):
            outcome = (its - yours) % game.n
            right, won = right + (guess == game.actions[yours]), won + (outcome == 1)
            lines.append(
                f"Round {number}: you played {game.actions[yours]}. It predicted {guess}, and "
                f"played {game.actions[its]}. {('A tie', 'It wins', 'You win')[outcome]}."
            )
        return _lines([*lines[-5:], f"It predicted {right} of {len(moves)} moves, and won {won}."])

    return _board(game.actions, rounds, status)


def _board(actions: Sequence[str], rounds: int, status: Callable[[list[int]], str]) -> widgets.VBox:
    """A button for each action. After each click, `status` gives the HTML for the moves so far.

    A move counts only once `status` has answered.
    """
    moves: list[int] = []
    buttons = [widgets.Button(description=name) for name in actions]
    opening = f"Choose your first move of {rounds}."
    restart, shown = widgets.Button(description="Start again"), widgets.HTML(opening)

    def clicked(action: int | None, _: widgets.Button) -> None:
        if action is not None and len(moves) == rounds:  # a click that waited in the queue
            return
        tried = [] if action is None else [*moves, action]
        try:
            shown.value = status(tried) if tried else opening
        except TomutilsError as error:  # JupyterLab would show it only in its log
            shown.value = escape(str(error))
            return
        moves[:] = tried
        for button in buttons:
            button.disabled = len(moves) == rounds

    for action, button in [*enumerate(buttons), (None, restart)]:
        button.on_click(partial(clicked, action))
    return widgets.VBox([widgets.HBox([*buttons, restart]), shown])


def _lines(lines: Iterable[str]) -> str:
    return "<br>".join(map(escape, lines))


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
