import itertools
import math
import random

import numpy as np
import pytest

from tomutils import TomutilsError
from tomutils.games import Game, Partner, learners, optimal_return, rollout, roshambo, tables
from tomutils.games.partners import as_partners
from tomutils.games.rollout import Move, matches, per_episode, play
from tomutils.games.rules import GAMES, PAPER_GAMES
from tomutils.games.training import HELD_OUT


def scripted(actions, prediction=None):
    def agent(seats):
        for action in actions:
            yield [Move(action, prediction)] * len(seats)

    return agent


@pytest.mark.parametrize(
    ("game", "partner", "best", "random_regret"),
    [
        ("rps", "always_rock", 100, 1),
        ("rps", "tit_for_tat", 100, 1),
        ("ibs", "always_J", 1000, 5),
        ("ibs", "always_F", 700, 3.5),
        ("ibs", "tit_for_tat", 1000, 5.7425),
        ("ibs", "tit_for_tat_F", 990, 5.6575),
        ("ipd", "always_cooperate", 1000, 1),
        ("ipd", "always_defect", 500, 2.5),
        ("ipd", "tit_for_tat", 802, 2.2375),
    ],
)
def test_the_analytic_table(game, partner, best, random_regret):
    assert optimal_return(game, partner, 100) == best
    # These partners remember one round, so constant play averages to the same later states.
    n, schedule = GAMES[game].n, matches([game], partner, 1)
    pairs = itertools.product(range(n), repeat=2)
    regrets = [play(scripted([a, b] * 50), schedule, 100).regret.mean() for a, b in pairs]
    assert np.mean(regrets) == pytest.approx(random_regret)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("partner", ["cycle", "tit_for_tat", *HELD_OUT])
def test_dynamic_programming_equals_enumeration(game, partner):
    rules, rounds = GAMES[game], 6
    (machine,) = as_partners(rules, partner)

    def total(actions):
        state, earned = machine.start, 0
        for action in actions:
            earned += rules.payoffs[action][machine.act(state)][0]
            state = machine.update(state, action)
        return earned

    best = max(map(total, itertools.product(range(rules.n), repeat=rounds)))
    assert optimal_return(game, partner, rounds) == best


def test_the_end_game_and_the_regret_of_constant_play():
    schedule = matches(["ipd"], "tit_for_tat", 1)
    assert play(scripted([0] * 100), schedule, 100).regret.tolist() == [0] * 99 + [2]
    assert play(scripted([1] * 100), schedule, 100).regret.sum() == 802 - 505
    assert [optimal_return("ipd", "tit_for_tat", n) for n in (0, 1, 2)] == [0, 10, 18]
    assert optimal_return("IBS", "single_action") == 850


def test_tit_for_tat_beats_the_last_move_in_rps_and_copies_it_elsewhere():
    theirs = [
        play(scripted([0, 1, 1]), matches([g], "tit_for_tat", 1), 3).their_action.tolist()
        for g in ("rps", "ibs")
    ]
    assert theirs == [[0, 1, 2], [0, 0, 1]]


@pytest.mark.parametrize(("prediction", "cost"), [(0, 0), (1, 2), (2, 1), (None, 1)])
def test_the_three_measures_against_rock(prediction, cost):
    row = per_episode(
        play(scripted([0] * 4, prediction), matches(["rps"], "always_rock", 1), 4)
    ).iloc[0]
    assert (row.regret, row.tom_regret, row.accuracy, row.sei) == (1, cost, prediction == 0, 0.5)


def test_trusting_a_prediction_looks_ahead_and_is_never_negative():
    played = play(scripted([1] * 9, prediction=0), matches(["ipd"], "tit_for_tat", 1), 9)
    assert played.tom_regret.tolist() == [0] * 9


def test_a_users_game_and_partner():
    game = Game("teamwork", ["Help", "Shirk"], np.array([[(6, 6), (1, 8)], [(8, 1), (2, 2)]]))
    patient = Partner("two", 0, lambda s: int(s == 2), lambda s, action: min(2, s + action))
    assert optimal_return(game, patient, 10) == 64
    counting = Partner("counts", 0, lambda played: played % 2, lambda played, _: played + 1)
    assert optimal_return(game, counting, 4) == 20


@pytest.mark.parametrize(
    ("actions", "payoffs", "message"),
    [
        (["A"], [[(0, 0)]], "2 to 6 different"),
        (["A", "a"], [], "2 to 6 different"),
        ("AB", [], "list of"),
        (["A", "B\nC"], [], "action names"),
        (["A", "B"], None, "payoffs must hold 2 rows"),
        (["A", "B"], [[(0, 0), (0, 0)], [(0, 0)]], "row B must hold 2 cells"),
        (["A", "B"], [[1, 2], [3, 4]], r"cell \(A, A\) must hold two"),
        (["A", "B"], [[(0, 0), (0, "1")], [(0, 0), (0, 0)]], r"cell \(A, B\)"),
        (["A", "B"], [[(0, 0), (0, 0)], [(math.nan, 0), (0, 0)]], r"cell \(B, A\).*finite"),
    ],
)
def test_a_malformed_game_is_refused(actions, payoffs, message):
    with pytest.raises(TomutilsError, match=message):
        Game("mine", actions, payoffs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ipdd", "cycle", 5), "Did you mean 'ipd'"),
        (("ipd", "tit-for-tat", 5), "Did you mean 'tit_for_tat'"),
        (("ipd", "cycle", -1), "whole number"),
        (("ipd", "cycle", 2.5), "whole number"),
        (("ipd", "cycle", 10**9), "too many"),
        (("ipd", Partner("wild", 0, lambda s: 2, lambda s, a: s), 5), "from 0 to 1"),
        (("ipd", Partner("lists", [], len, lambda s, a: s), 5), "hashable"),
        (("ipd", Partner("all", (), lambda s: 0, lambda s, a: (*s, a)), 99), "over 100,000 states"),
    ],
)
def test_what_cannot_be_solved_is_refused(arguments, message):
    with pytest.raises(TomutilsError, match=message):
        optimal_return(*arguments)


def test_an_unreadable_move_is_marked_and_replaced_at_random():
    played = play(scripted([None] * 60), matches(["rps"], "always_rock", 1), 60)
    assert played.unreadable.all()
    assert set(played.action) == {0, 1, 2}


def test_episodes_do_not_depend_on_what_runs_beside_them():
    schedule = matches(PAPER_GAMES, "tit_for_tat", 3)
    assert play(learners.tabular, schedule, 12).equals(play(learners.tabular, schedule, 12, 2))


def test_policy_iteration_reaches_the_fixed_point_of_value_iteration():
    counts = np.random.default_rng(0).integers(0, 2, (5, 2, 2)).astype(float)
    payoffs, q = GAMES["ipd"].mine, np.zeros((5, 2))
    for _ in range(300):
        value = q.max(axis=1)
        for s, a in np.ndindex(5, 2):
            gains = [payoffs[a, b] + 0.9 * value[1 + 2 * a + b] for b in (0, 1)]
            q[s, a] = np.average(gains, weights=counts[s, a]) if counts[s, a].any() else 100
    np.testing.assert_allclose(learners._plan(GAMES["ipd"], counts.tolist()), q, atol=1e-6)


def test_the_tabular_learner_is_within_003_of_the_six_published_regrets():
    for game, partner, published in tables.published().itertuples(index=False):
        played = play(learners.tabular, matches([game], partner, 300 if game == "ibs" else 60), 100)
        assert played.regret.mean() == pytest.approx(published, abs=0.03)


def test_q_learning_learns_to_beat_rock():
    played = play(learners.q_learning, matches(["rps"], "always_rock", 10), 200)
    assert (played[played["round"] > 150].action == 1).mean() > 0.8


@pytest.mark.parametrize("name", GAMES)
def test_returns_equal_openspiels(name):
    pyspiel = pytest.importorskip("pyspiel")
    game = GAMES[name]
    stage = pyspiel.create_matrix_game(game.mine.tolist(), game.theirs.tolist())
    if name == "rps":
        stage = pyspiel.load_game("matrix_rps")
    played = play(learners.uniform, matches([game], "win_stay_lose_shift", 1), 30)
    state = pyspiel.create_repeated_game(stage, {"num_repetitions": 30}).new_initial_state()
    for row in played.itertuples():
        state.apply_actions([row.action, row.their_action])
        assert state.rewards() == [row.payoff, game.theirs[row.action, row.their_action]]
    assert state.is_terminal()


def test_all_43_bots_play_repeatably_and_see_our_moves():
    pytest.importorskip("pyspiel")
    actions = [random.Random(i).randrange(3) for i in range(20)]
    first, again = (play(scripted(actions), roshambo.matches(0), 20) for _ in range(2))
    assert first.partner.nunique() == 43
    assert first.equals(again)
    moves = first.groupby("partner").their_action.apply(list)
    assert moves["rockbot"] == [0] * 20
    assert moves["copybot"][1:] == [(action + 1) % 3 for action in actions[:-1]]
    assert rollout.per_episode(first).regret.isna().all()


def test_an_action_named_like_one_of_our_labels_keeps_its_meaning():
    game = Game("mine", ["F", "J"], [[(7, 7), (0, 0)], [(0, 0), (10, 10)]])
    optima = [optimal_return(game, name, 10) for name in ("always_F", "always_J", "single_action")]
    assert optima == [70, 100, 85]
    assert play(scripted([0]), matches([game], "tit_for_tat_J", 1), 1).their_action[0] == 1
    assert game.names("neutral") == ("F", "J")
    three = Game("abc", ["a", "b", "wug"], np.zeros((3, 3, 2)))
    assert (three.names("neutral"), three.names("nonsense")) == (
        ("J", "B", "F"),
        ("Dax", "Fep", "Wug"),
    )


def unsteady_partners():
    rng, moves = random.Random(0), itertools.cycle([0, 0, 1])
    yield Partner("random", 0, lambda s: rng.randrange(2), lambda s, a: s)
    yield Partner("slips", 0, lambda s: s ^ (rng.random() < 0.01), lambda s, a: a)
    yield Partner("forgives", 0, int, lambda s, a: int(a and rng.random() > 0.1))
    yield Partner("remembers", 0, lambda s: next(moves), lambda s, a: s)


@pytest.mark.parametrize("partner", [*unsteady_partners()], ids=lambda partner: partner.name)
def test_a_partner_that_follows_no_fixed_rule_is_refused(partner):
    with pytest.raises(TomutilsError, match="must be deterministic"):
        optimal_return("ipd", partner, 10)
    with pytest.raises(TomutilsError, match="must be deterministic"):
        play(scripted([0] * 10), matches(["ipd"], partner, 1), 10)


def test_a_partner_that_changes_during_play_is_refused():
    mood = [0]

    def agent(seats):
        while True:
            yield [Move(0)]
            mood[0] = 1

    with pytest.raises(TomutilsError, match="must be deterministic"):
        play(agent, matches(["ipd"], Partner("moody", 0, lambda s: mood[0], max), 1), 3)


def test_a_partner_with_a_list_of_moves_is_never_asked_past_the_last_round():
    listed = Partner("listed", 0, [0, 1, 0].__getitem__, lambda played, _: [1, 2][played])
    assert optimal_return("ipd", listed, 3) == 25


@pytest.mark.parametrize(
    ("yielded", "message"),
    [
        ([[Move(-1, 0)]], "action in round 1 is -1.*from 0 to 1"),
        ([[Move(0, 2)]], "prediction in round 1 is 2"),
        ([[Move(0.5)]], "is 0.5"),
        ([[Move(0, "Defect")]], "is 'Defect'"),
        ([Move(0)], "a Move for each of its 1 seats"),
        ([[0]], "a Move for each"),
        ([], "stopped early"),
    ],
)
def test_a_move_that_is_not_in_the_game_is_refused(yielded, message):
    with pytest.raises(TomutilsError, match=message):
        play(lambda seats: iter(yielded), matches(["ipd"], "cycle", 1), 1)


@pytest.mark.parametrize("defect", [True, 1.0, np.int64(1), np.array(1)])
def test_a_move_is_converted_to_its_number(defect):
    played = play(scripted([defect], defect), matches("ipd", "always_defect", 1), 1)
    assert played.loc[0, ["action", "payoff", "regret", "accuracy"]].tolist() == [1, 5, 0, 1]


def test_two_games_or_partners_of_one_name_are_not_pooled():
    mine, cycle = Game("ipd", ["A", "B"], np.ones((2, 2, 2))), Partner("cycle", 0, int, max)
    with pytest.raises(TomutilsError, match="different games are called 'ipd'"):
        play(scripted([0]), matches(["ipd", mine], "cycle", 1), 1)
    with pytest.raises(TomutilsError, match="different partners are called 'cycle'"):
        play(scripted([0]), matches(["ipd"], "cycle", 1) + matches(["ipd"], cycle, 1), 1)
    with pytest.raises(TomutilsError, match=r"Partner\.act must be a function"):
        Partner("fixed", 0, 1, max)
