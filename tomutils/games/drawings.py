"""How each figure of notebooks 04 and 04a is drawn from its saved numbers."""

from tomutils.games import figures
from tomutils.saved import Drawing

DRAWINGS = {
    "fig_prompts": Drawing(lambda s: figures.prompts(s.table), beside=True),
    "fig_rps_always_rock": Drawing(lambda s: figures.always_rock(s.table), ("agent",)),
    "fig_action_names": Drawing(lambda s: figures.action_names(s.table, s.model)),
    "fig_curriculum": Drawing(lambda s: figures.curriculum(s.table, s.title)),
    "fig_scaling": Drawing(lambda s: figures.scaling(s.table, chance=1)),
}
