"""Whether a site that holds the variable better also predicts errors better."""

from collections.abc import Sequence

import pandas as pd
from scipy.stats import pearsonr

from tomutils.ood import tables, verdicts
from tomutils.ood.case import Case
from tomutils.ood.controls import iia_columns, simulation_auc
from tomutils.ood.task import ID
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, bracketed

FEWEST_SITES = 6


def table(cases: Sequence[Case]) -> pd.DataFrame:
    """For each site of the search, its IIA, and its AUC on the first setting that has errors."""
    rows = []
    for case in cases:
        if not (test_sets := tables.scorable([case])):
            rows.append(tables.named(case, ID) | {"n": 0, "problem": case.why_unscored(ID)})
            continue
        setting = test_sets[0][1]
        with case.holding():
            for site, (alignment, iia) in case.tries.items():
                auc = simulation_auc(case, alignment, [setting])
                rows.append(tables.named(case, setting) | vars(site) | iia_columns(iia) | auc)
    columns = "task setting subject token layer dimension iia iia_low iia_high iia_n auc low high n"
    return pd.DataFrame(rows, columns=[*columns.split(), "problem"])


def finding(found: pd.DataFrame, cases: Sequence[Case]) -> Finding:
    """The verdict on whether AUC rises with IIA, by Spearman's correlation in each task.

    The control pairs each site's IIA with another site's AUC.
    """
    scored, effects, controls = found[found.n > 0], {}, []
    for task, rows in scored.groupby("task", sort=False):
        if len(rows) >= FEWEST_SITES and rows.iia.nunique() > 1 and rows.auc.nunique() > 1:
            effects[task] = _rank_correlation(rows.iia, rows.auc)
            controls.append(_rank_correlation(rows.iia, rows.auc.sample(frac=1, random_state=0)))
    if not effects:
        return Finding("inconclusive", "too few sites that differ", 0, verdicts.subjects(cases))
    parts = [f"{task} {bracketed(rho)} over {rho.n} sites" for task, rho in effects.items()]
    value = f"rank correlation of IIA and AUC: {'; '.join(parts)}"
    n = int(scored.groupby("task").n.first().sum())
    used = {(row.task, row.setting) for row in scored.itertuples() if row.task in effects}
    test_sets = tables.scorable(cases)
    faults = [case.fault(s) for case, s in test_sets if (case.subject.task.name, s) in used]
    rhos = list(effects.values())
    return verdicts.judged_on("fig_iia_vs_auc", cases, rhos, controls, value, n, faults)


def _rank_correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Spearman's correlation, with Fisher's interval on the ranks."""
    result = pearsonr(x.rank(), y.rank())
    low, high = result.confidence_interval()
    return Estimate(result.statistic, low, high, len(x))
