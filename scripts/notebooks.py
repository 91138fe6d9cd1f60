"""Run the notebooks from an empty cache, and hold them to the store and to figures/.

Each must be served exactly the keys that the store lists for it, measure nothing else, and write
the published tables. A few stored items of each paper are measured again meanwhile.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from tomutils.commands import runner, verify
from tomutils.errors import TomutilsError
from tomutils.storage import reference, runs
from tomutils.storage.files import CHECKOUT
from tomutils.storage.replay import Order

ITEMS = 4  # of each paper
FIGURES = CHECKOUT / "figures"
TOLERANCE = 1e-9  # processors differ in the last bits of a sum


def key_faults(notebooks: Sequence[Path], order: Order) -> Iterator[str]:
    for paper, paths in verify.by_paper(notebooks).items():
        rows = reference.read_rows(paper).values()
        for notebook in paths:
            number = verify.number_of(notebook)
            listed = {row.key for row in rows if number in row.notebooks.split()}
            if (served := set(order.asked_by(notebook))) != listed:
                yield (
                    f"{notebook.stem} asks for {len(served - listed)} keys that are not listed for "
                    f"it, and no longer for {len(listed - served)} that are."
                )


def table_faults(run: Path, published: Path, is_whole: bool) -> Iterator[str]:
    """`is_whole` says that every notebook ran, so that no published exhibit may be lacking."""
    found, expected = _tables(run), _tables(published)
    for name in sorted(found.keys() | (expected.keys() if is_whole else set())):
        if name not in found or name not in expected:
            yield f"{name} is only in {'the run' if name in found else published.name}."
            continue
        try:
            pd.testing.assert_frame_equal(
                found[name], expected[name], rtol=TOLERANCE, atol=TOLERANCE, obj=name
            )
        except AssertionError as error:
            yield str(error)[:600]


def _tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Each exhibit's numbers, and its row of the scorecard."""
    paths = [path for path in folder.glob("*/*.csv") if not path.name.endswith(".items.csv")]
    tables = {f"{path.parent.name}/{path.name}": pd.read_csv(path) for path in paths}
    for name, row in runs.rows(folder).items():
        tables[f"The row of {name}"] = pd.DataFrame([row]).drop(columns="run_id")
    return tables


def main(names: list[str]) -> None:
    notebooks = runner.find(names)
    chosen = verify.choose(notebooks, ITEMS, small=True, seed=0)
    with TemporaryDirectory() as scratch, verify.verifying(chosen) as order:
        run = Path(scratch, "run")
        with runs.variables(TOMUTILS_CACHE=f"{scratch}/cache"):
            runner.run(notebooks, {"out_dir": str(run)})
        if faults := [*key_faults(notebooks, order), *table_faults(run, FIGURES, not names)]:
            raise TomutilsError("\n".join([*faults, "If that is meant, run `make figures`."]))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except TomutilsError as error:
        sys.exit(f"notebooks: {error}")
