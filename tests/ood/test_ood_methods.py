"""The four methods on a tiny random model, whose gold answers are set from its own replies."""

import zlib
from dataclasses import replace

import cells
import numpy as np
import pandas as pd
import pytest
import torch
import toys
from toys import WIDTH, reference

from benchmarks import training
from tomutils import TomutilsError, engine
from tomutils.ood import (
    ID,
    Item,
    Parsed,
    Settings,
    Study,
    Task,
    calibration,
    controls,
    cost,
    das,
    exhibits,
    gains,
    shortcuts,
    stress,
    tables,
)
from tomutils.ood.answers import Sample, Subject, ask, sample
from tomutils.ood.case import TRAIN, VALIDATION
from tomutils.ood.interchange import Alignment, Site, changing_swaps, spread
from tomutils.ood.labels import AT_ANSWER, CONFIDENCE, PROBE, SIMULATION, TOKEN_LOSS
from tomutils.ood.lesson import best_site, confidence

TEMPLATES = {ID: "Story: {} tea. Answer:", "shifted": "What does {} hold? Answer:"}
VALUES = ("tea", "milk")


def parse(item, reply):
    return Parsed(VALUES[zlib.crc32(reply.encode()) % 2], 0, len(reply)) if reply else None


def toy_task(model, errors=4):
    """The model is wrong on one prompt in `errors`."""
    prompts = {}
    for setting, template in TEMPLATES.items():
        texts = [template.format(n) for n in range(300)]
        said = [parse(None, reply) for reply in engine.generate(model, texts, max_new_tokens=1)]
        wrong = [bool(errors) and n % errors == 0 for n in range(300)]
        golds = [VALUES[(s and s.value == "tea") == w] for s, w in zip(said, wrong, strict=True)]
        prompts[setting] = [Item(t, golds[n], entities=(str(n),)) for n, t in enumerate(texts)]
    return Task("Toy", prompts, parse, max_new_tokens=1)


@pytest.fixture
def study(checkpoint, tmp_path):
    given = {"model": checkpoint, "tuned_base": checkpoint, "dtype": "float32", "layers": [1, 2]}
    given |= {"tasks": "PriceTag", "released_folds": 0, "search_steps": 1, "das_steps": 2}
    given |= {"dimensions": [2, 4], "out_dir": tmp_path / "out", "tune_steps": 1}
    return Study(Settings(**given))


@pytest.fixture
def case(study, model):
    return study.case(toy_task(model))


def test_no_score_depends_on_the_gold_answer(case):
    predictor, items = case.predictors[0], case.subject.task.drawn("shifted", "test", 0)[:30]
    case.subject.model.use_cache = False
    scores = predictor.predict(items)
    assert scores.shape == (30, 3 + 12)
    assert (scores.iloc[:, 3:].nunique() > 1).all()
    for gold in (None, *VALUES):
        pd.testing.assert_frame_equal(
            predictor.predict([replace(i, gold=gold) for i in items]), scores
        )


def test_an_edited_das_loop_is_trained_afresh(study, model):
    case = study.case(toy_task(model))
    usual = case.predictors[0]
    cell = next(cell for cell in cells.code_of("02") if "def das_steps" in cell)
    cells.run([cell], {"study": study})
    assert case.predictors[0] is usual
    cells.run([cell.replace("lr=rate", "lr=rate / 2")], {"study": study})
    assert not torch.equal(case.predictors[0].alignment.basis, usual.alignment.basis)
    cells.run([cell], {"study": study})
    assert torch.equal(case.predictors[0].alignment.basis, usual.alignment.basis)


def test_simulation_equals_plain_hooks(case):
    predictor, model, site = case.predictors[0], case.subject.model, case.site
    tests, subspace = case.sample("shifted").parsed[:4], engine.Subspace(predictor.alignment.basis)
    found = predictor.scores(tests)
    for row, test in enumerate(tests):
        hits, logps = [], []
        for base in predictor.bases:
            patch = engine.Patch(site.layer, -1, test.prompt, subspace=subspace)
            run, label = (
                engine.Run(base.prompt, [patch]),
                model.tokenizer(f" {test.value}").input_ids,
            )
            logp = reference(model, run, label[:-1])[0][-len(label) :].log_softmax(-1)
            hits.append(parse(None, model.tokenizer.decode(logp[0].argmax())).value == test.value)
            logps.append(logp[range(len(label)), label].mean().item())
        assert found[SIMULATION][row] == np.mean(hits)
        assert found[TOKEN_LOSS][row] == pytest.approx(np.exp(np.mean(logps)), rel=1e-3)


def test_das_losses_equal_those_of_pyvenes_own_loop(model, monkeypatch):
    # Adam turns rounding errors into whole steps, so the gap grows with the square of the rate.
    monkeypatch.setattr(training, "RATE", 0.004)
    prompts = [engine.encode(model, f"Story: {n} tea. Answer:") for n in range(10)]
    tokens = [(prompt, prompt.last) for prompt in prompts]
    pairs = [das.Pair(a, b, "unknown") for a in tokens for b in tokens][:64]
    ours, theirs = (tool(model, pairs)() for tool in training.TOOLS.values())
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    untrained = das.train(model, pairs, 2, training.DIMENSION, rate=1e-9, seed=0).losses
    assert (untrained - ours).abs().max() > 0.01


def test_our_householder_map_equals_torchs_with_its_gradient(model):
    maps = das.new_intervention(model, 7, seed=0).rotate_layer.parametrizations.weight
    stored = (maps.original + torch.randn(WIDTH, 7).tril(-1)).detach().requires_grad_()
    ours, theirs, direction = das.Householder(maps[0].base), maps[0], torch.randn(WIDTH, 7)
    torch.testing.assert_close(ours(stored), theirs(stored), atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad((f(stored) * direction).sum(), stored) for f in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_confidence_by_hand(model):
    task = Task("t", {ID: [Item("a")]}, parse)
    (answer,) = ask(Subject(task, model, "", (0,)), [Item("What?")])
    tops = torch.tensor([0.9, 0.5, 0.2, 0.8, 0.1]).log()[:, None].expand(5, 9)
    trace = replace(answer.trace, text="It is Peru, ok", ends=(2, 5, 8, 10, 14), top_logp=tops)
    answer = replace(answer, trace=trace, parsed=Parsed("Peru", 6, 10))
    assert confidence([answer], 1.0, answer_only=True) == pytest.approx([(0.2 * 0.8) ** 0.5])
    assert confidence([answer], 1.0, answer_only=False) == pytest.approx([0.072**0.25])
    split = replace(answer, trace=replace(trace, ends=(6, 9, 10, 10, 14)))  # "u" takes two tokens
    assert confidence([split], 1.0, answer_only=True) == pytest.approx([0.08 ** (1 / 3)])


def test_folds_are_balanced_disjoint_and_weighted_to_the_natural_rate(case):
    scored, answers = case.scored(ID), case.sample(ID)
    assert scored.prompt.is_unique
    assert list(scored.groupby("fold").correct.mean()) == [0.5] * 3
    natural = len(answers.verified) / len(answers.parsed)
    assert np.average(scored.correct, weights=scored.weight) == pytest.approx(natural)
    fitted_on = {a.item.text for name in (TRAIN, VALIDATION) for a in case.sample(name).answers}
    assert not fitted_on & set(scored.prompt)


def test_iia_counts_only_swaps_that_should_change_the_answer(case):
    verified = case.sample(VALIDATION).verified
    assert sorted(answer.value for answer in spread(verified, 4)) == ["milk", "milk", "tea", "tea"]
    assert all(
        base.value != source.value for base, source in changing_swaps(verified, verified, 50)
    )
    nothing = Alignment(case.subject, Site("last", 1, 1), torch.empty(0, WIDTH))
    assert case.iia(nothing)["iia"] == 0
    top = replace(case.subject, layers=(3,))
    answers = ask(top, [answer.item for answer in verified])
    everything = Alignment(top, Site("last", 3, WIDTH), torch.eye(WIDTH))
    assert everything.hits(changing_swaps(answers, answers, 50)).all()


def test_control_subspaces_match_the_learnt_one_in_size(case):
    learnt = case.alignments[0].basis
    for basis in (
        learnt,
        controls.random_subspace(case).basis,
        controls.decodable_subspace(case).basis,
    ):
        torch.testing.assert_close(basis @ basis.T, torch.eye(len(learnt)), atol=1e-4, rtol=0)
    assert (basis @ learnt.T).abs().max() < 1e-4
    assert list(map(controls.next_value("cab"), ["a", "c", "bb"])) == ["b", "a", "c"]


def test_too_few_errors_give_no_auc(study, model):
    cases = [study.case(toy_task(model, errors=0))]
    table = tables.auc(cases, shifted=True)
    assert table.auc.isna().all()
    assert "and 0 wrong answers" in table.problem[0]


@pytest.mark.parametrize("can_do_it", [True, False])
def test_without_errors_every_exhibit_of_aucs_is_untestable(study, model, can_do_it):
    task = toy_task(model, errors=0)
    study.tasks = {"Toy": task if can_do_it else replace(task, parse=lambda item, reply: None)}
    (case,) = study.cases
    exhibits.table_id_auc(study, tables.auc([case], shifted=False))
    exhibits.table_ood_auc(study, tables.auc([case], shifted=True))
    exhibits.fig_calibration(study)
    exhibits.table_distilled(study)
    exhibits.table_gains(study)
    exhibits.fig_location_auc(study, tables.locations([case]))
    exhibits.fig_selective_risk(study)
    exhibits.table_shortcuts(study)
    exhibits.fig_iia_vs_auc(study, [case])
    exhibits.table_controls(study, {"random": controls.random_subspace})
    found = {"first": (case, case.sample(ID), case.scored(ID))}
    stress.model_scale(study, found)
    stress.shift_strength(study, found)
    exhibits.table_method_cost(study)
    saved = pd.read_csv(study.settings.out_dir / "scorecard.csv", index_col="id").verdict
    assert saved.pop("ood.table_method_cost") == ("measured" if can_do_it else "untestable")
    assert list(saved) == ["untestable"] * 12


def test_always_giving_the_common_answer_is_chance(case):
    answers = [replace(a, parsed=Parsed("tea", 0, 1)) for a in case.sample(TRAIN).answers]
    golds = [
        replace(a, item=replace(a.item, gold=VALUES[i % 10 == 0])) for i, a in enumerate(answers)
    ]
    assert Sample(golds).chance == pytest.approx(0.9)
    assert not Sample(golds).beats_chance


def test_a_model_at_chance_gives_way_to_a_tuned_one_that_is_named_so(study):
    labels = [case.subject.label for case in study.tried(study.task("PriceTag"))]
    assert labels == ["toy", "toy tuned on PriceTag (stand-in)"]


def test_unusable_prompts_are_counted_and_never_cut():
    model = toys.model("gpt2", n_positions=16)
    items = [Item("tea " * 40, "tea"), Item("gin"), Item("rum", "tea"), Item("ale", "tea")]
    subject = Subject(Task("t", {ID: items}, lambda item, reply: None), model, "", (0,))
    counts = tables.counts(sample(subject, items, 2))
    assert [counts[name] for name in ("too_long", "no_gold", "unparsable", "n")] == [1, 1, 2, 2]
    with pytest.raises(TomutilsError, match="at most 16"):
        ask(subject, items[:1])


def test_exhibits_agree_with_the_scores(case):
    cases, scored = [case], case.scored("shifted")
    auc = tables.auc(cases, shifted=True).set_index("method").auc[SIMULATION]
    assert shortcuts.table(cases).set_index(["setting", "method"]).auc["shifted", SIMULATION] == auc
    places = tables.locations(cases).set_index(["setting", "features"]).sort_index()
    assert np.allclose(places.auc["shifted", SIMULATION], auc, rtol=1e-6)
    errors = tables.risk(cases).query("setting == 'shifted' and coverage == 1").risk
    assert np.allclose(errors, np.average(~scored.correct, weights=scored.weight))
    briers = calibration.table(tables.probabilities(cases)).set_index(calibration.KEYS).brier
    by_hand = np.average((scored[SIMULATION] - scored.correct) ** 2, weights=scored.weight)
    assert briers[SIMULATION, "raw", "shifted"] == pytest.approx(by_hand)
    assert len(controls.sites(cases)) == len(case.tries) == 3
    assert cost.table(cases).set_index("method").ms_per_prompt[SIMULATION] > 0


@pytest.mark.parametrize(("token", "layer"), [("focus", 3), ("last", 2)])
def test_a_last_token_site_is_the_first_that_does_nearly_as_well(token, layer):
    iias = {Site(token, at, 4): iia for at, iia in enumerate([0.1, 0.7, 0.75, 0.9, 0.9])}
    assert best_site(iias).layer == layer


def test_answering_stops_once_there_are_enough_errors(case):
    items = case.subject.task.drawn("shifted", "test", 0)
    whole, enough = (sample(case.subject, items, 110, errors).answers for errors in (0, 10))
    needed = next(n for n in range(30, 110, 30) if len(Sample(whole[:n]).wrong) >= 10)
    assert [a.item for a in enough] == [a.item for a in whole[:needed]]
    assert len(sample(case.subject, items, 70, 1000).answers) == 70


def test_gains_are_differences_of_aucs_and_the_control_has_its_own_site(case):
    aucs = tables.auc([case], shifted=True).set_index("method").auc
    trials = case.scored("shifted").assign(**tables.named(case, "shifted"))
    found = gains.table(trials, [SIMULATION], rivals := [CONFIDENCE, PROBE, AT_ANSWER])
    for rival, gain in zip(rivals, found.gain[found.setting == "shifted"], strict=True):
        assert gain == pytest.approx(aucs[SIMULATION] - aucs[rival])
    assert (case.at_answer.site.token, case.at_answer.site.layer) == ("last", 2)


def test_a_set_of_unreadable_replies_is_a_fault(study, model):
    task = toy_task(model)
    unread = replace(
        task, parse=lambda item, reply: None if "hold" in item.text else parse(0, reply)
    )
    assert "unreadable" in study.case(unread).fault("shifted")
