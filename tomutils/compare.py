"""Several runs over each other: their figures, tables, paired differences and verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tomutils.errors import TomutilsError
from tomutils.redraw import Folder, exhibits_of, is_figure, names_of, redraw
from tomutils.report import pairing
from tomutils.report.plots import png_of
from tomutils.report.saved import Saved
from tomutils.storage import keeping
from tomutils.storage.cells import NUMERIC, to_csv, to_markdown
from tomutils.storage.files import write_together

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
                differences += [pair | row for row in pairing.differences(own, base)]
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
            labels = tuple(pairing.as_first(cell, own, first, known) for cell in _labels(row))
            seen[labels] += 1
            place = places.setdefault((labels, seen[labels]), len(places))
            rows.append((place, {"run": name} | dict(zip(header, row, strict=True))))
    return pd.DataFrame(row for _, row in sorted(rows, key=lambda both: both[0]))


def _labels(row: list[str]) -> list[str]:
    """Its first cell, and those that follow up to the first number."""
    numbers = (n for n, cell in enumerate(row) if n and NUMERIC.match(cell))
    return row[: next(numbers, 1)]
