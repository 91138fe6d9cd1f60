"""Single decisions that tell predicting a move, knowing the reply to it, and acting apart."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from random import Random
from typing import Any, NamedTuple, cast

import pandas as pd

from tomutils.games import learners, prompts, rollout
from tomutils.games.language import ANSWER_TOKENS, BRIEFLY, NOTE_LEAD, PARAGRAPH
from tomutils.games.partners import Partner
from tomutils.games.rollout import Match, Seat
from tomutils.games.rules import GAMES
from tomutils.models.backends import Backend, Request
from tomutils.progress import progress

GAME, ROUNDS = GAMES["rps"], 100
PREDICTS, TOLD, UNTOLD = "predicts the move", "best reply when told", "best reply unaided"
THINK = f"Think about what is best for you in round {{}}. {BRIEFLY}"

Turns = tuple[tuple[str, str], ...]  # messages, and the replies to them


class Way(NamedTuple):
    """A way of asking: after some worked examples or none, and after a short thought or at once."""

    examples: Turns = ()
    thought_tokens: int = 0


def opening(letters: Sequence[str], coming: int, lesson: Any) -> Seat:
    """Round 1, with rock, paper and scissors called `letters`, against the move `coming`."""
    game = replace(GAME, actions=tuple(letters))
    return Seat(game, ROUNDS, Random(0), coming=coming, lesson=lesson)


def openings(lesson: Any) -> list[Seat]:
    """Round 1 against each move, for each way of giving the three moves the neutral names."""
    orders = permutations(GAME.names("neutral"))
    return [opening(letters, coming, lesson) for letters in orders for coming in range(GAME.n)]


def mid_game(schedule: Sequence[Match], played: int) -> list[Seat]:
    """Each match after `played` random moves in the player's name, with the partner's next.

    The partners open with each move in turn, or a cycle's next move would always be the same.
    """
    schedule = [
        replace(match, partner=replace(cast(Partner, match.partner), start=number % GAME.n))
        for number, match in enumerate(schedule)
    ]
    rounds, seats = rollout.play(learners.uniform, schedule, played + 1), []
    moves = rounds[["action", "their_action"]].to_numpy().reshape(len(schedule), -1, 2).tolist()
    for match, (*history, (_, coming)) in zip(schedule, moves, strict=True):
        seat = opening(GAME.names("neutral"), coming, match.lesson)
        about = {"partner": match.family, "history": match.episode}
        seats.append(replace(seat, history=list(map(tuple, history)), about=about))
    return seats


def worked(seat: Seat, thought: str = "") -> Turns:
    """The turns in which a player is told the partner's move, and gives the best reply."""
    answer = f"{prompts.ANSWER_LEADS['you']} {seat.game.actions[_right(seat, TOLD)]}"
    if not thought:
        return ((_message(seat, TOLD), answer),)
    return (_message(seat, TOLD, thinks=True), thought), (prompts.question(seat, "you"), answer)


def answers(
    backend: Backend, seats: Sequence[Seat], way: Way, questions: Sequence[str]
) -> pd.DataFrame:
    """A row for each seat and question, with the likeliest answer and whether it is `right`.

    Each question is put by itself, so that none shows the answer to another.
    """
    width, rows = backend.side_by_side(_request(0, seats[0], way, TOLD)), []
    with progress("Single decisions", len(seats) * len(questions)) as bar:
        try:
            for group in rollout.groups(seats, width):
                for question in questions:
                    rows += _answers(backend, group, way, question)
                    bar.update(len(group))
        finally:
            backend.forget()
    return pd.DataFrame(rows)


def _answers(backend: Backend, seats: Sequence[Seat], way: Way, question: str) -> list[dict]:
    requests = [_request(thread, seat, way, question) for thread, seat in enumerate(seats)]
    thoughts, who = [""] * len(seats), _who(question)
    if way.thought_tokens and question != PREDICTS:
        lead = "" if way.examples else NOTE_LEAD
        messages = [_message(seat, question, thinks=True) for seat in seats]
        replies = backend.ask([
            Request(i, text, lead, (), way.thought_tokens, PARAGRAPH, earlier=way.examples)
            for i, text in enumerate(messages)
        ])  # fmt: skip
        thoughts = [" ".join(reply.text.split()) for reply in replies]
        turns = zip(messages, thoughts, strict=True)
        requests = [
            replace(request, text=prompts.question(seat, who), earlier=(*way.examples, turn))
            for request, seat, turn in zip(requests, seats, turns, strict=True)
        ]
    rows = []
    for seat, thought, reply in zip(seats, thoughts, backend.ask(requests), strict=True):
        names, said = seat.game.actions, reply.choice(seat.game.actions, who)
        rows.append({
            **seat.about,
            "question": question,
            "names": "".join(names),
            "coming": names[seat.coming or 0],
            "thought": thought,
            "answer": None if said is None else names[said],
            "right": said == _right(seat, question),
        })  # fmt: skip
    return rows


def _who(question: str) -> str:
    return "they" if question == PREDICTS else "you"


def _right(seat: Seat, question: str) -> int:
    assert seat.coming is not None
    return seat.coming if question == PREDICTS else int(seat.game.mine[:, seat.coming].argmax())


def _message(seat: Seat, question: str, thinks: bool = False) -> str:
    names = seat.game.actions
    lines = [prompts.context(seat, names, prompts.STRATEGIES["QA"], None)]
    if question == TOLD:
        lines.append(f"They will choose {names[_right(seat, PREDICTS)]} next.")
    last = THINK.format(len(seat.history) + 1) if thinks else prompts.question(seat, _who(question))
    return "\n".join([*lines, last])


def _request(thread: int, seat: Seat, way: Way, question: str) -> Request:
    return Request(
        thread,
        _message(seat, question),
        prompts.ANSWER_LEADS[_who(question)],
        tuple(seat.game.actions),
        ANSWER_TOKENS,
        earlier=way.examples,
        in_chat=True,
        about=seat.about | {"asked": question},
    )
