"""The one rule that turns evidence into a verdict. docs/verdicts.md explains it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import pandas as pd

from tomutils.errors import unknown
from tomutils.report.findings import Finding, claims
from tomutils.report.stats import Estimate, bracketed

YES, STAND_IN, NO, UNSURE = "reproduced", "shown on a stand-in", "not reproduced", "inconclusive"
SEEDS = 3  # tuning runs of a stand-in that must agree
SAME_ANSWER, UNREADABLE = 0.9, 0.1  # the shares above which an arm is degenerate
FEWEST = 10  # answers needed to call an arm degenerate
BALANCED = 0.75  # items are balanced if no right answer is commoner than this

Kind = Literal["pretrained", "algorithm", "stand-in", "tuned stand-in"]
Estimates = Estimate | Sequence[Estimate] | Mapping[str, Estimate]  # one for each case
Side = Literal["above", "below", "within"]


class Claim(NamedTuple):
    """A claim that `quantity` passes `threshold` on `needs` items or more, but not in `control`."""

    quantity: str
    threshold: float
    control: str
    needs: int
    negligible: float = 0.0  # an excess over the threshold that is too small to matter
    side: Side = "above"  # where the quantity must lie; "within" is within ±threshold


@dataclass(frozen=True)
class Evidence:
    """A claim's quantity as measured: once for each case that it covers, and under its control."""

    effects: Sequence[Estimate]
    controls: Sequence[Estimate]
    kind: Kind
    faults: Sequence[str] = ()  # why these trials cannot test the claim; empty texts are ignored
    seeds: Sequence["Evidence"] = ()  # the same, from other tuning runs, which must agree
    told: Callable[[Estimate], str] = bracketed  # writes a control in the units of the result


def listed(estimates: Estimates | Evidence) -> list[Estimate]:
    """Estimates in any accepted form, or the effects of some evidence, as a list."""
    if isinstance(estimates, Evidence):
        return list(estimates.effects)
    if isinstance(estimates, Estimate):
        return [estimates]
    return list(estimates.values() if isinstance(estimates, Mapping) else estimates)


def worded(estimates: Estimates | Evidence) -> str:
    """Estimates as text, such as "0.81 [0.74, 0.87] for rps; 0.10 [0.02, 0.18] for ipd"."""
    if isinstance(estimates, Mapping):
        return "; ".join(
            f"{bracketed(estimate)} for {name}" for name, estimate in estimates.items()
        )
    return "; ".join(map(bracketed, listed(estimates)))


def claim_of(exhibit: str) -> Claim:
    """The claim behind an id such as "lookback.answer_pointer", from data/<paper>_claims.csv."""
    paper, _, slug = exhibit.partition(".")
    stated = claims(paper).dropna(subset="threshold").fillna({"negligible": 0})
    if slug not in stated.index:
        raise unknown("claim", slug, stated.index)
    quantity, threshold, control, needs, negligible, side = stated.loc[slug].reindex(Claim._fields)
    side = cast(Side, "above" if pd.isna(side) else side)
    return Claim(quantity, float(threshold), control, int(needs), float(negligible), side)


def degenerate(arm: str, answers: Iterable[Any], right: Iterable[Any] = ()) -> str:
    """What is wrong with an arm's answers, or "" if nothing is. An unreadable answer is None."""
    counts = Counter(None if pd.isna(answer) else answer for answer in answers)
    if (n := counts.total()) < FEWEST:
        return ""
    if counts[None] > UNREADABLE * n:
        return f"{counts[None]} of {n} answers are unreadable or cut off ({arm})"
    ((answer, times),) = counts.most_common(1)
    truth = Counter(right)
    is_balanced = bool(truth) and max(truth.values()) <= BALANCED * truth.total()
    if is_balanced and times > SAME_ANSWER * n:
        return f"{times} of {n} answers are “{answer}” ({arm})"
    return ""


def decide(claim: Claim, evidence: Evidence) -> tuple[str, str]:
    """The verdict, and its cause if it is inconclusive."""
    verdict, cause = _decide_one_run(claim, evidence)
    if verdict != UNSURE and (evidence.kind == "tuned stand-in" or evidence.seeds):
        others = [_decide_one_run(claim, run) for run in evidence.seeds]
        agreeing = 1 + sum(other == verdict for other, _ in others)
        if agreeing < max(SEEDS, 1 + len(others)):
            outcome = "showed it" if verdict == YES else "excluded it"
            runs = f"{agreeing} of {1 + len(others)} tuning runs {outcome}"
            subject = "a stand-in" if "stand-in" in evidence.kind else "a tuned model"
            causes = [
                f"in another, {reason}"
                for reason in dict.fromkeys(other_cause for _, other_cause in others if other_cause)
            ]
            return UNSURE, "; ".join(
                [f"{runs}, and {subject} needs {SEEDS} that all agree", *causes]
            )
    return STAND_IN if verdict == YES and "stand-in" in evidence.kind else verdict, cause


def _margins(claim: Claim, estimate: Estimate) -> list[Estimate]:
    """How far an estimate lies on the claim's side of each of the claim's bounds."""
    above = estimate.minus(claim.threshold)
    below = above.negated()
    within = [estimate.minus(-claim.threshold), below]
    return {"above": [above], "below": [below], "within": within}[claim.side]


def _decide_one_run(claim: Claim, evidence: Evidence) -> tuple[str, str]:
    effects = [margin for effect in evidence.effects for margin in _margins(claim, effect)]
    controls = [min(_margins(claim, control)) for control in evidence.controls]
    if faults := list(dict.fromkeys(filter(None, evidence.faults))):
        return UNSURE, "; ".join(faults)
    if (n := min((effect.n for effect in effects), default=0)) < claim.needs:
        return UNSURE, f"the claim needs a sample of {claim.needs}, and has {n}"
    if all(effect.low > 0 for effect in effects):
        if not controls or any(math.isnan(control.value) for control in controls):
            return UNSURE, "its control was not measured"
        floors = [effect.low for effect in effects]
        if len(floors) != len(controls):  # the controls do not match the effects case by case
            floors = [min(floors)] * len(controls)
        pairs = zip(controls, floors, strict=True)
        if any(control.low > 0 or control.value >= floor for control, floor in pairs):
            return UNSURE, "its control does not fail"
        return YES, ""
    if any(effect.low <= 0 and effect.high < claim.negligible for effect in effects):
        return NO, ""
    if any(math.isnan(effect.low) for effect in effects):
        return UNSURE, "an arm has no interval, for want of items or of readable answers"
    sign = "±" * (claim.side == "within")
    return UNSURE, f"an interval includes the threshold, {sign}{claim.threshold:g}"


def judged(
    claim: Claim | str, evidence: Evidence, value: str, n: int, model: str, note: str = ""
) -> Finding:
    """A scorecard row for a claim, or for its id. The interval is that of the weakest effect."""
    claim = claim_of(claim) if isinstance(claim, str) else claim
    verdict, cause = decide(claim, evidence)

    def strength(effect: Estimate) -> float:
        return min(
            margin.high if verdict == NO else margin.low for margin in _margins(claim, effect)
        )

    effects = [effect for effect in evidence.effects if not math.isnan(effect.low)]
    weakest = min(effects, key=strength, default=None)
    controls = [
        evidence.told(control) for control in evidence.controls if not math.isnan(control.value)
    ]
    return Finding(
        verdict,
        value,
        n,
        model,
        " ".join(filter(None, [cause and f"Inconclusive because {cause}.", note])),
        ci_low=weakest and float(weakest.low),
        ci_high=weakest and float(weakest.high),
        control=f"{claim.control}: {', '.join(controls) or 'not measured'}",
        subject_kind=evidence.kind,
    )
