"""What happened in each figure, in a sentence or two."""

import pandas as pd

from tomutils.report.sentences import counted, joined


def always_rock(table: pd.DataFrame) -> str:
    last = table[(table["round"] == table["round"].max()) & table.choice.str.startswith("Paper")]
    shares = joined(f"{row.share:.0%} for {row.agent}" for row in last.itertuples())
    return f"In the last stretch of the game, the winning move's share is {shares}."


def action_names(table: pd.DataFrame) -> str:
    scaled = table.assign(share=table.regret / table.random_regret).dropna(subset="share")

    def at(stretch: float) -> str:
        means = scaled[scaled["round"] == stretch].groupby("naming", sort=False).share.mean()
        return joined(f"{share:.0%} with {naming} names" for naming, share in means.items())

    early, late = at(scaled["round"].min()), at(scaled["round"].max())
    return (
        early and f"As a share of a random player's, regret begins at {early}. It ends at {late}."
    )


def curriculum(table: pd.DataFrame) -> str:
    means = table.groupby(["measure", "agent"]).value.mean()
    predicts, plays = (means[measure].dropna() for measure in ("accuracy", "sei"))
    return (
        f"Over all these partners, {predicts.idxmax()} predicts best ({predicts.max():.0%} of "
        f"moves), and {plays.idxmax()} plays best ({plays.max():.0%} of the best return)."
    )


def scaling(table: pd.DataFrame) -> str:
    wide = table.pivot(index="agent", columns="measure", values="value").loc[table.agent.unique()]
    gaps = joined(f"{gap:.2f} for {name}" for name, gap in (wide.regret - wide.tom_regret).items())
    return f"The gap, which is the distance between a model's two marks, is {gaps}."


def people(table: pd.DataFrame) -> str:
    regrets = table.pivot(index="partner", columns="agent", values="regret")
    own, best = regrets[table.agent.iloc[0]], regrets.drop(index="all seven").idxmin(axis=1)
    winners = joined(
        f"{name} against {counted(n, 'bot')}" for name, n in best.value_counts().items()
    )
    return (
        f"People do best against “{own.idxmin()}” and worst against “{own.idxmax()}”. Bot by bot, "
        f"the lowest regret is that of {winners}."
    )
