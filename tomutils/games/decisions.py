"""Single decisions at sampled points of fixed games, for a player too slow for whole ones."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from tomutils.games import learners, prompts, rollout
from tomutils.games.language import move_of
from tomutils.games.rollout import Agent, Match, Move, Seat
from tomutils.models.backends import Backend, Request

HISTORY = 6, 12  # the fewest and the most rounds before a decision, in a game that is long enough
ANSWER_TOKENS = 32
QUESTION = "What will they choose in round {}, and what will you choose? Be brief."


def at_points(player: Backend | Agent, schedule: Sequence[Match], rounds: int) -> pd.DataFrame:
    """A row for each match: the player's one decision, after random moves made in its name.

    Every player gets the same histories. The regret is that of the one decision alone.
    """
    fixed, seats = rollout.play(learners.uniform, schedule, rounds), []
    for i, match in enumerate(schedule):
        rng = random.Random(f"point {match.seed} {match.game.name} {match.family} {match.episode}")
        before = fixed.iloc[i * rounds :].head(min(rng.randint(*HISTORY), rounds - 1))
        history = list(zip(before.action, before.their_action, strict=True))
        seats.append(Seat(match.game, rounds, rng, history, lesson=match.lesson))
    if callable(player):
        moves = [_learner_move(player, seat) for seat in seats]
    else:
        moves = _model_moves(player, seats)

    def replaying(_: Sequence[Seat]) -> Iterator[list[Move]]:
        for played in range(rounds):
            yield [
                Move(seat.history[played][0]) if played < len(seat.history) else move
                for seat, move in zip(seats, moves, strict=True)
            ]

    points = [i * rounds + len(seat.history) for i, seat in enumerate(seats)]
    return rollout.play(replaying, schedule, rounds).iloc[points].reset_index(drop=True)


def _learner_move(agent: Agent, seat: Seat) -> Move:
    """The move of a learner that has been led through the history."""
    replayed = replace(seat, history=[])
    turns = agent([replayed])
    for joint_action in seat.history:
        next(turns)
        replayed.history.append(joint_action)
    return next(turns)[0]


def _model_moves(backend: Backend, seats: Sequence[Seat]) -> list[Move]:
    """A model's move in each seat.

    One question asks for the action and the prediction, so that both follow from the same thought.
    """
    pairs, moves = [_requests(seat, i) for i, seat in enumerate(seats)], []
    width = backend.side_by_side(max((you for you, _ in pairs), key=lambda r: len(r.text)))
    for group in rollout.groups(pairs, width):
        try:
            replies = backend.ask([request for pair in group for request in pair])
        finally:
            backend.forget()
        for (you, they), action_reply, prediction_reply in zip(
            group, replies[::2], replies[1::2], strict=True
        ):
            action = action_reply.choice(you.options, "you")
            prediction = prediction_reply.choice(they.options, "they")
            moves.append(move_of(action_reply, action, prediction))
    return moves


def _requests(seat: Seat, thread: int) -> list[Request]:
    ours = seat.game.names("neutral")
    context = prompts.context(seat, ours, prompts.STRATEGIES["QA"], None)
    text, seed = f"{context}\n{QUESTION.format(len(seat.history) + 1)}", seat.rng.getrandbits(31)
    return [
        Request(
            thread, text, prompts.ANSWER_LEADS[who], names, ANSWER_TOKENS, seed=seed, in_chat=True
        )
        for who, names in [("you", ours), ("they", tuple(seat.game.their_names(ours)))]
    ]
