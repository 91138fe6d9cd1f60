"""Measurements of policies themselves, beyond the answers that they lead to."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from tomutils import engine
from tomutils.bip import planner, tables
from tomutils.bip.benchmark import Item
from tomutils.bip.policies import Actor, logp_arrays
from tomutils.bip.steps import Policy, Step
from tomutils.household.words import ITEMS, ROOMS, WORDS
from tomutils.report import stats

FURNITURE = [
    name
    for name in (*WORDS["containers"], *WORDS["surfaces"])
    if name not in ("bedroom cabinet", "living room cabinet", "table")
]
CONCEPTS = {"room": ROOMS, "furniture": FURNITURE, "item": ITEMS}


def shifts(items: Sequence[Item], large: Policy, guided: Policy) -> pd.DataFrame:
    """A row per step, with the mean absolute change that guidance makes to log-probabilities."""
    numbered_steps = [
        (item.number, index, step)
        for item in items
        for hypothesis in item.question.hypotheses
        for index, step in enumerate(planner.track(item.question, hypothesis)[0], 1)
    ]
    steps = [step for _, _, step in numbered_steps]
    before_and_after = zip(
        numbered_steps, logp_arrays(large, steps), logp_arrays(guided, steps), strict=True
    )
    rows = [
        (number, index, np.abs(new - old).mean())
        for (number, index, _), old, new in before_and_after
    ]
    return pd.DataFrame(rows, columns=["question", "step", "change"])


def trend(changes: pd.DataFrame) -> stats.Estimate:
    """The slope of change against step, fitted per question, so long stories count like short."""
    stories = [story for _, story in changes.groupby("question") if story.step.nunique() > 1]
    return stats.mean(np.polyfit(story.step, story.change, 1)[0] for story in stories)


def concept_shares(actor: Actor, steps: Sequence[Step]) -> pd.DataFrame:
    """How a model divides its probability between rooms, furniture and items as the next target."""
    # The full stop keeps "kitchen" from counting "kitchen table" as well.
    kinds = {f"{word}.": kind for kind, words in CONCEPTS.items() for word in words}
    scores = engine.score(actor.load(), list(map(actor.wording.prompt, steps)), list(kinds))
    rows = []
    for index, (step, scored) in enumerate(zip(steps, scores, strict=True)):
        shares = (
            pd.Series(softmax(list(scored.logp.values())), kinds.values()).groupby(level=0).sum()
        )
        rows += [(actor.label, index, step.seen, kind, shares[kind]) for kind in CONCEPTS]
    return pd.DataFrame(rows, columns=["model", "probe", "goal_seen", "concept", "share"])


def action_loss(policy: Policy, steps: Sequence[Step]) -> stats.Estimate:
    """The mean negative log-probability that `policy` gives the simulated person's actions."""
    return stats.mean(-logp for logp in planner.step_logp(steps, policy))


def with_losses(
    trials: pd.DataFrame, policies: Mapping[str, Policy], steps: Sequence[Step]
) -> dict[str, pd.DataFrame]:
    """The accuracy `table` and its `summary`, each with every policy's `action_loss`."""
    table = tables.accuracy(trials)
    summary = tables.in_percent(table, types=False)
    losses = {name: action_loss(policy, steps) for name, policy in policies.items()}
    summary["action loss"] = summary.policy.map({k: stats.bracketed(v) for k, v in losses.items()})
    columns = ["action_loss", "loss_low", "loss_high", "loss_n"]
    wide = pd.DataFrame(map(tuple, losses.values()), list(losses), columns)
    return {"table": table.join(wide, on="policy"), "summary": summary}
