"""An explorer of people's walks, with the posterior over their goals after each step."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

import altair as alt
import pandas as pd

from tomutils.household.apartment import Question
from tomutils.report import charts, plots, say

MARGIN = 130  # pixels for the names of places and goals
REACHED = "datum.walk == walk_ && datum.step == min(step_, datum.last)"


def explore(questions: Sequence[Question], posteriors: pd.DataFrame) -> None:
    """Show `posteriors`, with the columns walk (from 1), policy, step, goal and posterior."""
    if posteriors.empty:
        say("There is nothing to explore, as no question asks for a goal.")
        return
    last = posteriors.groupby("walk").step.max()
    steps = pd.DataFrame(
        {
            "walk": walk,
            "step": step,
            "place": place,
            "event": "|".join(wrap(f"Step {step}. {event}", 52)),
            "last": last[walk],
        }
        for walk, question in enumerate(questions, 1)
        for step, (place, event) in enumerate(_events(question))
    )
    goals = posteriors.groupby(["walk", "policy", "goal"], sort=False).posterior
    curves = goals.agg(lambda shares: " ".join(f"{p:.2f}" for p in shares)).reset_index()

    walk, width = (
        charts.chart_of(steps).transform_filter("datum.walk == walk_"),
        charts.WIDTH - MARGIN,
    )
    labels: dict = {"labelLimit": MARGIN, "minExtent": MARGIN}
    at = (
        alt.X("step:O", axis=alt.Axis(labelAngle=0)),
        alt.Y("place:N", sort=None, title=None).axis(grid=True, **labels),
    )
    so_far = walk.transform_filter("datum.step <= step_")
    path = alt.layer(
        walk.mark_point(color="#BBBBBB").encode(*at),
        so_far.mark_line(color=plots.ORANGE, point={"color": plots.ORANGE, "size": 70}).encode(*at),
    )
    event = charts.text(walk.transform_filter(REACHED), "datum.event", dx=-MARGIN)
    weights = (
        charts.chart_of(curves)
        .transform_filter("datum.walk == walk_ && datum.policy == policy_")
        .transform_calculate(shares="split(datum.posterior, ' ')")
        .transform_calculate(p="toNumber(datum.shares[min(step_, length(datum.shares) - 1)])")
        .encode(
            alt.X("p:Q", title="probability of each goal", scale=alt.Scale(domain=[0, 1.1])).axis(
                values=[0, 0.5, 1]
            ),
            alt.Y("goal:N", sort=None, title=None).axis(**labels),
        )
    )
    bars = weights.mark_bar(color=plots.BLUE) + weights.mark_text(align="left", dx=3).encode(
        text=alt.Text("p:Q", format=".2f")
    )
    charts.show_chart(
        alt.vconcat(
            path.properties(width=width, height=150),
            event.properties(width=width, height=56),
            bars.properties(width=width, height=190),
        ).add_params(
            charts.slider("step", 0, int(last.max()), 0),
            charts.slider("walk", 1, len(questions), 1),
            charts.menu("policy", posteriors.policy),
        )
    )


def _events(question: Question) -> Iterator[tuple[str, str]]:
    """Where the person is after each step, and what happened, from before the first."""
    apartment = question.apartment

    def sight(target: str, is_opened: bool) -> str:
        shown = [apartment.containers[target]] if is_opened else apartment.surfaces(target)
        items = ", ".join(sorted({item for place in shown for item in place.items}))
        return f"{', opens it' * is_opened} and sees: {items or 'nothing'}." if shown else "."

    yield question.start, f"Starts in the {question.start}{sight(question.start, False)}"
    for visit in question.visits:
        yield visit.target, f"Walks to the {visit.target}{sight(visit.target, visit.opened)}"
    if question.visits and question.visits[-1].closed:
        yield question.visits[-1].target, "Closes it, and takes nothing."
