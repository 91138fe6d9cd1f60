"""Which pairs, layers and heads a study measures. Every pair counts as solved here."""

import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import toys

from tomutils import TomutilsError
from tomutils.engine import Run, Scores, logits
from tomutils.lookback import (
    Experiment,
    Settings,
    Study,
    behaviour,
    bigtom,
    circuit,
    experiment,
    pairs,
    rev,
    same_order,
    sweeps,
)
from tomutils.lookback.curves import CONTROL, FULL
from tomutils.models.loader import Loader

POINTER = Experiment(
    original=lambda d: d.story.ask(d.i, d.i),
    counterfactual=rev,
    patch={"LAST": "answer_pointer"},
    control=same_order,
)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "_solved", lambda subject, experiment, drawn: drawn)
    toy = toys.save(toys.model("llama", max_position_embeddings=2048), tmp_path / "toy")
    counts = {"n_pairs": 26, "model_pairs": 4, "tune_steps": 1, "layer_step": 1, "shots": 0}
    return Study(Settings(model=toy, tuned_base=toy, out_dir=tmp_path, tuning_seeds=3, **counts))


def test_a_headline_gets_further_pairs_and_controls_at_one_layer(study):
    costly = replace(POINTER, patch={"CHAR": "character_oi"})
    sweep = study.sweep_one(study.load(study.settings.model), costly, headline=True)
    full, control = (sweep.trials[sweep.trials.series == name] for name in (FULL, CONTROL))
    (best,) = set(control.layer)
    assert full.groupby("layer").size().to_dict() == dict.fromkeys(range(4), 4) | {best: 26}
    assert sorted(control.pair) == list(range(6, 26)) and len(sweep.held_out()) == 26
    same = control.merge(full[full.layer == best], on="pair")
    assert same.expected_x.equals(same.expected_y)
    assert (same.counterfactual_text_x != same.counterfactual_text_y).all()


def test_other_seeds_are_tuned_only_if_the_stand_in_gives_the_verdict(study):
    sweeps = study.sweep(POINTER, n=10)
    assert not sweeps[1].other_seeds
    (alone,) = study.repeated(sweeps[1:])
    study.save_curves("answer_pointer", "Title", [alone])
    first, second = (other.trials.expected_logp for other in alone.other_seeds)
    assert not first.equals(second)
    items = pd.read_csv(study.settings.out_dir / "lookback/answer_pointer.items.csv")
    assert items.subject.nunique() == 3


def forbid_tuning(monkeypatch):
    monkeypatch.setattr(Loader, "tune", lambda *args, **options: pytest.fail("It tunes."))


def test_saving_trains_nothing(study, monkeypatch):
    sweep = study.sweep_one(study.tuned, POINTER, n=10)
    forbid_tuning(monkeypatch)
    study.save_curves("mine", "Title", [sweep])
    study.save_comparison("both", "Title", {"pointer": [sweep]}, ["pointer"])
    assert len(pd.read_csv(study.settings.out_dir / "scorecard.csv")) == 2
    compared = pd.read_csv(study.settings.out_dir / "lookback/both.csv")
    assert compared.layer.tolist() == [0, 1, 2, 3]  # and the control donor is no part of the curve


def test_a_model_can_be_studied_without_the_stand_in(study, monkeypatch):
    forbid_tuning(monkeypatch)
    alone = Study(Settings(**dict(study.settings) | {"tuned_base": "none"}))
    assert [sweep.subject for sweep in alone.sweep(POINTER, n=10)] == ["toy, pretrained, 0-shot"]
    assert alone.small is alone.subjects[0] and alone.example(POINTER).expected
    with pytest.raises(TomutilsError, match="There is no subject"):
        Study(Settings(tuned_base="none", out_dir=study.settings.out_dir)).sweep(POINTER)


def test_a_small_sample_is_not_blamed_on_the_model(study):
    subject = study.load(study.settings.model)
    study.save_curves("answer_pointer", "Title", [study.sweep_one(subject, POINTER, n=8)])
    (note,) = pd.read_csv(study.settings.out_dir / "scorecard.csv").note
    assert note == "Untestable: it has 8 pairs, and a verdict needs 10."


@pytest.mark.parametrize(
    ("top_token", "options", "said"),
    [
        (" lemon", ["lemonade", "tea"], "lemonade"),
        (" l", ["lemonade", "tea"], "l"),  # which is not how the word begins for this tokenizer
        (" lemon", ["lemonade", "lemon tea"], "lemon"),  # which does not tell the two apart
        (" smooth", ["lemonade", "tea"], "smooth"),
    ],
)
def test_a_patched_answer_of_two_tokens_counts_by_its_first(monkeypatch, top_token, options, said):
    prompt = SimpleNamespace(text="Answer:", ids=[1, 2])
    side = SimpleNamespace(
        prompt=prompt, text="", question=SimpleNamespace(answer="", options=options)
    )
    pair = SimpleNamespace(original=side, counterfactual=side, expected="lemonade", options=options)
    scores = Scores(dict.fromkeys(options, -1.0), (), top_token)
    split = SimpleNamespace(pieces=["Answer", ":", " lemon", "ade"])
    monkeypatch.setattr("tomutils.engine.score", lambda *args, **options: [scores])
    monkeypatch.setattr(experiment, "encode", lambda model, text: split)
    series = {FULL: lambda pair, layer: "a run"}
    rows = sweeps.run_trials(SimpleNamespace(model=None), POINTER, [pair], [0], series)
    assert (rows.said[0], rows.hit[0]) == (said, said == "lemonade")


@pytest.mark.parametrize("names_contents", [True, False])
def test_the_rows_of_a_model_that_tracks_containers_say_so(study, monkeypatch, names_contents):
    def answers(model, prompts, options, label):
        for prompt, own in zip(prompts, options, strict=True):
            container = re.findall(r"believe the (\w+) contains", prompt.text)[-1]
            drink = re.findall(rf"{container}[^.]* with (\w+)", prompt.text)[-1]
            yield Scores(dict.fromkeys(own, -1.0), (drink if names_contents else "unknown",), "")

    monkeypatch.setattr(behaviour, "score", answers)
    subject = study.load(study.settings.model)
    table = behaviour.accuracy_table(behaviour.ask_questions(subject, 8, 0))
    study.report.save("behaviour", table, behaviour.behaviour_finding(table, [subject]))
    study.save_curves("answer_pointer", "Title", [study.sweep_one(subject, POINTER, n=10)])
    rows = pd.read_csv(study.settings.out_dir / "scorecard.csv").our_value
    assert rows.str.contains("tracks containers, not beliefs").tolist() == [names_contents] * 2


def test_a_mean_ablation_equals_a_plain_hook(study):
    subject = study.load(study.settings.model)
    model, chosen = subject.model, study.select(subject, POINTER, 3).pairs
    prompts, seen = [pair.original.prompt for pair in chosen], []
    projection, columns = model.blocks[2].self_attn.o_proj, slice(8, 16)

    def plain(prompt, hook):
        with projection.register_forward_pre_hook(hook), torch.no_grad():
            return model.network(torch.tensor([prompt.ids])).logits[0, -1]

    def to_mean(module, args):
        args[0][0, -1, columns] = torch.stack(seen).mean(dim=0)

    for prompt in prompts:
        plain(prompt, lambda module, args: seen.append(args[0][0, -1, columns].clone()))
    (found,) = logits(model, [Run(prompts[0], [circuit.mean_ablation(model, prompts)((2, 1))])])
    torch.testing.assert_close(found, plain(prompts[0], to_mean), atol=1e-4, rtol=0)
    assert not torch.allclose(found, logits(model, prompts[:1])[0], atol=1e-4)


def test_random_heads_are_as_many_from_the_same_layers_and_never_the_chosen(study):
    subject, asked = study.load(study.settings.model), []
    chosen = study.select(subject, POINTER, 1).pairs
    ablated = circuit.mean_ablation(subject.model, [chosen[0].original.prompt])
    ranked = [(2, 0), (2, 3), (3, 0), (3, 1), (2, 1), (2, 2), (3, 2), (3, 3)]

    def noted(head):
        asked.append(head)
        return ablated(head)

    circuit.ablations(POINTER, subject.model, chosen, ranked, noted, random.Random(0))
    groups = [set(asked[a:b]) for a, b in ((0, 2), (2, 4), (4, 8), (8, 12))]
    assert groups == [set(ranked[:2]), {(2, 1), (2, 2)}, set(ranked[:4]), set(ranked[4:])]


def test_heads_are_ranked_and_tested_on_different_pairs(study):
    circuit.exhibit_heads(study, POINTER)
    out = study.settings.out_dir
    table = pd.read_csv(out / "lookback/heads.csv")
    assert set(table.n[table.effect.notna()]) == {6} and set(table.n[table.effect.isna()]) == {20}
    assert pd.read_csv(out / "scorecard.csv").verdict.tolist() == ["untestable"]  # too few heads


def test_a_stand_ins_heads_are_judged_on_every_tuning_run(study, monkeypatch):
    alone, adapters = Study(Settings(**dict(study.settings) | {"model": "none"})), []
    find = circuit.find_circuit

    def noted(study, subject, experiment):
        adapters.append(subject.adapter)
        return find(study, subject, experiment)

    monkeypatch.setattr(circuit, "find_circuit", noted)
    circuit.exhibit_heads(alone, POINTER)
    assert len(set(adapters)) == 3
    assert pd.read_csv(study.settings.out_dir / "scorecard.csv").subject_kind[0] == "tuned stand-in"


def test_a_curve_without_pairs_can_be_a_table_of_reasons(study):
    sweeps = study.sweep(replace(POINTER, task=bigtom.BigToM([])))
    study.save_curves("answer_pointer", "Title", sweeps, draw_empty=False)
    stem = study.settings.out_dir / "lookback/answer_pointer"
    assert "too few solved stories" in stem.with_suffix(".md").read_text()
    assert not stem.with_suffix(".png").exists()
