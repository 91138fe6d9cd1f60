import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from tomutils.report import plots


def test_a_saved_figure_keeps_its_pale_bands_apart_and_its_other_colours_near():
    figure = Figure((6, 3))
    bands, cells = figure.subplots(1, 2)
    for k, colour in enumerate(plots.PALETTE):
        bands.fill_between([0, 1], k, k + 1, color=colour, alpha=0.15)
        bands.plot([0, 1], [k, k + 1], color=colour)
    cells.imshow(np.random.default_rng(0).random((30, 30)))
    whole = io.BytesIO()
    figure.savefig(whole, format="png", dpi=130)
    true, saved = (
        np.asarray(Image.open(png).convert("RGB"), int)
        for png in (whole, io.BytesIO(plots.png_of(figure)))
    )
    for k in range(len(plots.PALETTE)):
        x, y = bands.transData.transform((0.8, k + 0.3)) * 130 / figure.dpi
        assert (saved[-int(y), int(x)] == true[-int(y), int(x)]).all()
    assert np.abs(saved - true).max() < 32
