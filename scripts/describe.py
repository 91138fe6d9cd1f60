"""Write the settings' meanings into docs/parameters.md and the notebooks' parameters cells."""

import re
from pathlib import Path

import nbformat
from tabulate import tabulate

from tomutils.commands import runner
from tomutils.commands.parameters import Parameters
from tomutils.settings import BaseSettings
from tomutils.settings.base import ALWAYS_IN_USE
from tomutils.settings.described import Description, describe
from tomutils.settings.kinds import SIZES
from tomutils.storage.files import CHECKOUT
from tomutils.storage.reference import read_manifest

SHARED = {*ALWAYS_IN_USE, "live"}
OPENING = """# Parameters

Each row gives a parameter's value at the four sizes, or one value for all, and in brackets the \
notebooks that take it if not all do. `tomutils run NOTEBOOK --help` adds what each accepts, and \
the models' full names. `make describe` writes this page."""

STORED = """\
# As it comes, this is the stored run, of size {size}, and each None is that run's value.
# Setting live, size, model or a data file measures instead, at size quick unless you name another.
# Any other change that needs new measurements stops at once, and lists your options.
# docs/parameters.md lists more settings. Add a line for one, or give it with -p.
"""


def commented(path: Path) -> str:
    """The notebook, with each setting's meaning beside it in the parameters cell."""
    notebook, parameters = nbformat.read(path, as_version=4), Parameters.of(path)
    described, paper = describe(parameters.model), parameters.model.stored_under
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    lines = re.findall(r"^(\w+)( = \S+)", cell.source, re.MULTILINE)
    heading = STORED.format(size=read_manifest(paper).of(parameters.number).size) if paper else ""
    cell.source = heading + "\n".join(
        f"{name}{rest}  # {described[name].meaning}" for name, rest in lines
    )
    return nbformat.writes(notebook) + "\n"


def table(described: dict[str, Description], notebooks: dict[str, Parameters]) -> str:
    rows = []
    for name, (meaning, _, values) in described.items():
        having = [number for number, found in notebooks.items() if name in found.names]
        where = f" ({', '.join(having)})" * (len(having) < len(notebooks) and name not in SHARED)
        values = [re.sub(r"[\w-]+/(?=\w)", "", v) if name != "out_dir" else v for v in values]
        shown = values[:1] if len(set(values)) == 1 else values
        rows.append([f"`{name}`{where}", meaning.replace("<", "&lt;"), " / ".join(shown)])
    headers = ["Parameter", "Meaning", " / ".join(SIZES)]
    text = tabulate(rows, headers, "github", disable_numparse=True)
    return re.sub(r" {2,}", " ", re.sub(r"-{4,}", "---", text))


def page() -> str:
    every = {path.stem.partition("_")[0]: Parameters.of(path) for path in runner.find([])}
    common = {name: d for name, d in describe(BaseSettings).items() if name in SHARED}
    parts = [OPENING, "## Every paper", table(common, every)]
    for model in dict.fromkeys(found.model for found in every.values()):
        notebooks = {number: found for number, found in every.items() if found.model is model}
        described = {name: d for name, d in describe(model).items() if name not in common}
        heading = f"## Notebook{'s' * (len(notebooks) > 1)} {', '.join(notebooks)}"
        parts += [heading, table(described, notebooks)]
    return "\n\n".join(parts) + "\n"


def written() -> dict[Path, str]:
    notebooks = {path: commented(path) for path in runner.find([])}
    return notebooks | {CHECKOUT / "docs/parameters.md": page()}


if __name__ == "__main__":
    for path, text in written().items():
        path.write_text(text, encoding="utf-8")
