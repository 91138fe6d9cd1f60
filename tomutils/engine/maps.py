"""Sweep a patch between two texts over layers, tokens and heads, exactly or from gradients."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import NamedTuple

import pandas as pd
import torch

from tomutils.engine.model import LanguageModel
from tomutils.engine.patches import Indices, Patch, Run, checked_runs
from tomutils.engine.prompts import Prompt, encode
from tomutils.engine.readouts import capture, layers_of
from tomutils.engine.scoring import answer_logp, score
from tomutils.engine.sites import PER_HEAD, RESIDUAL, replaced, select, shape_of, taps
from tomutils.errors import TomutilsError, unknown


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
    heads = range(shape_of(model, site, depths)[0]) if (by_head := site in PER_HEAD) else [None]
    if spans is None and not by_head:
        paired = _every_token(prompt, donor)
    else:
        paired = _named_spans(prompt, donor, [spans] if isinstance(spans, str) else spans or [])
    cells = list(product(paired, depths, heads))

    def differences(runs: Sequence[Run | Prompt]) -> list[float]:
        return [s.logp[answers[1]] - s.logp[answers[0]] for s in score(model, runs, answers)]

    on_prompt, on_donor = differences([prompt, donor])
    if abs(on_donor - on_prompt) < 1e-4:
        raise TomutilsError(
            f"{model.name} weighs {answers[0]!r} against {answers[1]!r} alike after both texts, so "
            "there is no effect to locate. Choose texts whose answers differ."
        )
    if method == "exact":
        patches = [
            Patch(layer, span.positions, donor, span.donors, site=site, heads=head)
            for span, layer, head in cells
        ]
        logit_differences = differences([Run(prompt, [patch]) for patch in patches])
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
    table = table.assign(logit_difference=logit_differences)
    table["effect"] = (table.logit_difference - on_prompt) / (on_donor - on_prompt)
    return table if by_head else table.drop(columns="head")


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
        prompt_words, donor_words = (words, words) if isinstance(words, str) else words
        sides = prompt.find_all(prompt_words), donor.find_all(donor_words)
        if len(sides[0]) != len(sides[1]) or not sides[0]:
            raise TomutilsError(
                f"{prompt_words!r} occurs {len(sides[0])} times in the prompt, and {donor_words!r} "
                f"{len(sides[1])} times in the donor. Name words that occur equally often."
            )
        for targets, sources in zip(*sides, strict=True):
            if (span := Span.of_ends(targets, sources)) not in paired:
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
