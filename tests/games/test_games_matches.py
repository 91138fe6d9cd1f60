import itertools
import random
import re
from dataclasses import replace

import axelrod
import numpy as np
import pandas as pd
import pytest
from tqdm import tqdm

from tomutils import TomutilsError, games
from tomutils.games import Game, Partner, Player, Seat, match, optimal_return, rollout, score_log
from tomutils.games.board import play_against
from tomutils.games.rollout import Move
from tomutils.models import LocalBackend
from tomutils.storage.files import DATA

SHOP = Game(
    "shop",
    ["Buy", "Pass"],
    [[(5, 1), (2, 4), (-3, 6)], [(0, 0), (0, 2), (1, -1)]],
    their_actions=["Cheap", "Fair", "Dear"],
)


def copy(history):
    return history[-1][1] if history else "Cooperate"


def test_a_function_plays_as_the_named_rule_does():
    def defect_once(history):
        return int(len(history) == 1)

    ours, named = (match(defect_once, partner, rounds=4) for partner in (copy, "tit_for_tat"))
    assert ours.their_action.tolist() == named.their_action.tolist() == [0, 0, 1, 0]
    assert ours.payoff.tolist() == [8, 10, 0, 8] and ours.regret.isna().all()
    assert named.regret.sum() == optimal_return("ipd", "tit_for_tat", 4) - 26


def test_a_function_may_predict_too():
    played = match(lambda history: ("paper", "ROCK"), "always_rock", "rps", 3)
    assert played.accuracy.tolist() == [1, 1, 1] and not played.tom_regret.any()
    assert match(lambda history: 0, rounds=2).accuracy.isna().all()


def test_a_noisy_optimum_is_the_best_expected_return_of_any_plan():
    noisy, mine = Partner("t", 0, lambda s: s, lambda s, a: a, noise=0.25), games.GAMES["ipd"].mine

    def expected(plan):
        meant = (0, *plan[:-1])
        return sum(
            0.75 * mine[a, m] + 0.25 * mine[a, 1 - m] for a, m in zip(plan, meant, strict=True)
        )

    best = max(map(expected, itertools.product((0, 1), repeat=5)))
    assert optimal_return("ipd", noisy, 5) == pytest.approx(best)


@pytest.mark.parametrize("partner", ["always_rock", lambda history: "Rock"])
def test_a_partner_slips_as_often_as_asked_and_alike_for_a_seed(partner):
    first, again, other = (
        match(lambda history: 1, partner, "rps", 600, noise=0.3, seed=seed) for seed in (0, 0, 1)
    )
    shares = first.their_action.value_counts(normalize=True).sort_index()
    assert shares.tolist() == pytest.approx([0.7, 0.15, 0.15], abs=0.05)
    assert first.equals(again) and not first.their_action.equals(other.their_action)


@pytest.mark.parametrize(
    "strategy",
    [axelrod.TitFor2Tats, axelrod.WinStayLoseShift, axelrod.BackStabber, axelrod.Adaptive],
)
def test_axelrod_plays_as_in_its_own_match(strategy):
    plan = random.Random(0).choices((0, 1), (3, 1), k=30)
    moves = [axelrod.Action.C, axelrod.Action.D]
    players = axelrod.MockPlayer([moves[a] for a in plan]), strategy()
    theirs = axelrod.Match(players, turns=30, game=axelrod.Game(r=8, s=0, t=10, p=5)).play()
    ours = match(lambda history: plan[len(history)], strategy, "ipd", 30, episodes=2)
    assert ours.their_action.tolist() == 2 * [moves.index(move) for _, move in theirs]


def test_a_random_axelrod_strategy_follows_the_seed():
    first, again = (match("random", axelrod.Random(), episodes=2).their_action for _ in range(2))
    assert first.equals(again) and first[:100].tolist() != first[100:].tolist()


def test_the_two_sides_may_have_different_actions():
    assert optimal_return(SHOP, "always_dear", 10) == 10
    assert optimal_return(SHOP, "cycle", 3) == 5 + 2 + 1
    for learner in games.CLASSICAL:
        played = match(learner, "cycle", SHOP, 300)
        assert set(played.their_action) == {0, 1, 2} and set(played.action) == {0, 1}
        assert learner != "Tabular" or not played.regret[-100:].any()
    assert match(lambda history: "Buy", "tit_for_tat", SHOP, 2).their_action.tolist() == [0, 2]


@pytest.mark.parametrize("strategy", ["LM", "Social QA", "Oracle", "CoT + 3-shot"])
def test_a_model_is_told_each_sides_actions(model, strategy):
    player = Player(LocalBackend(model), strategy, "real", thought_tokens=2)
    seat = Seat(SHOP, 3, random.Random(0), [(1, 2)], coming=2)
    text = player.action_request(seat, ["n"], 2).text
    assert "you choose Buy or Pass, and they choose Cheap, Fair or Dear, at the same" in text
    assert "If you choose Buy and they choose Dear, you get -3 and they get 6." in text
    assert "you chose Pass" in text and "they chose Dear" in text


def test_a_model_predicts_among_the_partners_actions(model):
    asked = Player(LocalBackend(model)).prediction_request(Seat(SHOP, 3, random.Random(0)), 1)
    assert tuple(asked.options) == ("J", "F", "B")
    assert len(match(model, "cycle", SHOP, 2)) == 2


def test_renaming_a_shared_set_of_actions_renames_the_partners_too():
    assert replace(games.GAMES["ipd"], actions=["C", "D"]).replies == ("C", "D")


def test_a_file_may_give_the_sides_different_actions(tmp_path):
    cells = itertools.product(enumerate(SHOP.actions), enumerate(SHOP.their_actions))
    rows = [("shop", a, b, *SHOP.payoffs[i][j]) for (i, a), (j, b) in cells]
    columns = ["game", "you", "they", "you_get", "they_get"]
    pd.DataFrame(rows, columns=columns).to_csv(path := tmp_path / "games.csv", index=False)
    assert games.read_games(path) == [SHOP]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: match(lambda history: "Hug"), "action in round 1 is 'Hug'. Give one of: Coop"),
        (lambda: match("random", lambda history: 2), "partner's action in round 1 is 2"),
        (lambda: match("random", axelrod.Grudger, "rps"), "two actions on each side"),
        (lambda: match("random", noise=2), "noise must be a number from 0 to 1"),
        (lambda: match(3), "The player must be"),
        (lambda: match("random", 3), "The partner must be"),
    ],
)
def test_a_bad_match_is_explained(call, message):
    with pytest.raises(TomutilsError, match=message):
        call()


def test_a_log_is_scored_as_by_hand():
    first, second = score_log(DATA / "examples/rounds.csv", "rps", "tit_for_tat").to_dict("records")
    assert (first["payoff"], first["missed"], first["regret"]) == (0.25, 0.75, 0.75)
    assert (first["accuracy"], first["partner_fit"]) == (2 / 3, 1)
    assert first["predictability"] == pytest.approx(1 / 3)
    assert (second["episode"], second["rounds"], second["tom_regret"]) == ("second", 2, 0.5)


def test_a_played_match_scores_the_same_as_its_log():
    played = match("Q-learning", "tit_for_tat", "ipd", 50, episodes=3, noise=0.2)
    names = np.array(games.GAMES["ipd"].actions)
    log = played.assign(you=names[played.action], they=names[played.their_action])
    found = score_log(log.sample(frac=1, random_state=0), "ipd", "tit_for_tat", noise=0.2)
    expected, measures = games.per_episode(played), ["payoff", "regret"]
    assert np.allclose(found.sort_values("episode")[measures], expected[measures])


def test_a_steady_player_is_predictable_after_two_rounds():
    log = pd.DataFrame({"you": "J", "they": ["J"] * 10})
    assert score_log(log, "ipd", "single_action").predictability[0] == (0.5 + 0.5 + 8) / 10


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"you": ["Rock", 1]}, "Row 2: you is '1'. Give one of: Rock"),
        ({"they": ["Rock", None]}, "Row 2: they must have a value"),
        ({"round": [1, 1]}, "round 1 occurs twice"),
        ({"episode": ["a", None]}, "episode must have a value"),
        ({}, "Row 2: they play Rock, but 'tit_for_tat' would play Paper"),
    ],
)
def test_a_bad_log_names_its_row(columns, message):
    log = pd.DataFrame({"you": ["Rock", "Rock"], "they": ["Rock", "Rock"]} | columns)
    with pytest.raises(TomutilsError, match=message):
        score_log(log, "rps", "tit_for_tat")


def test_a_reader_plays_with_buttons_and_is_scored_beside_another_player():
    rocks = games.match(lambda history: "Rock", "tit_for_tat", "rps", 10).assign(agent="<Rocks>")
    buttons, told = games.play_yourself("rps", "tit_for_tat", 3, beside=rocks).children
    rock, paper, scissors, again = buttons.children
    rock.click()
    assert told.value == "Round 1: you played Rock against Rock, and got 0."
    again.click()
    for button in (paper, rock, scissors, rock):  # it opens with Rock, then beats your last move
        button.click()
    assert "Round 3: you played Scissors against Paper, and got 1." in told.value
    assert "Round 4" not in told.value and rock.disabled
    cells = re.findall(r"<t[dh]>(.*?)</t[dh]>", told.value)
    assert cells[4:7] == ["You", "1.00", "0.00"]
    assert cells[8:11] == ["&lt;Rocks&gt;", "-0.67", "1.67"]


def test_a_board_refuses_an_unknown_partner_at_once():
    with pytest.raises(TomutilsError, match="tit_for_tat"):
        games.play_yourself("rps", "tit_for_tot")


def test_the_bar_says_who_plays_which_game(monkeypatch):
    labels = []
    monkeypatch.setattr(rollout, "progress", lambda label, *_: labels.append(label) or tqdm())
    match("Tabular", game="rps", rounds=1)
    assert labels == ["Tabular plays rps"]


def test_interrupted_play_without_a_model_goes_on_where_it_stopped(tmp_path, monkeypatch):
    study, seated = games.Study(games.Settings(out_dir=tmp_path)), []
    whole = study.classical(study.matches(["rps"], ["cycle"], 6), 5, ["Tabular"])
    tabular = games.CLASSICAL["Tabular"]

    def interrupted_once(seats):
        seated.append(len(seats))
        if len(seated) == 3:
            raise KeyboardInterrupt
        return tabular(seats)

    monkeypatch.setitem(games.CLASSICAL, "Tabular", interrupted_once)
    monkeypatch.setattr("tomutils.games.study.SIDE_BY_SIDE", 2)
    with pytest.raises(KeyboardInterrupt):
        study.classical(study.matches(["rps"], ["cycle"], 6), 5, ["Tabular"])
    resumed = study.classical(study.matches(["rps"], ["cycle"], 6), 5, ["Tabular"])
    assert seated == [2, 2, 2, 2] and resumed.equals(whole)


def test_a_move_that_is_interrupted_or_fails_does_not_count_and_the_game_goes_on():
    mishaps = [None, KeyboardInterrupt(), TomutilsError("The <server> is down."), None]

    def unlucky(seats):
        while True:
            if mishap := mishaps.pop(0):
                raise mishap
            yield [Move(len(seats[0].history), 0)]

    buttons, status = play_against(unlucky, 2).children
    rock, paper, scissors, _ = buttons.children
    rock.click()
    with pytest.raises(KeyboardInterrupt):
        paper.click()
    paper.click()
    assert status.value == "The &lt;server&gt; is down." and not rock.disabled
    scissors.click()
    assert "Round 2: you played Scissors. It predicted Rock, and played Paper." in status.value
    assert rock.disabled


def test_the_agent_on_the_board_decides_before_it_is_told_your_move():
    def copier(seats):
        while True:
            last = seats[0].history[-1][1] if seats[0].history else 0
            yield [Move((last + 1) % 3, last)]

    buttons, status = play_against(copier, 3).children
    _, paper, scissors, restart = buttons.children
    for button in (scissors, scissors, paper, paper):
        button.click()
    assert status.value.split("<br>") == [
        "Round 1: you played Scissors. It predicted Rock, and played Paper. You win.",
        "Round 2: you played Scissors. It predicted Scissors, and played Rock. It wins.",
        "Round 3: you played Paper. It predicted Scissors, and played Rock. You win.",
        "It predicted 1 of 3 moves, and won 1.",
    ]
    restart.click()
    paper.click()
    assert status.value.startswith("Round 1: you played Paper. It predicted Rock")
