"""What happened in each figure, in a sentence or two."""

import pandas as pd

from tomutils.ood.labels import AT_ANSWER, CAUSAL_PROBE, SIMULATION
from tomutils.ood.task import ID
from tomutils.report.sentences import counted, joined

SETS = ["task", "setting"]


def search(tried: pd.DataFrame) -> str:
    best = tried.dropna(subset="iia").sort_values("iia", kind="stable").groupby("task").tail(1)
    sites = joined(
        f"{row.iia:.0%} in {row.task} ({row.token} token, layer {row.layer:.0f})"
        for row in best.iloc[::-1].itertuples()
    )
    return sites and f"At the best site, a swap gives the predicted answer on {sites}."


def main(table: pd.DataFrame) -> str:
    aucs = table.pivot_table("auc", SETS, "method")
    rivals = aucs.drop(columns=[SIMULATION, AT_ANSWER], errors="ignore")
    if SIMULATION not in aucs or rivals.columns.empty:
        return ""
    ahead = (aucs[SIMULATION] > rivals.max(axis=1)).sum()
    told = f"Simulation beats confidence and the probe on {ahead} of {counted(len(aucs), 'shift')}."
    if AT_ANSWER in aucs:
        ours, control = aucs[SIMULATION].mean(), aucs[AT_ANSWER].mean()
        told += f" Over all {len(aucs)}, its mean AUC is {ours:.2f} at the variable, and "
        told += f"{control:.2f} at the last token."
    return told


def calibration(errors: pd.DataFrame) -> str:
    means = errors.groupby(["scores", "prompts"], sort=False).ece.mean()
    off = joined(f"{ece:.2f} ({scores}, {prompts})" for (scores, prompts), ece in means.items())
    return f"On average over the methods, a score misses the true share of right answers by {off}."


def selective_risk(table: pd.DataFrame) -> str:
    known = table.dropna(subset="risk")
    known = known[known.groupby(SETS).method.transform("nunique") == known.method.nunique()]
    if known.empty:
        return ""
    half = known.coverage.iloc[(known.coverage - 0.5).abs().argmin()]
    whole, kept = (known[known.coverage == at].groupby("method").risk.mean() for at in (1, half))
    return (
        f"Keeping the {half:.0%} of answers that a method trusts most takes the mean error rate "
        f"from {whole[kept.idxmin()]:.0%} to {kept.min():.0%} at best, with “{kept.idxmin()}”."
    )


def iia_vs_auc(table: pd.DataFrame) -> str:
    told = []
    for task, rows in table.dropna(subset=["iia", "auc"]).groupby("task", sort=False):
        better = rows.iia > rows.iia.median()
        if better.any():
            told.append(
                f"In {task}, the better half of the sites give a mean AUC of "
                f"{rows.auc[better].mean():.2f}, and the rest {rows.auc[~better].mean():.2f}."
            )
    return " ".join(told)


def location_auc(table: pd.DataFrame) -> str:
    told = []
    for name in (CAUSAL_PROBE, SIMULATION):
        rows = table[table.features == name].dropna(subset="auc")
        # Each shift is set against its own task, so that both means weigh the tasks alike.
        both = rows[rows.setting == ID].merge(rows[rows.setting != ID], on="task")
        if len(both):
            told.append(f"from {both.auc_x.mean():.2f} to {both.auc_y.mean():.2f} for “{name}”")
    return f"Under shift, the mean AUC goes {joined(told)}." * bool(told)
