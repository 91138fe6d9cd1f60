"""How each figure of notebooks 03 to 03b is drawn from its saved numbers."""

from matplotlib.figure import Figure

from tomutils.bip import figures
from tomutils.bip.parser import parse
from tomutils.saved import Drawing, Saved


def _posterior(saved: Saved) -> Figure:
    (story,), is_goal = saved.items.itertuples(), saved.table.about == "goal"
    goals, beliefs = saved.table[is_goal], saved.table[~is_goal]
    return figures.posterior(parse(story.question), goals, beliefs, story.goal)


DRAWINGS = {
    "fig_posterior": Drawing(_posterior, beside=True),
    "fig_steps": Drawing(lambda s: figures.by_length(s.table)),
    "fig_shift": Drawing(lambda s: figures.shift(s.table, s.model)),
    "fig_concepts": Drawing(lambda s: figures.concepts(s.table), bars="model"),
    "fig_theorem": Drawing(lambda s: figures.theorem(s.table, s.title)),
}
