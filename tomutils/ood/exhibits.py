"""A function for each exhibit, named after it, which words its table's finding and saves both."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from tomutils.ood import calibration, controls, cost, figures, gains, shortcuts, tables
from tomutils.ood.case import VALIDATION, Case
from tomutils.ood.interchange import Alignment
from tomutils.ood.labels import (
    AT_ANSWER,
    BACKGROUND_PROBE,
    CAUSAL_PROBE,
    CONFIDENCE,
    DISTILLED,
    HEADLINE,
    MEAN,
    PROBE,
    RAW,
    SCALED,
    SIMULATION,
    TOKEN_LOSS,
)
from tomutils.ood.metrics import estimate, resampled_auc
from tomutils.ood.study import Study, subjects
from tomutils.ood.tables import scorable
from tomutils.ood.task import ID
from tomutils.report.findings import Finding
from tomutils.report.stats import Estimate, bracketed, extremes

FEWEST_SITES = 6
RIVALS = CONFIDENCE, PROBE


def table_id_auc(study: Study, table: pd.DataFrame) -> None:
    """Report whether simulation predicts correctness in distribution, on the mean over tasks."""
    cases, draws = _deciding(study.cases), {}
    for case, setting in scorable(cases, shifted=False):
        draws[case.subject.task.name] = resampled_auc(case.scored(setting), [SIMULATION])[
            SIMULATION
        ]
    n = sum(len(case.scored(s)) for case, s in scorable(cases, shifted=False))
    each = ", ".join(f"{task} {bracketed(estimate(auc, n))}" for task, auc in draws.items())
    notes = [
        f"{task} alone shows no signal."
        for task, auc in draws.items()
        if estimate(auc, n).low <= 0.5
    ]
    notes += [f"{row.task} is {row.problem}." for row in table[table.n == 0].itertuples()]
    study.exhibit(
        "table_id_auc",
        table,
        f"simulation AUC {each}",
        n,
        cases=cases,
        effect=estimate(pd.DataFrame(draws).mean(axis=1) - 0.5, n) if n else (),
        faults=_faults(cases, shifted=False),
        note=" ".join(notes),
        trials=tables.scores(study.cases, shifted=False),
        summary=tables.side_by_side(table, "task"),
    )


def table_ood_auc(study: Study, table: pd.DataFrame) -> None:
    """Report whether simulation beats confidence and the probe under shift."""
    scored = table[table.method != AT_ANSWER].dropna(subset="auc")
    best = scored.sort_values("auc", ascending=False, kind="stable").groupby(["task", "setting"])
    wins = best.method.first().map(lambda method: method.partition(",")[0]).value_counts()
    note = "Best of all variants: " + ", ".join(f"{name} on {n}" for name, n in wins.items()) + "."
    for row in table[table.n == 0].itertuples():
        note += f" {row.task} {row.setting} is {row.problem}."
    trials = tables.scores(study.cases, shifted=True)
    summary = tables.side_by_side(table, "task", "setting")
    _beats(study, "table_ood_auc", table, SIMULATION, RIVALS, note, trials=trials, summary=summary)


def fig_main(study: Study) -> None:
    """Report the gains of both of simulation's scores, and of the causal probe, on each shift."""
    trials, methods = (
        tables.scores(study.cases, shifted=True),
        [SIMULATION, TOKEN_LOSS, CAUSAL_PROBE],
    )
    found = gains.beside_paper(gains.table(trials, methods, RIVALS))
    results = [gains.judged(trials, method, RIVALS) for method in methods[:2]]
    value = "; ".join(result["value"] for result in results)
    over_confidence, over_probe = (bracketed(one, "+.2f") for one in results[0]["effect"].values())
    reading = (
        f"on the mean over shifts, simulation by output mapping gains {over_confidence} in AUC "
        f"over confidence, and {over_probe} over the probe"
    )
    figure = figures.gains("Predicting errors under shift", found)
    study.exhibit("fig_main", found, value, len(trials), figure=figure, reading=reading)


def table_gains(study: Study) -> None:
    """Report on how many shifts simulation is clearly ahead of each rival, or behind."""
    trials = tables.scores(study.cases, shifted=True)
    found = gains.table(trials, [SIMULATION], [*RIVALS, AT_ANSWER])
    counts = [
        f"ahead of “{name}” on {(rows.low > 0).sum()} of {len(rows)} shifts, and behind on "
        f"{(rows.high < 0).sum()}"
        for name, rows in found[found.setting != MEAN].groupby("against", sort=False)
    ]
    value, reading = (f"simulation is clearly {'; '.join(part)}" for part in (counts, counts[:1]))
    summary = gains.side_by_side(found)
    study.exhibit("table_gains", found, value, len(trials), summary=summary, reading=reading)


def table_shortcuts(study: Study) -> None:
    """Report on how many test sets the best shortcut matches or beats simulation."""
    found = shortcuts.table(study.cases)

    def value() -> str:
        grid = found[found.n > 0].pivot(index=["task", "setting"], columns="method", values="auc")
        best = grid.drop(columns=[SIMULATION, *shortcuts.STRATA], errors="ignore").max(axis=1)
        ours = grid[SIMULATION]
        return (
            f"the best shortcut matches or beats simulation on {np.sum(best >= ours)} of "
            f"{len(grid)} test sets; mean AUC {best.mean():.2f} against {ours.mean():.2f}"
        )

    summary = tables.side_by_side(found, "task", "setting").set_index("").T.reset_index(names="")
    note = "The shortcuts are fitted on the test set's other folds, and simulation is not."
    n = found[found.method == SIMULATION].n.sum()
    study.exhibit("table_shortcuts", found, value, n, note=note, summary=summary)


def fig_calibration(study: Study) -> None:
    """Report the range of ECE over the methods, on the tasks with enough errors on validation."""
    cases = [case for case in study.cases if not case.why_unscored(VALIDATION)]
    trials = tables.probabilities(cases)
    found = calibration.with_points(calibration.table(trials), trials)

    def value() -> str:
        spans = [
            f"{values.min():.2f} to {values.max():.2f} ({prompts})"
            for prompts, values in found[found.scores == SCALED].groupby("prompts", sort=False).ece
        ]
        return f"once rescaled, the methods' calibration errors are {', and '.join(spans)}"

    n = ((trials.method == HEADLINE[0]) & (trials.scores == RAW)).sum()
    figure = figures.calibration(found)
    study.exhibit("fig_calibration", found, value, n, cases=cases, trials=trials, figure=figure)


def fig_selective_risk(study: Study) -> None:
    """Report the mean error rate when each method keeps half of the answers, and all of them."""
    found = tables.risk(study.cases)

    def value() -> str:
        risks = found.dropna(subset="risk")
        grid = risks.pivot(index=["task", "setting"], columns=["coverage", "method"], values="risk")
        grid = grid.dropna()  # compare the methods on the same test sets
        return (
            f"the error rate over {len(grid)} test sets is {grid[1.0].iloc[:, 0].mean():.2f}, and "
            f"in the half of the answers that a method trusts it runs {extremes(grid[0.5].mean())}"
        )

    n = found.groupby(["task", "setting"]).n.first().sum()
    study.exhibit("fig_selective_risk", found, value, n, figure=figures.selective_risk(found))


def table_method_cost(study: Study) -> None:
    """Report the time that simulation adds, as a multiple of the time of answering."""
    found = cost.table(study.cases)

    def value() -> str:
        ms_per_prompt = found.pivot(index="task", columns="method", values="ms_per_prompt")
        ratios = ms_per_prompt[SIMULATION] / ms_per_prompt[cost.ANSWERING]
        return (
            f"simulation adds {ratios.min():.2f} to {ratios.max():.2f} times the cost of answering"
        )

    summary = found.drop(columns="n").astype({"ms_per_prompt": str})
    note = "Times depend on the machine and on its load."
    n = found[found.method == cost.ANSWERING].n.sum()
    study.exhibit("table_method_cost", found, value, n, note=note, summary=summary)


def table_distilled(study: Study) -> None:
    """Report distilled simulation's mean AUC under shift and its time, against the others'."""
    found = cost.distilled(study.cases)

    def value() -> str:
        shifted = found[(found.setting != ID) & (found.n > 0)]
        auc, ms = (shifted.groupby("method")[column].mean() for column in ("auc", "ms_per_prompt"))
        return (
            f"mean AUC under shift {auc[DISTILLED]:.2f}, against {auc[SIMULATION]:.2f} for "
            f"simulation and {auc[CONFIDENCE]:.2f} for confidence; {ms[DISTILLED]:.1f} ms a "
            f"prompt, against {ms[SIMULATION]:.1f}"
        )

    summary = tables.side_by_side(found, "task", "setting")
    note = "All three are those of the first fold. Times are beyond the cost of answering."
    n = found[(found.setting != ID) & (found.method == DISTILLED)].n.sum()
    study.exhibit("table_distilled", found, value, n, note=note, summary=summary)


def fig_location_auc(study: Study, locations: pd.DataFrame) -> None:
    """Report whether a probe on the variable beats one on the background under shift."""
    found = gains.table(
        tables.scores(study.cases, shifted=True), [CAUSAL_PROBE], [BACKGROUND_PROBE]
    )
    figure = figures.gains("Which features predict correctness?", found)
    table = pd.concat([found, locations], ignore_index=True)
    _beats(study, "fig_location_auc", table, CAUSAL_PROBE, [BACKGROUND_PROBE], figure=figure)


def fig_iia_vs_auc(study: Study, cases: Sequence[Case]) -> None:
    """Report whether AUC rises with IIA, by Spearman's correlation in each task."""
    found = controls.sites(cases)
    figure = figures.iia_vs_auc(found)
    scored, effects = found[found.n > 0], {}
    for task, rows in scored.groupby("task", sort=False):
        if len(rows) >= FEWEST_SITES and rows.iia.nunique() > 1 and rows.auc.nunique() > 1:
            effects[task] = _rank_correlation(rows.iia, rows.auc)
    if not effects:
        finding = Finding("untestable", "too few sites that differ", 0, subjects(cases))
        study.report.save("fig_iia_vs_auc", found, finding, figure=figure)
        return
    parts = [f"{task} {bracketed(rho)} over {rho.n} sites" for task, rho in effects.items()]
    value = f"rank correlation of IIA and AUC: {'; '.join(parts)}"
    n = scored.groupby("task").n.first().sum()
    used = {(row.task, row.setting) for row in scored.itertuples() if row.task in effects}
    test_sets = scorable(cases)
    faults = [case.fault(s) for case, s in test_sets if (case.subject.task.name, s) in used]
    study.exhibit(
        "fig_iia_vs_auc",
        found,
        value,
        n,
        cases=cases,
        effect=effects,
        faults=faults,
        figure=figure,
    )


def table_controls(study: Study, subspaces: dict[str, Callable[[Case], Alignment]]) -> None:
    """Report each subspace's decodability, IIA and AUC under shift, as means over the tasks."""
    found = controls.table(study.cases, subspaces)
    shifted = found[(found.setting != ID) & (found.n > 0)]
    means = shifted.groupby("subspace", sort=False)[["decodability", "iia", "auc"]].mean()
    value = "mean decodability, IIA and AUC under shift: " + "; ".join(
        f"{name} {row.decodability:.2f}, {row.iia:.2f}, {row.auc:.2f}"
        for name, row in means.iterrows()
    )
    note = "These are means over the tasks, each on its first fold."
    n = shifted.groupby("task").n.first().sum()
    reading = f"simulation's AUC under shift runs {extremes(means.auc)}"
    summary = controls.summary(found)
    study.exhibit("table_controls", found, value, n, note=note, summary=summary, reading=reading)


def _beats(
    study: Study,
    slug: str,
    table: pd.DataFrame,
    method: str,
    rivals: Sequence[str],
    note: str = "",
    **shown: Any,
) -> None:
    """Report whether `method` has a higher AUC than each of `rivals`, over the shifts."""
    cases = _deciding(study.cases)
    trials = tables.scores(cases, shifted=True)
    found = gains.judged(trials, method, rivals)
    found["faults"] += _faults(cases, shifted=True)
    study.exhibit(slug, table, n=len(trials), cases=cases, note=note, **found, **shown)


def _faults(cases: Sequence[Case], *, shifted: bool) -> list[str]:
    return [case.fault(setting) for case, setting in scorable(cases, shifted=shifted)]


def _deciding(cases: Sequence[Case]) -> Sequence[Case]:
    """The cases with a pretrained subject, or all if there are none.

    A tuned subject is shown in the tables, but otherwise has no vote.
    """
    return [case for case in cases if not case.is_tuned] or cases


def _rank_correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Spearman's correlation, with Fisher's interval on the ranks."""
    result = pearsonr(x.rank(), y.rank())
    low, high = result.confidence_interval()
    return Estimate(result.statistic, low, high, len(x))
