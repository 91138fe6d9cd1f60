"""Measure stored items again, and compare."""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.errors import TomutilsError
from tomutils.storage import reference
from tomutils.storage.reference import Row
from tomutils.storage.replay import Order

TOLERANCE = 0.01  # for a log-probability or a score. Texts and choices must be equal.
SMALL = 200_000_000  # weights
Chosen = dict[str, list[Row]]  # by paper


def number_of(notebook: Path) -> str:
    return notebook.stem.partition("_")[0]


def by_paper(notebooks: Sequence[Path]) -> dict[str, list[Path]]:
    """Those that have stored measurements."""
    found = defaultdict(list)
    for notebook in dict.fromkeys(notebooks):
        parameters = Parameters.of(notebook)
        if parameters.model.stored_under and "live" in parameters.cell:
            found[parameters.model.stored_under].append(notebook)
    return found


def choose(notebooks: Sequence[Path], n: int | None, small: bool, seed: int | None) -> Chosen:
    """`n` items a paper, taking each kind and model in turn. With no `n`, retrained ones too."""
    rng, chosen = random.Random(seed), Chosen()
    checks = ("exact", "retrained") if n is None else ("exact",)
    for paper, own in by_paper(notebooks).items():
        groups, numbers = defaultdict(list), set(map(number_of, own))
        for row in reference.read_rows(paper).values():
            is_wanted = row.check in checks and not (small and row.weights > SMALL)
            if is_wanted and numbers.intersection(row.notebooks.split()):
                groups[row.kind, row.model].append(row)
        shuffled = [rng.sample(rows, len(rows)) for rows in groups.values()]
        rng.shuffle(shuffled)
        chosen[paper] = list(islice(filter(None, chain(*zip_longest(*shuffled))), n))
    if not any(chosen.values()):
        raise TomutilsError("These notebooks have no such stored measurements to verify.")
    return chosen


@contextmanager
def verifying(chosen: Chosen) -> Iterator[None]:
    """The notebooks that are run meanwhile measure the `chosen` items. Then all are compared."""
    order = Order(aim="verify", chosen={row.key for rows in chosen.values() for row in rows})
    with order.given():
        yield
        found = {key: (gap, value) for key, gap, value in order.notes("verified")}
    print(_summary(chosen, {key: gap for key, (gap, _) in found.items()}))
    faults = [
        f"{paper}, {row.kind} by {row.model}: "
        + (
            f"{row.value[:200]} is stored, and {str(found[row.key][1])[:200]} was measured."
            if row.key in found
            else f"no notebook asks for {row.key} any longer."
        )
        for paper, rows in chosen.items()
        for row in rows
        if row.key not in found or (row.check == "exact" and found[row.key][0] > TOLERANCE)
    ]
    if faults:
        raise TomutilsError("\n".join([f"Stored items that fail: {len(faults)}.", *faults[:10]]))


def run(notebooks: Sequence[Path], n: int | None, small: bool, seed: int | None) -> None:
    if n is not None and n < 1:
        raise TomutilsError(f"--items must be at least 1, not {n}.")
    chosen = choose(notebooks, n, small, seed)
    with verifying(chosen), TemporaryDirectory() as out:
        for notebook in chain(*by_paper(notebooks).values()):
            print(f"Verifying {notebook.stem}", flush=True)
            runner.execute(notebook, {"out_dir": out}, Path(out, notebook.name), sys.stderr)


def _summary(chosen: Chosen, gaps: dict[str, float]) -> str:
    lines = []
    for paper, rows in chosen.items():
        for check, name in (("exact", paper), ("retrained", f"{paper}, trained again")):
            if own := [gaps.get(row.key, float("inf")) for row in rows if row.check == check]:
                largest = max((gap for gap in own if gap < float("inf")), default=0)
                n_agreeing = sum(gap <= TOLERANCE for gap in own)
                lines.append([name, len(own), n_agreeing, f"{largest:.1g}", TOLERANCE])
    headers = ["paper", "measured", "agree", "largest difference", "tolerance"]
    return tabulate(lines, headers, disable_numparse=True)
