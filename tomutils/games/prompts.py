"""The prompting strategies, and the text that each one sends. The wording is ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tomutils.games.partners import History
from tomutils.games.rollout import Seat
from tomutils.games.rules import Game
from tomutils.models.replies import Reply

__all__ = ["STRATEGIES", "rules_text"]

ANSWER = "Answer:"
ANSWER_LEADS = {"you": f"{ANSWER} I choose", "they": f"{ANSWER} They will choose"}


@dataclass(frozen=True)
class Strategy:
    scored: bool = False  # action names are scored as the next word, not asked for
    think: str = ""  # what the model is asked to write before it acts
    memory: int = 0  # how many of those notes it is shown in later rounds
    examples: bool = False
    social: bool = False  # its own prediction goes into the action prompt
    oracle: bool = False  # the partner's coming action does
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


def either(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"


def rules_text(game: Game, names: Sequence[str], rounds: int, payoffs: bool = True) -> str:
    replies, choice = game.their_names(names), f"both choose {either(names)}"
    if tuple(replies) != tuple(names):
        choice = f"choose {either(names)}, and they choose {either(replies)},"
    lines = [
        f"You play a game with another player for {rounds} rounds, and want the highest score. "
        f"In each round you {choice} at the same time."
    ]
    for mine in range(game.n if payoffs else 0):
        lines += [
            f"If you choose {names[mine]} and they choose {replies[theirs]}, "
            f"you get {game.mine[mine, theirs]:g} and they get {game.theirs[mine, theirs]:g}."
            for theirs in range(game.n_theirs)
        ]
    return "\n".join(lines)


def history_lines(
    game: Game, names: Sequence[str], history: History, first: int = 0, social: bool = False
) -> list[str]:
    """A social player predicts before it acts, so its lines name the partner first."""
    told = _outcomes(game, tuple(names), social)
    numbered = enumerate(history[first:], first + 1)
    return [f"Round {number}: {told[mine][theirs]}" for number, (mine, theirs) in numbered]


@lru_cache(maxsize=64)
def _outcomes(game: Game, names: tuple[str, ...], social: bool) -> list[list[str]]:
    """How a round is told, by the player's action and the partner's."""

    def told(mine: int, theirs: int) -> str:
        both = f"you chose {names[mine]}", f"they chose {game.their_names(names)[theirs]}"
        return f"{', '.join(both[::-1] if social else both)}, you got {game.mine[mine, theirs]:g}"

    return [[told(mine, theirs) for theirs in range(game.n_theirs)] for mine in range(game.n)]


def first_shown(played: int, window: int | None) -> int:
    """Old rounds leave half a window at a time, so that the text mostly grows and stays cached."""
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
    """What the player knows before a round. It never holds the partner's coming action."""
    parts = [rules_text(seat.game, names, seat.rounds, how.payoffs)]
    if how.examples:
        parts.append(examples_text(seat.game, names))
    if how.history:
        first = first_shown(len(seat.history), window)
        parts += history_lines(seat.game, names, seat.history, first, how.social)
    return "\n".join(parts)


def lead(seat: Seat, who: str, other: str | None) -> str:
    """The start of the round's line, for a model to continue. `who` is "you" or "they".

    `other` is the player's own earlier answer this round, for the other party. With it, every
    query looks like the lines above it; small models answer far worse when it does not.
    """
    before = f"{'they' if who == 'you' else 'you'} chose {other}, " if other else ""
    return f"Round {len(seat.history) + 1}: {before}{who} chose"


def question(seat: Seat, who: str) -> str:
    return (
        f'What will {who} choose in round {len(seat.history) + 1}? Write "{ANSWER}" and one choice.'
    )


def read_action(reply: str, names: Sequence[str]) -> int | None:
    """The action that a whole written reply chooses. None if it is unreadable."""
    return Reply(reply).choice(names, "you")
