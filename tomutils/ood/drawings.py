"""How each figure of notebooks 02 and 02a is drawn from its saved numbers."""

from tomutils.ood import calibration, locations, risk, sites
from tomutils.saved import Drawing

_PANELS = ("task", "subject")

DRAWINGS = {
    "fig_calibration": Drawing(lambda s: calibration.figure(s.items, s.table), beside=True),
    "fig_iia_vs_auc": Drawing(lambda s: sites.figure(s.table), _PANELS),
    "fig_location_auc": Drawing(lambda s: locations.figure(s.table), _PANELS),
    "fig_selective_risk": Drawing(lambda s: risk.figure(s.table), _PANELS),
}
