"""Every variable's window on one depth axis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tomutils import plots
from tomutils.exhibits import Finding
from tomutils.lookback.figures import PAPER_LAYERS, paper_window
from tomutils.lookback.study import Study
from tomutils.lookback.sweeps import FULL
from tomutils.lookback.verdicts import MIN_PAIRS, window

PAPER = "Llama-3-70B-Instruct (the paper)"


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
        for subject, own in pd.read_csv(path).groupby("subject", sort=False):
            head = [slug, subject, own.n_layers.iloc[0], own.n.max()]
            if own.n.max() < MIN_PAIRS:
                rows.append([*head, "too few pairs", None, None])
            elif spans := window(own[own.series == FULL]):
                rows += [[*head, "window", *span] for span in spans]
            else:
                rows.append([*head, "no window", None, None])
    columns = ["experiment", "subject", "n_layers", "n", "status", "first_layer", "last_layer"]
    table = pd.DataFrame(rows, columns=columns).astype({"first_layer": float, "last_layer": float})
    return table.assign(
        start=table.first_layer / table.n_layers, end=(table.last_layer + 1) / table.n_layers
    )


def timeline_figure(windows: pd.DataFrame, names: Mapping[str, str]) -> Figure:
    title = "Where each variable can be patched (IIA of at least 0.75)"
    figure, (ax,) = plots.panels(title, [""], size=(8.6, 0.52 * len(names) + 0.9))
    subjects = list(dict.fromkeys([PAPER, *windows.subject]))
    colours, height = [plots.GREY, *plots.PALETTE], 0.8 / len(subjects)
    for row in windows.to_dict("records"):
        k = subjects.index(row["subject"])
        y = list(names).index(row["experiment"]) - 0.4 + (k + 0.5) * height
        colour = colours[k % len(colours)]
        if row["status"] == "window":
            width = row["end"] - row["start"]
            ax.barh(y, width, 0.9 * height, row["start"], color=colour, lw=0, label=row["subject"])
        else:
            ax.text(0.005, y, row["status"], va="center", fontsize=7.5, color=colour)
    for k in range(1, len(names)):
        ax.axhline(k - 0.5, color="#dddddd", lw=0.6)
    ax.set_yticks(range(len(names)), names.values())
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="Relative depth (layer / layers)")
    plots.shared_legend(figure)
    return figure


def save_timeline(study: Study, names: Mapping[str, str]) -> None:
    """`names` maps the slugs of saved layer curves to their row labels."""
    windows = saved_windows(study.settings.out_dir, list(names))
    subjects = [subject for subject in windows.subject.unique() if subject != PAPER]
    if not subjects:
        study.report.not_run("timeline", "Run notebooks 01, 01b and 01c with this out_dir first.")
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
    notes = [f"{subject}: {text}." for subject, text in texts.items() if subject != lead]
    if unrun := set(names) - set(windows.experiment[windows.subject != PAPER]):
        notes.append(f"Not yet run: {', '.join(sorted(unrun))}.")
    finding = Finding("measured", texts[lead], int(counts[lead]), lead, " ".join(notes))
    windows = windows.assign(label=windows.experiment.map(names))
    study.report.save("timeline", windows, finding, figure=timeline_figure(windows, names))
