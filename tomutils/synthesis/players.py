"""Players that hold a model of their partner, and plan against it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from tomutils.games.language import Player
from tomutils.games.optimum import Optimum, solve
from tomutils.games.rollout import Move, Seat
from tomutils.games.rules import Game
from tomutils.rote import infer
from tomutils.synthesis.reactions import Reaction, propose, steps_of

PLAUSIBLE = 0.01  # the least posterior weight of a program that is worth testing
PROGRAMS, EPSILON = 120, 0.001  # the partners never slip


@lru_cache(maxsize=4096)
def solved(game: Game, rounds: int, program: Reaction, coming: int) -> Optimum:
    """The best play against a program that is about to play `coming`."""
    return solve(game, program.partner(coming), rounds)


def plausible_programs(seat: Seat) -> list[Reaction]:
    """ROTE's posterior over the partner's tables, the likeliest first."""
    names = seat.game.actions
    ensemble = infer(
        steps_of(seat), partial(propose, names), actions=names, n=PROGRAMS, top_k=PROGRAMS,
        epsilon=EPSILON, rejuvenate=False, seed=seat.rng.getrandbits(31),
    )  # fmt: skip
    count = max(1, int((ensemble.weights >= PLAUSIBLE).sum()))
    return [program for program in ensemble.programs[:count] if isinstance(program, Reaction)]


@dataclass(frozen=True)
class PredictingPlanner(Player):
    """The model only predicts: the partner's coming move, and its reply to each of ours."""

    strategy: str = "Social LM"  # whose history lines name the partner first
    plan: Callable[..., int] = field(kw_only=True)  # notebook 06's `most_promising`

    def __call__(self, seats: Sequence[Seat]) -> Iterator[list[Move]]:
        self.speaker.forget()
        while True:
            coming = self._predict(list(enumerate(seats)))
            imagined = [
                (i, replace(seat, history=[*seat.history, (ours, theirs)]))
                for i, (seat, theirs) in enumerate(zip(seats, coming, strict=True))
                if theirs is not None
                for ours in range(seat.game.n)
            ]
            replies, moves = iter(self._predict(imagined)), []
            for seat, theirs in zip(seats, coming, strict=True):
                answers = [next(replies) for _ in seat.game.actions if theirs is not None]
                table = tuple(answer for answer in answers if answer is not None)
                if theirs is None or len(table) < seat.game.n:
                    moves.append(Move(None, theirs, unread="(an unreadable prediction)"))
                else:
                    program = Reaction(tuple(seat.game.actions), (0,), table, theirs)
                    moves.append(Move(self.plan(seat, [program], [theirs]), theirs))
            yield moves

    def _predict(self, seats: Sequence[tuple[int, Seat]]) -> list[int | None]:
        replies = self.speaker.ask([self.prediction_request(seat, None, i) for i, seat in seats])
        return list(map(self._read_prediction, (seat for _, seat in seats), replies))
