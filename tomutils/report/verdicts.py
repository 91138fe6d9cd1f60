"""The one rule that turns evidence into a verdict. docs/verdicts.md explains it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from tomutils.errors import unknown
from tomutils.report.findings import (
    NOT_REPRODUCED,
    REPRODUCED,
    REVERSED,
    SMALLER,
    SUPPORTED,
    UNDERPOWERED,
    UNSUPPORTED,
    UNTESTABLE,
    Finding,
    claims,
)
from tomutils.report.stats import Estimate, Estimates, bracketed, listed, over_runs

WEAKEST_FIRST = REVERSED, NOT_REPRODUCED, UNSUPPORTED, UNDERPOWERED, SMALLER, REPRODUCED, SUPPORTED
RUNS = 3  # tuning runs, below which a tuned stand-in's interval would ignore its tuning
POWER = 2.8 / 3.92  # an effect of this many interval widths is found four times in five
LEAST_GROWTH = 1.5  # of a sample that had that power, and still did not decide
SAME_ANSWER, UNREADABLE = 0.9, 0.1  # the shares above which an arm is degenerate
FEWEST = 10  # answers needed to call an arm degenerate
BALANCED = 0.75  # items are balanced if no right answer is commoner than this

Kind = Literal["pretrained", "algorithm", "stand-in", "tuned stand-in"]


class Claim(NamedTuple):
    """A claim that `quantity`, usually a subject's lead over its `control`, passes `threshold`."""

    quantity: str
    threshold: float = 0.0
    control: str = ""
    needs: int = 0  # the planned sample; a smaller one decides nothing
    negligible: float = 0.0  # for a claim that is no paper's: a margin too small to matter
    side: Literal["above", "below", "within"] = "above"  # "within" is within ±threshold
    paper_effect: float | None = None  # the paper's value of the quantity; None if it is no paper's
    unit: str = "item"  # what the intervals resample


@dataclass(frozen=True)
class Evidence:
    """A claim's quantity as measured, once for each rival or case that the claim covers."""

    effects: Estimates
    controls: Estimates = ()  # the same quantity where it should be absent, if that was measured
    kind: Kind = "pretrained"
    faults: Sequence[str] = ()  # the gates that failed; empty texts are ignored
    seeds: Sequence["Evidence"] = ()  # the same, from other tuning runs

    @property
    def cases(self) -> dict[str, Estimate]:
        """Each effect by name, with an interval that also covers the tuning runs."""
        names = self.effects if isinstance(self.effects, Mapping) else None
        runs = zip(*(listed(run.effects) for run in (self, *self.seeds)), strict=False)
        effects = list(map(over_runs, runs))
        return dict(
            zip(names or (f"case {k + 1}" for k in range(len(effects))), effects, strict=False)
        )


def claim_of(exhibit: str) -> Claim:
    """The claim behind an id such as "lookback.answer_pointer", from data/<paper>_claims.csv."""
    paper, _, slug = exhibit.partition(".")
    stated = claims(paper).dropna(subset="quantity")
    if slug not in stated.index:
        raise unknown("claim", slug, stated.index)
    return Claim(**stated.loc[slug].reindex(Claim._fields).dropna().to_dict())


def margin(claim: Claim, estimate: Estimate) -> Estimate:
    """How far an estimate lies on the claim's side of its threshold."""
    above = estimate.minus(claim.threshold)
    if claim.side == "within":
        return min(above.negated(), estimate.minus(-claim.threshold))
    return above if claim.side == "above" else above.negated()


def decide_one(claim: Claim, effect: Estimate) -> tuple[str, str]:
    """The verdict on one effect: is there a signal, and is it of the paper's size?"""
    _, low, high, n = margin(claim, effect)
    is_ours, size = claim.paper_effect is None, claim.negligible
    if (theirs := claim.paper_effect) is not None:
        size = margin(claim, Estimate(theirs, theirs, theirs, 0)).value
    if n < claim.needs:
        return UNDERPOWERED, f"the claim needs a sample of {claim.needs:.0f}, and has {n}"
    if low > 0:
        return SUPPORTED if is_ours else REPRODUCED if high >= size else SMALLER, ""
    if not is_ours and high < 0 and (claim.side != "above" or effect.high < 0):
        return REVERSED, ""
    if high < size or not size:
        return UNSUPPORTED if is_ours else NOT_REPRODUCED, ""
    enough = math.ceil(n * max((POWER * (high - low) / size) ** 2, LEAST_GROWTH))
    why = f"the sample is {n:,}, and about {enough:,} would decide"
    return UNSUPPORTED if is_ours else UNDERPOWERED, why


def decide(claim: Claim, evidence: Evidence) -> tuple[str, str]:
    """The weakest effect's verdict, with the gate that failed or the sample that would decide."""
    runs, effects = (evidence, *evidence.seeds), list(evidence.cases.values())
    gates = list(dict.fromkeys(filter(None, (fault for run in runs for fault in run.faults))))
    if any(margin(claim, control).low > 0 for control in listed(evidence.controls)):
        gates.append("its control passes too")
    if not gates and (not effects or any(math.isnan(effect.low) for effect in effects)):
        gates.append("an arm has no interval, for want of items or of readable answers")
    if gates:
        return UNTESTABLE, "; ".join(gates)
    if evidence.kind == "tuned stand-in" and len(runs) < RUNS:
        return UNDERPOWERED, f"{RUNS} tuning runs are needed, where this has {len(runs)}"
    verdict, cause = decide_one(claim, _weakest(claim, effects))
    return verdict, cause + ", if the tuning runs grow with it" * bool(cause and evidence.seeds)


def _weakest(claim: Claim, effects: Sequence[Estimate]) -> Estimate:
    def strength(effect: Estimate) -> tuple[int, float]:
        return WEAKEST_FIRST.index(decide_one(claim, effect)[0]), margin(claim, effect).low

    return min(effects, key=strength)


def judged(
    claim: Claim | str, evidence: Evidence, value: str, n: int, model: str, note: str = ""
) -> Finding:
    """A scorecard row for a claim, or for its id. The effect given is the weakest."""
    claim = claim_of(claim) if isinstance(claim, str) else claim
    verdict, cause = decide(claim, evidence)
    cases = {name: effect for name, effect in evidence.cases.items() if not math.isnan(effect.low)}
    weakest = _weakest(claim, list(cases.values())) if cases else None
    apart = {name: decide_one(claim, effect)[0] for name, effect in cases.items()}
    sentences = [cause and f"{verdict.capitalize()}: {cause}."]
    if verdict in apart.values() and len(set(apart.values())) > 1:
        each = (f"{name}, {bracketed(cases[name])}: {own}" for name, own in apart.items())
        sentences.append(f"Taken apart: {'; '.join(each)}.")
    among = f" in the weakest of {len(cases)} cases" * (len(cases) > 1)
    if among and isinstance(evidence.effects, Mapping):
        among += f" ({next(name for name, effect in cases.items() if effect is weakest)})"
    controls = ", ".join(bracketed(control) for control in listed(evidence.controls) if control.n)
    return Finding(
        verdict,
        value,
        n,
        model,
        " ".join(filter(None, [*sentences, note])),
        effect=weakest and float(weakest.value),
        ci_low=weakest and float(weakest.low),
        ci_high=weakest and float(weakest.high),
        paper_effect=claim.paper_effect,
        unit=claim.unit,
        control=": ".join(filter(None, [claim.control, controls])),
        subject_kind=evidence.kind,
        reading=_reading(claim, verdict, cause, weakest, among),
    )


def _reading(claim: Claim, verdict: str, cause: str, effect: Estimate | None, among: str) -> str:
    """One sentence that leads from the weakest effect to the verdict. `among` names its case."""
    if effect is None or verdict == UNTESTABLE:
        return f"this run cannot test the claim, as {cause}"
    bar = f"{claim.side} {'±' * (claim.side == 'within')}{claim.threshold:g}"
    size = claim.paper_effect or 0
    sought = f"the {size:.2g} that we sought" if claim.side == "above" else "what we sought"
    near = "beyond" if claim.side == "above" and effect.low > size else "in line with"
    missed = "short of" if claim.side == "above" else "rules out"
    meaning = {
        REPRODUCED: f"clearly {bar}, and {near} {sought}",
        SMALLER: f"clearly {bar}, but short of {sought}",
        NOT_REPRODUCED: f"not clearly {bar}, and {missed} {sought}",
        REVERSED: "the opposite of the claim",
        SUPPORTED: f"clearly {bar}",
        UNSUPPORTED: f"not clearly {bar}",
        UNDERPOWERED: f"too uncertain to tell whether it is {bar}"
        if margin(claim, effect).low <= 0
        else "from too small a sample to decide the claim",
    }[verdict]
    quantity = re.split(": |, (?:at|on|over|for|in|among|as|against) ", claim.quantity)[0]
    quantity += "," * ("," in quantity)  # the design that follows is left to the details
    interval = f"95% interval {effect.low:z.2f} to {effect.high:z.2f}"
    return f"{quantity} is {effect.value:z.2f} ({interval}){among}, which is {meaning}"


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
