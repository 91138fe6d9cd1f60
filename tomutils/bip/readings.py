"""What happened in each figure, in a sentence or two."""

import pandas as pd

from tomutils.report.sentences import counted, joined

FADED = 0.01


def posterior(goals: pd.DataFrame) -> str:
    last = goals[goals.step == goals.step.max()]
    left = last.hypothesis[last.posterior > FADED]
    return (
        f"After {counted(last.step.iloc[0], 'step')}, the walk has ruled out "
        f"{len(last) - len(left)} of the {len(last)} goals. It leaves {joined(left)}."
    )


def by_length(table: pd.DataFrame) -> str:
    lines = table.sort_values("steps", kind="stable").groupby("policy", sort=False).accuracy
    ends = joined(f"{own.iloc[0]:.0%} to {own.iloc[-1]:.0%} for “{name}”" for name, own in lines)
    return f"From {table.steps.min()} walks to {table.steps.max()}, accuracy goes from {ends}."


def forms(table: pd.DataFrame) -> str:
    sentences = []
    for form, own in table.groupby("form", sort=False):
        means = own.groupby("policy", sort=False).accuracy.mean().tail(3)
        scores = joined(f"“{name}” scores {accuracy:.0%}" for name, accuracy in means.items())
        sentences.append(f"With {form}, {scores}.")
    return " ".join([*sentences, "These are means over the tuning runs."])


def shift(table: pd.DataFrame) -> str:
    first, last = table.loc[table.step.idxmin()], table.loc[table.step.idxmax()]
    return (
        f"Guidance moves an action's log-probability by {first.change:.1f} on average at step "
        f"{first.step:.0f}, and by {last.change:.1f} at step {last.step:.0f}."
    )


def concepts(table: pd.DataFrame) -> str:
    names = {False: "While the goal is unseen", True: "Once it has been seen"}
    return " ".join(
        f"{names[bool(seen)]}, items get "
        f"{joined(f'{row.share:.0%} from {row.model}' for row in rows.itertuples())}."
        for seen, rows in table[table.concept == "item"].groupby("goal_seen")
    )


def theorem(table: pd.DataFrame) -> str:
    last = table[table.steps == table.steps.max()]
    guided, unguided, to_gradient, _ = last.value
    return (
        f"After {last.steps.iloc[0]} steps, guidance leaves the model "
        f"{'nearer to' if guided < unguided else 'no nearer to'} the directly tuned one. The "
        f"cosine that the theorem takes to be 1 is {to_gradient:.2f}."
    )
