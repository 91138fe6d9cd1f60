"""Pair selection, masks, head alignment and accuracy."""

from dataclasses import replace
from itertools import islice

import pandas as pd
import pytest
import torch
import toys
from test_lookback_verdicts import sweep_of
from toys import LAYERS, WIDTH

from tomutils.engine import Run, Scores, Subspace, load_model
from tomutils.lookback import CausalToM, Experiment, behaviour, bigtom, masks, pairs, rev
from tomutils.lookback.curves import FULL
from tomutils.lookback.figures import paper_window
from tomutils.lookback.heads import bridge_of, head_alignment
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import run_trials
from tomutils.lookback.timeline import saved_windows

POINTER = Experiment(
    original=lambda d: d.story.ask(d.i, d.i), counterfactual=rev, patch={"LAST": "answer_pointer"}
)
SOURCE = replace(POINTER, patch={"OBJ": "object_oi"}, cumulative=True, frozen={"STATE": "binding"})


@pytest.fixture
def subject(model):
    return Subject(model, "toy")


def some_pairs(subject, experiment, n):
    return [experiment.pair(subject, d) for d in islice(CausalToM().draws(subject, "test", 0), n)]


def test_only_pairs_with_both_prompts_right_are_kept(subject, monkeypatch):
    drawn = some_pairs(subject, POINTER, 48)
    answers = {e.prompt: e.question.answer for p in drawn for e in (p.original, p.counterfactual)}

    def never_says_gin_or_rum(model, prompts, options, label):
        said = ["no" if answers[p] in ("gin", "rum") else answers[p] for p in prompts]
        return [Scores({}, (), f" {word.title()}") for word in said]

    monkeypatch.setattr(pairs, "score", never_says_gin_or_rum)
    right = [p for p in drawn if not {answers[q] for q in pairs.prompts_of(p)} & {"gin", "rum"}]
    selection = pairs.select_pairs(subject, POINTER, 20, seed=0)
    assert list(map(pairs.prompts_of, selection.pairs)) == list(map(pairs.prompts_of, right[:20]))
    assert selection.unsolved == drawn.index(right[19]) - 19 > 0
    rest = pairs.select_pairs(subject, POINTER, 5, seed=0, excluding=right[:3])
    assert pairs.prompts_of(rest.pairs[0]) == pairs.prompts_of(right[3])


def test_unaligned_pairs_are_counted(subject):
    unrelated = replace(SOURCE, counterfactual=lambda d: d.other.ask(0, 0))
    selection = pairs.select_pairs(subject, unrelated, 5, seed=0)
    assert "0 pairs kept of 20 drawn; 20 not aligned (OBJ: the counterfactual has no" in str(
        selection
    )


def test_trials_record_what_plain_hooks_say(subject):
    chosen = some_pairs(subject, SOURCE, 2)
    series = {FULL: lambda pair, layer: SOURCE.run(pair, layer, LAYERS)}
    trials = run_trials(subject, SOURCE, chosen, range(LAYERS), series)
    assert len(trials) == 2 * LAYERS
    for row in trials.itertuples():
        top = toys.reference(subject.model, series[FULL](chosen[row.pair], row.layer))[0][
            -1
        ].argmax()
        assert row.top_token == subject.model.tokenizer.decode(top)
        assert row.expected == chosen[row.pair].expected


def test_singular_vectors_are_those_of_the_stacked_residuals(subject):
    corpus = CausalToM().corpus(12, 0)
    found = masks.singular_vectors(subject, corpus, "STATE")[2, "STATE"]
    encoded = [subject.encode(question) for question in corpus]
    residuals = [
        toys.reference(subject.model, Run(e.prompt))[1][2, e.tokens("STATE")] for e in encoded
    ]
    expected = torch.linalg.svd(torch.cat(residuals), full_matrices=False).Vh
    torch.testing.assert_close(
        (found * expected).sum(-1).abs(), torch.ones(WIDTH), atol=1e-2, rtol=0
    )


@pytest.mark.parametrize("experiment", [POINTER, SOURCE], ids=["one layer", "cumulative"])
def test_masks_equal_a_plain_loop_over_one_layer_at_a_time(subject, experiment, monkeypatch):
    monkeypatch.setattr(masks, "STEPS_PER_EPOCH", 8)
    model, chosen = subject.model, some_pairs(subject, experiment, 16)
    (group,) = experiment.patch
    bases = masks.singular_vectors(subject, CausalToM().corpus(40, 0), group)
    learnt = masks.learn_masks(model, experiment, chosen, [1, 2], bases)

    for layer in (1, 2):
        weights = {site: torch.ones(WIDTH, requires_grad=True) for site in experiment.sites(layer)}
        optimizer = torch.optim.Adam(weights.values(), lr=0.1)
        for batch in zip(chosen[::2], chosen[1::2], strict=True):
            loss = (0.01 if experiment.cumulative else 0.1) * sum(m.sum() for m in weights.values())
            for pair in batch:
                soft = {site: Subspace(bases[site], m**2) for site, m in weights.items()}
                logits = toys.reference(model, experiment.run(pair, layer, LAYERS, soft))[0][-1]
                loss = loss - logits[model.tokenizer(f" {pair.expected}")["input_ids"]].sum() / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for m in weights.values():
                m.data.clamp_(0, 1)
        for site, m in weights.items():
            assert torch.equal(learnt[layer].kept[site], m > 0.5)
        assert 0 < learnt[layer].rank == max((m > 0.5).sum() for m in weights.values()) < WIDTH
    assert learnt[2].shuffled(torch.Generator().manual_seed(0)).rank == learnt[2].rank


def test_head_alignment_follows_grouped_query_attention(checkpoint):
    model = load_model(checkpoint, dtype="float32", device="cpu")
    vectors, attention = torch.eye(WIDTH)[[3, 5]], bridge_of(model).blocks[1].attn
    for matrix, linear, head_of in (
        ("W_Q", "q_proj", [0, 1, 2, 3]),
        ("W_V", "v_proj", [0, 0, 1, 1]),
    ):
        weight = getattr(model.blocks[1].self_attn, linear).weight
        heads = (weight / weight.norm(dim=0)).split(8)
        expected = [(heads[h] @ vectors.T).square().sum().sqrt() for h in head_of]
        found = head_alignment(getattr(attention, matrix), vectors, n_heads=4)
        torch.testing.assert_close(found, torch.stack(expected))


@pytest.mark.parametrize(
    ("right", "verdict"), [(95, "reproduced"), (75, "reproduced, smaller"), (50, "not reproduced")]
)
def test_a_model_of_the_paper_must_beat_a_constant_answer_by_its_margin(subject, right, verdict):
    trials = pd.DataFrame(
        {
            "subject": "toy",
            "condition": condition,
            "answers": "a drink" if k % 2 else "unknown",
            "correct": k < right,
            "option_mass": 1,
        }
        for condition in behaviour.CONDITIONS
        for k in range(100)
    )
    table = behaviour.accuracy_table(trials)
    assert behaviour.behaviour_finding(table, [subject]).verdict == "measured"
    subject.model.name = "meta-llama/Meta-Llama-3-70B-Instruct"
    assert behaviour.behaviour_finding(table, [subject]).verdict == verdict


def test_windows_are_placed_at_relative_depth(tmp_path):
    assert paper_window("answer_payload") == (56 / 80, 1)
    (tmp_path / "lookback").mkdir()
    sweep_of([0, 20, 15, 0]).table().to_csv(tmp_path / "lookback/answer_pointer.csv")
    paper, ours = saved_windows(tmp_path, ["answer_pointer"]).itertuples()
    assert (paper.first_layer, paper.last_layer, ours.start, ours.end) == (34, 52, 0.25, 0.75)


def test_an_empty_first_token_is_no_hit():
    trials = pd.DataFrame(
        {"series": FULL, "top_token": [" ", " Oat", " milk"], "expected": "oat milk"}
    )
    lenient = bigtom.with_first_token(replace(sweep_of([0]), trials=trials)).trials
    assert lenient.hit[3:].tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("top", "said"), [(" Oat", "oat milk"), (" in", "in the shed"), (" no", " no"), (" ", " ")]
)
def test_a_first_token_stands_for_the_likeliest_answer_that_it_begins(top, said):
    scores = Scores({"hot": -1, "in the hut": -5, "in the shed": -4, "oat milk": -9}, (), top)
    assert bigtom.BigToM([], first_token=True).said(scores) == said
    assert bigtom.BigToM([]).said(scores) == "hot"


@pytest.mark.parametrize(("hits", "judged"), [([0, 4, 5, 20], [0, 1]), ([0] * 4, [0, 1, 2, 3])])
def test_layers_at_which_the_pointer_is_copied_are_set_apart(hits, judged):
    found = bigtom.before_the_pointer(sweep_of([0, 10, 20, 20]), sweep_of(hits))
    assert list(found.judged_layers) == judged and found.trials.series.nunique() == 2
