"""Every variable's window on one depth axis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from tomutils.lookback.curves import FULL, MIN_PAIRS, window
from tomutils.lookback.figures import PAPER, PAPER_LAYERS, paper_window, timeline_figure
from tomutils.lookback.study import Study
from tomutils.lookback.verdicts import note_on
from tomutils.report.findings import Finding
from tomutils.storage import runs


def saved_windows(out_dir: Path, slugs: Sequence[str]) -> pd.DataFrame:
    """Each experiment's windows, in layers and in relative depth, from a run's saved curves."""
    rows: list[list[object]] = []
    for slug in slugs:
        if published := paper_window(slug):
            first, end = (round(depth * PAPER_LAYERS) for depth in published)
            rows.append([slug, PAPER, PAPER_LAYERS, 80, "window", first, end - 1])
        path = out_dir / "lookback" / f"{slug}.csv"
        if not path.exists():
            continue
        for subject, curve in pd.read_csv(path).groupby("subject", sort=False):
            head = [slug, subject, curve.n_layers.iloc[0], curve.n.max()]
            if curve.n.max() < MIN_PAIRS:
                rows.append([*head, "too few pairs", None, None])
            elif spans := window(curve[curve.series == FULL]):
                rows += [[*head, "window", *span] for span in spans]
            else:
                rows.append([*head, "no window", None, None])
    columns = ["experiment", "subject", "n_layers", "n", "status", "first_layer", "last_layer"]
    table = pd.DataFrame(rows, columns=columns).astype({"first_layer": float, "last_layer": float})
    return table.assign(
        start=table.first_layer / table.n_layers, end=(table.last_layer + 1) / table.n_layers
    )


def save_timeline(study: Study, names: Mapping[str, str]) -> None:
    """Save the figure of all windows. `names` maps the slugs of saved curves to row labels."""
    windows = saved_windows(study.settings.out_dir, list(names))
    subjects = [subject for subject in windows.subject.unique() if subject != PAPER]
    if not subjects:
        study.report.not_run("timeline", "Run notebooks 01 and 01b with this out_dir first.")
        return
    opens = windows.groupby(["experiment", "subject"]).start.min().unstack()
    counts = opens[subjects].count()
    texts = {}
    for subject in subjects:
        texts[subject] = f"{counts[subject]} of {len(names)} variables have a window"
        both = opens[[subject, PAPER]].dropna()
        if both[subject].nunique() > 1 and len(both) > 2:
            rho = both.corr(method="spearman").loc[subject, PAPER]
            texts[subject] += f"; rank correlation with the paper's order {rho:.2f}"
    lead = counts.idxmax()
    note = note_on(texts, lead)
    if unrun := set(names) - set(windows.experiment[windows.subject != PAPER]):
        note += f" Not yet run: {', '.join(sorted(unrun))}."
    finding = Finding("measured", texts[lead], int(counts[lead]), lead, note.strip())
    windows = windows.assign(label=windows.experiment.map(names))
    rows = runs.rows(study.settings.out_dir)
    origins = (rows.get(f"lookback.{slug}", {}).get("origin") for slug in names)
    origin = "; ".join(dict.fromkeys(filter(None, origins)))  # where the curves came from
    study.report.save("timeline", windows, finding, figure=timeline_figure(windows), origin=origin)
