"""The stored answers as a data set.

The store is keyed by digests of requests. So the notebooks' cells are run again, without their
worked examples, and each request that they make is noted with its stored answer.
"""

import linecache
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib as mpl
import nbformat
import pandas as pd
from IPython.utils.capture import capture_output

from tomutils.commands import exhibits, runner
from tomutils.commands.parameters import Parameters, code_cells
from tomutils.errors import TomutilsError

FIRST = ["notebook", "exhibits", "trial", "model", "prompt", "option", "logp"]
REPEATED = ["exhibits", "model", "prompt", "donor", "patches"]  # long texts, each held once


def stored_trials(name: str) -> pd.DataFrame:
    """The stored trials of a paper ("games"), a notebook ("04a") or an exhibit, by its id.

    There is a row for each option of each trial, or one row if the model wrote its answer. No
    weights are loaded. docs/reference.md describes the columns.
    """
    papers = [path for path in runner.find([]) if Parameters.of(path).model.stored_under == name]
    with TemporaryDirectory() as folder, capture_output(), mpl.rc_context():
        paths = papers or exhibits.find([name], Path(folder))
        trials = pd.DataFrame(trial for path in paths for trial in _trials_of(path, folder))
    if trials.empty:
        raise TomutilsError(f"{name} rests on no stored answers of a model.")
    trials = trials.reindex(columns=list(dict.fromkeys([*FIRST, *trials])))
    texts = trials.columns.intersection(REPEATED)
    trials = trials.assign(trial=trials.index).astype(dict.fromkeys(texts, "category"))
    return trials.explode(["option", "logp"], ignore_index=True).astype({"logp": float})


def _trials_of(path: Path, out_dir: str) -> Iterator[dict[str, Any]]:
    number = Parameters.of(path).number
    if not number:
        return
    _, parameters, opening, *cells = code_cells(nbformat.read(path, as_version=4))
    namespace: dict[str, Any] = {}
    run_cell(f"{parameters.source}\nout_dir = {out_dir!r}", namespace)
    run_cell(opening.source, namespace)
    if (replay := namespace["study"].report.replay) is None:
        raise TomutilsError(
            f"The stored measurements cannot be used. {namespace['settings']._replay}"
        )
    for cell in cells:
        if exhibits.EXAMPLE not in exhibits.tags_of(cell):
            replay.trials = []
            run_cell(cell.source, namespace)
            place = {"notebook": number, "exhibits": " ".join(exhibits.ids_of(cell))}
            yield from (place | trial for trial in replay.trials)


def run_cell(source: str, names: dict[str, Any]) -> None:
    """Run a cell in this process, and keep its source where a kernel would, for digests of it."""
    names.setdefault("__name__", "__main__")
    names.setdefault("In", []).append(source)
    file = f"<cell {hash(source):x}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
