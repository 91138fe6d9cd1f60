"""Sphinx's settings for `make site`, which shows the committed notebooks and runs none."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import vl_convert
from jinja2 import Template
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]

project = html_title = "tomutils"
extensions = ["myst_nb"]
include_patterns = ["*.md", "docs/*.md", "notebooks/*.ipynb", "website/*.md"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_merge_streams = True
nb_render_markdown_format = "myst"  # which has tables
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["zoom.js"]
html_show_copyright = html_copy_source = html_use_index = False


def rows_of(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader((ROOT / path).read_text(encoding="utf-8-sig").splitlines(True)))


def exhibits() -> list[dict[str, Any]]:
    """The scorecard's rows, each with its paper and the notebook that shows it."""
    rows = []
    for row in rows_of("figures/scorecard.csv"):
        paper, slug = row["id"].split(".")
        record = json.loads((ROOT / "figures" / paper / f"{slug}.json").read_bytes())
        rows.append(row | {"paper": paper, "notebook": Path(record["notebook"]).stem})
    return rows


def for_reading(notebook: dict, number: str) -> dict:
    """A notebook without its set-up, and with the code behind each exhibit and explorer folded."""
    opening = notebook["cells"][0]
    opening["source"] = "".join(opening["source"]).replace("# ", f"# {number}. ", 1)
    for cell in notebook["cells"]:
        tags, source = cell["metadata"].setdefault("tags", []), "".join(cell["source"])
        if cell["cell_type"] != "code":
            continue
        if "%pip install" in source or "link_to_index()" in source or "parameters" in tags:
            tags.append("remove-cell")
        elif "from_notebook(" in source:  # its output lists the settings
            tags.append("hide-cell")
        elif "explore(" in source or (cell["outputs"] and not {"export", "example"} & {*tags}):
            tags.append("hide-input")
        pictures = (output.get("metadata", {}).get("image/png") for output in cell["outputs"])
        if titles := [picture["alt"] for picture in pictures if picture and "alt" in picture]:
            cell["metadata"]["mystnb"] = {"image": {"alt": "; ".join(titles)}}
        cell["outputs"] = [  # an explorer's second output draws it here
            output
            for output in cell["outputs"]
            if "vegalite" not in " ".join(output.get("data", ()))
        ]
    return notebook


def prepare(app: Sphinx, name: str, source: list[str]) -> None:
    # A link keeps its heading's capitals for JupyterLab, and MyST wants none.
    source[0] = re.sub(r"(\]\([\w./-]*)(#[\w-]+\))", lambda at: at[1] + at[2].lower(), source[0])
    if name.startswith("notebooks/"):
        number = Path(name).name.partition("_")[0]
        source[0] = json.dumps(for_reading(json.loads(source[0]), number))
    elif name == "website/exhibits":
        page = Template(source[0], autoescape=True, trim_blocks=True)
        source[0] = page.render(papers=rows_of("data/papers.csv"), exhibits=exhibits())


def write_vega(app: Sphinx) -> None:
    """The site holds its own copy of Vega, in a block so that its names clash with no others."""
    bundle = vl_convert.javascript_bundle(vl_version="5.21")  # type: ignore[call-arg]
    Path(app.outdir, "vega.js").write_text(f"(() => {{{bundle}\n}})();", encoding="utf-8")


def load_vega(app: Sphinx, name: str, template: str, context: dict, tree: object) -> None:
    if 'class="explorer"' in context.get("body", ""):
        app.add_js_file("../vega.js")


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_vega)
    app.connect("source-read", prepare)
    app.connect("html-page-context", load_vega)
