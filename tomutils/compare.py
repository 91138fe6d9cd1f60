"""Several runs over each other: their figures, tables, paired differences and verdicts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.models.names import ROLES, short
from tomutils.redraw import Folder, exhibits_of, is_figure, names_of, redraw
from tomutils.report import stats
from tomutils.report.findings import Keys, claims
from tomutils.report.plots import png_of
from tomutils.report.saved import Saved
from tomutils.storage import keeping
from tomutils.storage.cells import NUMERIC, to_csv, to_markdown
from tomutils.storage.files import write_together

OUTCOMES = ("hit", "correct", "accuracy", "regret", "tom_regret", "effect")
TEXTS = ("original_text", "counterfactual_text", "text", "prompt")
# The settings that leave the items as they are.
_NOT_DRAWING = {*ROLES, "other_models", "base_url", "device", "dtype", "use_cache", "live", "size"}


def as_first(label: object, run: Saved, first: Saved, known: set) -> object:
    """What the `first` run calls a thing that this one names after its own `model`."""
    own, theirs = (saved.record.get("settings", {}).get("model") for saved in (run, first))
    if not (own and theirs and isinstance(label, str)):
        return label
    named = re.sub(rf"(?<![\w.-]){re.escape(short(own))}(?![\w.-])", lambda _: short(theirs), label)
    return named if named in known else label


def keys_of(record: dict) -> Keys | None:
    """Those that an exhibit was saved with, or else those of its row in the paper's claims."""
    if "keys" in record:
        return Keys(**record["keys"])
    paper, _, slug = record["scorecard"]["id"].partition(".")
    stated = claims(paper).reindex(index=[slug], columns=list(Keys._fields)).loc[slug]
    groups, item = (names.split() if isinstance(names, str) else [] for names in stated)
    return Keys(groups, item) if item else None


def paired_differences(run: Saved, first: Saved) -> Iterator[dict[str, Any]]:
    """`run` minus `first`, for each group and outcome, over the items that both have."""
    declared = keys_of(run.record) or keys_of(first.record)
    if not declared or not all(s.stem.with_suffix(".items.csv").exists() for s in (run, first)):
        return
    ours, theirs = _items(run, declared), _items(first, declared)
    shared = set(ours) & set(theirs)
    groups, outcomes, texts, numbers = (
        [name for name in names if name in shared]
        for names in (declared.groups, OUTCOMES, TEXTS, declared.item)
    )
    # A number names an item only within one draw.
    is_numbered_alike = _same_draw(run, first) or all(map(_is_published, (ours, theirs)))
    if not (keys := texts or numbers * is_numbered_alike):
        return
    others = _grouped(theirs, groups)
    known = {label for group in others for label in group}
    for group, own in _grouped(ours, groups).items():
        twin = tuple(as_first(label, run, first, known) for label in group)
        for outcome in outcomes if twin in others else ():
            sides = [
                rows.groupby(keys, dropna=False)[outcome].mean() for rows in (own, others[twin])
            ]
            if (found := _difference(*sides)).n:
                pairs = zip(groups, group, strict=True)
                named = "; ".join(f"{name} {label}" for name, label in pairs if label != "")
                yield {"group": named, "measure": outcome, **found.named("difference")}


def _grouped(items: pd.DataFrame, groups: list[str]) -> dict[tuple, pd.DataFrame]:
    return dict(list(items.groupby(groups, sort=False, dropna=False))) if groups else {(): items}


def _items(saved: Saved, keys: Keys) -> pd.DataFrame:
    """A pair's texts stand on its first row alone."""
    items = saved.items
    if "pair" in items:
        texts = [name for name in TEXTS if name in items]
        within = [name for name in ("subject", "experiment", "pair") if name in items]
        items[texts] = items.groupby(within, dropna=False)[texts].ffill()
    labels, named = ([n for n in own if n in items] for own in (keys.groups, keys.item))
    if {*named} - {*TEXTS} and items.duplicated([*labels, *named]).any():
        alike = ", ".join([*labels, *named])
        raise TomutilsError(f"Items of {saved.stem} share their {alike}, so cannot be paired.")
    items[labels] = items[labels].astype(object).where(items[labels].notna(), "")
    return items.astype({name: float for name in OUTCOMES if name in items})


def _same_draw(*runs: Saved) -> bool:
    one, other = (saved.record.get("settings", {}) for saved in runs)
    return all(one[name] == other[name] for name in one.keys() & other.keys() - _NOT_DRAWING)


def _is_published(items: pd.DataFrame) -> bool:
    """A benchmark's questions keep their numbers. A generated one has an episode to itself."""
    return {"question", "episode"} <= set(items) and bool((items.question != items.episode).all())


def _difference(ours: pd.Series, theirs: pd.Series) -> stats.Estimate:
    """An episode's steps or questions count together."""
    unit = str(ours.index.names[0])
    if pd.concat([ours, theirs]).dropna().isin([0, 0.5, 1]).all():  # a fair guess is 0.5
        return stats.paired_difference(ours, theirs, cluster=unit)
    gaps = (ours - theirs.reindex(ours.index)).dropna()
    return stats.mean(gaps.groupby(level=unit, dropna=False).mean())


DIFFERENCES = ["id", "run", "minus", "group", "measure", "difference", "low", "high", "n"]


@dataclass
class Comparison:
    exhibits: list[str]  # that at least two runs have
    settings: pd.DataFrame  # those that differ, with a column for each run
    verdicts: pd.DataFrame  # likewise
    differences: pd.DataFrame
    problems: list[str] = field(default_factory=list)


def compare(runs: Sequence[Folder], out: Path) -> Comparison:
    """Writes into `out`. Differences are from the first run that has the exhibit."""
    if len(runs) < 2:
        raise TomutilsError("Give at least two runs.")
    folders = dict(zip(names_of(*runs), (Path(run).expanduser() for run in runs), strict=True))
    if out.resolve() in map(Path.resolve, folders.values()):
        raise TomutilsError(f"{out} is one of the runs. Give --out a folder of its own.")
    records = {name: exhibits_of(folder) for name, folder in folders.items()}
    counts = Counter(exhibit for own in records.values() for exhibit in own)
    if not (shared := sorted(exhibit for exhibit, count in counts.items() if count > 1)):
        raise TomutilsError("The runs have no exhibit in common.")
    settings, verdicts, differences, problems = dict[tuple, None](), [], list[dict](), []
    for exhibit in shared:
        having = {name: own[exhibit] for name, own in records.items() if exhibit in own}
        settings |= dict.fromkeys(_differing_settings(exhibit, having, list(folders)))
        said = {name: record["scorecard"]["verdict"] for name, record in having.items()}
        if len(set(said.values())) > 1:
            verdicts.append([exhibit, *(said.get(name, "not run") for name in folders)])
        try:
            saved = {name: Saved.read(folders[name], record) for name, record in having.items()}
            files = _overlaid(exhibit, saved, [folders[name] for name in saved])
            (first, base), *others = saved.items()
            for name, own in others:
                pair = {"id": exhibit, "run": name, "minus": first}
                differences += [pair | row for row in paired_differences(own, base)]
        except TomutilsError as error:
            problems.append(str(error))
        else:
            write_together({out / f"{exhibit}{end}": data for end, data in files.items()}, "--out")
    tables = {
        "settings.csv": pd.DataFrame(list(settings), columns=["paper", "setting", *folders]),
        "verdicts.csv": pd.DataFrame(verdicts, columns=["exhibit", *folders]),
        "differences.csv": pd.DataFrame(differences, columns=DIFFERENCES),
    }
    write_together({out / name: to_csv(table) for name, table in tables.items()}, "--out")
    return Comparison(
        shared, tables["settings.csv"], tables["verdicts.csv"], tables["differences.csv"], problems
    )


def _differing_settings(
    exhibit: str, records: dict[str, dict], runs: list[str]
) -> Iterator[tuple[str, ...]]:
    """The paper, the setting and each run's value, for each that differs among the records."""
    made = {run: keeping.conditions(record) for run, record in records.items()}
    for setting in dict.fromkeys(name for own in made.values() for name in own):
        values = {run: _as_text(own[setting]) for run, own in made.items() if setting in own}
        if len(set(values.values())) > 1:
            yield exhibit.partition(".")[0], setting, *(values.get(run, "") for run in runs)


def _as_text(value: object) -> str:
    return ", ".join(map(str, value)) or "None" if isinstance(value, list) else str(value)


def _overlaid(exhibit: str, saved: dict[str, Saved], folders: list[Path]) -> dict[str, bytes]:
    numbers = pd.concat({name: own.table for name, own in saved.items()}, names=["run"])
    files = {".csv": to_csv(numbers.reset_index("run", allow_duplicates=True))}
    if all(is_figure(exhibit, folder) for folder in folders):
        return files | {".png": png_of(redraw(exhibit, folders[0], folders[1:]))}
    if all(own.stem.with_suffix(".md").exists() for own in saved.values()):
        files[".md"] = f"{to_markdown(_interleaved(saved))}\n".encode()
    return files


def _interleaved(saved: dict[str, Saved]) -> pd.DataFrame:
    """The tables as shown, with each row beside the other runs' rows of the same labels."""
    first = next(iter(saved.values()))
    known, places, rows = {cell for row in first.shown for cell in row}, dict[tuple, int](), []
    for name, own in saved.items():
        header, *body = own.shown
        seen = Counter[tuple]()
        for row in body:
            labels = tuple(as_first(cell, own, first, known) for cell in _labels(row))
            seen[labels] += 1
            place = places.setdefault((labels, seen[labels]), len(places))
            rows.append((place, {"run": name} | dict(zip(header, row, strict=True))))
    return pd.DataFrame(row for _, row in sorted(rows, key=lambda both: both[0]))


def _labels(row: list[str]) -> list[str]:
    """Its first cell, and those that follow up to the first number."""
    numbers = (n for n, cell in enumerate(row) if n and NUMERIC.match(cell))
    return row[: next(numbers, 1)]
