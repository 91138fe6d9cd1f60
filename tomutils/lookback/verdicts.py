"""How a layer curve becomes evidence for the shared verdict rule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from tomutils.lookback.curves import CONTROL, FULL, MIN_PAIRS, THRESHOLD, window
from tomutils.lookback.subjects import Subject
from tomutils.lookback.sweeps import Sweep
from tomutils.report.findings import Finding
from tomutils.report.stats import bracketed, mean, share
from tomutils.report.verdicts import UNSURE, Claim, Evidence, Kind, degenerate, judged

USUAL = Claim("IIA at the best layer", THRESHOLD, "the same patch at layer 0", 20)


@dataclass(frozen=True)
class Reading:
    """A rule that leaves the verdict to `report.verdicts`. `read` gives evidence and a summary."""

    read: Callable[[Sweep], tuple[Evidence, str]]
    claim: Claim = USUAL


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


def _read_window(sweep: Sweep) -> tuple[Evidence, str]:
    """The evidence that the sweep has a window, and a summary.

    The control is the experiment's own, or else the patch at layer 0, a mere swap of tokens.
    """
    scored, trials = sweep.held_out(), sweep.trials
    control = trials[trials.series == CONTROL]
    if control.empty:
        control = trials[(trials.series == FULL) & (trials.layer == 0)]
    iia, text = share(scored.hit), "only the first or the top layers were patched"
    if iia.n:
        at = f" at layer {scored.layer.mode()[0]}" if iia.value else ""
        text = f"IIA {bracketed(iia)}{at}, {_windows(sweep)}"
    both_work = iia.value >= THRESHOLD and control.hit.mean() >= THRESHOLD
    faults = ["its control works too"] if both_work else []
    if iia.n and "said_place" in scored:
        faults.append(degenerate("after the patch", scored.said_place, scored.expected_place))
    for series in trials.series.unique():
        if series not in (FULL, CONTROL):
            text += f"; {series}: {describe(sweep, series)}"
    return Evidence([iia], [share(control.hit)], kind_of(sweep), faults), text


has_window = Reading(_read_window)


def best_effect(sweep: Sweep) -> tuple[str, str]:
    """The rule for a measure other than IIA, about which nothing is claimed."""
    return "measured", f"effect {bracketed(mean(sweep.held_out().hit))} at the best layer"


def follows(earlier: Sequence[Sweep]) -> Rule:
    """The rule `has_window`, over the layers after the same subject's window in `earlier` opens."""

    def read(sweep: Sweep) -> tuple[Evidence, str]:
        trials = sweep.trials
        if before := window(_same_subject(earlier, sweep).curve()):
            trials = trials[~trials.layer.between(1, before[0][0]) | (trials.series != FULL)]
        return _read_window(replace(sweep, trials=trials))

    return Reading(read)


def control_for(effect: Sequence[Sweep]) -> Rule:
    """The rule that the patch's IIA stays low, even at its best layer.

    The control is the IIA in `effect`, so this says nothing of a subject that does not show the
    effect.
    """

    def read(sweep: Sweep) -> tuple[Evidence, str]:
        sweeps = sweep, _same_subject(effect, sweep)
        patch_iia, effect_iia = (share(compared.held_out().hit) for compared in sweeps)
        fault = "the effect that this controls for was not found" * (not effect_iia.low > 0.5)
        return Evidence([patch_iia], [effect_iia], kind_of(sweep), [fault]), _read_window(sweep)[1]

    low = USUAL._replace(threshold=1 - THRESHOLD, control="the effect's IIA", side="below")
    return Reading(read, low)


def needs_attention(series: str) -> Rule:
    """The rule that a knockout from the first layer leaves under half of the answers right.

    The control starts the knockout at the last layer measured.
    """

    def read(sweep: Sweep) -> tuple[Evidence, str]:
        rows = sweep.trials[sweep.trials.series == series]
        first, last = (
            share(rows[rows.layer == at].hit) for at in (rows.layer.min(), rows.layer.max())
        )
        text = f"accuracy {bracketed(first)} with {series} blocked from layer {rows.layer.min()}"
        return Evidence([first], [last], kind_of(sweep)), text

    return Reading(read, Claim("accuracy", 0.5, "the latest knockout", USUAL.needs, side="below"))


def _read(sweep: Sweep, rule: Reading, claim: Claim) -> tuple[Evidence, str]:
    remarks = "".join(f"; {remark}" for remark in sweep.remarks)
    if sweep.n < MIN_PAIRS:
        fault = f"it has {sweep.n} pair{'s' * (sweep.n != 1)}; a verdict needs {claim.needs}"
        nothing = Evidence([share([])], [share([])], kind_of(sweep), [fault])
        return nothing, f"too few pairs ({sweep.selection}){remarks}"
    evidence, text = rule.read(sweep)
    seeds = [_read(other, rule, claim)[0] for other in sweep.other_seeds]
    return replace(evidence, faults=[*evidence.faults, sweep.caveat], seeds=seeds), text + remarks


def judge(sweep: Sweep, rule: Rule, claim: Claim | None = None) -> Finding:
    if isinstance(rule, Reading):
        claim = claim or rule.claim
        return judged(claim, *_read(sweep, rule, claim), sweep.n, sweep.subject)
    verdict, text = UNSURE, f"too few pairs ({sweep.selection})"
    if sweep.n >= MIN_PAIRS:
        verdict, text = rule(sweep)
    text = "; ".join([text, *sweep.remarks])
    return Finding(UNSURE if sweep.caveat else verdict, text, sweep.n, sweep.subject)


def lead_of(sweeps: Sequence[Sweep]) -> Sweep:
    """The deciding sweep: a pretrained model's if it can test the claim, else the stand-in's."""
    return min(sweeps, key=lambda s: (s.n < MIN_PAIRS, bool(s.caveat), s.is_tuned))


def finding(sweeps: Sequence[Sweep], rule: Rule, claim: Claim | None = None) -> Finding:
    """The lead sweep's finding, with the other subjects' results in its note."""
    lead = lead_of(sweeps)
    others = [judge(sweep, rule, claim) for sweep in sweeps if sweep is not lead]
    return _with_others(judge(lead, rule, claim), others)


def joint_finding(
    experiments: Mapping[str, Sequence[Sweep]], judged_on: Sequence[str], claim: Claim | None = None
) -> Finding:
    """The finding on whether one subject has the window of each experiment in `judged_on`."""
    ranked, claim = [], claim or USUAL
    for sweeps in zip(*experiments.values(), strict=True):
        parts = {n: _read(s, has_window, claim) for n, s in zip(experiments, sweeps, strict=True)}
        text = "; ".join(f"{name}: {part}" for name, (_, part) in parts.items())
        n = min(s.n for name, s in zip(experiments, sweeps, strict=True) if name in judged_on)
        evidence = _pooled([parts[name][0] for name in judged_on])
        row = judged(claim, evidence, text, n, sweeps[0].subject)
        ranked.append(((n < MIN_PAIRS, sweeps[0].is_tuned), row))
    lead, *others = (row for _, row in sorted(ranked, key=lambda entry: entry[0]))
    return _with_others(lead, others)


def _pooled(parts: Sequence[Evidence]) -> Evidence:
    return Evidence(
        [effect for part in parts for effect in part.effects],
        [control for part in parts for control in part.controls],
        parts[0].kind,
        [fault for part in parts for fault in part.faults],
        [_pooled(run) for run in zip(*(part.seeds for part in parts), strict=False)],
    )


def _with_others(lead: Finding, others: Sequence[Finding]) -> Finding:
    notes = [f"{other.model}: {other.our_value}." for other in others]
    return replace(lead, note=" ".join(filter(None, [lead.note, *notes])))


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
