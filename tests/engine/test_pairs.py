import pandas as pd
import pytest

from tomutils import TomutilsError, engine
from tomutils.engine import TextPair
from tomutils.report.plots import effect_map

WORDS = ["tea", "milk", "jar", "cup", "Amy", "Ben", "soda", "gin", "pot", "mug"]


def solved(model, prompt, donor, spans=None):
    """A pair whose answers are two words that a random model ranks differently in the two."""
    ours, theirs = (s.logp for s in engine.score(model, [prompt, donor], WORDS + ALL))
    a, b = next((a, b) for a in ours for b in ours if ours[a] > ours[b] and theirs[a] < theirs[b])
    return TextPair(prompt, donor, a, b, spans)


ALL = list("abcdefghijklmnopqrstuvwxyz")


def test_each_pair_equals_its_own_map(model):
    words = [("Amy", "Ben"), ("tea", "milk")]
    pairs = [solved(model, f"{a} in the jar", f"{b} in the jar", {"x": (a, b)}) for a, b in words]
    table = engine.map_pairs(model, pairs)
    assert list(table.tokens.unique()) == ["x", "last token"]
    for number, pair in enumerate(pairs):
        answers = [pair.answer, pair.donor_answer]
        alone = engine.patch_map(model, pair.prompt, pair.donor, answers, spans=[words[number]])
        assert list(table[table.pair == number].effect) == pytest.approx(list(alone.effect))
    (ax, _) = effect_map(table, "T").axes
    mean = table[(table.tokens == "x") & (table.layer == 0)].effect.mean()
    assert ax.collections[0].get_array()[0, 0] == pytest.approx(mean)


def test_texts_are_paired_by_word_or_by_their_ending(model):
    even = solved(model, "Amy takes tea.", "Bartholomew takes tea.")
    names = ["1: Amy / Bartholomew", "2: takes", "3: tea", "4: ."]
    assert list(engine.map_pairs(model, [even]).tokens.unique()) == names
    ragged = solved(model, "Amy takes tea.", "Old Ben takes tea.")
    table = engine.map_pairs(model, [even, ragged])
    assert list(table.tokens.unique()) == ["what differs", "1: takes", "2: tea", "3: ."]
    at_the_end = table[(table.tokens == "3: .") & (table.layer == model.n_layers - 1)]
    assert at_the_end.effect.gt(0).all()


def test_a_pair_that_the_model_fails_is_counted_and_not_patched(model):
    good = solved(model, "Amy takes tea", "Ben takes tea")
    rows = [(good.prompt, good.donor, good.donor_answer, good.answer)]
    table = engine.map_pairs(model, pd.DataFrame(rows))
    assert table.solved.tolist() == [False] and table.effect.isna().all()
    assert not effect_map(table, "T").axes[0].axison
    assert "1 of 2 pairs" in effect_map(engine.map_pairs(model, [good, *rows]), "T").get_suptitle()


def test_heads_get_a_row_each(model):
    table = engine.map_pairs(model, [solved(model, "Amy takes", "Ben takes")], site="head")
    assert len(table) == model.n_layers * model.config.num_attention_heads


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "at least one"),
        (["a", "b", "c", "d"], "Pair 1 must be"),
        ([("a", "b", "c", "c")], "Pair 1: A pair needs two answers"),
        ([("a", "b", "c", "d", {"who": "Zoe"})], "span 'who': 'Zoe' occurs 0 times"),
    ],
)
def test_bad_pairs_are_named(model, pairs, message):
    with pytest.raises(TomutilsError, match=message):
        engine.map_pairs(model, pairs)
