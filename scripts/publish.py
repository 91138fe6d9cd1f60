"""Copy a finished run into figures/, and its notebook outputs into notebooks/."""

import re
import shutil
from pathlib import Path
from typing import Any

import nbformat

from tomutils.errors import TomutilsError
from tomutils.storage.cells import plain_markdown
from tomutils.storage.files import CHECKOUT
from tomutils.storage.runs import effects, in_reading_order, qualified_verdict, records, scorecard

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
    widget = "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    return widget or output.get("name") == "stderr"


def gallery(run: Path) -> str:
    found = {record["scorecard"]["id"]: record for record in records(run)}
    made = [record.get("measurements", record["settings"]) for record in found.values()]
    sizes = ", ".join(sorted({own["size"] for own in made}))
    lines = [
        "# Gallery",
        f"Every exhibit at size `{sizes}`, written by `make figures`. "
        "[scorecard.csv](scorecard.csv) has the same rows, and "
        "[docs/outputs.md](../docs/outputs.md) describes the files. "
        "`make run` also writes each item's result.",
    ]
    for row in in_reading_order(record["scorecard"] for record in found.values()):
        stem, text = (
            row["id"].replace(".", "/"),
            {k: plain_markdown(str(v)) for k, v in row.items()},
        )
        lines += [f"## {text['id']}", f"{text['claim']}: **{qualified_verdict(row)}**"]
        facts = [
            row["model"] and f"{text['model']}, n = {text['n']}: {text['our_value']}",
            row.get("control") and f"Against: {text['control']}. {plain_markdown(effects(row))}",
            text["note"],
            row["paper_value"] and f"Paper: {text['paper_value']}. Source: {text['paper_source']}",
        ]
        if (run / f"{stem}.csv").exists():
            facts.append(f"[Numbers]({stem}.csv), [run record]({stem}.json)")
        lines.append("\n".join(f"- {fact}" for fact in facts if fact))
        if (run / f"{stem}.png").exists():
            lines.append(f"![{text['claim']}]({stem}.png)")
            if (reading := found[row["id"]]["reading"]) != row["our_value"]:
                lines.append(plain_markdown(reading))
        elif (table := run / f"{stem}.md").exists():
            lines.append(table.read_text(encoding="utf-8").strip())
    return "\n\n".join(lines) + "\n"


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
    texts[figures / "README.md"] = gallery(figures)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
