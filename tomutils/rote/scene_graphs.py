"""Partnr's description of a house, which its logs hold as text."""

import re
from typing import Any

SECTIONS = ("furniture", "objects")


def read_graph(text: str) -> dict[str, Any] | str:
    """The furniture of each room, and the place of each object, as the ROTE authors read them.

    Other lines, such as an object's states, are kept as "notes". Text without a "Furniture:" or
    "Objects:" heading is returned as it is.
    """
    graph: dict[str, Any] = {section: {} for section in SECTIONS}
    section, notes = "", []
    for line in filter(None, map(str.strip, text.splitlines())):
        name, colon, listed = (part.strip() for part in line.partition(":"))
        if colon and not listed and name.lower() in SECTIONS:
            section = name.lower()
        elif section and colon and not name.startswith("The following"):
            listed, _, states = listed.partition(". States: ")
            graph[section].setdefault(name, []).extend(filter(None, re.split(r"\s*,\s*", listed)))
            notes += [f"{name}: {states}"] * bool(states)
        elif line != "No objects found yet":
            notes.append(line)
    return graph | ({"notes": notes} if notes else {}) if section else text
