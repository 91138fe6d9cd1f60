import re

import numpy as np
import pandas as pd
import pytest

from tomutils.games import bots, knowing, large_models, lesson, per_episode
from tomutils.games.knowing import PREDICTS, TOLD, UNTOLD, Way
from tomutils.games.rollout import matches
from tomutils.models.backends import Reply
from tomutils.storage.files import DATA


class Reader:
    """Expects the last move again, and looks up the reply only to a move that it is told."""

    name = "reader"

    def __init__(self):
        self.asked = []

    def ask(self, requests):
        self.asked += requests
        return [Reply(self.answer(request)) for request in requests]

    def answer(self, request):
        if not request.options:
            return "Let me  see.\n"
        text = request.text if "You play" in request.text else request.earlier[-1][0]
        if "will they" in text:
            return "Answer: " + re.findall(r"they chose (\w)", text)[-1]
        if told := re.search(r"They will choose (\w) next", text):
            return "Answer: " + re.search(rf"(\w) and they choose {told[1]}, you get 1", text)[1]
        return "Answer: J"

    def forget(self): ...

    def side_by_side(self, request):
        return 4


def histories(partner, n=6):
    return knowing.mid_game(matches(["rps"], partner, n), 12)


@pytest.mark.parametrize("way", [Way(), Way(thought_tokens=8)])
def test_a_player_that_knows_and_does_not_act_shows_the_gap(way):
    gate = knowing.answers(Reader(), knowing.openings(lesson), way, [TOLD])
    assert len(gate) == 18 and gate.right.all()
    assert set(gate.answer.value_counts()) == {6}  # so a constant answer scores a third
    rows = knowing.answers(Reader(), histories("single_action"), way, [PREDICTS, UNTOLD, TOLD])
    shares = rows.groupby("question").right.mean().to_dict()
    assert shares == pytest.approx({PREDICTS: 1, TOLD: 1, UNTOLD: 1 / 3})
    assert set(rows.thought[rows.question == UNTOLD]) == {"Let me see." * bool(way.thought_tokens)}


def test_only_the_told_question_shows_the_coming_move():
    knowing.answers(reader := Reader(), histories("cycle"), Way((), 8), [PREDICTS, UNTOLD])
    assert not any("They will choose" in f"{r.earlier}{r.text}" for r in reader.asked)


def test_the_coming_move_follows_the_partners_rule_and_is_not_always_one_move():
    cycles, replies = histories("cycle"), histories("tit_for_tat")
    assert [seat.coming for seat in cycles] == [0, 1, 2] * 2
    assert all(seat.coming == (seat.history[-1][1] + 1) % 3 for seat in cycles)
    assert all(seat.coming == (seat.history[-1][0] + 1) % 3 for seat in replies)


def test_a_worked_example_ends_in_the_best_reply():
    ((message, reply),) = knowing.worked(knowing.opening("PQW", 2, lesson))
    assert "They will choose W next" in message and reply.endswith("I choose P")
    assert "If you choose P and they choose W, you get 1" in message


def test_the_replayed_games_are_the_recorded_ones_and_regret_is_what_a_win_would_add():
    rounds, games = large_models.against_partners(), pd.read_csv(DATA / "large_models_partners.csv")
    for ours, recorded in [("action", "moves"), ("their_action", "partner_moves")]:
        assert "".join("rps"[move] for move in rounds[ours]) == "".join(games[recorded])
    assert len(rounds) == 6200
    assert np.allclose(rounds.regret, 1 - rounds.payoff)
    cycle = per_episode(rounds.query("partner == 'cycle' and agent == 'GPT-4o'"), ["strategy"])
    assert cycle.groupby("strategy").regret.mean().round(2).to_dict() == {
        "CoT": 1.01, "Oracle": 0.09, "QA": 1.09, "Social QA": 0.23,
    }  # fmt: skip


def test_the_large_models_met_the_bots_that_we_know():
    played = large_models.against_bots(300)
    assert [len(rounds) for rounds in played.values()] == [6300] * 3
    wins = {name: ((r.action - r.their_action) % 3 == 1).mean() for name, r in played.items()}
    assert wins == pytest.approx(
        {"GPT-4o": 0.27, "GPT-4o, testing hypotheses": 0.50, "Llama-3-70B": 0.27}, abs=0.005
    )
    for (bot, _), game in played["GPT-4o"].groupby(["partner", "episode"]):
        history = list(zip(game.action, game.their_action, strict=True))
        kept = [bots.meant(bot, history[t - 2 : t]) == history[t][1] for t in range(2, 300)]
        assert np.mean(kept) > 0.8, bot
