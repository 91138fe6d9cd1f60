"""The names of the curves over layers, and the windows in which they are high."""

import pandas as pd

from tomutils.report.stats import stretches

FULL, SUBSPACE, CONTROL = "full residual", "subspace", "control donor"
THRESHOLD = 0.75  # the IIA that puts a layer in a window, for the paper's curves and ours
MIN_PAIRS = 10  # to describe a curve at all
JUDGED_HEADS = 16  # how many are ablated for the verdict on heads


def window(curve: pd.DataFrame) -> list[tuple[int, int]]:
    """The first and last layer of each stretch of the curve at or above the threshold."""
    curve = curve.sort_values("layer")
    return stretches(curve.layer[curve.iia >= THRESHOLD].tolist(), curve.layer.tolist())
