import math
from functools import partial
from itertools import islice

import cells
import numpy as np
import pytest
import safetensors.torch
import torch
import toys

from tomutils import engine
from tomutils.bip import policies, training
from tomutils.bip.policies import Actor, VocabularyError
from tomutils.bip.prompts import Wording
from tomutils.models import checkpoints, tuning

STEPS = list(islice(training.expert_steps("tests", 0), 3))
preference_loss = cells.defined_in("03b", "preference_loss")["preference_loss"]
PAIRS = [("goal: apple\naction: walk to the", answer) for answer in ("fridge", "kitchen cabinet B")]


def actor(model):
    return Actor(model.name, lambda: model)


def answer_logits(model, prompt, answer):
    start, ids = (
        len(model.tokenizer(prompt)["input_ids"]),
        model.tokenizer(f"{prompt} {answer}")["input_ids"],
    )
    return model.network(torch.tensor([ids])).logits[0, start - 1 : -1], ids[start:]


def plain_logp(model, prompt, answer):
    logits, ids = answer_logits(model, prompt, answer)
    return logits.log_softmax(-1)[range(len(ids)), ids].sum()


def test_a_model_policy_is_the_softmax_of_whole_actions(model):
    for step, found in zip(STEPS, actor(model)(STEPS), strict=True):
        words = Wording()
        scores = [plain_logp(model, words.prompt(step), words.answer(a)) for a in step.actions]
        assert list(found.values()) == pytest.approx(
            torch.stack(scores).log_softmax(0).tolist(), abs=2e-3
        )


def fixed(*chances):
    return lambda steps: [dict(zip(s.actions, map(math.log, chances), strict=True)) for s in steps]


def test_equation_7_and_the_naive_sum_by_hand():
    step = STEPS[0].__class__("g", "r", (), False, ("x", "y"), ("x",), ())
    large, expert, naive = fixed(0.5, 0.5), fixed(0.8, 0.2), fixed(0.4, 0.6)
    assert math.exp(policies.guided(large, expert, naive)([step])[0]["x"]) == pytest.approx(6 / 7)
    added = policies.mixed(np.add, naive, expert)
    assert math.exp(added([step])[0]["x"]) == pytest.approx(8 / 11)


def test_token_guidance_trims_padding_ids_and_matches_a_plain_version():
    width = len(toys.tokenizer())
    models = [
        toys.model("llama", vocab_size=width + 28),
        *(toys.model("qwen2", seed=s) for s in (1, 2)),
    ]
    expected = []
    for pair in PAIRS:
        (strong, ids), (tuned, _), (untuned, _) = (answer_logits(m, *pair) for m in models)
        logp = (strong[:, :width] + tuned - untuned).log_softmax(-1)
        expected.append(float(logp[range(len(ids)), ids].sum()))
    assert policies.token_guided_logp(*models, PAIRS) == pytest.approx(expected, abs=2e-3)
    with toys.counted(models[0]) as counts:
        assert policies.token_guided_logp(*models, PAIRS[::-1]) == pytest.approx(
            expected[::-1], abs=2e-3
        )
    assert counts[0] == 0


def test_different_vocabularies_are_refused_by_token_but_guide_over_actions(model):
    small = [actor(toys.model("llama", toys.tokenizer("sentencepiece"), seed=s)) for s in (1, 2)]
    with pytest.raises(VocabularyError, match="different vocabularies"):
        policies.guided_by_token(actor(model), *small)(STEPS)
    (found,) = policies.guided(actor(model), *small)(STEPS[:1])
    assert sum(map(math.exp, found.values())) == pytest.approx(1)


@pytest.mark.parametrize("guide", [policies.guided, policies.guided_by_token])
def test_an_all_zero_correction_is_flagged(model, guide):
    same = actor(toys.model("llama", seed=1))
    for _ in ("computed", "cached"):
        with pytest.warns(UserWarning, match="guidance changes nothing"):
            guide(actor(model), same, same)(STEPS)


def test_the_warning_depends_on_the_scores_and_not_on_the_cache(model, recwarn):
    naive, expert = toys.model("llama", seed=1), toys.model("llama", seed=1)
    affected, unaffected = ("Then Zoë took the", "tea"), ("Then Ann took the", "tea")
    expert.network.get_input_embeddings().weight[engine.encode(model, "ë").ids[-1]] += 1
    for pairs, n_warnings in [([affected], 0), ([affected, unaffected], 0), ([unaffected], 1)]:
        policies.token_guided_logp(model, expert, naive, pairs)
        assert len(recwarn) == n_warnings


@pytest.mark.filterwarnings("error:The tuned and untuned")
def test_the_tuned_and_the_untuned_model_stay_distinct(checkpoint, model):
    naive = engine.load_model(checkpoint, dtype="float32")
    before = engine.logits(naive, ["goal:"])
    adapter = tuning.tune(str(checkpoint), [PAIRS] * 3, seed=0, dtype="float32")
    expert = engine.load_model(checkpoint, adapter=adapter, dtype="float32")
    assert policies.guided(actor(model), actor(expert), actor(naive))(STEPS) != actor(model)(STEPS)
    torch.testing.assert_close(engine.logits(naive, ["goal:"]), before)


def test_the_preference_loss_matches_its_formula(model):
    prompt, actions = PAIRS[0][0], ["fridge", "stove"]
    pair = {"prompt": prompt, "actions": actions, "preferred": "fridge", "rejected": "far end"}
    pair["reference"] = [math.log(0.25), math.log(0.75)]
    good, other, bad = (plain_logp(model, prompt, a) for a in (*actions, "far end"))
    ours = torch.stack([good, other]).log_softmax(0)
    kl = 0.25 * (math.log(0.25) - ours[0]) + 0.75 * (math.log(0.75) - ours[1])
    expected = torch.nn.functional.softplus(-0.3 * (good - bad)) + 2 * kl
    assert float(preference_loss(model, [pair], 0.3, 2)) == pytest.approx(float(expected), abs=2e-3)


def test_the_second_stage_starts_from_the_first_and_lowers_its_own_loss(checkpoint):
    base, options = str(checkpoint), {"seed": 0, "dtype": "float32"}
    first = tuning.tune(base, training.instruction_batches(6, Wording(), 0), **options)
    stage_one = engine.load_model(base, adapter=first, dtype="float32")
    (batch,) = training.preference_batches(1, actor(stage_one), 0)
    assert all(pair["preferred"] != pair["rejected"] for pair in batch)

    def after(steps, weight=1.0):
        objective = tuning.Objective(
            "stage two", partial(preference_loss, beta=0.5, weight=weight), 2e-4
        )
        return tuning.tune(base, [batch] * steps, objective=objective, after=first, **options)

    start, moved = (safetensors.torch.load_file(p / tuning.WEIGHTS) for p in (first, after(1)))
    assert 0 < max((start[k] - moved[k]).abs().max() for k in start) < 1e-4
    assert after(1) != after(1, weight=0)
    stage_two = engine.load_model(base, adapter=after(6), dtype="float32")
    before, now = (preference_loss(m, batch, 0.5, 1) for m in (stage_one, stage_two))
    assert now < before


def test_full_tuning_moves_every_weight_and_is_redone_if_damaged(checkpoint):
    folder = checkpoints.tune_fully(str(checkpoint), [PAIRS] * 4, dtype="float32")
    base, tuned = (engine.load_model(path, dtype="float32") for path in (checkpoint, folder))
    pairs = zip(base.network.parameters(), tuned.network.parameters(), strict=True)
    assert not any(torch.equal(old, new) for old, new in pairs)
    assert tuning.answer_loss(tuned, PAIRS) < tuning.answer_loss(base, PAIRS)
    whole = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(whole[:500])
    assert checkpoints.tune_fully(str(checkpoint), [PAIRS] * 4, dtype="float32") == folder
    assert (folder / "model.safetensors").stat().st_size == len(whole)


def test_nf4_has_the_published_levels():
    """Appendix E of Dettmers et al. (2023), to four places."""
    published = [-1, -0.6962, -0.5251, -0.3949, -0.2844, -0.1848, -0.0911, 0]
    published += [0.0796, 0.1609, 0.2461, 0.3379, 0.4407, 0.5626, 0.7230, 1]
    rounded = checkpoints.nf4(3 * torch.linspace(-1, 1, 64))
    assert (rounded.unique() / 3).tolist() == pytest.approx(published, abs=1e-4)


def test_rounding_touches_only_the_blocks_matrices(checkpoint):
    folder = checkpoints.rounded_to_4_bits(str(checkpoint), dtype="float32")
    old, new = (
        engine.load_model(p, dtype="float32").network.state_dict() for p in (checkpoint, folder)
    )
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert changed == {name for name in old if name.endswith("_proj.weight")}


def test_an_actor_follows_an_edit_of_its_model(checkpoint):
    model = engine.load_model(checkpoint, dtype="float32")
    actor, steps = policies.Actor("toy", lambda: model), [next(training.expert_steps("any", 0))]
    before = actor(steps)
    model.blocks[0].mlp.down_proj.weight.data[:, 7] = 30
    assert before != actor(steps) == policies.Actor("toy", lambda: model)(steps)


def test_shuffled_examples_keep_the_prompts_and_the_actions_but_not_their_pairing():
    plain, shuffled = (
        [pair for batch in training.instruction_batches(5, Wording(), 0, how) for pair in batch]
        for how in (False, True)
    )
    (prompts, actions), (same_prompts, dealt) = (zip(*p, strict=True) for p in (plain, shuffled))
    assert prompts == same_prompts and sorted(actions) == sorted(dealt)
    assert sum(a == b for a, b in zip(actions, dealt, strict=True)) < 15
