"""How each figure of notebooks 01 to 01f is drawn from its saved numbers."""

from matplotlib.figure import Figure

from tomutils.exhibits import claims
from tomutils.lookback import figures
from tomutils.lookback.emergence import emergence_figure
from tomutils.lookback.heads import alignment_figure
from tomutils.lookback.timeline import timeline_figure
from tomutils.saved import Drawing, Saved


def _curves(saved: Saved) -> Figure:
    shaded = figures.paper_window(saved.stem.name)
    return figures.curves_figure(saved.title, saved.table, shaded, saved.xlabel or "Layer")


def _timeline(saved: Saved) -> Figure:
    table = saved.table
    labels = table.get("label", table.experiment.str.replace("_", " "))
    return timeline_figure(table, dict(zip(table.experiment, labels, strict=True)))


_SUBJECT = ("subject",)
_MAP = Drawing(lambda s: figures.map_figure(s.title, s.table), beside=True)
_HEADS = Drawing(lambda s: alignment_figure(s.title, s.table), beside=True)
_COMPARISON = Drawing(lambda s: figures.comparison_figure(s.title, s.table), _SUBJECT)

DRAWINGS = {
    **dict.fromkeys(claims("lookback").index.drop("behaviour"), Drawing(_curves, _SUBJECT)),
    **dict.fromkeys(["mediation_character", "mediation_object", "mediation_state"], _MAP),
    **dict.fromkeys(["head_alignment_query", "head_alignment_value"], _HEADS),
    **dict.fromkeys(["other_models", "three_characters"], _COMPARISON),
    "timeline": Drawing(_timeline, beside=True),
    "emergence": Drawing(lambda s: emergence_figure(s.table, s.model)),
}
