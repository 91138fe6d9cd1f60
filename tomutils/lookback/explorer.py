"""An explorer of single patches: both stories, and the answers before and after at each layer."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

import altair as alt
import pandas as pd

from tomutils.lookback.curves import FULL
from tomutils.lookback.experiment import Experiment, Pair
from tomutils.lookback.spans import Encoded
from tomutils.lookback.sweeps import Sweep
from tomutils.report import charts, plots, say

PAIRS = 6  # the first of each experiment, whatever their results
COLUMNS, LETTER, LINE = 55, 7.2, 17  # of a story; a letter's width and a line's height in pixels
PATCHED, FROZEN = "patched", "frozen"
OUTCOMES = {
    "no change": "#CCCCCC",
    "as expected": plots.GREEN,
    "the donor's answer": plots.PURPLE,
    "something else": plots.VERMILION,
}
CHOSEN = "datum.experiment == experiment_ && datum.pair == pair_"


def explore(experiments: Mapping[str, tuple[Experiment, Sweep]]) -> None:
    """Show the first pairs of each named experiment, with the trials of one subject's sweep."""
    words, trials = [], []
    for name, (experiment, sweep) in experiments.items():
        patched = sweep.trials[sweep.trials.series == FULL]
        for number, pair in enumerate(sweep.selection.pairs[:PAIRS]):
            place = {"experiment": name, "pair": number + 1}
            words += [place | row for row in _stories(pair, experiment)]
            rows = patched[patched.pair == number]
            trials.append(
                rows.assign(**place, outcome=[_outcome(pair, said) for said in rows.said])
            )
    if not trials:
        say("There is nothing to explore, as no pair was solved.")
        return
    first = next(iter(experiments.values()))[1]
    table = pd.concat(trials)[
        ["experiment", "pair", "layer", "original", "said", "expected", "outcome"]
    ]
    charts.show_chart(_chart(pd.DataFrame(words), table, first))


def _outcome(pair: Pair, said: str) -> str:
    answers = (
        pair.original.question.answer,
        pair.expected,
        pair.counterfactual.question.answer,
        said,
    )
    return list(OUTCOMES)[answers.index(said)]


def _stories(pair: Pair, experiment: Experiment) -> Iterator[dict]:
    """Both stories as runs of letters, each with its line, its column and any mark."""
    targets, sources = pair.patched
    frozen, line = pair.original.tokens(*experiment.frozen), 0
    for title, story, marks in [
        ("THE DONOR", pair.counterfactual, {PATCHED: sources}),
        ("THE ORIGINAL", pair.original, {FROZEN: frozen, PATCHED: targets}),
    ]:
        heading = f"{title}, whose answer is {story.question.answer}"
        yield {"line": line, "column": 0, "letters": heading, "mark": "title"}
        by_letter = _marks_by_letter(story, marks)
        for row in re.finditer(rf"\S.{{0,{COLUMNS - 1}}}(?=\s|$)|\S{{{COLUMNS}}}", story.text):
            line += 1
            for mark, run in groupby(range(*row.span()), by_letter.get):
                start, *_ = places = list(run)
                letters = story.text[start : places[-1] + 1]
                column = start - row.start() + len(letters) - len(letters.lstrip())
                if letters.strip():
                    yield {
                        "line": line,
                        "column": column,
                        "letters": letters.strip(),
                        "mark": mark or "plain",
                    }
        line += 2


def _marks_by_letter(story: Encoded, marks: Mapping[str, Collection[int]]) -> dict[int, str]:
    """The mark of each letter of `story.text` that lies in a marked token."""
    start = story.prompt.text.rfind(story.text)
    return {
        letter - start: mark
        for mark, tokens in marks.items()
        for token in tokens
        for letter in range(*story.prompt.offsets[token])
    }


def _chart(words: pd.DataFrame, trials: pd.DataFrame, sweep: Sweep) -> alt.TopLevelMixin:
    runs = (
        charts.chart_of(words)
        .transform_filter(CHOSEN)
        .transform_calculate(
            x=f"datum.column * {LETTER}",
            end=f"(datum.column + length(datum.letters)) * {LETTER}",
            y=f"datum.line * {LINE}",
        )
    )
    at = {"x": alt.X("x:Q", scale=None), "y": alt.Y("y:Q", scale=None)}
    fills = alt.Scale(domain=[PATCHED, FROZEN], range=[plots.ORANGE, plots.SKY])
    stories = alt.layer(
        runs.transform_filter(f"datum.mark == '{PATCHED}' || datum.mark == '{FROZEN}'")
        .mark_bar(size=LINE - 2, orient="horizontal", xOffset=-1, x2Offset=1)
        .encode(
            **at,
            x2="end:Q",
            fill=alt.Fill("mark:N", scale=fills, title=None).legend(orient="bottom"),
        ),
        runs.mark_text(
            align="left",
            font="monospace",
            fontSize=12,
            fontWeight={"expr": "datum.mark == 'title' ? 'bold' : 'normal'"},
        ).encode(**at, text="letters:N"),
    ).properties(height=LINE * int(words.line.max()))

    answers = charts.chart_of(trials).transform_filter(CHOSEN)
    layers = alt.X(
        "layer:O", title=f"layer of {sweep.subject}", axis=alt.Axis(labelAngle=0, labelOverlap=True)
    )
    layers = layers.scale(domain=list(range(sweep.n_layers)))
    colours = alt.Scale(domain=list(OUTCOMES), range=list(OUTCOMES.values()))
    strip = answers.mark_rect(strokeWidth=2).encode(
        layers,
        color=alt.Color("outcome:N", scale=colours, title=None).legend(orient="bottom"),
        stroke=alt.condition("datum.layer == layer_", alt.value("black"), alt.value(None)),
        tooltip=["layer:O", "said:N"],
    )
    nearest = answers.transform_calculate(distance="abs(datum.layer - layer_)")
    nearest = nearest.transform_window(rank="row_number()", sort=[{"field": "distance"}])
    sentence = charts.text(
        nearest.transform_filter("datum.rank == 1"),
        "'Before the patch it says “' + datum.original + '”.|After it, at layer ' + datum.layer"
        " + (datum.distance ? ' (nearest measured)' : '') + ', “' + datum.said"
        " + '”.|The hypothesis expects “' + datum.expected + '”.'",
    )
    return (
        alt.vconcat(stories, sentence.properties(height=44), strip.properties(height=22))
        .add_params(
            charts.menu("experiment", trials.experiment),
            charts.slider("pair", 1, int(trials.pair.max()), 1),
            charts.slider("layer", 0, sweep.n_layers - 1, sweep.best_layer or 0),
        )
        .resolve_scale(color="independent", fill="independent")
    )
