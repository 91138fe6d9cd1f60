"""How a layer curve becomes evidence for the shared verdict rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from tomutils.lookback.curves import CONTROL, FULL, MIN_PAIRS, window
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep
from tomutils.report.findings import UNTESTABLE, Finding
from tomutils.report.stats import Estimate, bracketed, listed, mean, share, share_difference
from tomutils.report.verdicts import Claim, Evidence, Kind, degenerate, judged

USUAL = Claim("IIA above its rival's", control="a control donor, or another answer", unit="pair")
SOLVED = 0.64  # the share of pairs that a model solves if it answers 80% of prompts


@dataclass(frozen=True)
class Reading:
    """A rule that leaves the verdict to `report.verdicts`. `read` gives evidence and a summary."""

    read: Callable[[Sweep], tuple[Evidence, str]]


# A plain function gives a sweep's verdict itself, and the numbers behind it.
Rule = Reading | Callable[[Sweep], tuple[str, str]]


def kind_of(subject: Subject | Sweep) -> Kind:
    return "tuned stand-in" if subject.is_tuned else "pretrained"


def note_on(texts: Mapping[str, str], lead: str) -> str:
    """A sentence for each subject but the `lead`. `texts` holds their results, by label."""
    return " ".join(f"{label}: {text}." for label, text in texts.items() if label != lead)


def describe(sweep: Sweep, series: str = FULL) -> str:
    """A series' peak IIA and its windows, in words."""
    curve = below_top(sweep, series)
    if curve.empty:
        return "no layer below the last was measured"
    top = curve.loc[curve.iia.idxmax()]
    at = f" at layer {top.layer:.0f}" if top.iia else ""
    text = f"peak IIA {top.iia:.2f} [{top.low:.2f}, {top.high:.2f}]{at}, {_windows(sweep, series)}"
    if (rank := sweep.ranks.get((series, int(top.layer)))) is not None and top.iia:
        text += f", rank {rank} at the peak"
    return text


def _windows(sweep: Sweep, series: str = FULL) -> str:
    spans = [f"{a}" if a == b else f"{a}–{b}" for a, b in window(sweep.curve(series))]
    return f"window {', '.join(spans)} of {sweep.n_layers} layers" if spans else "no window"


def _hits(trials: pd.DataFrame) -> pd.Series:
    return trials.set_index("pair").hit.astype(float)


def _lead_over_other_answers(trials: pd.DataFrame) -> Estimate:
    """IIA minus the share of patches that select another of the story's answers, or else 0.

    A model that guesses scores 0. So does a patch that does nothing: it is no reversed effect.
    """
    hits = _hits(trials)
    names_one = trials.set_index("pair").said_place.astype(str).str.startswith("option")
    lead = share_difference(hits, (names_one & (hits == 0)).astype(float))
    return Estimate(max(lead.value, 0), max(lead.low, 0), max(lead.high, 0), lead.n)


def _read_window(sweep: Sweep) -> tuple[Evidence, str]:
    """The evidence that the patch selects the expected answer at its best layer, and a summary.

    Its rival is the control donor. Without one, the rival is any other answer, and the patch must
    fail at layer 0, where it is a mere swap of tokens.
    """
    scored, trials = sweep.held_out(), sweep.trials
    iia, text, faults = share(scored.hit), "no layer that may be judged was patched", []
    if iia.n:
        at = f" at layer {scored.layer.mode()[0]}" if iia.value else ""
        text = f"IIA {bracketed(iia)}{at}, {_windows(sweep)}"
        faults.append(degenerate("after the patch", scored.said_place, scored.expected_place))
    for series in trials.series.unique():
        if series not in (FULL, CONTROL):
            text += f"; {series}: {describe(sweep, series)}"
    if len(donors := trials[trials.series == CONTROL]):
        effect, controls = share_difference(_hits(scored), _hits(donors)), []
    else:
        at_zero = trials[(trials.series == FULL) & (trials.layer == 0)]
        effect, controls = _lead_over_other_answers(scored), [_lead_over_other_answers(at_zero)]
    return Evidence([effect], controls, kind_of(sweep), faults), text


has_window = Reading(_read_window)


def best_effect(sweep: Sweep) -> tuple[str, str]:
    """The rule for a measure other than IIA, about which nothing is claimed."""
    return "measured", f"effect {bracketed(mean(sweep.held_out().hit))} at the best layer"


def control_for(effect: Sequence[Sweep]) -> Rule:
    """The rule that the patch's IIA stays below that in `effect`, even at its best layer.

    It says nothing of a subject that does not show the effect.
    """

    def read(sweep: Sweep) -> tuple[Evidence, str]:
        with_effect = _same_subject(effect, sweep)
        is_found = listed(_read_window(with_effect)[0].effects)[0].low > 0
        lost = share_difference(_hits(with_effect.held_out()), _hits(sweep.held_out()))
        fault = "the effect that this controls for was not found" * (not is_found)
        return Evidence([lost], [], kind_of(sweep), [fault]), _read_window(sweep)[1]

    return Reading(read)


def needs_attention(series: str) -> Rule:
    """The rule that a knockout from the first layer costs more answers than one from the last."""

    def read(sweep: Sweep) -> tuple[Evidence, str]:
        rows = sweep.trials[sweep.trials.series == series]
        first, last = (_hits(rows[rows.layer == at]) for at in (rows.layer.min(), rows.layer.max()))
        text = f"accuracy {bracketed(share(first))} with {series} blocked from layer "
        lost = share_difference(last, first)
        return Evidence([lost], [], kind_of(sweep)), f"{text}{rows.layer.min()}"

    return Reading(read)


def _read(sweep: Sweep, rule: Reading) -> tuple[Evidence, str]:
    remarks = "".join(f"; {remark}" for remark in sweep.remarks)
    if sweep.n < MIN_PAIRS:
        fault = f"it has {sweep.n} pair{'s' * (sweep.n != 1)}, and a verdict needs {MIN_PAIRS}"
        nothing = Evidence([share([])], [], kind_of(sweep), [fault])
        return nothing, f"too few pairs ({sweep.selection}){remarks}"
    evidence, text = rule.read(sweep)
    seeds = [_read(other, rule)[0] for other in sweep.other_seeds]
    return replace(evidence, faults=[*evidence.faults, sweep.caveat], seeds=seeds), text + remarks


def judge(sweep: Sweep, rule: Rule, claim: Claim = USUAL) -> Finding:
    if isinstance(rule, Reading):
        return judged(claim, *_read(sweep, rule), sweep.n, sweep.subject)
    verdict, text = UNTESTABLE, f"too few pairs ({sweep.selection})"
    if sweep.n >= MIN_PAIRS:
        verdict, text = rule(sweep)
    text = "; ".join([text, *sweep.remarks])
    return Finding(UNTESTABLE if sweep.caveat else verdict, text, sweep.n, sweep.subject)


def lead_of(sweeps: Sequence[Sweep]) -> Sweep:
    """The deciding sweep: a pretrained model's if it can test the claim, else the stand-in's."""
    return min(sweeps, key=lambda s: (s.n < MIN_PAIRS, bool(s.caveat), s.is_tuned))


def finding(sweeps: Sequence[Sweep], rule: Rule, claim: Claim = USUAL) -> Finding:
    """The lead sweep's finding, with the other subjects' results in its note."""
    lead = lead_of(sweeps)
    others = [judge(sweep, rule, claim) for sweep in sweeps if sweep is not lead]
    return _with_others(judge(lead, rule, claim), others)


def joint_finding(
    experiments: Mapping[str, Sequence[Sweep]], judged_on: Sequence[str], claim: Claim = USUAL
) -> Finding:
    """The finding on each experiment in `judged_on`, in every pretrained model that can test it.

    If there is none, it is about the stand-in, or else says which gate the first subject failed.
    """
    read = {}
    for sweeps in zip(*experiments.values(), strict=True):
        parts = {name: _read(s, has_window) for name, s in zip(experiments, sweeps, strict=True)}
        tested = [s for name, s in zip(experiments, sweeps, strict=True) if name in judged_on]
        evidence = _pooled({name: parts[name][0] for name in judged_on})
        if (solved := min(sweep.selection.solved_share for sweep in tested)) < SOLVED:
            gate = f"it solves {solved:.0%} of the pairs drawn, and the gate is {SOLVED:.0%}"
            evidence = replace(evidence, faults=[gate, *evidence.faults])
        text = "; ".join(f"{name}: {part}" for name, (_, part) in parts.items())
        read[sweeps[0].subject] = evidence, text, min(sweep.n for sweep in tested)
    rows = {subject: judged(claim, *own, subject) for subject, own in read.items()}
    able = [subject for subject, row in rows.items() if row.verdict != UNTESTABLE]
    leads = [s for s in able if rows[s].subject_kind == "pretrained"] or (able or [*rows])[:1]
    lead = rows[leads[0]]
    if len(leads) > 1:
        text = ". ".join(f"{subject}: {rows[subject].our_value}" for subject in leads)
        evidence, n = _pooled({s: read[s][0] for s in leads}), min(rows[s].n for s in leads)
        lead = judged(claim, evidence, text, n, "; ".join(leads))
    return _with_others(lead, [row for subject, row in rows.items() if subject not in leads])


def _pooled(parts: Mapping[str, Evidence]) -> Evidence:
    """One body of evidence that has each part's effects, by the part's name."""
    effects = {
        f"{name}, {case}" if len(part.cases) > 1 else name: effect
        for name, part in parts.items()
        for case, effect in replace(part, seeds=()).cases.items()
    }
    runs = zip(*(part.seeds for part in parts.values()), strict=False)
    return Evidence(
        effects,
        [control for part in parts.values() for control in listed(part.controls)],
        next(iter(parts.values())).kind,
        [fault for part in parts.values() for fault in part.faults],
        [_pooled(dict(zip(parts, run, strict=True))) for run in runs],
    )


def _with_others(lead: Finding, others: Sequence[Finding]) -> Finding:
    notes = [lead.note]
    for other in others:
        notes += [f"{other.model}: {other.our_value}.", other.note * (other.verdict == UNTESTABLE)]
    return replace(lead, note=" ".join(filter(None, notes)))


def below_top(sweep: Sweep, series: str) -> pd.DataFrame:
    """The series' curve without the last layer.

    A patch after the last block either does nothing or copies the donor's answer.
    """
    curve = sweep.curve(series)
    return curve[curve.layer < sweep.n_layers - 1].sort_values("layer")


def _same_subject(sweeps: Sequence[Sweep], like: Sweep) -> Sweep:
    """The sweep with the subject of `like`, and its tuning run too if that was measured."""
    match = next(sweep for sweep in sweeps if sweep.subject == like.subject)
    return next((other for other in match.other_seeds if other.seed == like.seed), match)
