"""Sweep a patch over the layers, tokens and heads of one pair of texts, or of many."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product, takewhile
from typing import NamedTuple

import pandas as pd
import torch

from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Indices, Patch, Run, Runs, checked_runs
from tomutils.engine.prompts import Prompt, encode
from tomutils.engine.readouts import capture, layers_of
from tomutils.engine.scoring import answer_logp, score
from tomutils.engine.sites import PER_HEAD, RESIDUAL, replaced, select, shape_of, taps
from tomutils.engine.text_pairs import TextPair
from tomutils.errors import TomutilsError, unknown
from tomutils.storage.fields import shown


def attribute(
    model: LanguageModel, prompt: Prompt, patch: Patch, answers: Sequence[str]
) -> torch.Tensor:
    """To first order, how much each part of `patch` alone would favour the second answer.

    That is the change in log p(second) − log p(first). The shape is (layer, position), or
    (layer, position, head). It is a quick first pass: confirm what it finds with exact patches.
    """
    check_two(answers)
    (run,) = checked_runs(model, [Run(prompt, [patch])])
    (patch,) = run.patches
    site, heads = patch.site, patch.heads
    read = partial(capture, model, layers=patch.layers, site=site, heads=heads)
    with torch.no_grad():
        (old,) = read([prompt], positions=patch.positions)
        donors = read([patch.donor], positions=patch.donor_positions) if patch.donor else []
        (new,) = donors if patch.values is None else [patch.values.cpu()]
        new = new if patch.subspace is None else patch.subspace.mix(old, new)
    nudges = torch.zeros(old.shape, requires_grad=True)

    def nudged(index: int, values: torch.Tensor) -> torch.Tensor:
        selected = select(values, patch.positions, site, heads)
        return replaced(values, patch.positions, heads, selected + nudges[index].to(selected))

    with ExitStack() as hooks, torch.enable_grad():
        for index, layer in enumerate(patch.layers):
            hooks.enter_context(taps(model, layer)[site].hook(partial(nudged, index)))
        ((first, second),) = answer_logp(model, [prompt], answers)
        (gradient,) = torch.autograd.grad(second - first, nudges)
    return (gradient * (new.float() - old.float())).sum(dim=-1)


def check_two(answers: Sequence[str]) -> None:
    """Refuse `answers` unless they are two different strings."""
    is_pair = not isinstance(answers, str) and all(isinstance(answer, str) for answer in answers)
    if not is_pair or len(answers) != 2 or answers[0] == answers[1]:
        raise TomutilsError(
            f"Give two different answers, the prompt's and then the donor's, not {answers!r}."
        )


METHODS = ("exact", "attribution")
LAST, DIFFERING = "last token", "what differs"
Words = str | tuple[str, str]  # in both texts, or in the prompt and in the donor


class Span(NamedTuple):
    """Positions in the prompt, and the donor's positions that patch them."""

    positions: list[int]
    donors: list[int]

    @classmethod
    def of_ends(cls, positions: list[int], donors: list[int]) -> "Span":
        """The span that pairs the last tokens of both sides, as many as the shorter has."""
        n = min(len(positions), len(donors))
        return cls(positions[-n:], donors[-n:])


def patch_map(
    model: LanguageModel,
    prompt: Prompt | str,
    donor: Prompt | str,
    answers: Sequence[str],
    *,
    spans: Sequence[Words] | None = None,
    site: str = RESIDUAL,
    layers: Indices | None = None,
    method: str = "exact",
) -> pd.DataFrame:
    """A row for each span and layer, and head if the `site` has heads, each patched alone.

    `answers` are the prompt's and the donor's. `logit_difference` is log p(donor's) −
    log p(prompt's). `effect` scales it, so that the unpatched prompt has 0 and the donor 1.

    The last token is always a span. Without `spans`, so is every other token, unless the site
    has heads. Of two spans with unequal numbers of tokens, the ends are paired.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    check_two(answers)
    prompt, donor = (encode(model, x) if isinstance(x, str) else x for x in (prompt, donor))
    depths = layers_of(model, layers)
    heads = _heads(model, site, depths)
    if spans is None and site not in PER_HEAD:
        paired = _every_token(prompt, donor)
    else:
        paired = _named_spans(prompt, donor, [spans] if isinstance(spans, str) else spans or [])
    cells = list(product(paired, depths, heads))
    on_prompt, on_donor = _differences(model, [prompt, donor], answers)
    if abs(on_donor - on_prompt) < 1e-4:
        raise TomutilsError(
            f"{model.name} weighs {answers[0]!r} against {answers[1]!r} alike after both texts, so "
            "there is no effect to locate. Choose texts whose answers differ."
        )
    if method == "exact":
        logit_differences = _differences(model, _patched(prompt, donor, site, cells), answers)
    else:
        logit_differences = []
        for group in _disjoint(paired):
            targets, sources = ([at for span in group for at in span[side]] for side in (0, 1))
            effects = attribute(
                model, prompt, Patch(depths, targets, donor, sources, site=site), answers
            )
            for part in effects.split([len(span.positions) for span in group], dim=1):
                logit_differences += (on_prompt + part.sum(dim=1)).flatten().tolist()

    rows = [
        (_label(prompt, donor, span), span.positions[0], layer, head) for span, layer, head in cells
    ]
    table = pd.DataFrame(rows, columns=["tokens", "position", "layer", "head"])
    table["logit_difference"] = logit_differences
    table["effect"] = _effects(logit_differences, on_prompt, on_donor)
    return table if site in PER_HEAD else table.drop(columns="head")


def _heads(model: LanguageModel, site: str, layers: Sequence[int]) -> Sequence[int | None]:
    """The site's heads, or a single None if it has none."""
    return range(shape_of(model, site, layers)[0]) if site in PER_HEAD else [None]


def _patched(
    prompt: Prompt, donor: Prompt, site: str, cells: Iterable[tuple[Span, int, int | None]]
) -> list[Run]:
    """A run for each span, layer and head."""
    return [
        Run(prompt, [Patch(layer, span.positions, donor, span.donors, site=site, heads=head)])
        for span, layer, head in cells
    ]


def _differences(model: LanguageModel, runs: Runs, answers: Sequence[str]) -> list[float]:
    return [s.logp[answers[1]] - s.logp[answers[0]] for s in score(model, runs, answers)]


def _effects(differences: list[float], on_prompt: float, on_donor: float) -> list[float]:
    return [(difference - on_prompt) / (on_donor - on_prompt) for difference in differences]


def _occurrences(prompt: Prompt, donor: Prompt, words: Words, where: str = "") -> list[Span]:
    """A span for each occurrence of `words`. An error begins with `where`."""
    prompt_words, donor_words = (words, words) if isinstance(words, str) else words
    sides = prompt.find_all(prompt_words), donor.find_all(donor_words)
    if len(sides[0]) != len(sides[1]) or not sides[0]:
        raise TomutilsError(
            f"{where}{prompt_words!r} occurs {len(sides[0])} times in the prompt, and "
            f"{donor_words!r} {len(sides[1])} times in the donor. Name words that occur equally "
            "often."
        )
    return list(map(Span.of_ends, *sides))


def _every_token(prompt: Prompt, donor: Prompt) -> list[Span]:
    if len(prompt.ids) != len(donor.ids):
        raise TomutilsError(
            f"The texts have {len(prompt.ids)} and {len(donor.ids)} tokens, so they cannot be "
            "paired one by one. Name the words to pair, as in spans=[('Ann', 'Mary Jo'), 'jar']."
        )
    return [Span([at], [at]) for at in range(len(prompt.ids))]


def _named_spans(prompt: Prompt, donor: Prompt, spans: Sequence[Words]) -> list[Span]:
    """The spans of the named words and the last token. Each occurrence of a word has its own."""
    paired = [Span([prompt.last], [donor.last])]
    for words in spans:
        for span in _occurrences(prompt, donor, words):
            if span not in paired:
                paired.append(span)
    return sorted(paired)


def _disjoint(spans: list[Span]) -> list[list[Span]]:
    """The spans in order, split into groups that patch no token twice."""
    groups: list[list[Span]] = []
    for span in spans:
        if not groups or span.positions[0] <= groups[-1][-1].positions[-1]:
            groups.append([])
        groups[-1].append(span)
    return groups


def _label(prompt: Prompt, donor: Prompt, span: Span) -> str:
    prompt_text, donor_text = (
        "".join(text.pieces[at] for at in side).strip(" ").replace("\n", "↵") or "·"
        for text, side in zip((prompt, donor), span, strict=True)
    )
    return f"{span.positions[0]}: {prompt_text}" + f" ← {donor_text}" * (prompt_text != donor_text)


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
    heads = _heads(model, site, depths)
    texts = [(encode(model, pair.prompt), encode(model, pair.donor)) for pair in checked]
    if site in PER_HEAD or any(pair.spans for pair in checked):
        spans = [_spans_by_name(n, pair, *texts[n - 1]) for n, pair in enumerate(checked, 1)]
    else:
        spans = _spans_by_word(texts)

    rows: list[tuple] = []
    for number, (pair, (prompt, donor), pair_spans) in enumerate(
        zip(checked, texts, spans, strict=True)
    ):
        answers = [pair.answer, pair.donor_answer]
        on_prompt, on_donor = _differences(model, [prompt, donor], answers)
        if not on_prompt < 0 < on_donor:
            rows.append((number, False, *[None] * 5))
            continue
        runs = _patched(prompt, donor, site, product(pair_spans.values(), depths, heads))
        differences = _differences(model, runs, answers)
        effects = _effects(differences, on_prompt, on_donor)
        cells = product(pair_spans, depths, heads)
        rows += [
            (number, True, *cell, difference, effect)
            for cell, difference, effect in zip(cells, differences, effects, strict=True)
        ]
    columns = ["pair", "solved", "tokens", "layer", "head", "logit_difference", "effect"]
    table = pd.DataFrame(rows, columns=columns).astype({"layer": "Int64", "head": "Int64"})
    table = table.astype({"logit_difference": float, "effect": float})
    return table if site in PER_HEAD else table.drop(columns="head")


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


def _spans_by_name(number: int, pair: TextPair, prompt: Prompt, donor: Prompt) -> dict[str, Span]:
    """A pair's spans by name, with the last token. A word's occurrences are patched together."""
    spans = {}
    for name, words in pair.spans.items():
        paired = {
            at: source
            for span in _occurrences(prompt, donor, words, f"Pair {number}, span {name!r}: ")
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
