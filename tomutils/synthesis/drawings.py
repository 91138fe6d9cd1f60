"""How each figure of notebook 06 is drawn from its saved numbers."""

from tomutils.saved import Drawing
from tomutils.synthesis import figures

DRAWINGS = {
    "fig_pointer_predicts_errors": Drawing(lambda s: figures.pointer_errors(s.table), ("subject",)),
    "fig_report_card": Drawing(lambda s: figures.report_card(s.table, s.model), bars="measure"),
}
