"""Helpers for "Modeling Others' Minds as Code" (Jha et al., 2026).

These names read a trajectory and infer programs from it. The modules that notebooks import by name
hold the world, the other proposers and the baselines, and serve single exhibits.
"""

from tomutils.rote.ensemble import Ensemble
from tomutils.rote.inference import infer
from tomutils.rote.trajectories import read_steps

__all__ = ["Ensemble", "infer", "read_steps"]
