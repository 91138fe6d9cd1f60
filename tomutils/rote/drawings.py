"""How each figure of notebooks 05 to 05b is drawn from its saved numbers."""

import json
from typing import Any

from matplotlib.figure import Figure

from tomutils.rote import figures
from tomutils.rote.trajectories import checked_steps
from tomutils.saved import Drawing, Saved


def _bars(**how: Any) -> Drawing:
    def draw(saved: Saved) -> Figure:
        chance = {"chance": saved.table.chance.iloc[0]} if "chance" in saved.table else {}
        return figures.bars(saved.table, saved.title, **how | chance)

    return Drawing(draw, bars="method")


def _posterior(saved: Saved) -> Figure:
    items = saved.items
    return figures.posterior(saved.table, checked_steps(map(json.loads, items.step)), items.task[0])


_MULTI = "multi-step accuracy"

DRAWINGS = {
    "fig_scripted_accuracy": _bars(by="protocol"),
    "fig_human_accuracy": _bars(by="protocol"),
    "fig_own_trajectories": _bars(by="protocol"),
    "fig_generalisation": _bars(),
    "fig_partnr_accuracy": _bars(),
    "fig_partnr_clusters": _bars(by="task"),
    "fig_ablation_structure": _bars(label=_MULTI),
    "fig_ablation_summary": _bars(label=_MULTI),
    "fig_ablation_rejuvenation": _bars(by="rejuvenation", label=_MULTI),
    "fig_program_length": _bars(of="characters", chance=None, label="characters"),
    "fig_per_task": Drawing(lambda s: figures.per_task(s.table), bars="method"),
    "fig_rollout": Drawing(lambda s: figures.rollout(s.table)),
    "fig_prediction_time": Drawing(lambda s: figures.times(s.table)),
    "fig_hypotheses_topk": Drawing(lambda s: figures.hypotheses(s.table), ("method",)),
    "fig_posterior": Drawing(_posterior, beside=True),
}
