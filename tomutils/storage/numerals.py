"""Numbers as people type them into the cells of a table."""

import math
import re
from collections.abc import Iterator, Sequence

_PLAIN_SIGNS = str.maketrans("−–\uff0d\uff0b\uff0e,", "---+..")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3}){1,2}(\.\d{1,2})?")


def number_in(text: str) -> int | float | None:
    """The finite number that a cell holds, with a decimal point or comma, or else None."""
    plain = text.translate(_PLAIN_SIGNS)
    if not _NUMBER.fullmatch(plain) or not math.isfinite(number := float(plain)):
        return None
    return int(plain) if plain.lstrip("+-").isdecimal() else number


def unclear_numbers(cells: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """A message for each cell, given as (place, column, text), whose thousands may be grouped.

    1.200 is a decimal, unless some number among the cells has a comma.
    """
    has_commas = any("," in text and number_in(text) is not None for _, _, text in cells)
    for where, name, text in cells:
        plain = text.translate(_PLAIN_SIGNS)
        if has_commas and _DECIMAL_OR_THOUSANDS.fullmatch(plain):
            yield f"{where}: {name} {text!r} may be a decimal or thousands. Use no commas."
        elif _GROUPED.fullmatch(plain) and number_in(text) is None:
            yield f"{where}: {name} {text!r} has its digits in groups. Write it as in 1200.5."
