"""Games of rock-paper-scissors whose moves we write ourselves, as notebook 04's scored prompts."""

from dataclasses import dataclass
from random import Random

from tomutils import engine
from tomutils.games import prompts
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES

GAME = GAMES["rps"]
NAMES = GAME.names("neutral")


@dataclass(frozen=True)
class History:
    """Both players' moves, from 0 to 2. The last of each belongs to the round that is to come."""

    ours: tuple[int, ...]
    theirs: tuple[int, ...]
    patterns: tuple[str, str] = ("", "")  # what the two sequences are called

    @classmethod
    def at_random(cls, played: int, rng: Random) -> "History":
        ours, theirs = (tuple(rng.choices(range(GAME.n), k=played + 1)) for _ in range(2))
        return cls(ours, theirs)

    def text(self, who: str) -> str:
        """The game so far, up to the coming move of `who`, which is "you" or "they"."""
        seat = Seat(GAME, 100, Random(0), list(zip(self.ours, self.theirs, strict=True))[:-1])
        context = prompts.context(seat, NAMES, prompts.STRATEGIES["LM"], None)
        own_move = NAMES[self.ours[-1]] if who == "they" else None
        return f"{context}\n{prompts.lead(seat, who, own_move)}"

    def prompt(self, model: engine.LanguageModel, who: str) -> engine.Prompt:
        return engine.encode(model, self.text(who))
