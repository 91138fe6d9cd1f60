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
from tomutils.storage.replay import Order, Verdict

SMALL = 200_000_000  # weights
Chosen = dict[str, list[Row]]  # by paper


def number_of(notebook: Path) -> str:
    return notebook.stem.partition("_")[0]


def by_paper(notebooks: Sequence[Path]) -> dict[str, list[Path]]:
    """The notebooks that have stored measurements, by paper."""
    papers = defaultdict(list)
    for notebook in dict.fromkeys(notebooks):
        parameters = Parameters.of(notebook)
        if parameters.model.stored_under and "live" in parameters.names:
            papers[parameters.model.stored_under].append(notebook)
    return papers


def choose(notebooks: Sequence[Path], n: int | None, small: bool, seed: int | None) -> Chosen:
    """`n` stored items of each paper to verify, drawn from each kind and model in turn.

    With no `n`, all are chosen, including those that are trained again.
    """
    rng, chosen = random.Random(seed), Chosen()
    checks = ("exact", "retrained") if n is None else ("exact",)
    for paper, paths in by_paper(notebooks).items():
        groups, numbers = defaultdict(list), set(map(number_of, paths))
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
def verifying(chosen: Chosen, device: str = "cpu") -> Iterator[Order]:
    """Have the notebooks run in this block measure the `chosen` items, then compare them all."""
    keys = {row.key for rows in chosen.values() for row in rows}
    order = Order(aim="verify", chosen=keys, device=device)
    with order.given():
        yield order
        verdicts = {noted[0]: Verdict(*noted) for noted in order.notes("verified")}
    print(_summary(chosen, verdicts))
    faults = [
        f"{paper}, {row.kind} by {row.model}: "
        + (
            f"{row.value[:200]} is stored, and {str(verdicts[row.key].value)[:200]} was measured."
            if row.key in verdicts
            else f"no notebook asks for {row.key} any longer."
        )
        for paper, rows in chosen.items()
        for row in rows
        if row.key not in verdicts or (row.check == "exact" and not verdicts[row.key].agrees)
    ]
    if faults:
        raise TomutilsError("\n".join([f"Stored items that fail: {len(faults)}.", *faults[:10]]))


def run(
    notebooks: Sequence[Path], n: int | None, small: bool, seed: int | None, device: str = "cpu"
) -> None:
    """Measure chosen stored items again, print how they compare, and raise if any fails."""
    if n is not None and n < 1:
        raise TomutilsError(f"--items must be at least 1, not {n}.")
    if device != "cpu":
        from tomutils.engine.hardware import pick_device  # torch is slow to import

        device = pick_device(device).replace("gpus", "cuda")
    chosen = choose(notebooks, n, small, seed)
    with verifying(chosen, device), TemporaryDirectory() as out:
        for notebook in chain(*by_paper(notebooks).values()):
            print(f"Verifying {notebook.stem}", flush=True)
            runner.execute(notebook, {"out_dir": out}, Path(out, notebook.name), sys.stderr)


def _summary(chosen: Chosen, verdicts: dict[str, Verdict]) -> str:
    groups = defaultdict(list)
    for paper, rows in chosen.items():
        for row in (row for row in rows if row.key in verdicts):
            name = paper if row.check == "exact" else f"{paper}, trained again"
            groups[name, verdicts[row.key].where].append(verdicts[row.key])
    lines = []
    for (name, where), group in sorted(groups.items()):
        agreeing = [verdict for verdict in group if verdict.agrees]
        largest = max((verdict.gap for verdict in group if verdict.gap < float("inf")), default=0)
        counts = len(group), len(agreeing), sum(verdict.is_settled for verdict in agreeing)
        lines.append([name, where, *counts, f"{largest:.2g}", group[0].tolerance])
    headers = ["paper", "run in", "measured", "agree", "by a near-tie", "largest difference"]
    return tabulate(lines, [*headers, "tolerance"], disable_numparse=True)
