"""Where in the model a correctness probe reads, and whether that survives a shift."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.ood.answers import residuals_at
from tomutils.ood.case import FOLDS, Case
from tomutils.ood.figures import setting_panels
from tomutils.ood.metrics import interval, resampled_auc
from tomutils.ood.predictors import (
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    SIMULATION,
    correctness_probe,
)
from tomutils.ood.tables import cells, named
from tomutils.ood.task import TOKENS

AT_SITE = {CAUSAL_PROBE: "P", BACKGROUND_PROBE: "X", SIMULATION: "*"}  # with their markers
COLUMNS = ["task", "setting", "subject", "features", "layer", "auc", "low", "high", "n", "problem"]


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """A probe on the whole residual at each token and layer, and three methods at the site."""
    rows = []
    for case in cases:
        places = [(token, layer) for token in TOKENS for layer in case.subject.layers]
        folds = [] if case.problem else [case.predictor(fold, None) for fold in range(FOLDS)]
        probes = {
            (token, layer): [
                correctness_probe(
                    [partial(residuals_at, token=token, layer=layer)], p.train, p.validation
                )
                for p in folds
            ]
            for token, layer in places
        }
        for _, setting in cells([case]):
            if problem := case.why_unscored(setting):
                rows.append(named(case, setting) | {"n": 0, "problem": problem})
                continue
            scored, tests = case.scored(setting).copy(), case.balanced(case.sample(setting))
            labels = {method: (method, case.site.layer) for method in AT_SITE}
            for (token, layer), own in probes.items():
                labels[name := f"{token} {layer}"] = (f"probe, whole {token} token", layer)
                scored[name] = [
                    s for probe, test in zip(own, tests, strict=True) for s in probe(test)
                ]
            draws = resampled_auc(scored, list(labels)).dropna(axis=1)
            for name in draws:
                values = [*labels[name], *interval(draws[name]), len(scored), ""]
                rows.append(named(case, setting) | dict(zip(COLUMNS[3:], values, strict=True)))
    return pd.DataFrame(rows, columns=COLUMNS)


def figure(found: pd.DataFrame) -> Figure:
    drawn, panels = setting_panels("Which features predict correctness?", found)
    for ax, own in panels:
        for token, colour, marker in zip(
            TOKENS, (plots.SKY, plots.GREY, plots.BLUE), "^so", strict=True
        ):
            name = f"probe, whole {token} token"
            if not (line := own[own.features == name]).empty:
                plots.curve(ax, line, "layer", "auc", name, color=colour, marker=marker)
        colours = (plots.VERMILION, plots.PURPLE, plots.GREEN)
        for nudge, (name, colour) in enumerate(zip(AT_SITE, colours, strict=True), -1):
            point = own[own.features == name].assign(x=lambda t, by=nudge: t.layer + 0.6 * by)
            plots.points(ax, point, "x", "auc", name, color=colour, marker=AT_SITE[name], ms=8)
        if own.features.nunique() == 1:
            ax.text(0.03, 0.04, "No probe: too few errors in training", transform=ax.transAxes)
        ax.axhline(0.5, color=plots.GREY, linestyle=":", label="chance")
        ax.set(xlabel="Layer", ylabel="AUC", ylim=(0, 1.06))
        ax.set_xlim(found.layer.min() - 1.5, found.layer.max() + 1.5)
        ax.locator_params(axis="x", integer=True)
    plots.shared_legend(drawn, columns=4)
    return drawn
