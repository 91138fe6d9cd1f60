import inspect
import math
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
import servers
import torch
import toys
from test_rote_inference import STEPS, teacher_forced
from tokenizers import decoders

from tomutils.engine.constrained import Constraint
from tomutils.errors import TomutilsError
from tomutils.models.backends import LocalBackend, Reply, Request
from tomutils.models.endpoint import Endpoint
from tomutils.rote import agents, cloning, constrained, grammar, infer, protocols, tables
from tomutils.rote.baselines import (
    BestRule,
    FrequencyTable,
    InversePlanner,
    MostFrequent,
    NaiveModel,
    RepeatLast,
)
from tomutils.rote.episodes import Episode, draw_episodes
from tomutils.rote.methods import rote
from tomutils.rote.world import LEFT, NAMES, RIGHT
from tomutils.rote.writers import PythonWriter, code_logp, code_span, writer

GOOD = """class FSMAgent:
    def __init__(self, num_agents, num_blocks):
        self.way = 2

    def act(self, obs):
        self.way = {1: 1, 5: 2}.get(obs["agent_locations"][0][0], self.way)
        return self.way"""
SCRIPT = 'while True:\n    until_blocked("left")\n    until_blocked("right")'


class Scripted:
    """A speaker whose replies are a function of the request."""

    name = "scripted"

    def __init__(self, reply):
        self.reply, self.heard = reply, []

    def ask(self, requests):
        self.heard += requests
        return list(map(self.reply, requests))

    def side_by_side(self, request):
        return 2

    def forget(self):
        pass


@pytest.mark.parametrize("source", [GOOD, SCRIPT])
@pytest.mark.parametrize(
    "reply",
    [
        "It bounces.\n```python\n{}\n```\nDone.",
        "```text\nstates\n```\n```py\n{}\n```\n```python\nprint(agent.act(1))\n```",
        "{}",
        "```python\n{}",
        "{}\n```",
    ],
)
def test_the_program_is_found_in_a_reply(reply, source):
    reply = reply.format(source)
    assert reply[slice(*code_span(reply))].strip() == source
    ((draft,),) = PythonWriter(Scripted(lambda r: Reply(reply))).drafts([STEPS], 1, 0)
    assert (draft.first, draft.matched) == ("runs", 1)


def test_the_prior_counts_the_programs_tokens_and_not_the_talk_around_it():
    tokens = [("So:\n", -5), ("```python\n", -3), ("act(", -1), ('"up")\n', -0.5), ("```", -7)]
    assert code_logp(Reply(tokens=tokens)) == -1.5
    assert code_logp(Reply("act(1)")) is None


@pytest.mark.parametrize("gives_logp", [True, False])
def test_an_endpoints_probabilities_are_the_prior_and_else_the_length_is(gives_logp):
    written = iter([(SCRIPT, -3.0), (f"{SCRIPT}\n{'#' * 99}", -1.0)])

    def respond(body):
        source, logp = next(written)
        response = servers.completion(f"```python\n{source}\n```")
        tokens = [("```python\n", -9), (source, logp), ("\n```", 0)]
        scored = [{"token": token, "logprob": value} for token, value in tokens]
        response["choices"][0]["logprobs"] = {"content": scored} if gives_logp else None
        return 200, response

    with servers.faulty(respond) as (url, seen):
        ensemble = infer(STEPS[:19], writer("m", url), n=2, rejuvenate=False)
    weights = dict(zip(map(str, ensemble.programs), ensemble.weights, strict=True))
    assert np.log(weights[SCRIPT] / (1 - weights[SCRIPT])) == pytest.approx(-2 if gives_logp else 1)
    assert [m["role"] for m in seen[0]["messages"]] == ["user", "assistant"] * 4 + ["user"]


def test_a_written_program_predicts_a_log_of_another_domain():
    steps = [
        {"observation": {"light": light, "hour": t % 2}, "action": "go" if light == "on" else "nap"}
        for t, light in enumerate(["on", "on", "off"] * 8)
    ]
    replies = ['act("go" if obs["light"] == "on" else "nap")', 'act("go")', 'act("fly")']
    speaker = Scripted(lambda request: Reply(replies[request.seed % 3]))
    proposer = PythonWriter(speaker, repair=False, about="It is a cat.")
    ensemble = infer(steps, proposer, n=3, rejuvenate=False)
    assert [str(program) for program in ensemble.programs] == replies[:2]
    assert [error.kind for error in ensemble.failures] == ["no action"]
    assert ensemble.predict({"light": "off", "hour": 0}) == "nap"
    assert 'light="off" -> nap (8 of 8)' in speaker.heard[0].text
    assert speaker.heard[0].earlier[0][0].startswith("It is a cat.")


def test_a_repair_sees_the_error_and_the_result_predicts():
    broken = GOOD.replace("return self.way", "return self.wya")
    speaker = Scripted(lambda r: Reply(GOOD if "wya" in r.text else broken))
    drafts = PythonWriter(speaker).drafts([STEPS[:19], STEPS[:5]], 3, 0)
    assert [(d.first, d.last) for own in drafts for d in own] == [("crash", "runs")] * 6
    assert "AttributeError" in speaker.heard[-1].text
    assert len({r.seed for r in speaker.heard[:3]}) == 3
    counts = tables.outcomes({"w": drafts})
    assert counts[["runs", "crash"]].to_numpy().tolist() == [[0, 6], [6, 0]]
    ensemble = infer(STEPS[:19], PythonWriter(speaker), n=2)
    assert teacher_forced(ensemble, STEPS[19:]) == [1] * 11
    assert PythonWriter(speaker, repair=False).drafts([STEPS], 1, 0)[0][0].last == "crash"


def test_each_prompt_variant_holds_what_it_should_and_no_script():
    speaker = Scripted(lambda request: Reply("ITS OWN WORDS"))
    variants = [{}, {"summary": True}, {"structure": "moderate"}, {"structure": "severe"}]
    writers = [PythonWriter(speaker, **how) for how in variants]
    texts = ["\n".join([*sum(own.lesson, ()), *own.requests([STEPS[:19]])]) for own in writers]
    account = "left until blocked; right until blocked; left until blocked"
    assert [account in text for text in texts] == [True, False, True, True]
    assert ["ITS OWN WORDS" in text for text in texts] == [False, True, False, True]
    assert ["washing machine" in text for text in texts] == [False, False, True, False]
    lines = [line.strip() for line in inspect.getsource(agents).splitlines()]
    for secret in [*agents.AGENTS, *(line for line in lines if len(line) > 12)]:
        assert not any(secret in text for text in texts + [r.text for r in speaker.heard])
    with pytest.raises(TomutilsError, match="Did you mean 'severe'"):
        PythonWriter(speaker, "sever")


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_a_random_model_is_held_to_the_grammar(kind, monkeypatch):
    words = toys.tokenizer(kind)
    if kind == "sentencepiece":  # llguidance reads the kind of tokenizer from its decoder
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        words.backend_tokenizer.decoder = decoders.Sequence(steps)
    monkeypatch.setattr(constrained, "MOST_TOKENS", 400)
    speaker = LocalBackend(toys.model("llama", words, vocab_size=len(words) + 70))
    programs = constrained.GrammarWriter(speaker)(STEPS[:19], 6, 0)
    assert len(programs) == 6 and len(set(programs)) > 3
    assert constrained.GrammarWriter(speaker)(STEPS[:19], 6, 0) == programs


def test_the_models_grammar_accepts_every_plan_of_the_prior(model):
    rng = random.Random(0)
    for _ in range(100):
        ids = model.tokenizer(f" {grammar.draw_plan(rng)}.")["input_ids"]
        logits = Constraint(model, grammar.lark()).allowed(torch.zeros(len(model.tokenizer)), ids)
        assert logits.isfinite().nonzero().flatten().tolist() == [model.tokenizer.eos_token_id]


def test_a_bad_grammar_and_an_endpoint_are_refused(model):
    with pytest.raises(TomutilsError, match="grammar is not valid"):
        LocalBackend(model).ask([Request(0, "a", grammar="start: missing")])
    with pytest.raises(TomutilsError, match="Only a local model"):
        Endpoint("http://127.0.0.1:9/v1", "any").ask([Request(0, "a", grammar='start: "a"')])


def test_the_digest_and_the_tuning_examples():
    assert constrained.digest(STEPS[:7]) == "Path: left 2 wall, right 4 wall, left 1"
    (batch,) = constrained.training_batches(1, 0)
    assert [batch] == constrained.training_batches(2, 0)[:1]
    assert all(str(grammar.parse(answer[:-1])) == answer[:-1] for _, answer in batch)


def test_the_simple_baselines():
    seen = STEPS[7]["observation"]
    assert RepeatLast(STEPS[:7]).probabilities(seen) == {LEFT: 1}
    assert MostFrequent(STEPS[:7]).probabilities(seen) == {LEFT: 3 / 7, RIGHT: 4 / 7}
    log = [{"observation": {"x": x}, "action": a} for x, a in zip("aaab", "ppqq", strict=True)]
    assert FrequencyTable(log).probabilities({"x": "a"}) == {"p": 2 / 3, "q": 1 / 3}
    assert FrequencyTable(log).probabilities({"x": "new"}) == {"p": 0.5, "q": 0.5}
    rules = [lambda seen: "q", lambda seen: "p" if seen["x"] == "a" else "q"]
    assert BestRule(log, rules).probabilities({"x": "a"}) == {"p": 1}


@pytest.mark.parametrize(
    ("reply", "left"),
    [
        (Reply(logp={"left": np.log(0.3), "up": np.log(0.1)}), 0.75),
        (Reply("Left."), 1),
        (Reply("left or right"), 1 / 6),
        (Reply("leftover"), 1 / 6),
        (Reply("Not left."), 1 / 6),
        (Reply("All right, it moves **left**."), 1),
        (Reply("So far it went left", cut_off=True), 1 / 6),
        (Reply(logp={"left": -12.0}), 1 / 6),
    ],
)
def test_the_naive_model_is_asked_about_the_right_step_and_never_misread(reply, left):
    speaker = Scripted(lambda request: reply)
    chances = NaiveModel(STEPS[:2], speaker).probabilities(STEPS[2]["observation"])
    assert chances[LEFT] == pytest.approx(left)
    assert speaker.heard[0].text.endswith("\n2,2 -> left")
    assert speaker.heard[0].lead == "1,2 wall left ->"


def test_a_method_that_only_guesses_earns_no_verdict():
    mute = Scripted(lambda request: Reply("Who knows?"))
    methods = {
        "naive": partial(NaiveModel, speaker=mute),
        "planner": partial(InversePlanner, speaker=mute),
        "writer": rote(PythonWriter(mute), seed=0, n=1, rejuvenate=False),
        "repeat": RepeatLast,
        "still": partial(NaiveModel, speaker=Scripted(lambda request: Reply("stay"))),
    }
    episodes = [Episode(name, "t", STEPS) for name in "abc"]
    trials = pd.concat(protocols.evaluate(m, episodes, label=name) for name, m in methods.items())
    assert tables.guessing(trials) == {"naive": 1, "planner": 1, "writer": 1}
    assert "writer (100%)" in tables.caveat(trials)
    assert tables.lead(trials, "repeat", "still").low > 0
    for name in tables.guessing(trials):
        for pair in ((name, "repeat"), ("repeat", name)):
            assert math.isnan(tables.lead(trials, *pair).low)


@pytest.mark.parametrize("said", [None, "I can't help with that."])
def test_an_endpoint_that_never_writes_a_program_stops_the_run(said):
    with (
        servers.faulty(lambda body: (200, said)) as (url, seen),
        pytest.raises(TomutilsError, match="no readable answer"),
    ):
        PythonWriter(Endpoint(url, "m")).drafts([STEPS], 100, 0)
    assert len(seen) <= 16


def test_inverse_planning_weighs_goals_by_bayes_rule():
    minds = iter(["go left.", "The agent wants to go right."])

    def reply(request):
        if not request.options:
            return Reply(next(minds))
        assert "->" not in request.text.rpartition("The agent wants")[2]  # it sees no history
        liked = "left" if "wants to go left." in request.text else "right"
        return Reply(logp={name: np.log(0.5 if name == liked else 0.1) for name in NAMES})

    planner = InversePlanner(STEPS[:3], Scripted(reply))  # left, left, right
    high, low = (0.97 * p + 0.03 / 6 for p in (0.5, 0.1))
    assert planner.goals == ["The agent wants to go left.", "The agent wants to go right."]
    expected = (high * high + low * low) / (high + low)
    assert planner.probabilities(STEPS[3]["observation"])[LEFT] == pytest.approx(expected)


def test_cloning_learns_a_script_and_reads_step_by_step_as_it_does_at_once():
    one = {"left-right": agents.AGENTS["left-right"]}
    network = cloning.on_features(draw_episodes(30, 0, "training", one), 60, 0)
    stepwise, whole = cloning.Clone(STEPS[:3], network), cloning.Clone(STEPS[:6], network)
    for step in STEPS[3:6]:
        stepwise.observe(**step)
    seen = STEPS[6]["observation"]
    assert stepwise.probabilities(seen) == pytest.approx(whole.probabilities(seen), abs=1e-5)
    assert np.mean(teacher_forced(whole, STEPS[6:])) > 0.7


def test_repetition_of_a_hand_worked_episode():
    (row,) = tables.repetition([Episode("e", "t", STEPS)]).to_numpy()
    assert row == pytest.approx([29 / 5, 21 / 28])
