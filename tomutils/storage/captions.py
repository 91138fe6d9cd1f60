"""What is said of an exhibit: its title, one sentence, its verdict and the details."""

from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, Template

from tomutils.storage import runs
from tomutils.storage.files import DATA

COLOURS = {
    **dict.fromkeys(["reproduced", "supported"], "#a8e2cd"),
    "reproduced, smaller": "#bcdcf3",
    **dict.fromkeys(["not reproduced", "reversed", "unsupported"], "#f7c9a8"),
    "underpowered": "#f5ea94",
}
GREY = "#dddddd"


@cache
def template(name: str) -> Template:
    """The template data/<name>.html.jinja. What is put into it stays text."""
    jinja = Environment(loader=FileSystemLoader(DATA), autoescape=True, trim_blocks=True)
    return jinja.get_template(f"{name}.html.jinja")


def as_sentence(text: str) -> str:
    """`text` with a capital, unless its first word is a name such as "gpt2", and a full stop."""
    is_word = text.partition(" ")[0].rstrip(":,").replace("'", "").isalpha()
    text = text[:1].upper() + text[1:] if is_word else text
    return text + "." * (bool(text) and text[-1] not in ".?!")


def described(record: dict) -> dict[str, Any]:
    """The texts that exhibit.html.jinja shows, from an exhibit's record of any release."""
    row = runs.row_of(record)
    source, value = row.get("paper_source", ""), row.get("paper_value", "")
    is_ours = source.startswith("Ours") or not (source or value)
    theirs = " ".join(filter(None, [as_sentence(value), source and f"({source})"]))
    return {
        "title": row.get("claim") or row["id"].partition(".")[2],
        "reading": as_sentence(record.get("reading") or row["our_value"] or row["note"]),
        "verdict": row["verdict"],
        "colour": COLOURS.get(row["verdict"], GREY),
        "remarks": runs.qualified_verdict(row).removeprefix(row["verdict"]),
        "model": row["model"],
        "paper": row.get("claim") and ("Ours, not the paper's." if is_ours else f"Paper: {theirs}"),
        "origin": row["origin"],
        "details": {
            "Ours": row["our_value"] and f"{row['our_value']} (n = {row['n']})",
            "Against": row.get("control") and f"{as_sentence(row['control'])} {runs.effects(row)}",
            "Note": row["note"],
            "Source": is_ours and theirs,
            "Origin": as_sentence(row["origin"]),
            "Exhibit": row["id"],
        },
    }
