"""Each paper's method gives the same results when accelerate keeps layers off the device."""

import random
from functools import partial
from itertools import islice

import cells
import pytest
import torch
import toys
from peft import LoraConfig, get_peft_model
from toys import LAYERS
from transformers import AutoModelForCausalLM

from tomutils import engine
from tomutils.bip import policies
from tomutils.bip import training as bip_training
from tomutils.bip.prompts import Wording
from tomutils.games import training as games_training
from tomutils.games.language import Player
from tomutils.games.rollout import Seat, matches
from tomutils.games.rules import GAMES
from tomutils.lookback import CausalToM, Experiment, heads, masks, rev
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import run_trials
from tomutils.models import tuning
from tomutils.models.backends import LocalBackend
from tomutils.ood import das
from tomutils.rote.baselines import NaiveModel
from tomutils.rote.constrained import GrammarWriter
from tomutils.rote.episodes import draw_episodes
from tomutils.start import check_model
from tomutils.synthesis import pointers

POINTER = Experiment(
    original=lambda d: d.story.ask(d.i, d.i), counterfactual=rev, patch={"LAST": "answer_pointer"}
)
# As on a GPU that is too small: the first blocks fit, and the rest is fetched for each pass.
OFFLOADED = [*(f"model.layers.{layer}" for layer in range(1, LAYERS)), "model.norm", "lm_head"]


def load(folder, **options):
    return engine.load_model(folder, device="cpu", dtype="float32", **options)


def tuned(folder, batches, **options):
    adapter = tuning.tune(str(folder), batches, seed=0, device="cpu", dtype="float32", **options)
    return load(folder, adapter=adapter)


def start(folder):
    assert check_model(load(folder)).result.tolist() == ["ok", "note", "ok", "ok", "ok", "ok"]
    return engine.logits(load(folder), ["Amy fills a jar"])


def lookback(folder):
    subject = Subject(model := load(folder), "toy")
    pairs = [POINTER.pair(subject, d) for d in islice(CausalToM().draws(subject, "test", 0), 8)]
    bases = masks.singular_vectors(subject, CausalToM().corpus(32, 0), "LAST")
    learnt = masks.learn_masks(model, POINTER, pairs, [1, 2], bases)
    assert 0 < learnt[2].rank < toys.WIDTH
    series = {"mask": lambda pair, at: POINTER.run(pair, at, LAYERS, learnt[at].subspaces())}
    tables = [heads.alignment_table(model, learnt, name) for name in ("W_Q", "W_V")]
    trials = run_trials(subject, POINTER, pairs, [1, 2], series)
    return [trials.expected_logp.tolist(), *(table.alignment.tolist() for table in tables)]


def bridge(folder):
    """An adapter cannot be merged into offloaded weights, yet W_Q and W_V must include it."""
    torch.manual_seed(0)
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    plain = AutoModelForCausalLM.from_pretrained(folder)
    get_peft_model(plain, config).save_pretrained(folder.parent / "adapter")
    view = heads.bridge_of(model := load(folder, adapter=folder.parent / "adapter"))
    logits = view(torch.tensor([[5, 6, 7]]))
    weights = [getattr(block.attn, name) for block in view.blocks for name in ("W_Q", "W_V")]
    return [logits, *weights, engine.logits(model, ["Amy fills a jar"])]


def ood(folder):
    model = load(folder)
    prompts = [engine.encode(model, f"Story: {n} tea. Answer:") for n in range(6)]
    pairs = [das.Pair((a, a.last), (b, b.last), "unknown") for a in prompts for b in prompts]
    found = das.train(model, pairs, 1, 4, rate=0.001, seed=0)
    return [found.basis, found.losses]


def bip(folder):
    def actor(model):
        return policies.Actor("toy", lambda: model)

    batches = [batch[:2] for batch in bip_training.instruction_batches(2, Wording(), 0)]
    naive, expert = actor(load(folder)), actor(tuned(folder, batches))
    (batch,) = bip_training.preference_batches(1, expert, 0)
    loss = cells.defined_in("03b", "preference_loss")["preference_loss"]
    objective = tuning.Objective("stage two", partial(loss, beta=0.5, weight=1.0))
    second = tuned(folder, [batch[:2]], objective=objective)
    steps = list(islice(bip_training.expert_steps("test", 0), 2))
    guided = [how(naive, expert, naive) for how in (policies.guided, policies.guided_by_token)]
    return [policy(steps) for policy in (*guided, actor(second))]


def games(folder):
    loss = cells.defined_in("04a", "game_loss")["game_loss"]
    objective = tuning.Objective("return", partial(loss, return_weight=1))
    model = tuned(folder, games_training.batches(1, 2, 0), objective=objective)
    played = Player(LocalBackend(model)).play(matches(["ipd"], "tit_for_tat", 2), 3)
    return [played.action.tolist(), engine.logits(model, ["you chose"])]


def decision_head(folder):
    backend = games_training.HeadBackend(load(folder), rounds=3, episodes=2, seed=0)
    player, seat = Player(backend), Seat(GAMES["ipd"], 3, random.Random(0), [(0, 0)])
    replies = backend.ask([player.action_request(seat, []), player.prediction_request(seat, 0)])
    return [reply.logp for reply in replies]


def rote(folder):
    backend, steps = LocalBackend(load(folder)), draw_episodes(1, 0)[0].steps
    (program,) = GrammarWriter(backend)(steps[:5], 1, 0)
    chances = NaiveModel(steps[:2], backend).probabilities(steps[2]["observation"])
    return [list(program.source.encode()), chances]


def synthesis(folder):
    chosen = pointers.bases(Subject(load(folder), "toy"), 2, 2, 0)
    return [base.prompt.ids for base in chosen]


@pytest.mark.parametrize(
    "results", [start, lookback, bridge, ood, bip, games, decision_head, rote, synthesis]
)
def test_offloading_changes_no_result(results, tmp_path, monkeypatch):
    words = toys.tokenizer()
    words.add_tokens([" J", " F", " B"])
    folder = toys.save(toys.model("llama", words, max_position_embeddings=8192), tmp_path / "toy")
    expected = results(folder)

    monkeypatch.setenv("TOMUTILS_CACHE", str(tmp_path / "second cache"))
    toys.offloaded(folder, monkeypatch, OFFLOADED)
    assert load(folder).network.lm_head.weight.is_meta
    torch.testing.assert_close(results(folder), expected, atol=1e-3, rtol=1e-3)
