"""Whether a site that holds the variable better also predicts errors better."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from tomutils import plots
from tomutils.exhibits import Finding
from tomutils.ood import tables, verdicts
from tomutils.ood.case import Case
from tomutils.ood.controls import iia_columns, simulation_auc
from tomutils.ood.figures import setting_panels
from tomutils.ood.task import ID

FEWEST_SITES = 6


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """Each site of the search: its IIA, and its AUC on the first setting that has errors."""
    rows = []
    for case in cases:
        if not (sets := tables.scorable([case])):
            rows.append(tables.named(case, ID) | {"n": 0, "problem": case.why_unscored(ID)})
            continue
        setting = sets[0][1]
        with case.holding():
            for site, (alignment, iia) in case.tries.items():
                auc = simulation_auc(case, alignment, [setting])
                rows.append(tables.named(case, setting) | vars(site) | iia_columns(iia) | auc)
    columns = "task setting subject token layer dimension iia iia_low iia_high iia_n auc low high n"
    return pd.DataFrame(rows, columns=[*columns.split(), "problem"])


def figure(found: pd.DataFrame) -> Figure:
    title = "A better site, a better predictor?"
    drawn, panels = setting_panels(title, found, size=(4.8, 3.8))
    for ax, own in panels:
        for token, colour, marker in (("focus", plots.SKY, "^"), ("last", plots.BLUE, "o")):
            style = {"color": colour, "marker": marker, "ms": 6}
            plots.points(ax, own[own.token == token], "iia", "auc", f"{token} token", **style)
        ax.axhline(0.5, color=plots.GREY, linestyle=":", label="chance")
        ax.set(xlabel="IIA on validation", ylabel="AUC of simulation", xlim=(-0.03, 1.03))
        ax.set_ylim(min(0.3, own.low.min()), 1.06)
    plots.shared_legend(drawn, columns=3)
    return drawn


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """By Spearman's correlation in each task, with its one-sided p-value."""
    scored, parts, tests = found[found.n > 0], [], []
    for task, own in scored.groupby("task", sort=False):
        if len(own) >= FEWEST_SITES and own.iia.nunique() > 1 and own.auc.nunique() > 1:
            tests.append(test := spearmanr(own.iia, own.auc, alternative="greater"))
            parts.append(f"{task} {test.statistic:.2f} (p = {test.pvalue:.2g}, {len(own)} sites)")
    if not tests:
        return Finding("inconclusive", "too few sites that differ", 0, verdicts.subjects(cases))
    verdict = "inconclusive"
    if all(test.pvalue < 0.05 for test in tests):
        verdict = "reproduced"
    elif all(test.statistic <= 0 for test in tests):
        verdict = "not reproduced"
    n, value = int(scored.groupby("task").n.first().sum()), "; ".join(parts)
    return Finding(
        verdict, f"rank correlation of IIA and AUC: {value}", n, verdicts.subjects(cases)
    )
