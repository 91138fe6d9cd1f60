"""The figures of notebooks 01 to 01c."""

from matplotlib.figure import Figure

from tomutils.lookback.figures.layers import (
    comparison_figure,
    curves_figure,
    map_figure,
    paper_peak,
    paper_window,
)
from tomutils.lookback.figures.overviews import (
    alignment_figure,
    emergence_figure,
    heads_figure,
    timeline_figure,
    transfer_figure,
)
from tomutils.report import plots
from tomutils.report.findings import claims
from tomutils.report.saved import Drawing, Saved


def _curves(saved: Saved) -> Figure:
    shaded, peak = paper_window(saved.stem.name), paper_peak(saved.stem.name)
    return curves_figure(saved.title, saved.table, shaded, saved.xlabel or "Layer", peak)


def _timeline(saved: Saved) -> Figure:
    table = saved.table
    labels = table.get("label", table.experiment.str.replace("_", " "))
    return timeline_figure(table, dict(zip(table.experiment, labels, strict=True)))


_TABLES = ["behaviour", "own_accuracy"]
_SUBJECT = ("subject",)
_MAP = Drawing(lambda s: map_figure(s.title, s.table), beside=True)
_HEADS = Drawing(lambda s: alignment_figure(s.title, s.table), beside=True)
_COMPARISON = Drawing(lambda s: comparison_figure(s.title, s.table), _SUBJECT)

# How `tomutils redraw` draws each figure from its saved numbers.
DRAWINGS = {
    **dict.fromkeys(claims("lookback").index.drop(_TABLES), Drawing(_curves, _SUBJECT)),
    **dict.fromkeys(["mediation_character", "mediation_object", "mediation_state"], _MAP),
    **dict.fromkeys(["head_alignment_query", "head_alignment_value"], _HEADS),
    **dict.fromkeys(["other_models", "three_characters"], _COMPARISON),
    "own_map": Drawing(lambda s: plots.effect_map(s.table, s.title), beside=True),
    "heads": Drawing(lambda s: heads_figure(s.table), beside=True),
    "subspace_transfer": Drawing(lambda s: transfer_figure(s.table), beside=True),
    "timeline": Drawing(_timeline, beside=True),
    "emergence": Drawing(lambda s: emergence_figure(s.table, s.model)),
}
