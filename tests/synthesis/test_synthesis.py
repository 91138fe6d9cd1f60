import math
import random
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
import toys

from tomutils import engine
from tomutils.games import optimal_return, rollout
from tomutils.games.rollout import Seat
from tomutils.games.rules import GAMES
from tomutils.lookback import Experiment, rev
from tomutils.lookback.subjects import Subject
from tomutils.models.backends import Reply
from tomutils.report import stats
from tomutils.synthesis import foresight, labels, lesson, players, pointers, questions
from tomutils.synthesis.histories import NAMES as LETTERS
from tomutils.synthesis.players import WATCHED, Reaction, propose, steps_of

IPD = GAMES["ipd"]
NAMES = tuple(IPD.actions)
TIT_FOR_TAT, DEFECTOR = Reaction(NAMES, (0,), (0, 1), 0), Reaction(NAMES, (), (1,), 1)


def seat_after(history, game=IPD, rounds=100):
    return Seat(game, rounds, random.Random(0), list(history))


def every_program():
    for watched in WATCHED:
        for table in product((0, 1), repeat=2 ** len(watched)):
            for opening in (0, 1) if watched else table:
                yield Reaction(NAMES, watched, table, opening)


def test_the_prior_sums_to_one():
    assert sum(math.exp(program.log_prior) for program in every_program()) == pytest.approx(1)


def test_a_table_reads_as_it_acts():
    program = Reaction(NAMES, (0, 1), (0, 0, 1, 0), 1)
    assert [program.reply(last) for last in (None, (0, 1), (1, 0))] == [1, 0, 1]
    assert "Defect after our Defect and its own Cooperate" in program.source
    assert optimal_return(IPD, TIT_FOR_TAT.partner(0), 100) == 802


@pytest.mark.parametrize("seed", range(8))
def test_the_proposals_hold_every_program_that_fits(seed):
    rng, history = random.Random(seed), []
    truth = rng.choice(list(every_program()))
    for _ in range(rng.randint(1, 6)):
        history.append((rng.randrange(2), truth.reply(history[-1] if history else None)))
    before = [None, *history[:-1]]
    fitting = {p for p in every_program() if list(map(p.reply, before)) == [t for _, t in history]}
    assert truth in fitting <= set(propose(NAMES, steps_of(seat_after(history)), 120, seed))


def test_the_simplest_program_that_fits_leads():
    history = [(1, 0), (1, 1), (0, 1), (0, 0)]
    assert players.plausible_programs(seat_after(history))[0] == TIT_FOR_TAT
    assert players.plausible_programs(seat_after([(0, 1), (1, 1), (1, 1)]))[0] == DEFECTOR


def test_the_planner_tests_the_kinder_program_unless_the_game_is_ending():
    def move(programs, rounds):
        return lesson.most_promising(
            seat_after([(1, 1)], IPD, rounds), programs, [1] * len(programs)
        )

    assert move([DEFECTOR], 100) == 1
    assert move([DEFECTOR, TIT_FOR_TAT], 100) == 0
    assert move([DEFECTOR, TIT_FOR_TAT], 2) == 1


@pytest.mark.parametrize("partner", ["single_action", "tit_for_tat", "cycle"])
def test_a_partner_within_the_grammar_is_solved_after_a_while(partner):
    rounds = rollout.play(lesson.rote_planner, rollout.matches(list(GAMES), partner, 3), 40)
    late = rounds[rounds["round"] > 25]
    assert (late.regret == 0).all() and late.accuracy.all()


class KnowsTitForTat:
    """It reads our last move from the prompt, and predicts a copy of it."""

    name = "mock"

    def ask(self, requests):
        last = [r.text.rpartition("Round")[2] if "they chose" in r.text else "" for r in requests]
        picks = ["F" if "you chose F" in line else "J" for line in last]
        return [Reply(logp={name: -9.0 * (name != pick) for name in "JF"}) for pick in picks]

    def forget(self):
        pass


def test_true_predictions_and_the_planner_give_the_optimum():
    planner = players.PredictingPlanner(KnowsTitForTat(), plan=lesson.most_promising)
    rounds = rollout.play(planner, rollout.matches(["ipd"], "tit_for_tat", 1), 10)
    assert rounds.action.tolist() == [0] * 9 + [1] and rounds.payoff.sum() == 82


def test_wordings_share_their_stories_and_half_are_unknown():
    usual, loud = (questions.draw(16, 0, tell) for tell in (lambda q: q.text, lambda q: "!"))
    assert [own.question for own in usual] == [own.question for own in loud]
    for told in (usual, questions.draw(16, 0, str, characters=3)):
        unknown = pd.Series({k: own.question.answer == "unknown" for k, own in enumerate(told)})
        shares = unknown.groupby([own.kind for own in told]).mean().to_dict()
        assert shares == {"own container": 0, "unknown": 1, "visibility": 0.5}


def test_a_model_that_solves_nothing_has_no_pointer(model):
    experiment = Experiment(
        original=lambda d: d.story.ask(d.i, d.i),
        counterfactual=rev,
        patch={"LAST": "answer_pointer"},
    )
    subject = Subject(model, "toy")
    assert pointers.find(subject, experiment, 2, 0) is None
    asked = [base.question for base in pointers.bases(subject, 3, 2, 0)]
    assert [q.story.states.index(q.answer) for q in asked] == [0, 0, 1, 1, 2, 2]


def test_aucs_and_faults_by_hand():
    correct = np.arange(10) < 5
    hard = pd.DataFrame({"shift": "hard", "correct": correct, "simulation": correct * 1.0})
    hard = hard.assign(confidence=[1, 1, 1, 1, 0, 0.5, 0.5, 0.5, 0.5, 0.5], right_pointer=correct)
    hard["fault"] = [None] * 5 + ["wrong pointer"] * 4 + ["wrong payload"]
    trials = pd.concat([hard, hard[:9].assign(shift="easy")]).assign(subject="s", prompt="p")

    found = lesson.aucs(trials)
    assert [own.value for own in found.values()] == pytest.approx([1, 0.8, 0.2])
    assert found["lead"].n == 10
    table = pointers.table(trials, lesson.aucs).set_index(["shift", "measure"]).value
    assert table["hard", "wrong pointer"] == 0.8 and np.isnan(table["easy", "simulation"])


def test_estimates_side_by_side():
    table = pd.DataFrame({"row": ["b", "b", "a"], "who": ["y", "x", "x"], "v": [0.5, 1, 0], "n": 2})
    wide = stats.side_by_side(table.assign(low=[0, np.nan, 0], high=1), ["row"], "who", "v")
    assert wide.fillna("").to_numpy().tolist() == [
        ["b", "0.50 [0.00, 1.00]", "1.00"],
        ["a", "", "0.00 [0.00, 1.00]"],
    ]


def test_pairs_of_games_are_balanced_and_apart_from_those_that_choose_the_layer():
    choosing, testing = foresight.draw(16, seed=0)
    assert len(set(choosing + testing)) == 6 + 18
    assert set(Counter((pair.original, pair.donor) for pair in testing).values()) == {3}
    assert all(sorted(pair.ours[:-1]) == [0] * 4 + [1] * 4 + [2] * 4 for pair in testing)
    assert not any(pair.ours[:6] == pair.ours[6:12] for pair in testing)


def test_patches_at_the_last_layer_give_the_donors_answers_or_change_nothing():
    words = toys.tokenizer()
    words.add_tokens([f" {name}" for name in (*LETTERS, -1, 0, 1)])
    model, pair = toys.model("llama", words), foresight.Pair((0, 1, 2, 2, 1, 0, 0), 0, 1)
    trials = lesson.rises(model, [pair]).set_index(["layer", "site", "outcome"]).sort_index()
    last = trials.loc[model.n_layers - 1].rise

    def shares(game, who):
        (found,) = engine.score(model, [game.prompt(model, who)], LETTERS)
        odds = np.exp(list(found.logp.values()))
        return odds / odds.sum()

    game, donor, control = pair.games()
    assert (set(donor.theirs), set(control.ours), set(control.theirs)) == ({1}, {1}, {0})
    predicted, chosen = (shares(donor, who) - shares(game, who) for who in ("they", "you"))
    outcomes = [labels.PREDICTION, labels.BEST, labels.COPY, labels.OWN_MOVE]
    moved = shares(control, "you") - shares(game, "you")
    expected = [predicted[1], chosen[2], chosen[1], moved[1]]  # scissors beat paper
    assert max(map(abs, expected)) > 1e-3
    assert list(last[labels.LAST][outcomes]) == pytest.approx(expected, abs=1e-4)
    assert list(last[labels.HISTORY]) == pytest.approx([0] * 4, abs=1e-4)


def test_the_layer_is_the_deepest_that_still_carries_the_prediction():
    trials = pd.DataFrame({"layer": [0, 3, 6], "rise": [0.9, 0.6, 0.4]})
    trials = trials.assign(site=labels.HISTORY, outcome=labels.PREDICTION)
    assert foresight.deepest(trials) == 3
    assert foresight.deepest(trials.assign(rise=0.1)) is None
