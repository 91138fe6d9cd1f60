"""The method, copied from the cells of 06 by `make describe`. Edit it there."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils import engine
from tomutils.games.rollout import Move, Seat
from tomutils.ood import metrics
from tomutils.report import stats
from tomutils.synthesis import foresight, players, pointers
from tomutils.synthesis.labels import BEST, COPY, HISTORY, LAST, PREDICTION
from tomutils.synthesis.players import Reaction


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


def rises(model: engine.LanguageModel, pairs: Sequence[foresight.Pair]) -> pd.DataFrame:
    """How far each patch raises the probability of each outcome, among the three moves."""
    layers = np.unique(np.linspace(model.n_layers // 4, model.n_layers - 1, 6).round().astype(int))
    places = [(site, layer) for site in (HISTORY, LAST) for layer in layers.tolist()]
    runs, asked = [], []
    for number, pair in enumerate(pairs):
        for who in ("they", "you"):  # the prediction, and the choice
            original, donor = (
                pair.prompt(model, move, who) for move in (pair.original, pair.donor)
            )
            if len(original.ids) == len(donor.ids):
                at = {HISTORY: foresight.round_tokens(original), LAST: [original.last]}
                patches = [engine.Patch(layer, at[site], donor, at[site]) for site, layer in places]
                runs += [engine.Run(original), *(engine.Run(original, [p]) for p in patches)]
                asked.append((number, who))
    found = engine.score(model, runs, foresight.NAMES, label="Patching moves") if runs else []
    logp = np.reshape([list(scores.logp.values()) for scores in found], (-1, len(places) + 1, 3))

    rows = []
    for (number, who), (plain, *patched) in zip(asked, softmax(logp, axis=-1), strict=True):
        move = pairs[number].donor
        outcomes = {PREDICTION: move} if who == "they" else {BEST: (move + 1) % 3, COPY: move}
        rows += [
            (number, *place, outcome, plain[k], shares[k] - plain[k])
            for place, shares in zip(places, patched, strict=True)
            for outcome, k in outcomes.items()
        ]
    return pd.DataFrame(rows, columns=["pair", "site", "layer", "outcome", "unpatched", "rise"])
