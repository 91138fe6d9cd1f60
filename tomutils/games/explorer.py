"""An explorer of whole games of rock-paper-scissors: each round's moves, prediction and regret."""

import altair as alt
import pandas as pd

from tomutils.report import charts, plots, say

GAMES, ACROSS, CELL = 3, 20, 17  # of each player and partner; rounds in a row; pixels in a round
LINES = {"their_action": "partner", "predicted_action": "predicted", "action": "played"}
MOVES = {"R": plots.SKY, "P": plots.ORANGE, "S": "#8FD3BC"}
REGRETS = {"none": "#FFFFFF", "a tie's": "#BBBBBB", "a loss's": "#333333"}


def explore(rounds: pd.DataFrame) -> None:
    """Show the first games of each `agent` and `partner` in a table of rounds."""
    rounds = rounds[rounds.groupby(["agent", "partner"]).episode.rank(method="dense") <= GAMES]
    if rounds.empty:
        say("There is no game of rock-paper-scissors to explore.")
        return
    by_game = rounds.groupby(["agent", "partner", "episode"], sort=False)
    games = pd.DataFrame([_game(player, partner, rows) for (player, partner, _), rows in by_game])
    games["game"] = games.groupby(["player", "partner"]).cumcount() + 1
    games["games"] = games.groupby(["player", "partner"]).game.transform("max")
    charts.show_chart(_chart(games, int(rounds["round"].max())))


def _game(player: str, partner: str, rounds: pd.DataFrame) -> dict:
    """One game, with a letter for each round in each of four strings. A dash is a gap."""
    rounds = rounds.set_index("round").reindex(range(1, rounds["round"].max() + 1))
    letters = {name: rounds[name].map(dict(enumerate(MOVES))) for name in LINES}
    letters["regret"] = rounds.regret.round().map(dict(enumerate("012")))  # a bot's 0.85 is a tie's
    summary = f"Regret per step: {rounds.regret.mean():.2f}. "
    if (guesses := rounds.predicted_action.dropna()).empty:
        summary += "No prediction was asked for."
    else:
        summary += f"Moves predicted: {(guesses == rounds.their_action[guesses.index]).mean():.0%}."
    strings = " ".join("".join(line.fillna("-")) for line in letters.values())
    return {"player": player, "partner": partner, "summary": summary, "lines": strings}


def _chart(games: pd.DataFrame, longest: int) -> alt.TopLevelMixin:
    # A player who never met the chosen partner is shown with one that it did meet.
    chosen = (
        charts.chart_of(games)
        .transform_filter("datum.player == player_ && datum.game == min(game_, datum.games)")
        .transform_calculate(other="datum.partner != partner_")
        .transform_window(rank="row_number()", sort=[{"field": "other"}])
        .transform_filter("datum.rank == 1")
    )
    heading = charts.text(
        chosen,
        "(datum.other ? 'This player never met that partner. Instead:|' : '')"
        " + 'Game ' + datum.game + ' of ' + datum.games + ', against “' + datum.partner"
        " + '”.|' + datum.summary",
    )
    cells = (
        chosen.transform_calculate(line="sequence(4)", at=f"sequence({longest})")
        .transform_flatten(["line"])
        .transform_flatten(["at"])
        .transform_calculate(
            letter="slice(split(datum.lines, ' ')[datum.line], datum.at, datum.at + 1)",
            x=f"68 + datum.at % {ACROSS} * {CELL}",
            y=f"(floor(datum.at / {ACROSS}) * 5.4 + datum.line + 1) * {CELL}",
            round="datum.at + 1",
        )
        .encode(x=alt.X("x:Q", scale=None), y=alt.Y("y:Q", scale=None))
    )
    known = cells.transform_filter("datum.letter && datum.letter != '-'")
    square: dict = {"size": (CELL - 1) ** 2, "opacity": 1, "stroke": "#DDDDDD", "strokeWidth": 0.5}
    names = [*LINES.values(), "regret"]
    moves = known.transform_filter("datum.line < 3")
    board = alt.layer(
        moves.mark_square(**square).encode(
            color=alt.Color("letter:N", legend=None).scale(domain=[*MOVES], range=[*MOVES.values()])
        ),
        moves.mark_text(fontSize=11).encode(text="letter:N", tooltip="round:Q"),
        known.transform_filter("datum.line == 3")
        .transform_calculate(regret=f"{list(REGRETS)}[toNumber(datum.letter)]")
        .mark_square(**square)
        .encode(
            fill=alt.Fill("regret:N")
            .scale(domain=[*REGRETS], range=[*REGRETS.values()])
            .legend(orient="bottom", titleOrient="left", symbolType="square")
        ),
        cells.transform_filter(f"datum.letter && datum.at % {ACROSS} == 0")
        .transform_calculate(name=f"{names}[datum.line]")
        .mark_text(align="right", dx=-12, fontSize=11)
        .encode(text="name:N"),
        cells.transform_filter("datum.letter && datum.line == 0 && datum.round % 5 == 1")
        .mark_text(dy=-15, fontSize=10, color=plots.GREY)
        .encode(text="round:Q"),
    ).properties(height=round(-(-longest // ACROSS) * 5.4 * CELL) - CELL)
    return alt.vconcat(
        heading.properties(height=44), board.resolve_scale(color="independent", fill="independent")
    ).add_params(
        charts.menu("player", games.player),
        charts.menu("partner", games.partner),
        charts.slider("game", 1, GAMES, 1),
    )
