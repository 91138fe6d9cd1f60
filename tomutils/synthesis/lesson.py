"""The method, copied from the cells of 06 by `make describe`. Edit it there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import cycle, islice, product
from random import Random

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils import engine
from tomutils.games import Partner, Player
from tomutils.games.rollout import Match, Move, Seat
from tomutils.ood import metrics
from tomutils.report import stats
from tomutils.synthesis import foresight, heads, players, pointers
from tomutils.synthesis.histories import GAME, NAMES, History
from tomutils.synthesis.labels import (
    BEST,
    COPY,
    ECHOES,
    HISTORY,
    INDUCTION,
    LAST,
    OWN_MOVE,
    PREDICTION,
    PREDICTS,
    RANDOM_HEADS,
    REPEATS,
    REPLIES,
)
from tomutils.synthesis.players import Reaction

PATTERNS = {"constant": [0], "cycle": [0, 1, 2], "alternating": [0, 1]}
Edit = Callable[[History, str], list[engine.Patch]]  # the patches for a game and a question


def crossed(n_patterns: int, played: int) -> list[History]:
    """Every sequence of our moves against every sequence of the partner's."""
    sequences = [
        (name, tuple((first + step) % 3 for step in islice(cycle(steps), played + 1)))
        for (name, steps), first in product(list(PATTERNS.items())[:n_patterns], range(3))
    ]
    return [
        History(a, b, (ours, theirs)) for (ours, a), (theirs, b) in product(sequences, repeat=2)
    ]


def pulls(
    model: engine.LanguageModel, games: Sequence[History], edits: Mapping[str, Edit]
) -> pd.DataFrame:
    """A row for each game, edit and measure. The mean `pull` of a `set` is that set's pull."""
    cases, askings = list(product(games, edits)), ("you", "they")
    asked = {(game, who): game.prompt(model, who) for game in games for who in askings}
    runs = [engine.Run(asked[g, who], edits[e](g, who)) for g, e in cases for who in askings]
    logp = [list(scores.logp.values()) for scores in engine.score(model, runs, NAMES)]
    shares, rows = softmax(np.reshape(logp, (-1, 2, 3)), axis=-1), []
    for (game, edit), (choice, prediction) in zip(cases, shares, strict=True):
        ours, theirs = ("".join(NAMES[m] for m in moves) for moves in (game.ours, game.theirs))
        coming = game.theirs[-1]
        for measure, p, members in [
            (PREDICTS, prediction[coming], f"{ours[:3]} v {game.patterns[1]}"),
            (REPEATS, choice[game.ours[-1]], f"{game.patterns[0]} v {theirs[:3]}"),
            (REPLIES, choice[(coming + 1) % 3], f"{ours[:3]} v {game.patterns[1]}"),
            (ECHOES, choice[coming], f"{ours[:3]} v {game.patterns[1]}"),
        ]:
            rows.append((edit, ours, theirs, measure, members, p, (3 * p - 1) / 2))
    return pd.DataFrame(rows, columns=["edit", "ours", "theirs", "measure", "set", "p", "pull"])


def induction_scores(model: engine.LanguageModel, rng: Random, n: int = 24) -> np.ndarray:
    """Each head's attention to the token that came next last time, shaped (layer, head)."""
    texts = [2 * rng.choices(range(len(model.tokenizer) // 2), k=n) for _ in range(8)]
    return heads.mean_attention(model, texts, queries=range(n, 2 * n), keys=range(1, n + 1))


def ablations(model: engine.LanguageModel, seed: int) -> dict[str, Edit]:
    """Edits such as "induction heads, 5", which replaces the best 5% of the heads."""
    scores = induction_scores(model, Random(seed))

    @cache
    def patches(kind: str, percent: int, patterns: tuple, played: int, who: str) -> list:
        rng = Random(f"{seed} {patterns}")  # each pair of patterns has its own donor and dice
        donor = History.at_random(played, rng).prompt(model, who)
        best = heads.best(scores, percent / 100) if percent else []
        chosen = best if kind == INDUCTION else heads.others(best, scores.shape[1], rng)
        return heads.replacing(chosen, donor)

    def edit(kind: str, percent: int, game: History, who: str) -> list[engine.Patch]:
        return patches(kind, percent, game.patterns, len(game.ours) - 1, who)

    return {
        f"{kind}, {percent}": partial(edit, kind, percent)
        for kind in (INDUCTION, RANDOM_HEADS)
        for percent in (0, 1, 2, 5, 10)
    }


PLANTED, SWITCH, END = 10, 15, 35  # the last round of each stage


def switching(episode: int, seed: int) -> Match:
    """A game whose partner counts the rounds. Six episodes cover every pair of its two moves."""
    first = episode % 3
    second = (first + 1 + episode // 3 % 2) % 3
    partner = Partner(
        "switching",
        start=0,
        act=lambda played: first if played < SWITCH else second,
        update=lambda played, _: min(played + 1, SWITCH),
    )
    return Match(GAME, partner, partner.name, episode, seed)


class Planted(Player):
    """A model for which the first moves are made: the best reply to a `switching` partner."""

    def __call__(self, seats: Sequence[Seat]) -> Iterator[list[Move]]:
        for _ in range(PLANTED):
            yield [Move((seat.about["episode"] + 1) % 3, predicted=False) for seat in seats]
        yield from super().__call__(seats)


def rises(model: engine.LanguageModel, pairs: Sequence[foresight.Pair]) -> pd.DataFrame:
    """How far each patch raises the probability of each outcome, among the three moves."""
    layers = np.unique(np.linspace(model.n_layers // 4, model.n_layers - 1, 6).round().astype(int))
    places = [(site, layer) for site in (HISTORY, LAST) for layer in layers.tolist()]
    runs, asked = [], []
    for number, pair in enumerate(pairs):
        (game, other_partner, control), move = pair.games(), pair.donor
        for who, source, outcomes in [
            ("they", other_partner, {PREDICTION: move}),
            ("you", other_partner, {BEST: (move + 1) % 3, COPY: move}),
            ("you", control, {OWN_MOVE: move}),
        ]:
            original, donor = game.prompt(model, who), source.prompt(model, who)
            if len(original.ids) == len(donor.ids):
                at = {HISTORY: foresight.round_tokens(original), LAST: [original.last]}
                patches = [engine.Patch(layer, at[site], donor, at[site]) for site, layer in places]
                runs += [engine.Run(original), *(engine.Run(original, [p]) for p in patches)]
                asked.append((number, outcomes))
    found = engine.score(model, runs, NAMES, label="Patching moves") if runs else []
    logp = np.reshape([list(scores.logp.values()) for scores in found], (-1, len(places) + 1, 3))
    rows = [
        (number, *place, outcome, plain[k], shares[k] - plain[k])
        for (number, outcomes), (plain, *patched) in zip(asked, softmax(logp, axis=-1), strict=True)
        for place, shares in zip(places, patched, strict=True)
        for outcome, k in outcomes.items()
    ]
    return pd.DataFrame(rows, columns=["pair", "site", "layer", "outcome", "unpatched", "rise"])


def aucs(trials: pd.DataFrame) -> dict[str, stats.Estimate]:
    """For one subject: each score's mean AUC over the shifts, and simulation's paired lead."""
    scored, names = pointers.scorable(trials), ["simulation", "confidence"]
    if scored.empty:
        return dict.fromkeys([*names, "lead"], stats.Estimate(np.nan, np.nan, np.nan, 0))
    draws = metrics.resampled_auc(scored.assign(fold=scored["shift"]), names)  # a bootstrap
    draws["lead"] = draws.simulation - draws.confidence
    return {name: stats.Estimate(*stats.interval(draws[name]), len(scored)) for name in draws}


def most_promising(seat: Seat, programs: Sequence[Reaction], coming: Sequence[int]) -> int:
    """The action that earns most by the end of the game, if the kindest program is true."""
    plans = [
        players.solved(seat.game, seat.rounds, *both) for both in zip(programs, coming, strict=True)
    ]
    returns = np.max([plan.returns(len(seat.history), 0) for plan in plans], axis=0).tolist()
    return seat.rng.choice([action for action, r in enumerate(returns) if r >= max(returns) - 1e-8])


def infer_and_plan(seat: Seat) -> Iterator[Move]:
    """One game's moves. The first is random."""
    yield Move(seat.rng.randrange(seat.game.n), seat.rng.randrange(seat.game.n))
    programs = players.plausible_programs(seat)
    while True:
        coming = [program.reply(seat.history[-1]) for program in programs]
        yield Move(most_promising(seat, programs, coming), prediction=coming[0])
        if set(coming) != {seat.history[-1][1]}:  # a program was wrong, so think again
            programs = players.plausible_programs(seat)


def rote_planner(seats: Sequence[Seat]) -> Iterator[list[Move]]:
    """`infer_and_plan` in several games side by side."""
    return map(list, zip(*map(infer_and_plan, seats), strict=True))
