"""Sweep patches over many pairs of texts, and average them by named span."""

import re
from collections.abc import Iterable, Sequence
from itertools import product, takewhile

import pandas as pd

from tomutils.engine.maps import Span
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Indices, Patch, Run
from tomutils.engine.prompts import Prompt, encode
from tomutils.engine.readouts import layers_of
from tomutils.engine.scoring import score
from tomutils.engine.sites import PER_HEAD, RESIDUAL, shape_of
from tomutils.engine.text_pairs import TextPair
from tomutils.errors import TomutilsError
from tomutils.storage.fields import shown

LAST, DIFFERING = "last token", "what differs"


def map_pairs(
    model: LanguageModel,
    pairs: Iterable[TextPair | Sequence],
    *,
    site: str = RESIDUAL,
    layers: Indices | None = None,
) -> pd.DataFrame:
    """Like `patch_map`, with a row for each pair too. A pair may be a tuple of its fields.

    `solved` says whether each text favours its own answer. Other pairs are not patched.
    """
    checked, depths = _checked(pairs), layers_of(model, layers)
    heads = range(shape_of(model, site, depths)[0]) if (by_head := site in PER_HEAD) else [None]
    texts = [(encode(model, pair.prompt), encode(model, pair.donor)) for pair in checked]
    if by_head or any(pair.spans for pair in checked):
        spans = [_named(n, pair, *texts[n - 1]) for n, pair in enumerate(checked, 1)]
    else:
        spans = _by_word(texts)

    def differences(runs: Sequence[Run | Prompt], answers: list[str]) -> list[float]:
        return [s.logp[answers[1]] - s.logp[answers[0]] for s in score(model, runs, answers)]

    rows: list[tuple] = []
    for number, (pair, (prompt, donor), own) in enumerate(zip(checked, texts, spans, strict=True)):
        answers = [pair.answer, pair.donor_answer]
        plain, donors = differences([prompt, donor], answers)
        if not plain < 0 < donors:
            rows.append((number, False, *[None] * 5))
            continue
        cells = list(product(own, depths, heads))
        patches = [
            Patch(layer, own[name].own, donor, own[name].donors, site=site, heads=head)
            for name, layer, head in cells
        ]
        found = differences([Run(prompt, [patch]) for patch in patches], answers)
        rows += [
            (number, True, *cell, value, (value - plain) / (donors - plain))
            for cell, value in zip(cells, found, strict=True)
        ]
    columns = ["pair", "solved", "tokens", "layer", "head", "logit_difference", "effect"]
    table = pd.DataFrame(rows, columns=columns).astype({"layer": "Int64", "head": "Int64"})
    table = table.astype({"logit_difference": float, "effect": float})
    return table if by_head else table.drop(columns="head")


def _checked(pairs: Iterable[TextPair | Sequence]) -> list[TextPair]:
    if isinstance(pairs, pd.DataFrame):
        pairs = pairs.itertuples(index=False)
    found = []
    for number, pair in enumerate([pairs] if isinstance(pairs, TextPair) else pairs, 1):
        is_row = isinstance(pair, list | tuple) and len(pair) in (4, 5)
        if not (is_row or isinstance(pair, TextPair)):
            raise TomutilsError(
                f"Pair {number} must be (prompt, donor, answer, donor's answer), not {shown(pair)}."
            )
        try:
            found.append(pair if isinstance(pair, TextPair) else TextPair(*pair))
        except TomutilsError as error:
            raise TomutilsError(f"Pair {number}: {error}") from None
    if not found:
        raise TomutilsError("Give at least one pair.")
    return found


def _named(number: int, pair: TextPair, prompt: Prompt, donor: Prompt) -> dict[str, Span]:
    """Words that recur are patched in every place at once."""
    found = {}
    for name, words in pair.spans.items():
        ours, theirs = (words, words) if isinstance(words, str) else words
        sides = prompt.find_all(ours), donor.find_all(theirs)
        if len(sides[0]) != len(sides[1]) or not sides[0]:
            raise TomutilsError(
                f"Pair {number}, span {name!r}: {ours!r} occurs {len(sides[0])} times in the "
                f"prompt, and {theirs!r} {len(sides[1])} times in the donor. Name words that occur "
                "equally often."
            )
        paired = {
            at: source
            for span in map(Span.of_ends, *sides)
            for at, source in zip(span.own, span.donors, strict=True)
        }
        found[name] = Span(list(paired), list(paired.values()))
    return found | {LAST: Span([prompt.last], [donor.last])}


def _by_word(texts: list[tuple[Prompt, Prompt]]) -> list[dict[str, Span]]:
    """Word by word if all texts have as many. Otherwise only their shared ending is."""
    prompts = [prompt for both in texts for prompt in both]
    words = [list(re.finditer(r"\w+|[^\w\s]", prompt.text)) for prompt in prompts]
    columns = list(zip(*(own[::-1] for own in words), strict=False))
    if is_ragged := len(set(map(len, words))) > 1:
        shared = takewhile(lambda column: len({word[0] for word in column}) == 1, columns[:-1])
        columns = list(shared)
    found: list[dict[str, list[int]]] = [{} for _ in prompts]
    for places, prompt, own in zip(found, prompts, words, strict=True):
        if is_ragged:
            places[DIFFERING] = prompt.span(0, own[-1 - len(columns)].end())
    for number, column in enumerate(columns[::-1], 1):
        seen = list(dict.fromkeys(word[0] for word in column))
        name = f"{number}: {' / '.join(seen[:2])}" + " / …" * (len(seen) > 2)
        for places, prompt, word in zip(found, prompts, column, strict=True):
            places[name] = prompt.span(*word.span())
    return [
        {name: Span.of_ends(own[name], donors[name]) for name in own}
        for own, donors in zip(found[::2], found[1::2], strict=True)
    ]
