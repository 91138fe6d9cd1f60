"""Copy a finished run into figures/, and its notebook outputs into notebooks/."""

import re
import shutil
from pathlib import Path
from typing import Any

import nbformat

from tomutils.errors import TomutilsError
from tomutils.storage.files import CHECKOUT
from tomutils.storage.runs import scorecard

MAX_BYTES = 2_000_000


def with_outputs(source: Path, executed: Path) -> str:
    """The source notebook with the run's outputs, less progress bars and papermill's traces."""
    notebook = nbformat.read(source, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ran = [
        cell
        for cell in nbformat.read(executed, as_version=4).cells
        if cell.cell_type == "code" and "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    if [cell.source for cell in cells] != [cell.source for cell in ran]:
        raise TomutilsError(f"The code of {source.name} has changed since the run. Run it again.")
    for number, (cell, done) in enumerate(zip(cells, ran, strict=True), 1):
        cell.outputs = [output for output in done.outputs if not is_debris(output)]
        for counted in [cell, *(out for out in cell.outputs if "execution_count" in out)]:
            counted.execution_count = number
    text = nbformat.writes(notebook) + "\n"
    if len(text.encode()) > MAX_BYTES:
        raise TomutilsError(f"{source.name} would be over {MAX_BYTES:,} bytes. Show less in it.")
    return text


def is_debris(output: Any) -> bool:
    """Whether an output is of use only while the run lasts: a widget, progress, or its link."""
    data = output.get("data", {})
    is_link = '<p class="index">' in data.get("text/html", "")
    return (
        "application/vnd.jupyter.widget-view+json" in data
        or is_link
        or output.get("name") == "stderr"
    )


def publish(run: Path, root: Path = CHECKOUT) -> None:
    """Store the notebooks that `run` holds, with their exhibits. The others stay as they are.

    Per-item files stay out, to keep a clone light. Nothing is replaced until everything has been
    checked.
    """
    if unfinished := sorted(run.glob("notebooks/*.unfinished.ipynb")):
        raise TomutilsError(f"{unfinished[0]} did not finish. Run it again.")
    texts = {
        source: with_outputs(source, executed)
        for source in sorted((root / "notebooks").glob("*.ipynb"))
        if (executed := run / "notebooks" / source.name).exists()
    }
    if not texts:
        raise TomutilsError(f"{run} holds no executed notebook. Finish the run first.")
    local = re.compile("|".join(re.escape(f"{path}/") for path in (root.resolve(), Path.home())))
    stored = {path: path.read_text(encoding="utf-8") for path in run.glob("*/*.json")}
    for path, text in (texts | stored).items():
        if local.search(text):
            raise TomutilsError(
                f"{path.name} would show a path of this machine. Remove that output."
            )

    figures = root / "figures"
    for record in stored:
        for old in (figures / record.parent.name).glob(f"{record.stem}.*"):
            old.unlink()
    leave = shutil.ignore_patterns("notebooks", "index.html", ".*", "*.items.csv")
    shutil.copytree(run, figures, ignore=leave, dirs_exist_ok=True)
    (figures / "scorecard.csv").write_bytes(scorecard(figures))
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
