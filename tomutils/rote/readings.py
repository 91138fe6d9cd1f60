"""What happened in each figure, where the notebook does not compare its methods itself."""

import pandas as pd

from tomutils.report.sentences import counted, joined


def per_task(table: pd.DataFrame) -> str:
    method = table.method.iloc[0]
    if (own := table[table.method == method].set_index("task").accuracy.dropna()).empty:
        return ""
    return (
        f"{method} gets nine steps in ten on {(own >= 0.9).sum()} of {counted(len(own), 'task')}. "
        f"It does worst on “{own.idxmin()}”, with {own.min():.0%}."
    )


def curves(table: pd.DataFrame, of: str) -> str:
    lines = table.dropna(subset=of).groupby("method", sort=False)[of]
    form = ".0%" if of == "accuracy" else ".0f"
    ends = joined(f"{own.iloc[0]:{form}} to {own.iloc[-1]:{form}} ({name})" for name, own in lines)
    return ends and f"From one program to {table.programs.max()}, the curves go from {ends}."


def hypotheses(table: pd.DataFrame) -> str:
    by_k = table.dropna(subset="accuracy").groupby(["method", "programs"]).accuracy
    if (spread := by_k.max() - by_k.min()).empty:
        return ""
    return f"The number of programs kept changes accuracy by at most {spread.max():.2f}."


def posterior(table: pd.DataFrame) -> str:
    leaders = table.loc[table.groupby("steps").posterior.idxmax()]
    last = leaders.iloc[-1]
    since = leaders.steps[leaders.program != last.program].max() + 1
    return (
        f"The winner takes the lead for good at step {0 if pd.isna(since) else since:.0f}, and "
        f"ends with {last.posterior:.0%} of the weight."
    )
