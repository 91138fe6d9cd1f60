"""Sweep a patch between two texts over layers, tokens and heads."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import pandas as pd

from tomutils.engine.attribution import attribute, check_two
from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Indices, Patch, Run
from tomutils.engine.prompts import Prompt, encode
from tomutils.engine.readouts import layers_of
from tomutils.engine.scoring import score
from tomutils.engine.sites import PER_HEAD, RESIDUAL, shape_of
from tomutils.errors import TomutilsError, unknown

METHODS = ("exact", "attribution")
Words = str | tuple[str, str]  # in both texts, or in the prompt and in the donor


class Span(NamedTuple):
    own: list[int]
    donors: list[int]

    @classmethod
    def of_ends(cls, own: list[int], donors: list[int]) -> "Span":
        n = min(len(own), len(donors))
        return cls(own[-n:], donors[-n:])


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

    `answers` are the prompt's and the donor's. `logit_difference` is log p(donor's) − log p(own).
    `effect` scales it, so that the unpatched prompt has 0 and the donor 1.

    The last token is always a span. Without `spans`, so is every other token, unless the site
    has heads. Of two spans with unequal numbers of tokens, the ends are paired.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    check_two(answers)
    prompt, donor = (encode(model, x) if isinstance(x, str) else x for x in (prompt, donor))
    depths = layers_of(model, layers)
    heads = range(shape_of(model, site, depths)[0]) if (by_head := site in PER_HEAD) else [None]
    if spans is None and not by_head:
        paired = _every_token(prompt, donor)
    else:
        paired = _named(prompt, donor, [spans] if isinstance(spans, str) else spans or [])
    cells = list(product(paired, depths, heads))

    def differences(runs: Sequence[Run | Prompt]) -> list[float]:
        return [s.logp[answers[1]] - s.logp[answers[0]] for s in score(model, runs, answers)]

    plain, donors = differences([prompt, donor])
    if abs(donors - plain) < 1e-4:
        raise TomutilsError(
            f"{model.name} weighs {answers[0]!r} against {answers[1]!r} alike after both texts, so "
            "there is no effect to locate. Choose texts whose answers differ."
        )
    if method == "exact":
        patches = [
            Patch(layer, span.own, donor, span.donors, site=site, heads=head)
            for span, layer, head in cells
        ]
        found = differences([Run(prompt, [patch]) for patch in patches])
    else:
        found = []
        for group in _disjoint(paired):
            own, theirs = ([at for span in group for at in span[side]] for side in (0, 1))
            each = attribute(model, prompt, Patch(depths, own, donor, theirs, site=site), answers)
            for part in each.split([len(span.own) for span in group], dim=1):
                found += (plain + part.sum(dim=1)).flatten().tolist()

    rows = [(_label(prompt, donor, span), span.own[0], layer, head) for span, layer, head in cells]
    table = pd.DataFrame(rows, columns=["tokens", "position", "layer", "head"])
    table = table.assign(logit_difference=found)
    table["effect"] = (table.logit_difference - plain) / (donors - plain)
    return table if by_head else table.drop(columns="head")


def _every_token(prompt: Prompt, donor: Prompt) -> list[Span]:
    if len(prompt.ids) != len(donor.ids):
        raise TomutilsError(
            f"The texts have {len(prompt.ids)} and {len(donor.ids)} tokens, so they cannot be "
            "paired one by one. Name the words to pair, as in spans=[('Ann', 'Mary Jo'), 'jar']."
        )
    return [Span([at], [at]) for at in range(len(prompt.ids))]


def _named(prompt: Prompt, donor: Prompt, spans: Sequence[Words]) -> list[Span]:
    """Words that recur give a span for each occurrence."""
    found = [Span([prompt.last], [donor.last])]
    for words in spans:
        ours, theirs = (words, words) if isinstance(words, str) else words
        sides = prompt.find_all(ours), donor.find_all(theirs)
        if len(sides[0]) != len(sides[1]) or not sides[0]:
            raise TomutilsError(
                f"{ours!r} occurs {len(sides[0])} times in the prompt, and {theirs!r} "
                f"{len(sides[1])} times in the donor. Name words that occur equally often."
            )
        for own, donors in zip(*sides, strict=True):
            if (span := Span.of_ends(own, donors)) not in found:
                found.append(span)
    return sorted(found)


def _disjoint(spans: list[Span]) -> list[list[Span]]:
    """In order, and in groups that patch no token twice."""
    groups: list[list[Span]] = []
    for span in spans:
        if not groups or span.own[0] <= groups[-1][-1].own[-1]:
            groups.append([])
        groups[-1].append(span)
    return groups


def _label(prompt: Prompt, donor: Prompt, span: Span) -> str:
    own, theirs = (
        "".join(text.pieces[at] for at in side).strip(" ").replace("\n", "↵") or "·"
        for text, side in zip((prompt, donor), span, strict=True)
    )
    return f"{span.own[0]}: {own}" + f" ← {theirs}" * (own != theirs)
