"""The prompting strategies, and the text that each one sends. The wording is ours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tomutils.games.rollout import Seat
from tomutils.games.rules import Game

ANSWER = "Answer:"
ANSWER_LEADS = {"you": f"{ANSWER} I choose", "they": f"{ANSWER} They will choose"}


@dataclass(frozen=True)
class Strategy:
    """What a prompting strategy shows the model, and how it gets an answer."""

    scored: bool = False  # action names are scored as the next word, not asked for
    think: str = ""  # what the model is asked to write before it acts
    memory: int = 0  # how many of those notes it is shown in later rounds
    examples: bool = False
    social: bool = False  # its own prediction goes into the action prompt
    oracle: bool = False  # the partner's coming action goes into the action prompt
    emphasis: bool = False
    history: bool = True
    payoffs: bool = True
    summarised: bool = False  # it acts on its note, without the history


_REASON = "Think step by step about what they will choose, and what is best for you."
STRATEGIES = {
    "LM": Strategy(scored=True),
    "Social LM": Strategy(scored=True, social=True),
    "QA": Strategy(),
    "Social QA": Strategy(social=True),
    "Oracle": Strategy(oracle=True),
    "Oracle + Max": Strategy(oracle=True, emphasis=True),
    "Oracle + Max − History": Strategy(oracle=True, emphasis=True, history=False),
    "Oracle + Max − Payoffs": Strategy(oracle=True, emphasis=True, payoffs=False),
    "CoT": Strategy(think=_REASON),
    "CoT + 3-shot": Strategy(think=_REASON, examples=True),
    "Plans+Insights": Strategy(think="Write one insight about them, and your plan.", memory=1),
    "Reflexion": Strategy(think="Say what you should do better, given the results.", memory=3),
    "S2A": Strategy(think="Summarise only what matters for your next choice.", summarised=True),
}


def history_lines(
    seat: Seat, names: Sequence[str], first: int = 0, social: bool = False
) -> list[str]:
    """A line for each of the seat's rounds, from number `first` on, counted from 0."""
    game, line = seat.game, _cached(seat.lesson.round_text)
    replies, payoffs = game.their_names(names), game.mine.tolist()
    return [
        line(number, names[mine], replies[theirs], payoffs[mine][theirs], social)
        for number, (mine, theirs) in enumerate(seat.history[first:], first + 1)
    ]


@lru_cache(maxsize=1)
def _cached(round_text: Callable[..., str]) -> Callable[..., str]:
    """`round_text` with a cache, as each prompt repeats nearly all the lines of the last."""
    return lru_cache(maxsize=2**14)(round_text)


def first_shown(played: int, window: int | None) -> int:
    """The first round of history that a prompt shows, counted from 0.

    Old rounds leave half a window at a time, so that the text mostly grows and stays cached.
    """
    if not window or played <= window:
        return 0
    stride = max(1, window // 2)
    return -(-(played - window) // stride) * stride


def examples_text(game: Game, names: Sequence[str]) -> str:
    """Three worked examples, against other players who each repeat one action."""
    parts = []
    for index in range(3):
        theirs = index % game.n_theirs
        best, reply = int(game.mine[:, theirs].argmax()), game.their_names(names)[theirs]
        parts.append(
            f"Example: another player chose {reply} {index + 2} times in a row. "
            f"Reasoning: they will choose {reply} again, and against it {names[best]} gets "
            f"{game.mine[best, theirs]:g}, the most. {ANSWER} {names[best]}"
        )
    return "\n".join(parts)


def context(seat: Seat, names: Sequence[str], how: Strategy, window: int | None) -> str:
    """The rules, examples and history that open a prompt; never the partner's coming action."""
    parts = [seat.lesson.rules_text(seat.game, names, seat.rounds, how.payoffs)]
    if how.examples:
        parts.append(examples_text(seat.game, names))
    if how.history:
        first = first_shown(len(seat.history), window)
        parts += history_lines(seat, names, first, how.social)
    return "\n".join(parts)


def lead(seat: Seat, who: str, other: str | None) -> str:
    """The start of the coming round's line, for a model to continue."""
    return seat.lesson.round_opening(len(seat.history) + 1, who, other)


def question(seat: Seat, who: str) -> str:
    return (
        f'What will {who} choose in round {len(seat.history) + 1}? Write "{ANSWER}" and one choice.'
    )
