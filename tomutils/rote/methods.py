"""ROTE as a method that the protocols can score."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tomutils.rote.ensemble import Ensemble
from tomutils.rote.episodes import Episode
from tomutils.rote.inference import NoProgramWarning, Proposer, infer
from tomutils.rote.partnr import Log
from tomutils.rote.programs import Program
from tomutils.rote.protocols import Method
from tomutils.rote.trajectories import Step
from tomutils.rote.writers import Draft

Watched = Episode | Log
Pools = Sequence[Sequence[Program]]  # one for each episode


def rote(proposer: Proposer | None = None, *, seed: int, **options: Any) -> Method:
    """With frozen weights, as in the paper's protocols. An empty ensemble guesses."""

    def method(steps: Sequence[Step]) -> Ensemble:
        with warnings.catch_warnings(action="ignore", category=NoProgramWarning):
            ensemble = infer(steps, proposer, seed=seed, **options)
        return replace(ensemble, frozen=True)

    return method


def rote_on(episodes: Sequence[Watched], *draws: Pools, seed: int, **options: Any) -> Method:
    """ROTE on programs that are already written. A second draw serves rejuvenation."""
    places = {str(episode.evidence): i for i, episode in enumerate(episodes)}

    def proposer(steps: Sequence[Step], n: int, draw: int) -> Sequence[Program]:
        return draws[draw - seed][places[str(steps)]][:n]

    n = max(1, *map(len, draws[0]))
    return rote(proposer, seed=seed, n=n, rejuvenate=len(draws) > 1, **options)


def n_weak(drafts: Sequence[Draft]) -> int:
    """How many rejuvenation draws again: those that fail, or match no better than chance."""
    return sum(draft.matched <= 1 / len(draft.program.actions) for draft in drafts)


def pools_of(drafts: Sequence[Sequence[Draft]]) -> Pools:
    return [[draft.program for draft in pool] for pool in drafts]
