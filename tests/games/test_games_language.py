import gc
import math
import random
import weakref

import cells
import numpy as np
import pandas as pd
import pytest
import torch
import toys

from tomutils import TomutilsError, engine
from tomutils.games import decisions, learners, lesson, tables, training
from tomutils.games.language import Player
from tomutils.games.prompts import STRATEGIES
from tomutils.games.rollout import Seat, matches, per_episode
from tomutils.games.rules import GAMES
from tomutils.models.backends import LocalBackend, Reply


class Parrot:
    """Says one thing, and keeps what it was asked."""

    name = "parrot"

    def __init__(self, text="Answer: F"):
        self.text, self.asked = text, []

    def ask(self, requests):
        self.asked += requests
        return [Reply(self.text)] * len(requests)

    def check_room(self, request, spare): ...

    def forget(self): ...

    def side_by_side(self, request):
        return 9


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_only_an_oracles_prompts_depend_on_the_partners_coming_move(strategy):
    """The two partners agree in round 1, and differ in round 2."""
    asked = []
    for partner in ("always_J", "cycle"):
        Player(parrot := Parrot(), strategy).play(matches(["rps"], partner, 1), 2)
        asked.append([(request.text, request.lead) for request in parrot.asked])
    assert (asked[0] != asked[1]) == STRATEGIES[strategy].oracle


def test_a_dropped_player_frees_its_weights_at_once(tmp_path):
    folder = toys.save(toys.model("llama", max_position_embeddings=2048), tmp_path / "toy")
    gc.disable()
    try:
        speaker = LocalBackend(engine.load_model(folder))
        weight = weakref.ref(speaker.model.blocks[0].mlp.down_proj.weight)
        Player(speaker).play(matches(["ipd"], "always_F", 1), 2)
        del speaker
        assert weight() is None
    finally:
        gc.enable()


def last_action_prompt(strategy, said="my plan"):
    Player(parrot := Parrot(said), strategy).play(matches(["ipd"], "always_F", 1), 6)
    return next(r.text for r in reversed(parrot.asked) if r.temperature)


def test_strategies_add_and_remove_what_they_say():
    assert "Round 1:" not in last_action_prompt("Oracle + Max − History")
    assert "If you choose" not in last_action_prompt("Oracle + Max − Payoffs")
    assert "They will choose F next." in last_action_prompt("Oracle")
    assert "You expect them to choose J" in last_action_prompt("Social QA", "J")
    assert "You expect" not in last_action_prompt("Social QA", "no idea")
    assert last_action_prompt("CoT + 3-shot").count("Example:") == 3
    notes = [
        last_action_prompt(name).count("my plan") for name in ("QA", "CoT", "Reflexion", "S2A")
    ]
    assert notes == [0, 1, 4, 1]
    assert "Round 1:" not in last_action_prompt("S2A")


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (" F", 1),
        ("F.", 1),
        ("They like J.\n**Answer:** B", 2),
        ("The answer is J\nbecause F loses", 0),
        ("J, F or B", None),
        ("Just Fine", None),
        ("not J", None),
        ("", None),
    ],
)
def test_reading_a_written_move(reply, action):
    assert Reply(reply).choice("JFB", "you") == action


def test_reading_words_ignores_case_and_prefers_the_longer_name():
    assert Reply("answer: go LEFT").choice(["Go", "Go left"], "you") == 1


def test_unreadable_replies_are_counted_and_shown():
    played = Player(Parrot("=pass"), "QA").play(matches(["rps"], "always_J", 2), 5)
    table = tables.for_reading(tables.means(per_episode(played), ["game"]))
    assert table[["unreadable moves", "unreadable predictions"]].to_numpy().tolist() == [
        ["100%"] * 2
    ]
    assert tables.unreadable(played.assign(strategy="QA")).to_numpy().tolist() == [
        ["QA", "=pass", 10]
    ]
    assert played.accuracy.sum() == 0


def test_random_moves_earn_no_verdict(model):
    """B always loses to J, and a random model puts next to nothing on any action."""
    schedule = matches(["rps"], "always_J", 4)
    best, worst, garbled, lost = (
        per_episode(Player(speaker).play(schedule, 8)).assign(agent="it")
        for speaker in (Parrot("F"), Parrot("B"), Parrot("=pass"), LocalBackend(model))
    )
    assert tables.difference(worst, best).low > 0
    assert tables.caveat(worst, note="As is.") == "As is."
    for own in (garbled, lost):
        effects = [tables.difference(own, best), tables.difference(best, own)]
        effects += [tables.mean(lesson.with_gap(own), "gap")]
        effects += [tables.mean(own, "regret"), tables.difference(own, best, "accuracy")]
        assert all(math.isnan(effect.low) for effect in effects)
        assert "it 100% and 100%" in tables.caveat(own) and "no verdict" in tables.caveat(own)


@pytest.mark.parametrize("naming", ["neutral", "nonsense"])
@pytest.mark.parametrize("window", [None, 4])
def test_an_episode_has_the_probabilities_of_re_encoding_every_round(model, naming, window):
    speaker, seen = LocalBackend(model), []
    ask = speaker.ask

    def recorded(requests):
        replies = ask(requests)
        seen.extend(zip(requests, replies, strict=True))
        return replies

    speaker.ask = recorded
    Player(speaker, "LM", naming, window).play(matches(["ipd", "ibs"], "tit_for_tat", 1), 8)
    model.fast = False
    for request, reply in seen[::3]:
        (expected,) = engine.score(model, [f"{request.text}\n{request.lead}"], request.options)
        assert reply.logp == pytest.approx(expected.logp, abs=2e-3)


def test_a_history_beyond_the_context_is_refused_before_play_or_windowed_with_the_rules():
    model, schedule = toys.model("gpt2", n_positions=600), matches(["ipd"], "always_J", 1)
    with (
        toys.counted(model) as counts,
        pytest.raises(TomutilsError, match=r"100 rounds.*600.*window"),
    ):
        Player(LocalBackend(model)).play(schedule, 100)
    assert counts[0] == 0
    player = Player(LocalBackend(model), window=6)
    assert len(player.play(schedule, 30)) == 30
    for played in range(40):
        seat = Seat(GAMES["ipd"], 40, random.Random(0), [(0, 0)] * played)
        text = player.prediction_request(seat).text
        assert text.startswith(lesson.rules_text(seat.game, "JF", 40))
        assert min(played, 3) <= text.count("Round ") <= 6
        assert not played or f"Round {played}:" in text


def test_a_rerun_comes_from_the_cache(model):
    schedule = matches(["ipd"], "cycle", 2)
    first = Player(LocalBackend(model), "CoT", thought_tokens=3).play(schedule, 3)
    with toys.counted(model) as counts:
        again = Player(LocalBackend(model), "CoT", thought_tokens=3).play(schedule, 3)
    pd.testing.assert_frame_equal(again, first)
    assert counts[0] == 0


def test_a_move_in_a_chat_is_scored_after_the_start_of_an_answer(model):
    backend, seat = LocalBackend(model), Seat(GAMES["rps"], 9, random.Random(0), [(0, 1)])
    request = Player(backend, "CoT").action_request(seat, ["my plan"])
    text = backend.text_of(request)
    assert "my plan" in text and text.endswith("Answer: I choose")
    (expected,) = engine.score(model, [text], ["J", "F", "B"])
    assert backend.ask([request])[0].logp == pytest.approx(expected.logp, abs=2e-3)


@pytest.mark.parametrize(
    ("thought", "ending", "cut_off"),
    [("<think>J?</think>", "\n", False), ("<think>" + "J or F? " * 9, "\n</think>\n", True)],
)
def test_both_answers_are_scored_after_one_thought_which_is_closed(
    model, monkeypatch, thought, ending, cut_off
):
    tokens = model.tokenizer(thought, add_special_tokens=False)["input_ids"]
    backend, written, scored = LocalBackend(model, len(tokens)), [], []

    def write(asked):
        written.extend(asked)
        return dict.fromkeys(asked, tokens)

    def score(asked):
        scored.extend(model.tokenizer.decode(ids) for _, ids in asked.values())
        return {i: [-9.0, 0.0] for i in asked}

    monkeypatch.setattr(backend, "_write", write)
    monkeypatch.setattr(backend, "_score", score)
    (row,) = decisions.at_points(backend, matches(["ipd"], "always_F", 1), 4).itertuples()
    assert (len(written), row.note, row.cut_off) == (1, thought, cut_off)
    assert [text.partition(thought)[2] for text in scored] == [
        f"{ending}Answer: I choose",
        f"{ending}Answer: They will choose",
    ]
    assert (row.action, row.accuracy, row.regret) == (1, 1, 0)


def test_single_decisions_have_hand_worked_regrets_and_the_same_histories():
    """Against Rock, Paper gives up nothing and Scissors 2."""
    schedule, parrots = matches(["rps"], "always_J", 12), []
    for move, regret in [("F", 0), ("B", 2)]:
        parrots.append(Parrot(f"They will choose J, so I choose {move}."))
        rows = decisions.at_points(parrots[-1], schedule, 100)
        assert set(zip(rows.regret, rows.tom_regret, rows.accuracy, strict=True)) == {
            (regret, 0, 1)
        }
    assert parrots[0].asked == parrots[1].asked
    shown = [request.text.count("Round ") for request in parrots[0].asked[::2]]
    assert shown == (rows["round"] - 1).tolist() and len(set(shown)) > 2
    learner = decisions.at_points(learners.informed, schedule, 100)
    assert learner["round"].equals(rows["round"]) and learner.accuracy.mean() > 0.5


def test_a_decision_against_tit_for_tat_is_judged_in_the_state_that_its_history_reached():
    parrot = Parrot("They will choose J, so I choose J.")
    rows = decisions.at_points(parrot, matches(["ipd"], "tit_for_tat", 12), 100)
    last = [request.text.rpartition("you chose ")[2][0] for request in parrot.asked[::2]]
    assert rows.their_action.tolist() == ["JF".index(move) for move in last]
    assert set(last) == {"J", "F"} and not rows.regret.any()


def test_one_move_only_and_notes_that_are_cut_off_are_faults(model):
    schedule = matches(["rps"], "always_J", 4)
    stuck = Player(Parrot("F"), "CoT").play(schedule, 4)
    assert list(map(bool, tables.faults(stuck, "it"))) == [True, False]
    assert set(stuck.note) == {"F"}
    rambling = Player(LocalBackend(model), "CoT", thought_tokens=2).play(schedule, 4)
    assert tables.faults(rambling, "it") == ["", "100% of the notes were cut off (it)"]


def test_repeating_oneself_matches_only_the_naive_teacher():
    naive, ours = (training.shortcuts(12, 0, naive=naive) for naive in (True, False))
    assert naive["repeat your last move"] > 0.65 and max(ours.values()) < 0.55


def test_training_prompts_are_those_of_play():
    decisions_made = training.trajectory(random.Random(3), 4)
    game = next(
        g
        for g in GAMES.values()
        if decisions_made[0]["action_prompt"].startswith(
            lesson.rules_text(g, g.names("neutral"), 4)
        )
    )
    seat, player = Seat(game, 4, random.Random(0)), Player(Parrot(), "Social LM")
    for made in decisions_made:
        asked = player.action_request(seat, [], made["theirs"]), player.prediction_request(seat)
        texts = [f"{request.text}\n{request.lead}" for request in asked]
        assert texts == [made["action_prompt"], made["prediction_prompt"]]
        seat.history.append((made["played"], made["theirs"]))


def test_the_teacher_soon_plays_optimally_and_never_meets_a_held_out_partner():
    rng = random.Random(0)
    last = [training.trajectory(rng, 14)[-2] for _ in range(30)]
    assert np.mean([d["losses"][d["taught"]] == 0 for d in last]) >= 0.9
    assert not set(training.TAUGHT) & set(training.HELD_OUT)


def test_the_return_term_is_the_expected_regret(model):
    decision = training.trajectory(random.Random(1), 2)[1] | {
        "names": ["J", "F"],
        "losses": [0.0, 0.5],
    }
    decision |= {"taught": 0, "theirs": 0}
    (scores,) = engine.score(model, [decision["action_prompt"]], ["J", "F"])
    chance = torch.tensor(list(scores.logp.values())).softmax(0)[1]
    loss = cells.defined_in("04a", "game_loss")["game_loss"]
    extra = loss(model, [decision], 2) - loss(model, [decision], 0)
    assert float(extra) == pytest.approx(float(chance), abs=1e-3)


def test_the_head_changes_actions_and_leaves_predictions():
    words = toys.tokenizer()
    words.add_tokens([" J", " F", " B"])
    model = toys.model("llama", words)
    seat = Seat(GAMES["ipd"], 3, random.Random(0), [(0, 0)])
    requests = [
        Player(Parrot()).action_request(seat, []),
        Player(Parrot()).prediction_request(seat, 0),
    ]
    before = LocalBackend(model).ask(requests)
    after = training.HeadBackend(model, rounds=3, episodes=6, seed=0).ask(requests)
    odds = [[reply.logp["J"] - reply.logp["F"] for reply in replies] for replies in (before, after)]
    assert odds[0][1] == pytest.approx(odds[1][1], abs=1e-3)
    assert abs(odds[0][0] - odds[1][0]) > 0.01
    assert after[0].mass == pytest.approx(1) and after[1].mass < 0.5
