"""Compare several runs: their overlaid figures, tables, paired differences and verdicts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.models.names import LISTS, ROLES, short
from tomutils.redraw import exhibits_of, is_figure, names_of, redraw
from tomutils.report import stats
from tomutils.report.findings import Keys, claims
from tomutils.report.plots import png_of
from tomutils.report.saved import Folder, Saved, is_table
from tomutils.storage import keeping
from tomutils.storage.cells import NUMERIC, to_csv, to_markdown
from tomutils.storage.files import write_together

OUTCOMES = ("hit", "correct", "accuracy", "regret", "tom_regret", "effect")
TEXTS = ("original_text", "counterfactual_text", "text", "prompt")
# The settings that do not affect which items are drawn.
_NOT_DRAWING = {*ROLES, *LISTS, "base_url", "device", "dtype", "use_cache", "live", "size"}


def as_first(label: object, run: Saved, first: Saved, known: set) -> object:
    """`label` with `run`'s model replaced by `first`'s, if that is in `known`; else `label`."""
    model, first_model = (saved.record.get("settings", {}).get("model") for saved in (run, first))
    if not (model and first_model and isinstance(label, str)):
        return label
    renamed = re.sub(
        rf"(?<![\w.-]){re.escape(short(model))}(?![\w.-])", lambda _: short(first_model), label
    )
    return renamed if renamed in known else label


def keys_of(record: dict) -> Keys | None:
    """The keys that pair an exhibit's items: from its record, or else the paper's claims."""
    if "keys" in record:
        return Keys(**record["keys"])
    paper, _, slug = record["scorecard"]["id"].partition(".")
    stated = claims(paper).reindex(index=[slug], columns=list(Keys._fields)).loc[slug]
    groups, item = (names.split() if isinstance(names, str) else [] for names in stated)
    return Keys(groups, item) if item else None


def paired_differences(run: Saved, first: Saved) -> Iterator[dict[str, Any]]:
    """`run` minus `first`, for each group and outcome, over the items that both have."""
    declared = keys_of(run.record) or keys_of(first.record)
    if not declared or not all(
        saved.stem.with_suffix(".items.csv").exists() for saved in (run, first)
    ):
        return
    items, first_items = _items(run, declared), _items(first, declared)
    shared = set(items) & set(first_items)
    groups, outcomes, texts, numbers = (
        [name for name in names if name in shared]
        for names in (declared.groups, OUTCOMES, TEXTS, declared.item)
    )
    # A number names an item only within one draw.
    is_numbered_alike = _same_draw(run, first) or all(map(_is_published, (items, first_items)))
    if not (keys := texts or numbers * is_numbered_alike):
        return
    first_groups = _grouped(first_items, groups)
    known = {label for group in first_groups for label in group}
    for group, group_rows in _grouped(items, groups).items():
        first_group = tuple(as_first(label, run, first, known) for label in group)
        for outcome in outcomes if first_group in first_groups else ():
            sides = [
                rows.groupby(keys, dropna=False)[outcome].mean()
                for rows in (group_rows, first_groups[first_group])
            ]
            if (difference := _difference(*sides)).n:
                pairs = zip(groups, group, strict=True)
                group_name = "; ".join(f"{name} {label}" for name, label in pairs if label != "")
                yield {"group": group_name, "measure": outcome, **difference.named("difference")}


def _grouped(items: pd.DataFrame, groups: list[str]) -> dict[tuple, pd.DataFrame]:
    return dict(list(items.groupby(groups, sort=False, dropna=False))) if groups else {(): items}


def _items(saved: Saved, keys: Keys) -> pd.DataFrame:
    """An exhibit's items, with a pair's texts copied from its first row to its other rows."""
    items = saved.items
    if "pair" in items:
        texts = [name for name in TEXTS if name in items]
        within = [name for name in ("subject", "experiment", "pair") if name in items]
        items[texts] = items.groupby(within, dropna=False)[texts].ffill()
    labels, item_columns = (
        [column for column in names if column in items] for names in (keys.groups, keys.item)
    )
    if {*item_columns} - {*TEXTS} and items.duplicated([*labels, *item_columns]).any():
        alike = ", ".join([*labels, *item_columns])
        raise TomutilsError(f"Items of {saved.stem} share their {alike}, so cannot be paired.")
    items[labels] = items[labels].astype(object).where(items[labels].notna(), "")
    return items.astype({name: float for name in OUTCOMES if name in items})


def _same_draw(*runs: Saved) -> bool:
    """Whether two runs agree on every setting that affects which items are drawn."""
    first, second = (saved.record.get("settings", {}) for saved in runs)
    return all(first[name] == second[name] for name in first.keys() & second.keys() - _NOT_DRAWING)


def _is_published(items: pd.DataFrame) -> bool:
    """Whether the items are a benchmark's questions, which keep their numbers in every run.

    A generated question has an episode to itself.
    """
    return {"question", "episode"} <= set(items) and bool((items.question != items.episode).all())


def _difference(values: pd.Series, baseline: pd.Series) -> stats.Estimate:
    """The mean of `values` minus `baseline`. An episode's steps or questions count together."""
    unit = str(values.index.names[0])
    if pd.concat([values, baseline]).dropna().isin([0, 0.5, 1]).all():  # a fair guess is 0.5
        return stats.paired_difference(values, baseline, cluster=unit)
    gaps = (values - baseline.reindex(values.index)).dropna()
    return stats.mean(gaps.groupby(level=unit, dropna=False).mean())


DIFFERENCES = ["id", "run", "minus", "group", "measure", "difference", "low", "high", "n"]


@dataclass
class Comparison:
    exhibits: list[str]  # the ids that at least two runs have
    settings: pd.DataFrame  # the settings that differ, with a column for each run
    verdicts: pd.DataFrame  # the verdicts that differ, with a column for each run
    differences: pd.DataFrame
    problems: list[str]


def compare(runs: Sequence[Folder], out: Path) -> Comparison:
    """Compare the exhibits that `runs` share, write the results into `out`, and return them.

    Differences are taken from the first run that has the exhibit.
    """
    if len(runs) < 2:
        raise TomutilsError("Give at least two runs.")
    folders = dict(zip(names_of(*runs), (Path(run).expanduser() for run in runs), strict=True))
    if out.resolve() in map(Path.resolve, folders.values()):
        raise TomutilsError(f"{out} is one of the runs. Give --out a folder of its own.")
    records = {name: exhibits_of(folder) for name, folder in folders.items()}
    counts = Counter(exhibit for by_id in records.values() for exhibit in by_id)
    if not (shared := sorted(exhibit for exhibit, count in counts.items() if count > 1)):
        raise TomutilsError("The runs have no exhibit in common.")
    settings, verdicts, differences, problems = dict[tuple, None](), [], list[dict](), []
    for exhibit in shared:
        record_by_run = {
            name: by_id[exhibit] for name, by_id in records.items() if exhibit in by_id
        }
        settings |= dict.fromkeys(_differing_settings(exhibit, record_by_run, list(folders)))
        verdict_by_run = {
            name: record["scorecard"]["verdict"] for name, record in record_by_run.items()
        }
        if len(set(verdict_by_run.values())) > 1:
            verdicts.append([exhibit, *(verdict_by_run.get(name, "not run") for name in folders)])
        try:
            saved = {
                name: Saved.read(folders[name], record) for name, record in record_by_run.items()
            }
            files = _overlaid(exhibit, saved, [folders[name] for name in saved])
            (first, base), *others = saved.items()
            for name, other in others:
                pair = {"id": exhibit, "run": name, "minus": first}
                differences += [pair | row for row in paired_differences(other, base)]
        except TomutilsError as error:
            problems.append(str(error))
        else:
            write_together(
                {out / f"{exhibit}{suffix}": data for suffix, data in files.items()}, "--out"
            )
    tables = {
        "settings": pd.DataFrame(list(settings), columns=["paper", "setting", *folders]),
        "verdicts": pd.DataFrame(verdicts, columns=["exhibit", *folders]),
        "differences": pd.DataFrame(differences, columns=DIFFERENCES),
    }
    write_together({out / f"{name}.csv": to_csv(table) for name, table in tables.items()}, "--out")
    return Comparison(shared, problems=problems, **tables)


def _differing_settings(
    exhibit: str, records: dict[str, dict], runs: list[str]
) -> Iterator[tuple[str, ...]]:
    """Yield (paper, setting, each run's value) for each setting on which the records differ."""
    by_run = {run: keeping.conditions(record) for run, record in records.items()}
    for setting in dict.fromkeys(name for conditions in by_run.values() for name in conditions):
        values = {
            run: _as_text(conditions[setting])
            for run, conditions in by_run.items()
            if setting in conditions
        }
        if len(set(values.values())) > 1:
            yield exhibit.partition(".")[0], setting, *(values.get(run, "") for run in runs)


def _as_text(value: object) -> str:
    return ", ".join(map(str, value)) or "None" if isinstance(value, list) else str(value)


def _overlaid(exhibit: str, saved: dict[str, Saved], folders: list[Path]) -> dict[str, bytes]:
    """The files that show an exhibit of several runs together, by suffix."""
    numbers = pd.concat({name: run.table for name, run in saved.items()}, names=["run"])
    files = {".csv": to_csv(numbers.reset_index("run", allow_duplicates=True))}
    if all(is_figure(exhibit, folder) for folder in folders):
        return files | {".png": png_of(redraw(exhibit, folders[0], folders[1:]))}
    if all(is_table(exhibit, folder) for folder in folders):
        files[".md"] = f"{to_markdown(_interleaved(saved))}\n".encode()
    return files


def _interleaved(saved: dict[str, Saved]) -> pd.DataFrame:
    """The tables as shown, with each row beside the other runs' rows of the same labels."""
    first = next(iter(saved.values()))
    known, places, rows = {cell for row in first.shown for cell in row}, dict[tuple, int](), []
    for name, run in saved.items():
        header, *body = run.shown
        seen = Counter[tuple]()
        for row in body:
            labels = tuple(as_first(cell, run, first, known) for cell in _labels(row))
            seen[labels] += 1
            place = places.setdefault((labels, seen[labels]), len(places))
            rows.append((place, {"run": name} | dict(zip(header, row, strict=True))))
    return pd.DataFrame(row for _, row in sorted(rows, key=lambda placed_row: placed_row[0]))


def _labels(row: list[str]) -> list[str]:
    """A row's first cell, and the cells that follow it up to the first number."""
    numbers = (n for n, cell in enumerate(row) if n and NUMERIC.match(cell))
    return row[: next(numbers, 1)]
