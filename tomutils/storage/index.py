"""A run's index.html: one page with every exhibit, which needs no other file.

It links neither to files nor to its own parts, as JupyterLab's viewer follows no such link.
"""

from base64 import b64encode
from collections import defaultdict
from pathlib import Path
from typing import Any

from tomutils.storage import captions, keeping, runs
from tomutils.storage.cells import markdown_cells
from tomutils.storage.files import data_rows, write_together

FILES = ".csv", ".items.csv", ".json"
AGAIN = (
    "To measure a few items yourself, set live = True, or name a model or a size. "
    "The command “tomutils verify” measures a sample of the stored ones again."
)


def provenance(made: dict[str, Any]) -> str:
    """Sentences that say where stored measurements came from, given their manifest `made`."""
    models = ", ".join(Path(name).name for name in made["models"])
    caveat = " That size has too few items to decide most claims." * (made["size"] == "quick")
    return (
        f"Results marked “stored” are computed from measurements of {models}, made on "
        f"{made['finished']} at size {made['size']}.{caveat} {AGAIN}"
    )


def write(out_dir: Path) -> None:
    with runs.locked(out_dir):
        write_together({out_dir / "index.html": page(out_dir).encode()})


def page(out_dir: Path) -> str:
    """The HTML of a run's index."""
    records, by_paper = runs.records(out_dir), defaultdict(list)
    for record in records:
        by_paper[record["scorecard"]["id"].partition(".")[0]].append(record)
    known = {row["paper"]: row for row in data_rows("papers.csv")}
    papers = [
        _paper(out_dir, known.get(name, {"paper": name, "title": name}), by_paper[name])
        for name in dict.fromkeys([*known, *by_paper])
        if name in by_paper
    ]
    models = {record.get("settings", {}).get("model") for record in records}
    title = "Results"
    if len(models) == 1 and (model := models.pop()):
        title = f"Results for {Path(model).name}"
    earlier = (out_dir / keeping.EARLIER).is_dir()
    return captions.template("index").render(title=title, papers=papers, earlier=earlier) + "\n"


def _paper(out_dir: Path, about: dict[str, str], records: list[dict]) -> dict[str, Any]:
    """A paper's section of the page: its headline claims, and all of its exhibits."""
    exhibits = runs.in_reading_order(_exhibit(out_dir, record) for record in records)
    headlines = [row for row in exhibits if row.get("headline")] or exhibits[:1]
    stored = [provenance(record["measurements"]) for record in records if "measurements" in record]
    return about | {
        "headlines": headlines,
        "exhibits": exhibits,
        "provenance": dict.fromkeys(stored),
    }


def _exhibit(out_dir: Path, record: dict) -> dict[str, Any]:
    row, texts = record["scorecard"], captions.described(record)
    stem = row["id"].replace(".", "/")
    names = [f"{stem}{suffix}" for suffix in FILES] + [f"notebooks/{record.get('notebook')}"]
    texts["details"]["Files"] = ", ".join(name for name in names if (out_dir / name).exists())
    image, table = out_dir / f"{stem}.png", out_dir / f"{stem}.md"
    return (
        row
        | texts
        | {
            "image": b64encode(image.read_bytes()).decode() if image.exists() else "",
            "table": markdown_cells(table.read_text(encoding="utf-8")) if table.exists() else [],
        }
    )
