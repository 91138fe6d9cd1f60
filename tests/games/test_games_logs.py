import pandas as pd
import pytest

from tomutils import TomutilsError
from tomutils.games import figures, score_log

CYCLE = ["Rock", "Paper", "Scissors"] * 4
BEST = pd.DataFrame({"round": range(1, 13), "you": [*CYCLE[1:], "Rock"], "they": CYCLE})
MOVES = BEST[["you", "they"]][:4].reset_index(drop=True)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("missing", [1, 3])
def test_a_partner_that_ignores_the_player_stays_in_step_over_a_missing_round(missing, noise):
    (row,) = score_log(BEST[BEST["round"] != missing], "rps", "cycle", noise=noise).itertuples()
    assert (row.rounds, row.regret, row.partner_fit) == (11, pytest.approx(0), 1)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_missing_round_is_named_if_the_partner_reacts_to_it(noise):
    log = pd.DataFrame({"round": [1, 2, 4], "you": "Cooperate", "they": "Cooperate"})
    with pytest.raises(TomutilsError, match="Row 3: round 3 is missing"):
        score_log(log, "ipd", "tit_for_tat", noise=noise)
    assert score_log(log, "ipd").payoff[0] == 8


@pytest.mark.parametrize("rounds", [[0, 1, 0, 1], [1, 2, 1, 2], [1, 2, 3, 4]])
def test_rounds_count_from_zero_or_one_or_go_on_from_the_last_episode(rounds):
    log = pd.concat([MOVES[:2]] * 2).assign(episode=list("aabb"), round=rounds)
    assert score_log(log, "rps", "cycle").regret.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"episode_id": [1, 1, 2, 2]}, "If it means 'episode'"),
        (
            {"participant.code": list("abab"), "subsession.round_number": [1, 1, 2, 2]},
            "'subsession.round_number' is not known. If it means 'round'",
        ),
        ({"participant.code": list("abab")}, "'participant.code' may tell games or rounds apart"),
        ({"episode": 1, "who": list("aabb")}, "'who' may tell games or rounds apart"),
        ({"episode": ["aB3", "aB3", "Ab3", "Ab3"]}, "'aB3' and 'Ab3' may be one label or two"),
    ],
)
def test_games_are_never_joined_unasked(columns, message):
    with pytest.raises(TomutilsError, match=message):
        score_log(MOVES.assign(**columns))


def test_columns_that_cannot_tell_games_apart_are_ignored():
    log = MOVES.assign(background="grey", seconds=[0.4, 0.9, 0.7, 0.5], points=[1, 0, 0, 1])
    assert score_log(log).rounds.tolist() == [4]
    log = MOVES.assign(episode=["v1.0", "v1.0", "v1", "v1"], condition=list("aabb"))
    assert score_log(log).episode.tolist() == ["v1.0", "v1"]


def test_a_users_game_keeps_its_name_in_a_figure():
    values = {"naming": "real", "round": 1, "regret": 1, "low": 0, "high": 2, "random_regret": 2}
    figure = figures.action_names(pd.DataFrame({"game": ["ipd", "mPD"]} | values), "toy")
    titles = [ax.get_title() or ax.get_title("left") for ax in figure.axes[:2]]
    assert titles == ["IPD", "mPD"]
