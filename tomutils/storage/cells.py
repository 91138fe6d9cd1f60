"""The cells of the tables that we write: text stays text, and numbers keep every digit."""

import re

import pandas as pd

# The start of a text that a spreadsheet would run as a formula, or that looks like an escaped one.
FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
NUMERIC = re.compile(r"$|[–+−-]?\d|–$")  # the start of a shown cell that is a number or blank


def to_csv(table: pd.DataFrame) -> bytes:
    """`table` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_defused)
    for column in safe.select_dtypes(exclude=["number", "bool"]).columns:
        safe[column] = safe[column].map(_defused)
    return safe.to_csv(index=False, float_format=_exact, lineterminator="\n").encode()


def restored(text: str) -> str:
    """A cell's text as it was before `to_csv`."""
    return re.sub(f"^'(?={FORMULA})", "", text)


def markdown_cells(markdown: str) -> list[list[str]]:
    """The header and rows of a Markdown table that `Report.save` wrote, as lists of cells."""
    lines = [line for number, line in enumerate(markdown.splitlines()) if number != 1]
    rows = [re.findall(r"((?:\\.|[^\\|])*)\|", line[1:]) for line in lines]
    return [[re.sub(r"\\(.)", r"\1", cell.strip()) for cell in row] for row in rows]


def _defused(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value


def _exact(number: float) -> str:
    return str(number).removesuffix(".0")


def to_markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.3f}" if isinstance(value, float) else plain_markdown(str(value))

    cells = table.astype(object).map(cell).rename(columns=cell)
    return cells.to_markdown(index=False, disable_numparse=True)


def plain_markdown(text: str) -> str:
    """`text` with its Markdown and HTML switched off."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))
