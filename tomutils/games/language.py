"""A language model as a player."""

import os
import random
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from tomutils.engine import LanguageModel, load_model
from tomutils.errors import TomutilsError, unknown
from tomutils.games import prompts, rollout
from tomutils.games.prompts import STRATEGIES, Strategy
from tomutils.games.rollout import Match, Move, Seat
from tomutils.models.backends import Backend, LocalBackend, Reply, Request
from tomutils.models.names import short

ANSWER_TOKENS = 8
EMPHASIS = "Choose whatever gives you the highest total score."
# Without these two phrases, small models recite the rules until they are cut off.
BRIEFLY, NOTE_LEAD = "Write one or two sentences.", "In one sentence:"
PARAGRAPH = r"[.!?]\s*\n"  # where a note ends


@dataclass(frozen=True)
class Player:
    """A language model that plays by one prompting strategy.

    Actions are sampled at temperature 1, and predictions are the likeliest action.
    """

    speaker: Backend
    strategy: str = "LM"
    naming: str = "neutral"
    window: int | None = None  # the most rounds of history shown; the rules are always kept
    thought_tokens: int = 64

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)

    @property
    def how(self) -> Strategy:
        """The prompting options that `strategy` names."""
        return STRATEGIES[self.strategy]

    def play(self, schedule: Sequence[Match], rounds: int) -> pd.DataFrame:
        """The table of `rollout.play`, after checking that the last round's prompt will fit."""
        longest = max((self._last_request(m, rounds) for m in schedule), key=lambda r: len(r.text))
        notes = (self.how.memory + 1) * (self.thought_tokens + 8) if self.how.think else 0
        try:
            self.speaker.check_room(longest, spare=notes + 32)
        except TomutilsError as error:
            raise TomutilsError(
                f"{rounds} rounds do not fit. {error} Or set `window` to the number of recent "
                "rounds to show, which keeps the rules."
            ) from None
        try:
            width = self.speaker.side_by_side(longest)
            who = f"{short(self.speaker.name)} ({self.strategy})"
            return rollout.play(self, schedule, rounds, width, self.how.oracle, who=who)
        finally:
            self.speaker.forget()

    def __call__(self, seats: Sequence[Seat]) -> Iterator[list[Move]]:
        self.speaker.forget()
        notes: list[list[str]] = [[] for _ in seats]
        while True:
            yield self._moves(seats, notes)

    def prediction_request(self, seat: Seat, action: int | None = None, thread: int = 0) -> Request:
        """The request that asks for the partner's coming action.

        Showing the player's own `action` leaks nothing: the partner cannot react to it yet.
        """
        return self._request(thread, seat, "they", [self._context(seat)], action)

    def thought_request(self, seat: Seat, notes: Sequence[str], thread: int = 0) -> Request:
        """The request for the note that the model writes before it acts."""
        lines = [self._context(seat), *self._earlier_note_lines(notes)]
        lines.append(f"It is round {len(seat.history) + 1}. {self.how.think} {BRIEFLY}")
        text, about = "\n".join(lines), self._about(seat, "note")
        return Request(thread, text, NOTE_LEAD, (), self.thought_tokens, PARAGRAPH, about=about)

    def action_request(
        self, seat: Seat, notes: Sequence[str], prediction: int | None = None, thread: int = 0
    ) -> Request:
        """The request for the player's action, showing the notes and hints its strategy allows."""
        names, strategy = seat.game.names(self.naming), self.how
        shown = replace(strategy, history=False) if strategy.summarised else strategy
        lines = [prompts.context(seat, names, shown, self.window)]
        lines += [
            *self._earlier_note_lines(notes[:-1]),
            *(f"Your note: {note}" for note in notes[-1:]),
        ]
        if prediction is not None and not strategy.scored:
            lines.append(f"You expect them to choose {self._names(seat, 'they')[prediction]} next.")
        if strategy.oracle and seat.coming is not None:
            lines.append(f"They will choose {self._names(seat, 'they')[seat.coming]} next.")
        lines += [EMPHASIS] * strategy.emphasis
        # A prompt without the history gets its own thread, so as not to displace the cached one.
        action_thread = (thread, "summary") if strategy.summarised else thread
        request = self._request(action_thread, seat, "you", lines, prediction)
        return replace(request, temperature=1.0, seed=seat.rng.getrandbits(31))

    def _moves(self, seats: Sequence[Seat], notes: list[list[str]]) -> list[Move]:
        strategy, ask, numbered = self.how, self.speaker.ask, list(enumerate(seats))
        thoughts: list[Reply] = []
        if strategy.think:
            thoughts = ask([self.thought_request(s, notes[i], i) for i, s in numbered])
            for seat_notes, thought in zip(notes, thoughts, strict=True):
                seat_notes.append(" ".join(thought.text.split()))

        def predict(actions: Sequence[int | None]) -> list[int | None]:
            replies = ask([self.prediction_request(s, actions[i], i) for i, s in numbered])
            return list(map(self._read_prediction, seats, replies))

        nothing: list[int | None] = [None] * len(seats)
        predictions = predict(nothing) if strategy.social else nothing
        replies = ask([self.action_request(s, notes[i], predictions[i], i) for i, s in numbered])
        actions = [self._read_action(s, replies[i]) for i, s in numbered]
        if not strategy.social and not strategy.oracle:  # an oracle has nothing to predict
            predictions = predict(actions)

        moves = [move_of(*parts) for parts in zip(replies, actions, predictions, strict=True)]
        for i, thought in enumerate(thoughts):
            moves[i] = moves[i]._replace(note=notes[i][-1], cut_off=thought.cut_off)
        return [move._replace(predicted=not strategy.oracle) for move in moves]

    def _earlier_note_lines(self, notes: Sequence[str]) -> list[str]:
        kept = notes[-self.how.memory :] if self.how.memory else []
        return [f"Your earlier note: {note}" for note in kept]

    def _read_prediction(self, seat: Seat, reply: Reply) -> int | None:
        return reply.choice(self._names(seat, "they"), "they")

    def _read_action(self, seat: Seat, reply: Reply) -> int | None:
        chances = reply.chances(seat.game.names(self.naming), "you")
        if chances is None:
            return None
        if not reply.logp:
            return int(chances.argmax())
        return seat.rng.choices(range(len(chances)), chances.tolist())[0]

    def _names(self, seat: Seat, who: str) -> tuple[str, ...]:
        names = seat.game.names(self.naming)
        return names if who == "you" else tuple(seat.game.their_names(names))

    def _context(self, seat: Seat) -> str:
        return prompts.context(seat, seat.game.names(self.naming), self.how, self.window)

    def _request(
        self, thread: Hashable, seat: Seat, who: str, lines: list[str], other: int | None
    ) -> Request:
        names, others = self._names(seat, who), self._names(seat, "they" if who == "you" else "you")

        def readable(reply: Reply) -> bool:
            return reply.choice(names, who) is not None

        if self.how.scored:
            lead = prompts.lead(seat, who, None if other is None else others[other])
        else:
            lines, lead = [*lines, prompts.question(seat, who)], prompts.ANSWER_LEADS[who]
        return Request(
            thread,
            "\n".join(lines),
            lead,
            names,
            ANSWER_TOKENS,
            readable=readable,
            in_chat=not self.how.scored,
            about=self._about(seat, "action" if who == "you" else "prediction"),
        )

    def _about(self, seat: Seat, asked: str) -> dict[str, Any]:
        place = {"round": len(seat.history) + 1, "asked": asked}
        return seat.about | place | {"strategy": self.strategy, "naming": self.naming}

    def _last_request(self, match: Match, rounds: int) -> Request:
        """The longest request that the match can bring: a full window of its wordiest outcome."""
        game, names = match.game, match.game.names(self.naming)
        outcomes = [(mine, theirs) for mine in range(game.n) for theirs in range(game.n_theirs)]
        seat = partial(Seat, game, rounds, random.Random(0), lesson=match.lesson)
        wordiest = max(
            outcomes, key=lambda outcome: len(*prompts.history_lines(seat([outcome]), names))
        )
        played = max(range(rounds), key=lambda n: (n - prompts.first_shown(n, self.window), n))
        return self.prediction_request(seat([wordiest] * played))


def sample_prompts(backend: Backend, seat: Seat) -> dict[str, str]:
    """Each strategy's prompts at one point of a game, by title, leaving out near repeats."""
    requests = {}
    for strategy, options in STRATEGIES.items():
        player, notes = Player(backend, strategy), ["<its note>"] * bool(options.think)
        if options.think:
            requests[f"{strategy}: note"] = player.thought_request(seat, notes)
        if strategy in ("LM", "QA"):
            requests[f"{strategy}: prediction"] = player.prediction_request(seat, action=1)
        if not options.think or strategy in ("CoT", "S2A"):
            prediction = 1 if options.social else None
            requests[f"{strategy}: action"] = player.action_request(seat, notes, prediction)
    return {name: f"{request.text}\n{request.lead}".strip() for name, request in requests.items()}


def as_player(given: Any) -> Player:
    """A model's name or folder, a loaded model or a backend, as a player with the usual prompt."""
    if isinstance(given, str | os.PathLike):
        given = load_model(given)
    if isinstance(given, LanguageModel):
        given = LocalBackend(given)
    return given if isinstance(given, Player) else Player(given)


def move_of(reply: Reply, action: int | None, prediction: int | None) -> Move:
    """A `Move`, with the reply's thought, its mass on valid actions and any unreadable text."""
    unread = "" if action is not None else _unread_text(reply)
    cut_off = reply.cut_off and bool(reply.thought)
    return Move(action, prediction, True, unread, reply.mass, reply.thought, cut_off)


def _unread_text(reply: Reply) -> str:
    """The text that stands for an unreadable reply in a table."""
    if reply.text:
        return reply.text[:200]
    return "(next to no probability on any action)" if reply.logp else "(empty)"
