import numpy as np
import pandas as pd
import pytest

from tomutils.games import bots, learners, per_episode, rollout, watching
from tomutils.games.rollout import Move
from tomutils.models.backends import Reply

PEOPLE = bots.played_by_people(300)


def kept_to(bot, rounds):
    hits = []
    for _, own in rounds[rounds.partner == bot].groupby("episode"):
        history = list(zip(own.action, own.their_action, strict=True))
        hits += [bots.meant(bot, history[t - 2 : t]) == history[t][1] for t in range(2, len(own))]
    return np.mean(hits)


@pytest.mark.parametrize("bot", bots.NAMES)
def test_our_rule_explains_the_recorded_bot_and_our_bot_slips_as_often(bot):
    assert kept_to(bot, PEOPLE) == pytest.approx(0.9, abs=0.02)
    schedule = [match for match in bots.matches(10, 0) if match.family == bot]
    assert kept_to(bot, rollout.play(learners.uniform, schedule, 200)) == pytest.approx(
        0.9, abs=0.02
    )


@pytest.mark.parametrize(("step", "regret"), [(1, 0), (0, 0.85), (2, 1.7)])
def test_regret_is_what_is_lost_against_the_best_reply(step, regret):
    bot = bots.NAMES[-1]

    def knowing(seats):
        while True:
            yield [Move(((bots.meant(bot, seat.history) or 0) + step) % 3) for seat in seats]

    schedule = [match for match in bots.matches(10, 0) if match.family == bot]
    rounds = bots.with_regret(rollout.play(knowing, schedule, 100))
    assert len(rounds) == 980 and rounds.regret.tolist() == pytest.approx([regret] * 980)
    assert rounds.payoff.mean() == pytest.approx(0.85 - regret, abs=0.05)


def test_the_round_after_a_gap_is_not_scored():
    rounds = pd.DataFrame({"round": [1, 2, 4, 5], "action": 0, "their_action": 0})
    scored = bots.with_regret(rounds.assign(partner=bots.NAMES[0], episode=0))
    assert scored["round"].tolist() == [2, 5]


def test_predictors_learn_only_from_earlier_rounds():
    history = [(0, 0), (0, 1), (2, 1), (1, 0), (1, 2), (0, 2), (0, 1)]  # beats the bot's last move
    assert watching.best_rule(history)[0] == pytest.approx(3 / 8)
    assert watching.best_rule(history)[3:] == [1, 1, 1]
    assert watching.frequency_table([(0, 1)] * 3 + [(0, 2)]) == pytest.approx([1 / 3, 1, 0])

    class Echo:
        """It predicts the last move that it was shown."""

        def ask(self, requests):
            return [Reply(r.text.rpartition("they chose ")[2].split(",")[0]) for r in requests]

        def side_by_side(self, request):
            return 2

        def forget(self):
            pass

    credits = watching.by_model(Echo(), [history, history[:3], history[3:]])
    assert credits == [[0, 1, 0, 0, 1, 0], [0, 1], [0, 1, 0]]


def test_knowing_the_payoffs_saves_exploring():
    schedule = rollout.matches(["rps"], "single_action", 30)
    told, untold = (
        per_episode(rollout.play(agent, schedule, 100)).regret.mean()
        for agent in (learners.informed, learners.tabular)
    )
    assert told <= 8 / 100 and told < untold  # at most four states, each costing up to 2
