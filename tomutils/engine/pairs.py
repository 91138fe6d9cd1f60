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
    """The table of `patch_map` for each pair, stacked. A pair may be a tuple of its fields.

    `solved` says whether each text favours its own answer. Other pairs are not patched.
    """
    checked, depths = _checked(pairs), layers_of(model, layers)
    heads = range(shape_of(model, site, depths)[0]) if (by_head := site in PER_HEAD) else [None]
    texts = [(encode(model, pair.prompt), encode(model, pair.donor)) for pair in checked]
    if by_head or any(pair.spans for pair in checked):
        spans = [_named_spans(n, pair, *texts[n - 1]) for n, pair in enumerate(checked, 1)]
    else:
        spans = _spans_by_word(texts)

    def differences(runs: Sequence[Run | Prompt], answers: list[str]) -> list[float]:
        return [s.logp[answers[1]] - s.logp[answers[0]] for s in score(model, runs, answers)]

    rows: list[tuple] = []
    for number, (pair, (prompt, donor), pair_spans) in enumerate(
        zip(checked, texts, spans, strict=True)
    ):
        answers = [pair.answer, pair.donor_answer]
        on_prompt, on_donor = differences([prompt, donor], answers)
        if not on_prompt < 0 < on_donor:
            rows.append((number, False, *[None] * 5))
            continue
        cells = list(product(pair_spans, depths, heads))
        patches = [
            Patch(
                layer,
                pair_spans[name].positions,
                donor,
                pair_spans[name].donors,
                site=site,
                heads=head,
            )
            for name, layer, head in cells
        ]
        logit_differences = differences([Run(prompt, [patch]) for patch in patches], answers)
        rows += [
            (number, True, *cell, value, (value - on_prompt) / (on_donor - on_prompt))
            for cell, value in zip(cells, logit_differences, strict=True)
        ]
    columns = ["pair", "solved", "tokens", "layer", "head", "logit_difference", "effect"]
    table = pd.DataFrame(rows, columns=columns).astype({"layer": "Int64", "head": "Int64"})
    table = table.astype({"logit_difference": float, "effect": float})
    return table if by_head else table.drop(columns="head")


def _checked(pairs: Iterable[TextPair | Sequence]) -> list[TextPair]:
    if isinstance(pairs, pd.DataFrame):
        pairs = pairs.itertuples(index=False)
    checked = []
    for number, pair in enumerate([pairs] if isinstance(pairs, TextPair) else pairs, 1):
        is_row = isinstance(pair, list | tuple) and len(pair) in (4, 5)
        if not (is_row or isinstance(pair, TextPair)):
            raise TomutilsError(
                f"Pair {number} must be (prompt, donor, answer, donor's answer), not {shown(pair)}."
            )
        try:
            checked.append(pair if isinstance(pair, TextPair) else TextPair(*pair))
        except TomutilsError as error:
            raise TomutilsError(f"Pair {number}: {error}") from None
    if not checked:
        raise TomutilsError("Give at least one pair.")
    return checked


def _named_spans(number: int, pair: TextPair, prompt: Prompt, donor: Prompt) -> dict[str, Span]:
    """A pair's spans by name, with the last token. A word's occurrences are patched together."""
    spans = {}
    for name, words in pair.spans.items():
        prompt_words, donor_words = (words, words) if isinstance(words, str) else words
        sides = prompt.find_all(prompt_words), donor.find_all(donor_words)
        if len(sides[0]) != len(sides[1]) or not sides[0]:
            raise TomutilsError(
                f"Pair {number}, span {name!r}: {prompt_words!r} occurs {len(sides[0])} times in "
                f"the prompt, and {donor_words!r} {len(sides[1])} times in the donor. Name words "
                "that occur equally often."
            )
        paired = {
            at: source
            for span in map(Span.of_ends, *sides)
            for at, source in zip(span.positions, span.donors, strict=True)
        }
        spans[name] = Span(list(paired), list(paired.values()))
    return spans | {LAST: Span([prompt.last], [donor.last])}


def _spans_by_word(texts: list[tuple[Prompt, Prompt]]) -> list[dict[str, Span]]:
    """Each pair's spans by name: one a word, if all texts have equally many words.

    Otherwise only their shared ending is split into words, and the rest is one span.
    """
    prompts = [prompt for pair in texts for prompt in pair]
    words = [list(re.finditer(r"\w+|[^\w\s]", prompt.text)) for prompt in prompts]
    columns = list(zip(*(prompt_words[::-1] for prompt_words in words), strict=False))
    if is_ragged := len(set(map(len, words))) > 1:
        shared = takewhile(lambda column: len({word[0] for word in column}) == 1, columns[:-1])
        columns = list(shared)
    positions: list[dict[str, list[int]]] = [{} for _ in prompts]
    for places, prompt, prompt_words in zip(positions, prompts, words, strict=True):
        if is_ragged:
            places[DIFFERING] = prompt.span(0, prompt_words[-1 - len(columns)].end())
    for number, column in enumerate(columns[::-1], 1):
        variants = list(dict.fromkeys(word[0] for word in column))
        name = f"{number}: {' / '.join(variants[:2])}" + " / …" * (len(variants) > 2)
        for places, prompt, word in zip(positions, prompts, column, strict=True):
            places[name] = prompt.span(*word.span())
    return [
        {name: Span.of_ends(targets[name], sources[name]) for name in targets}
        for targets, sources in zip(positions[::2], positions[1::2], strict=True)
    ]
