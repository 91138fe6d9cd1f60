"""A run's index.html: one page that shows every exhibit, and that needs no connection."""

from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment

from tomutils.storage import keeping, runs
from tomutils.storage.cells import markdown_cells
from tomutils.storage.files import DATA, data_rows, write_together

FILES = {"numbers": ".csv", "items": ".items.csv", "run record": ".json"}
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
    template = (DATA / "index.html.jinja").read_text(encoding="utf-8")
    jinja = Environment(autoescape=True, trim_blocks=True)
    earlier = (out_dir / keeping.EARLIER).is_dir()
    return jinja.from_string(template).render(title=title, papers=papers, earlier=earlier) + "\n"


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
    row = runs.row_of(record)
    paper, _, slug = row["id"].partition(".")
    paths = {name: f"{paper}/{slug}{suffix}" for name, suffix in FILES.items()}
    if notebook := record.get("notebook"):
        paths["executed notebook"] = f"notebooks/{notebook}"
    paths["image"] = f"{paper}/{slug}.png"
    links = {name: quote(path) for name, path in paths.items() if (out_dir / path).exists()}
    table = out_dir / paper / f"{slug}.md"
    return row | {
        "qualified": runs.qualified_verdict(row),
        "effects": runs.effects(row),
        "claim": row.get("claim") or slug,
        "reading": record.get("reading", ""),
        "image": links.pop("image", ""),
        "table": markdown_cells(table.read_text(encoding="utf-8")) if table.exists() else [],
        "links": links,
    }
