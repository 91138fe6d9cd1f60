from random import Random

import numpy as np
import pytest
import torch
import toys

from tomutils import engine
from tomutils.models.backends import Reply
from tomutils.synthesis import heads, labels, lesson
from tomutils.synthesis.histories import NAMES, History

NO_EDIT = {"": lambda *_: []}


@pytest.fixture(scope="module")
def model():
    words = toys.tokenizer()
    words.add_tokens([f" {name}" for name in NAMES])
    return toys.model("llama", words)


def test_a_history_shows_the_players_coming_move_only_before_the_prediction():
    game = History((2, 1), (0, 2))
    assert game.text("you").endswith("1: you chose B, they chose J, you got -1\nRound 2: you chose")
    assert game.text("they") == f"{game.text('you')} F, they chose"


@pytest.mark.parametrize(
    ("choice", "pulled"),
    [
        (lambda game: game.ours[-1], labels.REPEATS),
        (lambda game: (game.theirs[-1] + 1) % 3, labels.REPLIES),
        (lambda game: game.theirs[-1], labels.ECHOES),
        (lambda game: 0, None),
    ],
)
def test_each_sets_pull_tells_the_kinds_of_player_apart(model, monkeypatch, choice, pulled):
    games = lesson.crossed(3, played=12)
    moves = {game.text("you"): choice(game) for game in games}
    moves |= {game.text("they"): game.theirs[-1] for game in games}

    def score(_, runs, names):
        logp = [-50.0 * (np.arange(3) != moves[run.prompt.text]) for run in runs]
        return [engine.Scores(dict(zip(names, row, strict=True)), (), "") for row in logp]

    monkeypatch.setattr(engine, "score", score)
    sets = lesson.pulls(model, games, NO_EDIT).groupby(["measure", "set"]).pull
    assert len(set(games)) == 81 and set(sets.size()) == {3}
    for measure, pulls in sets.mean().groupby("measure"):
        is_shunned = {measure, pulled} == {labels.REPLIES, labels.ECHOES}
        expected = 1 if measure in (labels.PREDICTS, pulled) else -0.5 * is_shunned
        assert pulls.mean() == pytest.approx(expected, abs=1e-9)
        if measure == labels.REPLIES and pulled in (labels.REPEATS, None):
            assert np.allclose(pulls, 0)  # set by set, so the interval has no width


def test_induction_scores_are_transformers_attention_after_each_tokens_twin(model):
    rng, opening = Random(0), engine.encode(model, "Words:").ids
    texts = [2 * rng.choices(range(len(model.tokenizer) // 2), k=5) for _ in range(8)]
    network = toys.model("llama", model.tokenizer).network
    network.set_attn_implementation("eager")
    ids = torch.tensor([[*opening, *text] for text in texts])
    seen = torch.stack(network(ids, output_attentions=True).attentions)[..., -10:, -10:]
    expected = torch.stack([seen[..., 5 + k, k + 1] for k in range(5)]).mean(dim=(0, 2))
    found = lesson.induction_scores(model, Random(0), n=5)
    assert np.allclose(found, expected.detach(), atol=1e-5)


def test_the_control_has_other_heads_of_the_same_layers():
    scores = np.array([[0, 0.9, 0, 0.8], [0, 0, 0, 0], [0.7, 0, 0, 0]])
    best = heads.best(scores, 0.25)
    others = heads.others(best, 4, Random(0))
    assert best == [(0, 1), (0, 3), (2, 0)]
    assert [layer for layer, _ in others] == [0, 0, 2] and not set(best) & set(others)


def test_replacing_every_head_gives_the_donors_answer(model):
    game, donor = (History((k, 0, 1), (k, 1, 1)).prompt(model, "you") for k in (0, 2))
    every = heads.best(np.zeros((model.n_layers, model.config.num_attention_heads)), 1)
    runs = [engine.Run(game, heads.replacing(every, donor)), donor, game]
    patched, its_own, plain = engine.logits(model, runs)
    assert torch.allclose(patched, its_own, atol=1e-4)
    assert not torch.allclose(plain, its_own, atol=1e-4)


def test_an_ablation_of_no_heads_patches_nothing(model):
    edits = lesson.ablations(model, seed=0)
    game = lesson.crossed(1, 2)[0]
    assert not edits[f"{labels.INDUCTION}, 0"](game, "you")
    assert edits[f"{labels.RANDOM_HEADS}, 10"](game, "you")
    assert heads.has_heads(model)


def test_planted_moves_win_until_the_switch_and_the_model_is_asked_only_after_them():
    class Copier:
        name = "copier"

        def ask(self, requests):
            assert all("Round 10:" in request.text for request in requests)
            return [Reply(r.text.rpartition("you chose ")[2][0]) for r in requests]

        def check_room(self, request, spare): ...

        def forget(self): ...

        def side_by_side(self, request):
            return 4

    rounds = lesson.Planted(Copier()).play([lesson.switching(k, 0) for k in range(6)], lesson.END)
    assert ((rounds.payoff == 1) == (rounds["round"] <= lesson.SWITCH)).all()
    assert len(set(rounds.groupby("episode").their_action.unique().map(tuple))) == 6
